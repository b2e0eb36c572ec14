"""What a tool may wrap its value in, and the outcome that a value makes."""

from dataclasses import dataclass
from typing import Any, Generic

import msgspec
from typing_extensions import TypeVar

from ferrule.core.outcome import Outcome
from ferrule.tools.serialization import render

T = TypeVar("T", default=Any, covariant=True)


@dataclass(frozen=True)
class Result(Generic[T]):
    """The model sees `value`. `data` is for the application: it is journalled as JSON, and never sent."""

    value: T
    data: Any = None


@dataclass(frozen=True)
class Final(Generic[T]):
    """Ends the run once the other calls of its batch have ended. `value` is the reply's `output`."""

    value: T


@dataclass(frozen=True)
class Transfer:
    """Passes the thread to another agent, as `agent.as_handoff()` does."""

    agent: str

    @property
    def value(self) -> str:
        return f"{self.agent} has taken over this conversation."


class Described(str):
    """Text for a model, with the value that it describes for code. Middleware that edits the text drops the value."""

    value: Any


def described(text: str, value: Any) -> Described:
    result = Described(text)
    result.value = value
    return result


def outcome_of(value: Any) -> Outcome:
    """Never raises."""
    outcome = Outcome("ok", "")
    while isinstance(value, Result | Final | Transfer):
        if isinstance(value, Result):
            outcome.data = as_json(value.data)
        elif isinstance(value, Final):
            outcome.final = True
        else:
            outcome.handoff = value.agent
        value = value.value
    outcome.value = value
    outcome.text, outcome.media = render(value)
    return outcome


def as_json(value: Any) -> Any:
    """The value as it will read back from a store: plain JSON, or else its text."""
    if value is None:
        return None
    text = value if type(value) is str else render(value)[0]
    try:
        return text if isinstance(value, str) else msgspec.json.decode(text)
    except (ValueError, RecursionError):
        return text
