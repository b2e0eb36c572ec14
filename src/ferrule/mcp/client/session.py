"""One connection to a server, from its start to its end. All of this runs on the connection loop."""

import asyncio
import logging
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from mcp import Client, ConnectionClosedError, MCPError, SessionNotFoundError, types
from mcp.client import NotificationFilter
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from ferrule import __version__
from ferrule._runtime.sync_bridge import connection_loop
from ferrule.core.errors import OutcomeUnknown, ToolError, Unreachable
from ferrule.core.secrets import redact_error
from ferrule.core.text import clip
from ferrule.mcp.client.compat import RETURNS, repaired_streams
from ferrule.mcp.client.http import HTTPTransport
from ferrule.mcp.client.stdio import StdioTransport, WindowsStdioTransport
from ferrule.mcp.client.transport import ClientTransport, OutgoingCall, ServerParameters, current_call, log, warn
from ferrule.mcp.elicitation import Question, no_fields
from ferrule.tools.context import Reporter
from ferrule.tools.serialization import describe

MAX_TOOLS = 100_000
_IDENTITY = {"name": "ferrule", "version": __version__}
_SIGN_IN_SECONDS = 300
_CLOSE_SECONDS = 5  # for a server to acknowledge the end of its session, or to exit
_ROUNDS = 100  # of questions in one call
# With these, a reply was unreadable, or a proxy has given up on the server behind it.
_NO_ANSWER = (types.PARSE_ERROR, types.REQUEST_TIMEOUT)
_GAVE_UP = (408, 499)  # and so with these statuses of HTTP

# What it would print of a server that has gone away is reported here in the call's result.
logging.getLogger("mcp.client").addHandler(logging.NullHandler())


class MCPSession:
    """One task holds the SDK's client open. `on_change` is called whenever the server's tools may have changed."""

    def __init__(
        self, name: str, parameters: ServerParameters, takes_questions: bool, on_change: Callable[[], None]
    ) -> None:
        self.transport = _transport_for(parameters)
        self.name = name
        self.usable = False
        self._on_change = on_change
        self._expiry: asyncio.TimerHandle | None = None
        self._calls: list[OutgoingCall] = []
        self._client = Client(
            repaired_streams(name, self.transport),
            mode="legacy" if parameters.handshake else "auto",
            client_info=types.Implementation.model_validate(_IDENTITY),
            elicitation_callback=self._on_question if takes_questions else None,
            input_required_max_rounds=_ROUNDS,
            validate_tool_results=False,  # by then the effect has happened, and the model should see what it was
            middleware=[NotificationFilter(self._on_notification)],
        )
        self._started: asyncio.Future[Exception | None] = asyncio.Future()
        self.task = connection_loop().spawn(self._run())

    @property
    def alive(self) -> bool:
        return self.usable and not self.transport.ended.is_set()

    @property
    def modern(self) -> bool:
        return self._client.protocol_version in MODERN_PROTOCOL_VERSIONS

    async def start(self, seconds: float) -> None:
        """Wait until it is ready for calls."""
        await asyncio.wait([self._started], timeout=seconds)
        if self.transport.signing_in:
            await asyncio.wait([self._started], timeout=_SIGN_IN_SECONDS)
        if not self._started.done():
            raise ToolError(f"It did not answer within {seconds:g} seconds.")
        if error := self._started.result():
            raise error

    def close(self) -> None:
        self.usable = False
        if self._started.done():
            self.transport.ended.set()
        elif not self.task.cancelling():
            self.task.cancel()
        overdue = asyncio.get_running_loop().call_later(_CLOSE_SECONDS, self.task.cancel)
        self.task.add_done_callback(lambda _: overdue.cancel())

    async def _run(self) -> None:
        failure: Exception = ToolError("It was closed.")
        try:
            async with self._client:
                self.usable = True
                self._started.set_result(None)
                listening = asyncio.create_task(self._listen())
                try:
                    await self.transport.ended.wait()
                finally:
                    self.usable = False
                    listening.cancel()
        except Exception as error:
            failure = error
            log.debug("The connection to %s failed", self.name, exc_info=True)
        finally:
            if self._expiry:
                self._expiry.cancel()
            if not self._started.done():
                self._started.set_result(failure)

    async def _listen(self) -> None:
        """In the stateless era, a server announces changes only to those who subscribe."""
        tools = self._client.server_capabilities.tools
        pause = 1
        while self.modern and tools and tools.list_changed:
            with suppress(Exception):
                async with self._client.listen(tools_list_changed=True) as changes:
                    if pause > 1:
                        self._on_change()  # nothing is replayed
                    async for _ in changes:
                        pass  # `_notice` has seen it
            await asyncio.sleep(pause)
            pause = min(pause * 2, 60)

    def _on_notification(self, message: Any) -> Any:
        """Runs in the order of arrival, so a change that is announced before a result is known with it."""
        if message.method == "notifications/tools/list_changed":
            self._on_change()
        return message

    async def _on_question(self, context: Any, params: Any) -> types.ElicitResult | types.ErrorData:
        # A handshake-era question over stdio names no call, so it may belong to any that is under way.
        known = current_call.get()
        candidates = [known] if known else self._calls
        if not candidates:
            return types.ElicitResult(action="cancel")
        call = candidates[-1]
        call.accepted = True
        url = getattr(params, "url", "")
        question = Question(self.name, params.message, no_fields() if url else params.requested_schema, url)
        try:
            return types.ElicitResult(**await call.caller.answer(question, certain=len(candidates) == 1))
        except Exception as error:
            warn(f"A question from the MCP server {self.name} got no answer. {describe(error)}")
            reason = str(error) if isinstance(error, ToolError) else "The user could not be asked."
            return types.ErrorData(code=types.INTERNAL_ERROR, message=reason)

    async def definitions(self) -> list[dict[str, Any]]:
        """Every page of the server's tools."""
        found: list[types.Tool] = []
        cursors: set[str | None] = set()
        cursor = None
        while cursor not in cursors:
            cursors.add(cursor)
            try:
                page = await self._client.list_tools(cursor=cursor)
            except MCPError as error:
                if error.code == types.METHOD_NOT_FOUND and not self._client.server_capabilities.tools:
                    return []
                if isinstance(error, ConnectionClosedError | SessionNotFoundError):
                    self.usable = False
                    self._close_if_idle()
                raise
            found += page.tools
            if len(found) > MAX_TOOLS:
                raise ToolError(f"It lists more than {MAX_TOOLS:,} tools.")
            cursor = page.next_cursor or None
        if self._expiry:
            self._expiry.cancel()
        if page.ttl_ms:
            self._expiry = asyncio.get_running_loop().call_later(page.ttl_ms / 1000, self._on_change)
        return [_definition(tool) for tool in found]

    async def call(self, name: str, arguments: dict[str, Any], call: OutgoingCall, on_progress: Reporter) -> Any:
        """Returns the SDK's result. Raises `Unreachable`, `OutcomeUnknown`, or `ToolError` for the server's refusal."""
        current_call.set(call)
        self.transport.begin(call)
        self._calls.append(call)
        try:
            return await self._send(name, arguments, on_progress)
        except Exception as error:
            raise await self._failure(call, error) from None
        finally:
            self._calls.remove(call)
            call.caller.cancel_questions()
            self._close_if_idle()

    def _close_if_idle(self) -> None:
        if not self.usable and not self._calls:
            self.close()

    async def _send(self, name: str, arguments: dict[str, Any], on_progress: Reporter) -> types.CallToolResult:
        async def progress(progress: float, total: float | None, message: str | None) -> None:
            on_progress(message or "", progress, total)

        return await self._client.call_tool(name, arguments, progress_callback=progress)

    async def _failure(self, call: OutgoingCall, error: Exception) -> ToolError:
        server = f"The MCP server {self.name}"
        never_delivered = not call.accepted and self.transport.never_delivered(call, error)
        if never_delivered or isinstance(error, ConnectionClosedError):
            self.usable = False  # calls that are under way may finish, and later ones connect anew
        if never_delivered:
            return Unreachable(f"Not run: {server} could not be reached. {await self.explain(error)}")
        if isinstance(error, ConnectionClosedError):
            return OutcomeUnknown(f"{server} stopped during the call. {await self.explain(error)}")
        if 400 <= call.status < 500 and call.status not in _GAVE_UP and not call.accepted:
            return ToolError(f"{server} refused the call. {await self.explain(error)}")
        gave_up = call.status >= 500 or call.status in _GAVE_UP
        may_be_answer = isinstance(error, MCPError) and error.code not in _NO_ANSWER and not gave_up
        if may_be_answer and self.transport.sent_by_server(call, error):
            return ToolError(f"{server} answered with an error: {self._describe(error)}")
        return OutcomeUnknown(f"{server} gave no usable result. {await self.explain(error)}")

    async def explain(self, error: Exception) -> str:
        details = redact_error(await self.transport.explain(), self.transport.parameters.secrets)
        return f"{self._describe(error).rstrip('.')}. {details}".strip()

    def _describe(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, MCPError) and not error.__cause__:
            words = error.message + (f" ({error.data})" if error.data else "")
        else:
            words = describe(error.__cause__ if isinstance(error, MCPError) and error.__cause__ else error)
        return clip(redact_error(words, self.transport.parameters.secrets), 2000)


def _transport_for(parameters: ServerParameters) -> ClientTransport:
    if parameters.url:
        return HTTPTransport(parameters)
    if sys.platform == "win32":
        return WindowsStdioTransport(parameters)
    return StdioTransport(parameters)


def _definition(tool: types.Tool) -> dict[str, Any]:
    read_only = bool(tool.annotations and tool.annotations.read_only_hint)
    return {
        "name": tool.name,
        "description": tool.description,
        "parameters": tool.input_schema,
        "returns": (tool.meta or {}).get(RETURNS),
        "read_only": read_only,
    }
