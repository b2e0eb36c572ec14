"""Tools behind the SDK's server, with the checks, approvals and bounds that they have in an agent."""

import asyncio
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from functools import partial
from secrets import token_hex
from typing import Any
from weakref import WeakValueDictionary

from mcp import MCPError, types
from mcp.server import NotificationOptions, Server
from mcp.server.subscriptions import ToolsListChanged
from msgspec.json import encode
from msgspec.structs import replace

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
from ferrule.mcp.client.transport import RequestFailed
from ferrule.mcp.content import UNCACHED, write_result
from ferrule.mcp.elicitation import ElicitationUnsupported, approves
from ferrule.mcp.server.call import IncomingCall, Params, Request, SuspendedCalls
from ferrule.mcp.server.gateway import ToolList
from ferrule.mcp.server.notifications import Notifications
from ferrule.mcp.server.relay import Relay
from ferrule.mcp.server.repeats import Repeats
from ferrule.tools.executor import timeout_paused
from ferrule.tools.listing import Listing

_WATCH_SECONDS = 0.5


class ToolServer(Server[Any]):
    def __init__(
        self, tool_list: ToolList, name: str, instructions: str, deps: Any, result_size: int, secrets: Iterable[str]
    ) -> None:
        self._tool_list, self._deps, self._result_size, self._secrets = tool_list, deps, result_size, tuple(secrets)
        self._changing = not all(toolset.fixed for toolset in tool_list.registry.toolsets)
        self._listing: Listing | None = None
        self._relay = Relay(tool_list)
        self._notifications = Notifications(self._relay, tool_list.servers)
        self._suspended = SuspendedCalls()
        self._logging: WeakValueDictionary[int, Any] = WeakValueDictionary()  # handshakes of those who want logs
        self._thread = f"mcp-{token_hex(8)}"
        self._one_at_a_time, self._repeats = _OneAtATime(), Repeats()
        limits = Limits(steps=None, depth=sys.maxsize)  # a served agent has its own
        self._setup = Setup(name, NoModel(self._secrets), tool_list.registry, limits=limits)
        super().__init__(
            name,
            version=__version__,
            instructions=instructions or None,
            lifespan=lambda _: self._running(),
            get_tool_input_schema=self._schema,
            on_subscriptions_listen=self._notifications.listen if self._changing else None,
        )
        self.add_request_handler("tools/list", types.PaginatedRequestParams, self._list)
        self.add_request_handler("tools/call", types.CallToolRequestParams, partial(self._answer, self._call))
        self.add_request_handler("logging/setLevel", types.SetLevelRequestParams, self._set_level)
        if self._changing:
            self.add_notification_handler(
                "notifications/initialized", types.NotificationParams, self._notifications.announce
            )
        if tool_list.registry.toolsets:
            self.middleware.append(self._add_guidance)
        if tool_list.servers:
            self._add_relay_handlers()

    def _add_relay_handlers(self) -> None:
        add, relay, paged = self.add_request_handler, self._relay, types.PaginatedRequestParams
        add("prompts/list", paged, partial(self._list_relayed, "prompts", "prompts"))
        add("resources/list", paged, partial(self._list_relayed, "resources", "resources"))
        add("resources/templates/list", paged, partial(self._list_relayed, "resource_templates", "resourceTemplates"))
        add("prompts/get", types.GetPromptRequestParams, self._relayed(relay.get_prompt))
        add("resources/read", types.ReadResourceRequestParams, self._relayed(relay.read_resource))
        add("completion/complete", types.CompleteRequestParams, self._complete)
        add("resources/subscribe", types.SubscribeRequestParams, self._notifications.subscribe)
        add("resources/unsubscribe", types.UnsubscribeRequestParams, self._notifications.unsubscribe)

    def create_initialization_options(self, *_: Any, **__: Any) -> Any:
        relays = bool(self._tool_list.servers)
        changing = NotificationOptions(tools_changed=self._changing, prompts_changed=relays, resources_changed=relays)
        return super().create_initialization_options(changing)

    async def _add_guidance(self, ctx: Request, call_next: Callable[[Request], Awaitable[Any]]) -> Any:
        """The instructions of the servers behind this one are known only once they have started."""
        result = await call_next(ctx)
        if ctx.method in ("initialize", "server/discover") and (guidance := await self._tool_list.guidance()):
            result["instructions"] = f"{self.instructions or ''}\n\n{redact(guidance, self._secrets)}".lstrip()
        return result

    @asynccontextmanager
    async def _running(self) -> AsyncIterator[None]:
        watching = asyncio.create_task(self._watch())
        try:
            yield
        finally:
            watching.cancel()
            self._suspended.cancel_all()
            await self._tool_list.registry.close()

    async def _watch(self) -> None:
        """Start the servers behind this one at once, and tell clients when their tools change."""
        while True:
            listing = await self._tool_list.open()
            if listing is not self._listing and (self._listing or self._tool_list.answered_early):
                await self._notifications.bus.publish(ToolsListChanged())
            self._listing = listing
            await self._notifications.forward()
            if not self._changing:
                return
            await asyncio.sleep(_WATCH_SECONDS)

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
        return UNCACHED | {"tools": await self._tool_list.entries()}

    async def _list_relayed(self, kind: str, field: str, *_: Any) -> dict[str, Any]:
        return UNCACHED | {field: await self._relay.list_all(kind)}

    async def _complete(self, _: Request, params: types.CompleteRequestParams) -> dict[str, Any]:
        return await self._relay_result(self._relay.complete(params))

    def _relayed(self, fetch: Callable[[Any], Awaitable[dict[str, Any]]]) -> Callable[[Request, Any], Awaitable[Any]]:
        return partial(self._answer, lambda call: self._relay_result(fetch(call.params)))

    async def _relay_result(self, fetching: Awaitable[dict[str, Any]]) -> dict[str, Any]:
        try:
            result = await fetching
        except RequestFailed as error:
            raise MCPError(error.code or types.INTERNAL_ERROR, self._clean(str(error), True)) from None
        result.pop("_meta", None)  # it names the server behind this one
        return {**_redacted(result, self._secrets), "resultType": "complete"}

    async def _answer(
        self, work: Callable[[IncomingCall], Awaitable[dict[str, Any]]], request: Request, params: Params
    ) -> dict[str, Any]:
        """Begin the work, or go on with work that has waited for the user's answers."""
        if params.request_state is None:
            logs = id(request.session.client_params) in self._logging
            call = IncomingCall(request, params, work, self._secrets, logs)
        else:
            call = self._suspended.take(params)
            call.resume(request, params)
        if questions := await call.wait():
            state = self._suspended.add(call)
            return {"resultType": "input_required", "inputRequests": questions, "requestState": state}
        return call.task.result()

    async def _call(self, call: IncomingCall) -> dict[str, Any]:
        outcome = await self._execute(call)
        if isinstance(outcome.error, ElicitationUnsupported) and call.modern:
            missing: Any = {"requiredCapabilities": {"elicitation": {outcome.error.mode: {}}}}
            raise MCPError(types.MISSING_REQUIRED_CLIENT_CAPABILITY, outcome.text, missing)
        return write_result(outcome, partial(self._clean, whole=outcome.keep))

    def _clean(self, text: str, is_error: bool, whole: bool = False) -> str:
        text = redact_error(text, self._secrets) if is_error else redact(text, self._secrets)
        return text if whole else head_and_tail(text, self._result_size, "Ask for a smaller part.")

    async def _execute(self, call: IncomingCall) -> Outcome:
        http, params = call.request.request, call.params
        assert isinstance(params, types.CallToolRequestParams)
        session = http.headers.get("mcp-session-id", "") if http else ""  # it is a credential, so it is not shown
        run = Run(self._setup, Journal(tagged(self._thread, session) if session else self._thread), self._deps)
        run.on_progress = call.progress
        try:
            tool, arguments = self._tool_list.resolve(await run.open_tools(), params.name, params.arguments or {})
        except ToolError as error:
            return Outcome("error", str(error))
        if tool.exclusive or tool.effect == "composite":  # which may call an exclusive one
            run.setup = replace(self._setup, middleware=[self._one_at_a_time])
        if tool.effect != "composite":
            return await single_call(run, tool, encode(arguments).decode(), _approves)
        run.setup = replace(run.setup, policies=(partial(self._repeats.policy, call.can_ask()),))
        await self._repeats.wait_for_cancelled()
        with self._repeats.watching(run, call.task):
            return await single_call(run, tool, encode(arguments).decode(), _approves)


def _redacted(value: Any, secrets: tuple[str, ...]) -> Any:
    if isinstance(value, dict):
        return {key: each if key in ("blob", "data") else _redacted(each, secrets) for key, each in value.items()}
    if isinstance(value, list):
        return [_redacted(each, secrets) for each in value]
    return redact(value, secrets) if isinstance(value, str) else value


class _OneAtATime(Middleware):
    """A client's calls come in no batches, so exclusive ones take turns among themselves."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()

    async def on_call(self, call: Invocation, proceed: Callable[[Invocation], Awaitable[Any]]) -> Any:
        if not call.tool.exclusive:
            return await proceed(call)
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
