"""What a streamed run reports as it goes."""

from typing import Any, Literal

from msgspec import Struct

from ferrule.core.messages import Citation, HostedCall, ToolResult, Usage


class _Event(Struct, frozen=True, tag=True):
    """`msgspec.json.encode` writes an event with its class's name under "type"."""


class TextDelta(_Event, frozen=True, gc=False):
    """The next piece of the model's words."""

    text: str


class ThinkingDelta(_Event, frozen=True, gc=False):
    """The next piece of the model's reasoning."""

    text: str


class CallDelta(_Event, frozen=True, gc=False):
    """The next piece of a call's arguments, as the model writes them. They have not been checked."""

    id: str
    name: str
    text: str


class PartialOutput(_Event, frozen=True):
    """The typed answer as far as it has been written, as plain JSON values. It has not been checked."""

    value: Any


class Reset(_Event, frozen=True):
    """The model's message starts again: discard the deltas since the last `StepFinished`."""

    reason: str


class StepFinished(_Event, frozen=True):
    """The model's message is whole."""

    usage: Usage
    citations: tuple[Citation, ...] = ()


class Compaction(_Event, frozen=True):
    """Old results were cleared, or old turns summarised, to make room."""

    summarised: bool
    freed_tokens: int


class ToolCall(_Event, frozen=True):
    """A call is about to run or to be refused. `arguments` is the raw text if it could not be read."""

    id: str
    name: str
    arguments: dict[str, Any] | str
    source: str = ""  # the MCP server, API or other changing toolset that has the tool


class Progress(_Event, frozen=True):
    """A running tool called `Context.progress`."""

    call_id: str
    message: str = ""
    done: float | None = None
    total: float | None = None


class Pending(_Event, frozen=True):
    """A call waits: for a person's approval, or for its result from outside."""

    id: str
    name: str
    arguments: dict[str, Any]
    reason: str = ""
    kind: Literal["approval", "result"] = "approval"
    source: str = ""  # as in `ToolCall`


class Handoff(_Event, frozen=True):
    """Another agent answers from here on."""

    agent: str


class Steered(_Event, frozen=True):
    """The user's words have joined the run."""

    text: str


class ChildEvent(_Event, frozen=True):
    """An event of a child agent, wrapped so that its words are not taken for the answer."""

    call_id: str
    agent: str
    event: "Event"
    by_code: bool = False  # it is of a call that the composite tool `agent` made, within the same thread


Delta = TextDelta | ThinkingDelta | CallDelta
Event = (
    TextDelta
    | ThinkingDelta
    | CallDelta
    | HostedCall
    | PartialOutput
    | Handoff
    | Steered
    | Reset
    | StepFinished
    | Compaction
    | ToolCall
    | ToolResult
    | Progress
    | Pending
    | ChildEvent
)


def is_progress(event: Event) -> bool:
    return is_progress(event.event) if type(event) is ChildEvent else type(event) is Progress
