"""One connection to a server, from its start to its end. All of this runs on the connection loop."""

import asyncio
import logging
import sys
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
from ferrule.mcp.client.parameters import ServerParameters
from ferrule.mcp.client.stdio import StdioTransport, WindowsStdioTransport
from ferrule.mcp.client.transport import (
    Changes,
    ClientTransport,
    OutgoingCall,
    Send,
    all_pages,
    current_call,
    log,
    warn,
)
from ferrule.mcp.elicitation import Question, no_fields
from ferrule.tools.serialization import describe

_LISTS = ("tools", "prompts", "resources")
_PROBE_SECONDS = 2
_SIGN_IN_SECONDS = 300
_CLOSE_SECONDS = 5  # for a server to acknowledge the end of its session, or to exit
_MAX_ROUNDS = 100  # of questions in one call
# With these, a reply was unreadable, or a proxy has given up on the server behind it.
_NO_ANSWER_CODES = (types.PARSE_ERROR, types.REQUEST_TIMEOUT)
_NO_ANSWER_STATUSES = (408, 499)

# What it would print of a server that has gone away is reported here in the call's result.
logging.getLogger("mcp.client").addHandler(logging.NullHandler())


class MCPSession:
    """One task holds the SDK's client open."""

    def __init__(self, name: str, parameters: ServerParameters, takes_questions: bool, changes: Changes) -> None:
        self.transport = _transport_for(parameters)
        self.name = name
        self.usable = False
        self._changes = changes
        self._has_resources = False
        self._listening: asyncio.Task[None] | None = None
        self._subscribed: set[str] = set()  # in the handshake era
        self._expiry: asyncio.TimerHandle | None = None
        self._calls: list[OutgoingCall] = []
        self._client = Client(
            repaired_streams(name, self.transport),
            mode="legacy" if parameters.handshake else "auto",
            client_info=types.Implementation(name="ferrule", version=__version__),
            elicitation_callback=self._on_question if takes_questions else None,
            input_required_max_rounds=_MAX_ROUNDS,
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

    @property
    def capabilities(self) -> frozenset[str]:
        return frozenset(name for name, value in self._client.server_capabilities if value is not None)

    @property
    def instructions(self) -> str:
        return self._client.instructions or ""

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
                self.listen()
                try:
                    await self.transport.ended.wait()
                finally:
                    self.usable = False
                    self.listen()
        except Exception as error:
            failure = error
            log.debug("The connection to %s failed", self.name, exc_info=True)
        finally:
            if self._expiry:
                self._expiry.cancel()
            if not self._started.done():
                self._started.set_result(failure)

    def listen(self) -> None:
        """Ask again to be notified of changes to the lists, and to the resources that are subscribed to now."""
        if self._listening:
            self._listening.cancel()
        if self.usable:
            self._listening = asyncio.create_task(self._listen() if self.modern else self._subscribe())

    def _wanted_resources(self) -> set[str]:
        resources = self._client.server_capabilities.resources
        return set(self._changes.subscriptions) if resources and resources.subscribe else set()

    async def _listen(self) -> None:
        """In the stateless era, a server announces changes only to those who subscribe."""
        offered, uris = self._client.server_capabilities, list(self._wanted_resources())
        lists = [kind for kind in _LISTS if getattr(getattr(offered, kind), "list_changed", False)]
        wanted = {f"{kind}_list_changed": True for kind in lists}
        pause = 1
        while lists or uris:
            with suppress(Exception):
                async with self._client.listen(**wanted, resource_subscriptions=uris) as changes:
                    if pause > 1:
                        self._changes.note(*lists, *uris)  # nothing is replayed
                    async for _ in changes:
                        pass  # `_on_notification` has seen it
            await asyncio.sleep(pause)
            pause = min(pause * 2, 60)

    async def _subscribe(self) -> None:
        """In the handshake era, each resource is subscribed to with a request of its own."""
        wanted, send = self._wanted_resources(), self._client.session.send_request
        for uri in wanted ^ self._subscribed:
            self._subscribed.discard(uri)
            with suppress(Exception):
                if uri in wanted:
                    await send(types.SubscribeRequest(params=types.SubscribeRequestParams(uri=uri)), types.Result)
                    self._subscribed.add(uri)
                else:
                    await send(types.UnsubscribeRequest(params=types.UnsubscribeRequestParams(uri=uri)), types.Result)

    def _on_notification(self, message: Any) -> Any:
        """Runs in the order of arrival, so a change that is announced before a result is known with it."""
        kind, _, event = message.method.removeprefix("notifications/").partition("/")
        if event == "list_changed" and kind in _LISTS:
            self._changes.note(kind)
            if kind == "resources" and not self._has_resources:
                self._changes.note("tools")  # it may now need the two tools for resources
        elif (kind, event) == ("resources", "updated"):
            uri = (message.params or {}).get("uri")
            if isinstance(uri, str) and uri in self._changes.subscriptions:
                self._changes.note(uri)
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
        try:
            found, page = await all_pages(self._client, "tools")
        except MCPError as error:
            if error.code == types.METHOD_NOT_FOUND and not self._client.server_capabilities.tools:
                return []
            if isinstance(error, ConnectionClosedError | SessionNotFoundError):
                self.usable = False
                self._close_if_idle()
            raise
        if self._expiry:
            self._expiry.cancel()
        if page.ttl_ms:
            self._expiry = asyncio.get_running_loop().call_later(page.ttl_ms / 1000, self._changes.note, "tools")
        return [_definition(tool) for tool in found]

    async def has_resources(self) -> bool:
        """Many servers declare resources only because their SDK does, and their model needs no tools for them."""
        for kind in ("resources", "resource_templates"):
            if "resources" in self.capabilities and not self._has_resources:
                try:
                    page = await asyncio.wait_for(getattr(self._client, f"list_{kind}")(), _PROBE_SECONDS)
                    self._has_resources = bool(getattr(page, kind) or page.next_cursor)
                except Exception as error:
                    self._has_resources = isinstance(error, TimeoutError)
        return self._has_resources

    async def send(self, send: Send, call: OutgoingCall) -> Any:
        """Returns the SDK's result. Raises `Unreachable`, `OutcomeUnknown`, or `ToolError` for the server's refusal."""
        current_call.set(call)
        self.transport.begin(call)
        self._calls.append(call)
        try:
            return await send(self._client)
        except ToolError:
            raise
        except Exception as error:
            raise await self._failure(call, error) from None
        finally:
            self._calls.remove(call)
            call.caller.cancel_questions()
            self._close_if_idle()

    def _close_if_idle(self) -> None:
        if not self.usable and not self._calls:
            self.close()

    async def _failure(self, call: OutgoingCall, error: Exception) -> ToolError:
        server = f"The MCP server {self.name}"
        never_delivered = not call.accepted and self.transport.never_delivered(call, error)
        if never_delivered or isinstance(error, ConnectionClosedError):
            self.usable = False  # calls that are under way may finish, and later ones connect anew
        if never_delivered:
            return Unreachable(f"Not run: {server} could not be reached. {await self.explain(error)}")
        if isinstance(error, ConnectionClosedError):
            return OutcomeUnknown(f"{server} stopped during the call. {await self.explain(error)}")
        if 400 <= call.status < 500 and call.status not in _NO_ANSWER_STATUSES and not call.accepted:
            call.error_code = getattr(error, "code", None)
            return ToolError(f"{server} refused the call. {await self.explain(error)}")
        gave_up = call.status >= 500 or call.status in _NO_ANSWER_STATUSES
        may_be_answer = isinstance(error, MCPError) and error.code not in _NO_ANSWER_CODES and not gave_up
        if may_be_answer and self.transport.sent_by_server(call, error):
            call.error_code = getattr(error, "code", None)
            return ToolError(f"{server} answered with an error: {self._describe(error)}")
        return OutcomeUnknown(f"{server} gave no usable result. {await self.explain(error)}")

    async def explain(self, error: Exception) -> str:
        details = redact_error(await self.transport.explain(), self.transport.parameters.secrets)
        return f"{self._describe(error).rstrip('.')}. {details}".strip()

    def _describe(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if not isinstance(error, MCPError):
            words = describe(error)
        elif error.__cause__:
            words = describe(error.__cause__)
        else:
            words = f"{error.message} ({error.data})" if error.data else error.message
        return clip(redact_error(words, self.transport.parameters.secrets), 2000)


def _transport_for(parameters: ServerParameters) -> ClientTransport:
    if parameters.url:
        return HTTPTransport(parameters)
    if sys.platform == "win32":
        return WindowsStdioTransport(parameters)
    return StdioTransport(parameters)


def _definition(tool: types.Tool) -> dict[str, Any]:
    hints = tool.annotations.model_dump(exclude_none=True) if tool.annotations else {}
    return {
        "name": tool.name,
        "description": tool.description,
        "parameters": tool.input_schema,
        "returns": (tool.meta or {}).get(RETURNS),
        "annotations": hints | {"title": tool.title or ""},
    }
