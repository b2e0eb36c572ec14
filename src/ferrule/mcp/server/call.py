"""One served request and its talk with the client: progress, and questions for the user.

In the stateless era a question ends the request, and the client repeats it with the answer. The tool is not run
again, which would repeat its effects: it stays suspended, and the later request waits for it.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from secrets import token_hex, token_urlsafe
from typing import Any

from mcp import MCPError, types
from mcp.server import ServerRequestContext
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from ferrule.core.errors import ToolError
from ferrule.core.secrets import redact
from ferrule.mcp.elicitation import Answer, ElicitationUnsupported, Question, asker, with_defaults

Request = ServerRequestContext[Any, Any]
Params = types.CallToolRequestParams | types.GetPromptRequestParams | types.ReadResourceRequestParams
MAX_WAITING = 1000  # suspended calls; past that, the oldest is cancelled
_ANSWER_SECONDS = 3600  # that a suspended call waits for the client to come back with an answer
_BACKLOG = 100  # progress reports; older ones are dropped for a client that is slow to take them


class IncomingCall:
    def __init__(
        self,
        request: Request,
        params: Params,
        work: Callable[["IncomingCall"], Awaitable[dict[str, Any]]],
        secrets: Iterable[str],
        logs: bool,
    ) -> None:
        self.request, self.params = request, params
        self.modern = request.protocol_version in MODERN_PROTOCOL_VERSIONS
        self._secrets, self._logs = secrets, logs
        self._loop = asyncio.get_running_loop()
        self._changed = asyncio.Event()
        self._progress: deque[tuple[str, float | None, float | None]] = deque(maxlen=_BACKLOG)
        self._last_progress: float | None = None
        self._early_answers = dict(params.input_responses or {})
        self._questions: dict[str, tuple[Question, asyncio.Future[Any]]] = {}
        self.task = self._loop.create_task(self._run(work))

    async def _run(self, work: Callable[["IncomingCall"], Awaitable[dict[str, Any]]]) -> dict[str, Any]:
        asker.set(self.ask)
        try:
            return await work(self)
        finally:
            self._changed.set()

    async def wait(self) -> dict[str, Any] | None:
        """Wait for questions that the client must bring answers to, or for None once `task` is done."""
        try:
            while True:
                self._changed.clear()
                while self._progress:
                    await self._send(*self._progress.popleft())
                if self.task.done():
                    return None
                unanswered = {key: question for key, (question, answer) in self._questions.items() if not answer.done()}
                if unanswered:
                    return {key: _input_request(question) for key, question in unanswered.items()}
                await self._changed.wait()
        except BaseException:
            self.task.cancel()
            raise

    def resume(self, request: Request, params: Params) -> None:
        self.request = request
        for key, response in (params.input_responses or {}).items():
            if key in self._questions and isinstance(response, types.ElicitResult):
                _, answer = self._questions[key]
                if not answer.done():
                    answer.set_result(response)

    def progress(self, message: str, done: float | None, total: float | None) -> None:
        """Safe to call from any thread."""
        self._progress.append((str(message), done, total))
        with suppress(RuntimeError):  # the loop has closed under a tool that timed out
            self._loop.call_soon_threadsafe(self._changed.set)

    async def _send(self, message: str, done: float | None, total: float | None) -> None:
        message, session = self._clean(message), self.request.session
        if "progress_token" in (self.request.meta or ()):
            self._last_progress = _growing(done, self._last_progress)
            await session.report_progress(self._last_progress, total, message or None)
        if self._logs and message:
            entry = types.LoggingMessageNotificationParams(
                level="info", data=message, logger=getattr(self.params, "name", None)
            )
            await session.send_notification(types.LoggingMessageNotification(params=entry), self.request.request_id)

    async def ask(self, question: Question, key: str = "") -> Answer:
        message = self._clean(f"{question.server}: {question.message}" if question.server else question.message)
        question = Question("", message, question.schema, question.url)
        response = self._early_answers.pop(key, None) if key else None
        if not isinstance(response, types.ElicitResult):
            if not self.can_ask(mode := "url" if question.url else "form"):
                raise ElicitationUnsupported(mode)
            response = await (self._ask_in_result(question, key) if self.modern else self._ask_by_request(question))
        return with_defaults(response.content or {}, question.schema) if response.action == "accept" else None

    def can_ask(self, mode: str = "form") -> bool:
        capabilities = self.request.session.client_capabilities
        modes = capabilities.elicitation if capabilities else None
        if modes is None:
            return False
        if mode == "url":
            return bool(modes.url)
        return bool(modes.form or not modes.url)  # a client that names no mode takes forms

    async def _ask_in_result(self, question: Question, key: str) -> Any:
        key = key if key and key not in self._questions else token_hex(8)
        answer = self._loop.create_future()
        self._questions[key] = question, answer
        self._changed.set()
        try:
            return await answer
        finally:
            del self._questions[key]

    async def _ask_by_request(self, question: Question) -> types.ElicitResult:
        session, id = self.request.session, self.request.request_id
        try:
            if question.url:
                return await session.elicit_url(question.message, question.url, token_hex(8), id)
            return await session.elicit_form(question.message, question.schema, id)
        except MCPError as error:
            raise ToolError(f"The client could not ask the user: {error}") from None

    def _clean(self, text: str) -> str:
        return redact(text, self._secrets)


class SuspendedCalls:
    """Calls that wait for the client to bring answers. A call's state is a random name, and works once."""

    def __init__(self) -> None:
        self._waiting: dict[str, tuple[IncomingCall, asyncio.TimerHandle]] = {}

    def add(self, call: IncomingCall) -> str:
        """Returns the state for the client to send back."""
        if len(self._waiting) >= MAX_WAITING:
            self._cancel(next(iter(self._waiting)))
        state = token_urlsafe()
        self._waiting[state] = call, asyncio.get_running_loop().call_later(_ANSWER_SECONDS, self._cancel, state)
        return state

    def take(self, params: Params) -> IncomingCall:
        state = params.request_state or ""
        call, _ = self._waiting.get(state, (None, None))
        if not call or _subject(call.params) != _subject(params):
            raise MCPError(types.INVALID_PARAMS, "The requestState has expired, was used, or belongs to another call.")
        return self._remove(state)

    def cancel_all(self) -> None:
        for state in list(self._waiting):
            self._cancel(state)

    def _cancel(self, state: str) -> None:
        self._remove(state).task.cancel()

    def _remove(self, state: str) -> IncomingCall:
        call, timer = self._waiting.pop(state)
        timer.cancel()
        return call


def _subject(params: Params) -> tuple[object, ...]:
    """What a request that brings answers must have in common with the one that got the questions."""
    if isinstance(params, types.ReadResourceRequestParams):
        return (params.uri,)
    return type(params), params.name, params.arguments or {}


def _growing(done: float | None, last: float | None) -> float:
    """MCP's figure of progress must always grow."""
    if last is None:
        return done or 0
    if done is None or done <= last:
        return round(last + 0.001, 6)
    return done


def _input_request(question: Question) -> dict[str, Any]:
    form = {"mode": "url", "url": question.url} if question.url else {"requestedSchema": question.schema}
    return {"method": "elicitation/create", "params": {"message": question.message, **form}}
