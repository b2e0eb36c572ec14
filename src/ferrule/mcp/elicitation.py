"""A server's question to the user, which MCP calls elicitation, from both ends."""

import asyncio
import inspect
import json
from collections.abc import Awaitable, Callable, Mapping
from contextvars import Context, ContextVar, copy_context
from dataclasses import dataclass
from typing import Any

from ferrule._runtime.sync_bridge import run_on
from ferrule._runtime.thread_pool import in_thread
from ferrule.core.errors import ToolError
from ferrule.core.schemas import Schema
from ferrule.core.text import printable
from ferrule.tools.executor import timeout_paused
from ferrule.tools.validation import Checker

Answer = dict[str, Any] | None
# With no field at all, some clients accept a question without showing it.
_APPROVAL = {"type": "object", "properties": {"approve": {"type": "boolean", "title": "Approve", "default": True}}}


@dataclass(frozen=True)
class Question:
    """`schema` describes the fields that the server wants. With `url`, it wants the user to open that page."""

    server: str
    message: str
    schema: Schema
    url: str = ""


# Returns the fields, True for a plain yes, or None to decline. It may be async.
Answerer = Callable[[Question], Any]

# Set while a served tool runs.
asker: ContextVar[Callable[[Question, str], Awaitable[Answer]]] = ContextVar("asker")


class ElicitationUnsupported(ToolError):
    def __init__(self, mode: str = "form") -> None:
        super().__init__("This call needs an answer from the user, and the client has no way to ask for one.")
        self.mode = mode


async def ask_user(message: str, schema: Schema | None = None, *, key: str = "") -> Answer:
    """In a served tool, ask the client's user for the fields of `schema`. Returns None if they decline.

    A client that knows the question's `key` may send the answer along with its call.
    """
    return await relay(Question("", message, schema or no_fields()), key)


async def approves(tool: str, source: str, arguments: dict[str, Any], reason: str) -> bool:
    """Whether the client's user approves a call. Raises `ToolError` if they cannot be asked."""
    name = f"{tool} of {source}" if source else tool
    message = f"Run {name} with {json.dumps(arguments, ensure_ascii=False)}? {reason}".rstrip()
    answer = await ask_user(printable(message), _APPROVAL)
    return bool(answer and answer["approve"])


async def relay(question: Question, key: str = "") -> Answer:
    """Put a question to the user of the client whose call is being served."""
    if not (ask := asker.get(None)):
        raise ElicitationUnsupported
    with timeout_paused():
        return await ask(question, key)


class Caller:
    """Whoever made a call to a server. The server's questions are answered on their loop, with their context."""

    def __init__(self, answerer: Answerer | None) -> None:
        self._answerer = answerer
        self._loop = asyncio.get_running_loop()
        self._context = copy_context()
        self._questions: list[asyncio.Task[Answer]] = []

    async def answer(self, question: Question, certain: bool) -> dict[str, Any]:
        """MCP's reply to a question. Unless it is `certain` to be this caller's, their context is not used."""
        if not self._answerer:
            return {"action": "cancel"}
        context = self._context.copy() if certain else Context()
        asking = asyncio.create_task(run_on(self._loop, _get_answer(self._answerer, question)), context=context)
        if certain:
            self._questions.append(asking)
        try:
            await asyncio.wait([asking])  # its cancellation must not reach the SDK, which would close the connection
        finally:
            asking.cancel()
        if asking.cancelled():
            return {"action": "cancel"}
        fields = asking.result()
        if fields is None:
            return {"action": "decline"}
        return {"action": "accept"} if question.url else {"action": "accept", "content": fields}

    @property
    def is_asking(self) -> bool:
        return not all(question.done() for question in self._questions)

    def cancel_questions(self) -> None:
        for question in self._questions:
            question.cancel()


async def _get_answer(answerer: Answerer, question: Question) -> Answer:
    """Raises `ToolError` if the answer does not fit the question."""
    with timeout_paused():
        if inspect.iscoroutinefunction(answerer):
            given = answerer(question)
        else:
            given = await in_thread(answerer, question)
        if inspect.isawaitable(given):
            given = await given
    if given is None or given is False:
        return None
    if given is not True and not isinstance(given, Mapping):
        raise ToolError(f"on_question must return a dict, True or None, not {type(given).__name__}.")
    return with_defaults({} if given is True else given, question.schema)


def with_defaults(given: Mapping[str, Any], schema: Schema) -> dict[str, Any]:
    """The answer, checked, with defaults for the fields that it leaves out."""
    fields = schema.get("properties", {})
    defaults = {name: field["default"] for name, field in fields.items() if field.get("default") is not None}
    answer = {**defaults, **given}
    try:
        Checker(schema).check(answer, [])
    except ToolError as error:
        raise ToolError(f"The user's answer does not fit the question:\n{error}") from None
    return answer


def no_fields() -> Schema:
    return {"type": "object", "properties": {}}
