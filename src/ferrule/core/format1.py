"""Reading a thread that was begun in store format 1. What is stored is never rewritten.

Format 1 kept each child agent's entries in a thread of their own, copied a child's questions and decisions into
its parent's, and did not store a call's key. Reading puts the children's entries in their places, so that the
rest of Ferrule knows one format. New entries go to the parent's thread alone, so the result never changes.
"""

from collections import deque
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from ferrule.core.canonical import digest
from ferrule.core.entries import (
    CHILD_CALL,
    Asked,
    Decided,
    Entry,
    Nested,
    Started,
    ToolId,
    call_key,
    thread_under,
    unnest,
)
from ferrule.core.fold import replay
from ferrule.core.messages import Assistant
from ferrule.core.protocols import Store
from ferrule.core.schemas import Schema
from ferrule.core.state import waiting_calls


async def read_thread(store: Store, thread: str) -> list[Entry]:
    """The thread's journal, in today's format."""
    return await upgrade(store, thread, await store.read(thread))


async def upgrade(store: Store, thread: str, stored: list[Entry]) -> list[Entry]:
    """The same for entries that have been read already."""
    old = [entry for entry in stored if type(entry) is Started and not entry.key]
    if not old:
        return stored
    calls = dict.fromkeys(entry.call_id for entry in old if entry.effect == "agent")
    children = {call_id: await read_thread(store, thread_under(thread, (call_id,))) for call_id in calls}
    return _merged(thread, stored, children)


def tool_version(tool: ToolId, parameters: Schema) -> str:
    """`Asked.version` as format 1 made it."""
    return digest([tool.source, tool.name, parameters])


def _merged(thread: str, stored: list[Entry], children: Mapping[str, Sequence[Entry]]) -> list[Entry]:
    unplaced = {call_id: deque(_under(call_id, entries)) for call_id, entries in children.items()}
    starts: dict[str, deque[float]] = {call_id: deque() for call_id in children}
    for entry in stored:
        if type(entry) is Started and entry.effect == "agent":
            starts[entry.call_id].append(entry.at)
    undelivered = _undelivered(stored, children)
    merged: list[Entry] = []
    made_at = 0.0
    for entry in stored:
        if type(entry) is Assistant:
            made_at = entry.at
        if type(entry) is Started and not entry.key:
            effect = "composite" if entry.effect == "agent" else entry.effect
            merged.append(replace(entry, effect=effect, key=call_key(thread, made_at, entry.call_id)))
            if entry.effect == "agent":
                starts[entry.call_id].popleft()
                merged += _until_next_start(unplaced[entry.call_id], starts[entry.call_id])
        elif isinstance(entry, Asked | Decided) and CHILD_CALL in entry.call_id:
            if isinstance(entry, Decided) and (decision := undelivered.get(entry.call_id)):
                call_id = decision.path[0]  # it must follow the child's question
                (unplaced[call_id] if starts[call_id] else merged).append(decision)
        else:
            merged.append(entry)
    return merged


def _under(call_id: str, entries: Sequence[Entry]) -> list[Entry]:
    return [Nested((call_id, *path), entry) for path, entry in map(unnest, entries)]


def _until_next_start(entries: deque[Entry], later_starts: deque[float]) -> list[Entry]:
    """A child was started anew on each resume, and its requests count towards the allowance of that time."""
    taken = []
    while entries and (not later_starts or entries[0].at < later_starts[0]):
        taken.append(entries.popleft())
    return taken


def _undelivered(stored: list[Entry], children: Mapping[str, Sequence[Entry]]) -> dict[str, Nested]:
    """The decisions in the parent's thread that had not yet been copied to the child's, by their id."""
    decisions = {entry.call_id: entry for entry in stored if type(entry) is Decided}
    found = {}
    for call_id, entries in children.items():
        for inner_id, (path, call) in waiting_calls(replay(entries)).items():
            if decision := decisions.get(f"{call_id}{CHILD_CALL}{inner_id}"):
                found[decision.call_id] = Nested((call_id, *path), replace(decision, call_id=call.call.id))
    return found
