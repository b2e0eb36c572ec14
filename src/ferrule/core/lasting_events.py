"""The events that follow from entries. A stream sends them once their entry is saved; only deltas are transient."""

from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

from msgspec.structs import replace

from ferrule.core import json_repair
from ferrule.core.entries import Compacted, Entry, Finished, Path, PlainEntry, Started, unnest
from ferrule.core.events import (
    CallDelta,
    ChildEvent,
    Compaction,
    Delta,
    Event,
    Handoff,
    Pending,
    Steered,
    StepFinished,
    TextDelta,
    ThinkingDelta,
    ToolCall,
)
from ferrule.core.fold import fold
from ferrule.core.messages import Assistant, Call, Native, Text, Thinking, ToolResult, User
from ferrule.core.state import State, waiting_calls
from ferrule.core.tokens import tokens


class Saved(NamedTuple):
    index: int  # type: ignore[assignment]
    entry: Entry
    events: list[Event]


def fold_with_events(state: State, entry: Entry, *, with_child_text: bool = False) -> list[Event]:
    """Fold the entry, and return its events. A child's words are among them for a reader that sees no deltas."""
    path, plain = unnest(entry)
    own = state.under(path)
    size, call = own.size, own.batch.get(plain.call_id) if isinstance(plain, ToolResult) else None
    agent = own.handed_to
    fold(state, entry)
    events: list[Event] = []
    if call and not call.attempts:  # it was refused
        meant = call.binding or call.call
        source = call.binding.source if call.binding else ""
        events.append(_tool_call(call.call.id, meant.name, meant.arguments, source))
    if with_child_text and path and isinstance(plain, Assistant):
        events += deltas_of(plain)
    events += _events(own, plain, size)
    if own.handed_to != agent:
        events.append(Handoff(own.handed_to))
    return [_wrapped(state, path, event) for event in events]


def read_saved(entries: Iterable[Entry], first: int, state: State | None = None) -> list[Saved]:
    """Fold the entries that follow `state`, and return those from the index `first` on, with their events."""
    state, saved = state or State(), []
    for entry in entries:
        if state.length < first:
            fold(state, entry)
        else:
            saved.append(Saved(state.length, entry, fold_with_events(state, entry, with_child_text=True)))
    return saved


def pieces_of(message: Assistant) -> list[Delta]:
    """The message as the fewest deltas that would have written it."""
    pieces: list[Delta] = []
    for part in message.parts:
        if isinstance(part, Text):
            pieces.append(TextDelta(part.text))
        elif isinstance(part, Thinking):
            pieces.append(ThinkingDelta(part.text))
        elif isinstance(part, Call):
            pieces.append(CallDelta(part.id, part.name, part.arguments))
    return joined([piece for piece in pieces if piece.text])


def deltas_of(message: Assistant) -> list[Event]:
    return [piece for piece in pieces_of(message) if type(piece) is not CallDelta]


def joined(pieces: list[Delta]) -> list[Delta]:
    if len(pieces) < 2:
        return pieces
    runs = (
        list(run) for _, run in groupby(pieces, lambda piece: piece.id if type(piece) is CallDelta else type(piece))
    )
    return [replace(run[0], text="".join(piece.text for piece in run)) for run in runs]


def pending(state: State) -> list[Pending]:
    """The calls that wait for a person, at any depth."""
    asked = {id: call.questions[-1].asked for id, (_, call) in waiting_calls(state).items()}
    return [
        Pending(id, ask.name, json_repair.read_object(ask.arguments)[0], ask.reason, ask.kind, ask.source)
        for id, ask in asked.items()
    ]


def _events(state: State, entry: PlainEntry, size_before: int) -> Iterable[Event]:
    match entry:
        case Assistant():
            hosted = [part.hosted for part in entry.parts if isinstance(part, Native) and part.hosted]
            cited = (source for part in entry.parts if isinstance(part, Text) for source in part.citations)
            return [*hosted, StepFinished(entry.usage, tuple(dict.fromkeys(cited)))]
        case User() if entry.steered:
            return [Steered(entry.text)]
        case Started():
            return [_tool_call(entry.call_id, entry.name, entry.arguments, entry.source)]
        case ToolResult():
            return [replace(entry, whole="") if entry.whole else entry]
        case Compacted() if entry.count:
            return [Compaction(entry.summary is not None, tokens(size_before - state.size))]
        case Finished(status="paused") if not state.nested:
            return pending(state)
    return ()


def _tool_call(id: str, name: str, arguments: str, source: str) -> ToolCall:
    try:
        return ToolCall(id, name, json_repair.read_object(arguments)[0], source)
    except json_repair.Unreadable:
        return ToolCall(id, name, arguments, source)


def _wrapped(state: State, path: Path, event: Event) -> Event:
    if not path:
        return event
    call = state.batch[path[0]]
    assert call.inner
    agent = call.inner.agent
    return ChildEvent(path[0], agent or call.name, _wrapped(call.inner, path[1:], event), by_code=not agent)
