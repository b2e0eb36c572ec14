"""The ASGI application: who is asking, and the routes."""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from math import ceil, isfinite
from typing import TYPE_CHECKING, Any
from uuid import UUID

import msgspec
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route

from ferrule._runtime.futures import awaited
from ferrule.agent import Agent
from ferrule.core.errors import CallNotReady, ConfigError, ResumeError, ThreadBusy
from ferrule.core.secrets import redact_error
from ferrule.tools.serialization import describe, log_failure
from ferrule.tools.toolset import as_patterns
from ferrule.web.ag_ui.messages import ag_ui_messages
from ferrule.web.ag_ui.request import RunAgentInput
from ferrule.web.ag_ui.writer import AgUiWriter
from ferrule.web.ai_sdk.messages import ui_messages
from ferrule.web.ai_sdk.request import ChatRequest
from ferrule.web.ai_sdk.writer import AiSdkWriter
from ferrule.web.page import PAGE_HEADERS, chat_page
from ferrule.web.service import BUSY, AgentService
from ferrule.web.streams import FAILED, EventResponse
from ferrule.web.submission import NotAwaited, Rejected, WebLimits, checked_prompt, decode
from ferrule.web.threads import Branch
from ferrule.web.transcript import Access, ShownTurn

if TYPE_CHECKING:
    from ferrule.temporal import Client

Endpoint = Callable[[Request, str], Awaitable[Response]]

_NO_THREAD = "There is no such thread."
_NOT_JSON = "Send JSON, with Content-Type: application/json."
_LISTED = 50  # threads, unless the request says how many
_MOST_LISTED = 200
_FORMATS = {"ai-sdk": ui_messages, "ag-ui": ag_ui_messages}


def app(
    agent: Agent[Any, Any],
    *,
    owner: Callable[[Request], Any],
    deps: Callable[[Request], Any] | None = None,
    page: bool = False,
    client_tools: Iterable[str] = (),
    workers: "Client[Any] | None" = None,
    limits: WebLimits = WebLimits(),  # noqa: B008 - it is frozen
    debug: bool = False,
) -> Starlette:
    """The agent as an ASGI application. `owner` and `deps` are sync or async functions of the request.

    `owner` names the signed-in user, or returns `None` for a 401. With `workers`, they carry out the runs.
    Clients give the results of the tools that they declare, and of the external tools that `client_tools` names.
    With `debug`, clients are shown what went wrong in a run or a call.
    """
    if not callable(owner) or not (deps is None or callable(deps)):
        raise ConfigError('owner and deps are functions of the request, such as owner=lambda request: "me".')
    access = Access(debug, as_patterns(client_tools))
    if not all(isinstance(name, str) for name in access.client_tools):
        raise ConfigError('client_tools takes names or patterns, such as ["get_location", "ui_*"].')
    endpoints = Endpoints(AgentService(agent, limits, access, workers), owner, deps)
    table: list[tuple[str, str, Endpoint]] = [
        ("POST", "/ag-ui", endpoints.ag_ui),
        ("POST", "/ai-sdk", endpoints.ai_sdk),
        ("GET", "/ai-sdk/{id}/stream", endpoints.ai_sdk_stream),
        ("GET", "/threads", endpoints.threads),
        ("GET", "/threads/{id}", endpoints.thread),
        ("DELETE", "/threads/{id}", endpoints.delete),
        ("POST", "/threads/{id}/cancel", endpoints.cancel),
        ("POST", "/threads/{id}/steer", endpoints.steer),
    ]
    if page:
        table.append(("GET", "/", endpoints.page))
    if page and debug:  # the run's page has everything in the journal, exceptions too
        table.append(("GET", "/threads/{id}/page", endpoints.run_page))
    routes = [Route(path, endpoints.signed_in(endpoint), methods=[method]) for method, path, endpoint in table]
    return Starlette(routes=routes)


class _SteerRequest(msgspec.Struct):
    text: str


class Endpoints:
    def __init__(
        self, service: AgentService, owner: Callable[[Request], Any], deps: Callable[[Request], Any] | None
    ) -> None:
        self._service, self._owner, self._deps = service, owner, deps
        self._limits = service.limits

    def signed_in(self, endpoint: Endpoint) -> Callable[[Request], Awaitable[Response]]:
        async def respond(request: Request) -> Response:
            try:
                if request.method == "POST":
                    _refuse_forms(request)
                return await endpoint(request, _owner_name(await _call(self._owner, request)))
            except Rejected as error:
                return _text(error.status, str(error))
            except ThreadBusy:
                return _text(409, BUSY)
            except ClientDisconnect:
                return _text(400, "The request was cut short.")
            except HTTPException:  # from the application's own functions
                raise
            except Exception as error:
                log_failure(endpoint.__name__, error, self._service.agent.registry.secrets)
                if self._service.access.debug:
                    return _text(500, redact_error(describe(error)))
                if isinstance(error, CallNotReady):
                    return _text(503, "The call cannot start now, and still waits. Try again.")
                return _text(500, FAILED)

        return respond

    async def ag_ui(self, request: Request, owner: str) -> Response:
        run = decode(await self._body(request), RunAgentInput)
        writer = AgUiWriter(run)
        try:
            view = await self._service.submit(run.submission(self._limits), owner, await _call(self._deps, request))
        except NotAwaited as error:  # the protocol wants this as an event
            writer.fail(str(error))
            return Response(writer.take(), media_type=EventResponse.media_type)
        return EventResponse(view, writer)

    async def ai_sdk(self, request: Request, owner: str) -> Response:
        chat = decode(await self._body(request), ChatRequest)
        view = await self._service.submit(chat.submission(self._limits), owner, await _call(self._deps, request))
        if not view.current:
            raise Rejected(400, "A new thread begins with a message from the user.")
        return EventResponse(view, AiSdkWriter(chat, can_reset=_can_reset(request)))

    async def ai_sdk_stream(self, request: Request, owner: str) -> Response:
        seen = request.headers.get("last-event-id")
        if seen and not (seen.isdecimal() and len(seen) < 20):
            raise Rejected(400, "Last-Event-ID is the id of an event that this server sent.")
        after = int(seen) if seen else None
        view = await self._service.read(request.path_params["id"], owner, until=after)
        if not (view.current and view.is_running):
            return Response(status_code=204)
        if after is not None:
            view.current.position = after
        view.deps = await _call(self._deps, request)
        return EventResponse(view, AiSdkWriter(can_reset=_can_reset(request), is_caught_up=after is not None))

    async def threads(self, request: Request, owner: str) -> Response:
        limit = min(_count(request, "limit") or _LISTED, _MOST_LISTED)
        listed = []
        for id, info in await self._service.branches.latest(owner, limit, _number(request, "before")):
            status = "cancelled" if info.cancelled else info.status
            listed.append({"id": id, "title": info.prompt, "status": status, "updated": info.updated})
        return _json(listed)

    async def thread(self, request: Request, owner: str) -> Response:
        if not (messages_of := _FORMATS.get(request.query_params.get("format", "ai-sdk"))):
            raise Rejected(400, f"format is {' or '.join(_FORMATS)}.")
        count = _count(request, "turns")
        view = await self._service.read(request.path_params["id"], owner, turns=count)
        if not view.branch.info:
            raise Rejected(404, _NO_THREAD)
        if not count:
            await view.read_earlier()
        if view.is_running:
            await view.chat.watcher(deps=await _call(self._deps, request)).carry_on_if_dead()
        messages = messages_of(view.turns[-count:] if count else view.turns)
        return _json({"id": view.branch.id, **_status_and_pending(view.current), "messages": messages})

    async def delete(self, request: Request, owner: str) -> Response:
        branch = await self._branch(request, owner)
        await self._service.cancel(branch)
        await self._service.branches.delete(branch)
        return Response(status_code=204)

    async def cancel(self, request: Request, owner: str) -> Response:
        await self._service.cancel(await self._branch(request, owner))
        return Response(status_code=204)

    async def steer(self, request: Request, owner: str) -> Response:
        text = decode(await self._body(request), _SteerRequest).text
        checked_prompt([text], self._limits)
        branch = await self._branch(request, owner)
        chat = self._service.chat(branch, branch.tools)
        try:
            await chat.steer(text)
        except ResumeError:
            raise Rejected(409, "No run is under way on this thread. Send this as a message.") from None
        await chat.watcher(deps=await _call(self._deps, request)).carry_on_if_dead()
        return Response(status_code=204)

    async def page(self, request: Request, owner: str) -> Response:
        return chat_page(self._service.agent.name, has_run_page=self._service.access.debug)

    async def run_page(self, request: Request, owner: str) -> Response:
        from ferrule import report

        branch = await self._branch(request, owner)
        return HTMLResponse(await report.page(self._service.branches.store, branch.name), headers=PAGE_HEADERS)

    async def _branch(self, request: Request, owner: str) -> Branch:
        branch = await self._service.branches.current(request.path_params["id"], owner)
        if not branch.info:
            raise Rejected(404, _NO_THREAD)
        return branch

    async def _body(self, request: Request) -> bytes:
        if not _is_json(request):
            raise Rejected(415, _NOT_JSON)
        too_large = Rejected(413, f"A request may have {self._limits.body:,} bytes.")
        declared = request.headers.get("content-length", "")
        if declared.isdecimal():  # which the server holds the client to
            if int(declared) > self._limits.body:
                raise too_large
            return await request.body()
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > self._limits.body:
                raise too_large
        return bytes(body)


async def _call(function: Callable[[Request], Any] | None, request: Request) -> Any:
    value = function(request) if function else None
    return await awaited(value)


def _owner_name(owner: object) -> str:
    if owner is None or owner == "":
        raise Rejected(401, "Sign in first.")
    if isinstance(owner, bool) or not isinstance(owner, str | int | UUID):
        raise ConfigError(f"owner must return the user's id or None, not {type(owner).__name__}.")
    return str(owner)


def _status_and_pending(latest: ShownTurn | None) -> dict[str, Any]:
    if not latest:
        return {"status": "new", "pending": []}
    pending = [
        {**msgspec.structs.asdict(call), "id": latest.approval_id(call), "toolCallId": latest.call_for(call).id}
        for call in latest.pending
    ]
    return {"status": latest.status, "pending": pending}


def _is_json(request: Request) -> bool:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower() == "application/json"


def _refuse_forms(request: Request) -> None:
    """A browser lets another site's page post a form or an empty body freely, but JSON only if CORS allows it."""
    if _is_json(request):
        return
    if "content-type" in request.headers:
        raise Rejected(415, _NOT_JSON)
    origin = request.headers.get("origin")
    is_own = request.headers.get("sec-fetch-site") == "same-origin"
    if origin and not is_own and origin.partition("://")[2] != request.headers.get("host"):
        raise Rejected(403, "A request from another origin needs Content-Type: application/json.")


def _can_reset(request: Request) -> bool:
    """A client before version 7 fails on `reset-step`, and no client says which it is."""
    return request.headers.get("ferrule-reset-step") == "true"


def _number(request: Request, name: str) -> float | None:
    if name not in request.query_params:
        return None
    with suppress(ValueError):
        if isfinite(number := float(request.query_params[name])) and number > 0:
            return number
    raise Rejected(400, f"{name} is a positive number.")


def _count(request: Request, name: str) -> int | None:
    number = _number(request, name)
    return ceil(number) if number else None


def _text(status: int, message: str) -> Response:
    return PlainTextResponse(message, status, {"x-content-type-options": "nosniff"})


def _json(value: Any) -> Response:
    return Response(msgspec.json.encode(value), media_type="application/json", headers={"cache-control": "no-store"})
