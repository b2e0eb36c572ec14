"""What a tool may wrap its value in, and the outcome that a value makes."""

import json
import re
from dataclasses import dataclass, field
from typing import Any, Generic

from msgspec import Struct
from typing_extensions import TypeVar

from ferrule.core.canonical import value_of
from ferrule.core.outcome import Outcome
from ferrule.core.secrets import redact
from ferrule.core.text import valid_unicode
from ferrule.tools.serialization import WithData, render

T = TypeVar("T", default=Any, covariant=True)
_SURROGATE = "[\ud800-\udfff]"
NEXT_PAGE = "ferrule.next_page"  # a key of a result's `data`, for what a program's model must hear of too


@dataclass(frozen=True)
class Result(WithData, Generic[T]):
    """The model sees `value`. `data` is for the application: it is journalled as JSON, and never sent."""

    value: T
    data: Any = field(default=None, repr=False)  # a value's repr may be sent


@dataclass(frozen=True)
class Final(Generic[T]):
    """Ends the run once the other calls of its batch have ended. `value` is the reply's `output`."""

    value: T


class Transfer(Struct, frozen=True):
    """Passes the thread to another agent, as `agent.as_handoff()` does."""

    agent: str

    @property
    def value(self) -> str:
        return f"{self.agent} has taken over this conversation."


class Described(str):
    """Text for a model, with the value that it describes for code. Middleware that edits the text drops the value."""

    value: Any


class Kept(str):
    """Text that is kept as if its tool had the option `keep`."""


def described(text: str, value: Any) -> Described:
    result = Described(text)
    result.value = value
    return result


def outcome_of(value: Any) -> Outcome:
    """Never raises."""
    outcome = Outcome("ok", "")
    while isinstance(value, Result | Final | Transfer):
        if isinstance(value, Result):
            outcome.data = value.data
        elif isinstance(value, Final):
            outcome.final = True
        else:
            outcome.handoff = value.agent
        value = value.value
    outcome.value, outcome.keep = value, isinstance(value, Kept)
    within: list[Any] = []
    outcome.text, outcome.media = render(value, within)
    if within and any(data is not None for data in within):
        outcome.data = within if outcome.data is None else [outcome.data, *within]
    outcome.data = as_json(outcome.data)
    return outcome


def as_json(value: Any) -> Any:
    """The value as it will read back from a store: plain JSON, with null for NaN, or else its text."""
    if value is None:
        return None
    text = value if type(value) is str else render(value)[0]
    try:
        return text if isinstance(value, str) else json.loads(text, parse_constant=lambda _: None)
    except (ValueError, RecursionError):
        return text


def redact_data(data: Any, secrets: tuple[str, ...]) -> Any:
    """Plain JSON without secrets, and with valid Unicode, so that a store can take it."""
    if data is None:
        return None
    text = re.sub(_SURROGATE, lambda half: f"\\{valid_unicode(half[0])}", json.dumps(data, ensure_ascii=False))
    return value_of(redact(text, secrets), is_json=True)
