"""A server's question to the user, which MCP calls elicitation, from both ends."""

import inspect
import json
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from ferrule._runtime.thread_pool import in_thread
from ferrule.core.errors import ToolError
from ferrule.core.schemas import Schema
from ferrule.mcp.reports import printable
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


class NobodyToAsk(ToolError):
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
        raise NobodyToAsk
    with timeout_paused():
        return await ask(question, key)


async def consult(answerer: Answerer, question: Question) -> Answer:
    """Get the answer to a server's question. Raises `ToolError` if it does not fit the question."""
    with timeout_paused():
        given = answerer(question) if inspect.iscoroutinefunction(answerer) else await in_thread(answerer, question)
        given = await given if inspect.isawaitable(given) else given
    if given is None or given is False:
        return None
    if given is not True and not isinstance(given, Mapping):
        raise ToolError(f"on_question must return a dict, True or None, not {type(given).__name__}.")
    return completed({} if given is True else given, question.schema)


def completed(given: Mapping[str, Any], schema: Schema) -> dict[str, Any]:
    """The answer, checked, with defaults for the fields that it leaves out."""
    fields = schema.get("properties", {})
    answer = {name: field["default"] for name, field in fields.items() if field.get("default") is not None} | {**given}
    try:
        Checker(schema).check(answer, [])
    except ToolError as error:
        raise ToolError(f"The user's answer does not fit the question:\n{error}") from None
    return answer


def no_fields() -> Schema:
    return {"type": "object", "properties": {}}
