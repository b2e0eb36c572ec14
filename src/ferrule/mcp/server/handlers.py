"""Tools behind the SDK's server, with the checks, approvals and bounds that they have in an agent."""

import asyncio
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from dataclasses import replace
from secrets import token_hex, token_urlsafe
from typing import Any
from weakref import WeakValueDictionary

from mcp import MCPError, types
from mcp.server import NotificationOptions, Server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from msgspec.json import encode

from ferrule import __version__
from ferrule.core.errors import ToolError
from ferrule.core.events import Pending
from ferrule.core.limits import Limits
from ferrule.core.outcome import Outcome
from ferrule.core.secrets import redact, redact_error
from ferrule.core.text import head_and_tail, tagged
from ferrule.loop.journal import Journal
from ferrule.loop.middleware import Invocation, Middleware
from ferrule.loop.run import NoModel, Run, Setup
from ferrule.loop.single_call import single_call
from ferrule.mcp.content import write_result
from ferrule.mcp.elicitation import ElicitationUnsupported, approves
from ferrule.mcp.server.call import IncomingCall, Request
from ferrule.mcp.server.gateway import ToolList
from ferrule.tools.executor import timeout_paused
from ferrule.tools.listing import Listing

ANSWER_SECONDS = 3600  # that a call waits for the client to come back with an answer
MAX_WAITING = 1000  # such calls; past that, the oldest is cancelled
_WATCH_SECONDS = 0.5


class ToolServer(Server[Any]):
    def __init__(
        self, tool_list: ToolList, name: str, instructions: str, deps: Any, result_size: int, secrets: Iterable[str]
    ) -> None:
        self._tool_list, self._deps, self._result_size, self._secrets = tool_list, deps, result_size, tuple(secrets)
        self._changing = not all(toolset.fixed for toolset in tool_list.registry.toolsets)
        self._listing: Listing | None = None
        self._changes = InMemorySubscriptionBus()
        self._waiting: dict[str, tuple[IncomingCall, asyncio.TimerHandle]] = {}  # by the state that the client holds
        self._logging: WeakValueDictionary[int, Any] = WeakValueDictionary()  # handshakes of those who want logs
        self._thread = f"mcp-{token_hex(8)}"
        self._one_at_a_time = _OneAtATime()
        limits = Limits(steps=None, depth=sys.maxsize)  # a served agent has its own
        self._setup = Setup(name, NoModel(self._secrets), tool_list.registry, limits=limits)
        super().__init__(
            name,
            version=__version__,
            instructions=instructions or None,
            lifespan=lambda _: self._running(),
            get_tool_input_schema=self._schema,
            on_subscriptions_listen=ListenHandler(self._changes) if self._changing else None,
        )
        self.add_request_handler("tools/list", types.PaginatedRequestParams, self._list)
        self.add_request_handler("tools/call", types.CallToolRequestParams, self._call)
        self.add_request_handler("logging/setLevel", types.SetLevelRequestParams, self._set_level)
        if self._changing:
            self.add_notification_handler("notifications/initialized", types.NotificationParams, self._announce)

    def create_initialization_options(self, *_: Any, **__: Any) -> Any:
        return super().create_initialization_options(NotificationOptions(tools_changed=self._changing))

    @asynccontextmanager
    async def _running(self) -> AsyncIterator[None]:
        watching = asyncio.create_task(self._watch())
        try:
            yield
        finally:
            watching.cancel()
            for state in list(self._waiting):
                self._expire(state)
            await self._tool_list.registry.close()

    async def _watch(self) -> None:
        """Start the servers behind this one at once, and tell clients when their tools change."""
        while True:
            began = asyncio.get_running_loop().time()
            listing = await self._tool_list.registry.open()
            late = asyncio.get_running_loop().time() - began > self._tool_list.list_timeout
            if listing is not self._listing and (self._listing or late):
                await self._changes.publish(ToolsListChanged())
            self._listing = listing
            if not self._changing:
                return
            await asyncio.sleep(_WATCH_SECONDS)

    async def _announce(self, request: Request, _: Any) -> None:
        """Lasts as long as a handshake-era session, whose client is told of changes without subscribing."""
        changed = asyncio.Event()
        unsubscribe = self._changes.subscribe(lambda _: changed.set())
        try:
            while await changed.wait():
                changed.clear()
                await request.session.send_tool_list_changed()
        finally:
            unsubscribe()

    async def _set_level(self, request: Request, params: types.SetLevelRequestParams) -> dict[str, Any]:
        handshake = request.session.client_params
        self._logging.pop(id(handshake), None)
        if params.level in ("debug", "info"):
            self._logging[id(handshake)] = handshake
        return {}

    def _schema(self, name: str) -> dict[str, Any] | None:
        """Without this, the SDK lists every tool for each call over HTTP."""
        tool = self._listing.tools.get(name) if self._listing else None
        return tool.parameters if tool else None

    async def _list(self, *_: Any) -> dict[str, Any]:
        return {"resultType": "complete", "ttlMs": 0, "cacheScope": "private", "tools": await self._tool_list.entries()}

    async def _call(self, request: Request, params: types.CallToolRequestParams) -> dict[str, Any]:
        if params.request_state is None:
            logs = id(request.session.client_params) in self._logging
            call = IncomingCall(request, params, self._execute, self._secrets, logs)
        else:
            call = self._resume(params)
            call.resume(request, params)
        outcome = await call.wait()
        if not isinstance(outcome, Outcome):
            return {"resultType": "input_required", "inputRequests": outcome, "requestState": self._suspend(call)}
        if call.missing_capability and call.modern:
            raise MCPError(
                types.MISSING_REQUIRED_CLIENT_CAPABILITY,
                outcome.text,
                {"requiredCapabilities": call.missing_capability},
            )
        return write_result(outcome, self._clean)

    def _clean(self, text: str, is_error: bool) -> str:
        text = redact_error(text, self._secrets) if is_error else redact(text, self._secrets)
        return head_and_tail(text, self._result_size, "Ask for a smaller part.")

    def _suspend(self, call: IncomingCall) -> str:
        """The state is a random name for the suspended call, so it cannot be forged, and it works once."""
        if len(self._waiting) >= MAX_WAITING:
            self._expire(next(iter(self._waiting)))
        state = token_urlsafe()
        self._waiting[state] = call, asyncio.get_running_loop().call_later(ANSWER_SECONDS, self._expire, state)
        return state

    def _resume(self, params: types.CallToolRequestParams) -> IncomingCall:
        state = params.request_state or ""
        first = self._waiting[state][0].params if state in self._waiting else None
        if not first or (first.name, first.arguments or {}) != (params.name, params.arguments or {}):
            raise MCPError(types.INVALID_PARAMS, "The requestState has expired, was used, or belongs to another call.")
        return self._release(state)

    def _expire(self, state: str) -> None:
        self._release(state).task.cancel()

    def _release(self, state: str) -> IncomingCall:
        call, timer = self._waiting.pop(state)
        timer.cancel()
        return call

    async def _execute(self, call: IncomingCall) -> Outcome:
        http, params = call.request.request, call.params
        session = http.headers.get("mcp-session-id", "") if http else ""  # it is a credential, so it is not shown
        run = Run(self._setup, Journal(tagged(self._thread, session) if session else self._thread), self._deps)
        run.on_progress = call.progress
        try:
            tool, arguments = self._tool_list.resolve(await run.open_tools(), params.name, params.arguments or {})
        except ToolError as error:
            return Outcome("error", str(error))
        if tool.exclusive:
            run.setup = replace(self._setup, middleware=[self._one_at_a_time])
        outcome = await single_call(run, tool, encode(arguments).decode(), _approves)
        if isinstance(outcome.error, ElicitationUnsupported):
            call.missing_capability = {"elicitation": {outcome.error.mode: {}}}
        return outcome


class _OneAtATime(Middleware):
    """A client's calls come in no batches, so exclusive ones take turns among themselves."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()

    async def on_call(self, call: Invocation, proceed: Callable[[Invocation], Awaitable[Any]]) -> Any:
        with timeout_paused():
            await self._turn.acquire()
        try:
            return await proceed(call)
        finally:
            self._turn.release()


async def _approves(call: Pending, owner: str) -> bool:
    try:
        return await approves(call.name, owner, call.arguments, call.reason)
    except ElicitationUnsupported:
        raise ToolError("This client has no way to ask for one.") from None
