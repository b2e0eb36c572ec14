"""One served call and its talk with the client: progress, and questions for the user.

In the stateless era a question ends the request, and the client repeats it with the answer. The tool is not run
again, which would repeat its effects: it stays suspended, and the later request attends to it.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from secrets import token_hex
from typing import Any

from mcp import MCPError, types
from mcp.server import ServerRequestContext
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from ferrule.core.errors import ToolError
from ferrule.core.outcome import Outcome
from ferrule.core.secrets import redact
from ferrule.mcp.elicitation import Answer, NobodyToAsk, Question, asker, completed

Request = ServerRequestContext[Any, Any]
_BACKLOG = 100  # progress reports; older ones are dropped for a client that is slow to take them


class Exchange:
    def __init__(
        self,
        request: Request,
        params: types.CallToolRequestParams,
        work: Callable[["Exchange"], Awaitable[Outcome]],
        secrets: Iterable[str],
        logs: bool,
    ) -> None:
        self.request, self.params = request, params
        self.modern = request.protocol_version in MODERN_PROTOCOL_VERSIONS
        self.lacks: dict[str, Any] | None = None  # the capability for want of which the tool failed
        self._secrets, self._logs = secrets, logs
        self._loop = asyncio.get_running_loop()
        self._news = asyncio.Event()
        self._reports: deque[tuple[str, float | None, float | None]] = deque(maxlen=_BACKLOG)
        self._done: float | None = None
        self._early = dict(params.input_responses or {})
        self._open: dict[str, tuple[Question, asyncio.Future[Any]]] = {}
        self.task = self._loop.create_task(self._run(work))

    async def _run(self, work: Callable[["Exchange"], Awaitable[Outcome]]) -> Outcome:
        asker.set(self.ask)
        try:
            return await work(self)
        finally:
            self._news.set()

    async def attend(self) -> Outcome | dict[str, Any]:
        """Wait for the outcome, or for questions that the client must bring answers to."""
        try:
            while True:
                self._news.clear()
                while self._reports:
                    await self._send(*self._reports.popleft())
                if self.task.done():
                    return self.task.result()
                if waiting := {key: _wire(question) for key, (question, f) in self._open.items() if not f.done()}:
                    return waiting
                await self._news.wait()
        except BaseException:
            self.task.cancel()
            raise

    def resume(self, request: Request, params: types.CallToolRequestParams) -> None:
        self.request = request
        for key, response in (params.input_responses or {}).items():
            if key in self._open and isinstance(response, types.ElicitResult) and not self._open[key][1].done():
                self._open[key][1].set_result(response)

    def progress(self, message: str, done: float | None, total: float | None) -> None:
        """Safe to call from any thread."""
        self._reports.append((str(message), done, total))
        with suppress(RuntimeError):  # the loop has closed under a tool that timed out
            self._loop.call_soon_threadsafe(self._news.set)

    async def _send(self, message: str, done: float | None, total: float | None) -> None:
        message, session = self._clean(message), self.request.session
        if "progress_token" in (self.request.meta or ()):
            least = 0 if self._done is None else round(self._done + 0.001, 6)  # MCP's figure must always grow
            self._done = least if done is None or (self._done is not None and done <= self._done) else done
            await session.report_progress(self._done, total, message or None)
        if self._logs and message:
            entry = types.LoggingMessageNotificationParams(level="info", data=message, logger=self.params.name)
            await session.send_notification(types.LoggingMessageNotification(params=entry), self.request.request_id)

    async def ask(self, question: Question, key: str = "") -> Answer:
        message = self._clean(f"{question.server}: {question.message}" if question.server else question.message)
        question = Question("", message, question.schema, question.url)
        response = self._early.pop(key, None) if key else None
        if not isinstance(response, types.ElicitResult):
            self._check_capability("url" if question.url else "form")
            response = await (self._ask_later(question, key) if self.modern else self._ask_now(question))
        return completed(response.content or {}, question.schema) if response.action == "accept" else None

    def _check_capability(self, mode: str) -> None:
        capabilities = self.request.session.client_capabilities
        modes = capabilities.elicitation if capabilities else None
        if modes is None or not (getattr(modes, mode) or (mode == "form" and not modes.url)):  # none named: form
            raise NobodyToAsk(mode)

    async def _ask_later(self, question: Question, key: str) -> Any:
        key = key if key and key not in self._open else token_hex(8)
        self._open[key] = question, self._loop.create_future()
        self._news.set()
        try:
            return await self._open[key][1]
        finally:
            del self._open[key]

    async def _ask_now(self, question: Question) -> types.ElicitResult:
        session, id = self.request.session, self.request.request_id
        try:
            if question.url:
                return await session.elicit_url(question.message, question.url, token_hex(8), id)
            return await session.elicit_form(question.message, question.schema, id)
        except MCPError as error:
            raise ToolError(f"The client could not ask the user: {error}") from None

    def _clean(self, text: str) -> str:
        return redact(text, self._secrets)


def _wire(question: Question) -> dict[str, Any]:
    form = {"mode": "url", "url": question.url} if question.url else {"requestedSchema": question.schema}
    return {"method": "elicitation/create", "params": {"message": question.message, **form}}
