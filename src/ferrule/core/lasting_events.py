"""The events that follow from entries. A stream sends them once their entry is saved; only deltas are transient."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from ferrule.core import json_repair
from ferrule.core.entries import Compacted, Entry, Finished, Path, PlainEntry, Started, unnest
from ferrule.core.events import (
    ChildEvent,
    Compaction,
    Event,
    Handoff,
    Pending,
    StepFinished,
    TextDelta,
    ThinkingDelta,
    ToolCall,
)
from ferrule.core.fold import fold
from ferrule.core.messages import Assistant, Native, Text, Thinking, ToolResult
from ferrule.core.state import State, waiting_calls
from ferrule.core.tokens import tokens


def fold_with_events(state: State, entry: Entry, *, with_text: bool = False) -> list[Event]:
    """Fold the entry, and return its events. `with_text` adds a message's words, for a reader that saw no deltas."""
    path, plain = unnest(entry)
    own = state.under(path)
    size, call = own.size, own.batch.get(plain.call_id) if isinstance(plain, ToolResult) else None
    agent = own.handed_to
    fold(state, entry)
    events: list[Event] = []
    if call and not call.attempts:  # it was refused
        meant = call.binding or call.call
        events.append(_tool_call(call.call.id, meant.name, meant.arguments))
    if with_text and isinstance(plain, Assistant):
        events += deltas_of(plain)
    events += _events(own, plain, size)
    if own.handed_to != agent:
        events.append(Handoff(own.handed_to))
    return [_wrapped(state, path, event) for event in events]


def events_in(entries: Iterable[Entry], after: int = 0) -> Iterator[tuple[int, Event]]:
    """A journal's events, numbered from 1, from the one after position `after`. A message's text is one delta."""
    state, position = State(), 0
    for entry in entries:
        for event in fold_with_events(state, entry, with_text=True):
            position += 1
            if position > after:
                yield position, event


def deltas_of(message: Assistant) -> list[Event]:
    thinking = "".join(part.text for part in message.parts if isinstance(part, Thinking))
    text = "".join(part.text for part in message.parts if isinstance(part, Text))
    return [delta for delta in (ThinkingDelta(thinking), TextDelta(text)) if delta.text]


def pending(state: State) -> list[Pending]:
    """The calls that wait for a person, at any depth."""
    asked = {id: call.questions[-1].asked for id, (_, call) in waiting_calls(state).items()}
    return [
        Pending(id, ask.name, json_repair.read_object(ask.arguments)[0], ask.reason, ask.kind)
        for id, ask in asked.items()
    ]


def _events(state: State, entry: PlainEntry, size_before: int) -> Iterable[Event]:
    match entry:
        case Assistant():
            hosted = [part.hosted for part in entry.parts if isinstance(part, Native) and part.hosted]
            return [*hosted, StepFinished(entry.usage)]
        case Started():
            return [_tool_call(entry.call_id, entry.name, entry.arguments)]
        case ToolResult():
            return [replace(entry, whole="") if entry.whole else entry]
        case Compacted() if entry.count:
            return [Compaction(entry.summary is not None, tokens(size_before - state.size))]
        case Finished(status="paused") if not state.nested:
            return pending(state)
    return ()


def _tool_call(id: str, name: str, arguments: str) -> ToolCall:
    try:
        return ToolCall(id, name, json_repair.read_object(arguments)[0])
    except json_repair.Unreadable:
        return ToolCall(id, name, arguments)


def _wrapped(state: State, path: Path, event: Event) -> Event:
    if not path:
        return event
    call = state.batch[path[0]]
    assert call.inner
    return ChildEvent(path[0], call.inner.agent or call.name, _wrapped(call.inner, path[1:], event))
