"""Results that were known when their store failed. The next run of the thread in this process journals them."""

from contextlib import suppress
from weakref import WeakKeyDictionary

from msgspec import Struct

from ferrule.core.entries import Entry, InDoubt, Path, Started, unnest
from ferrule.core.messages import ToolResult
from ferrule.core.protocols import Store
from ferrule.core.state import State, open_calls

_THREADS = 1000  # of one store; past that, the oldest's calls become unknown, as after a crash


class _Known(Struct):
    path: Path
    started: Started
    entries: list[InDoubt | ToolResult] = []


_known: WeakKeyDictionary[Store, dict[str, list[_Known]]] = WeakKeyDictionary()


def keep(store: Store, thread: str, entries: list[Entry], saved: int) -> None:
    """`entries` from `saved` on may not have reached the store."""
    calls: dict[tuple[Path, str], _Known] = {}
    for position, (path, entry) in enumerate(map(unnest, entries)):
        if isinstance(entry, Started) and entry.effect != "composite":
            calls[path, entry.call_id] = _Known(path, entry)
        elif position >= saved and isinstance(entry, InDoubt | ToolResult) and (path, entry.call_id) in calls:
            calls[path, entry.call_id].entries.append(entry)
    if found := [call for call in calls.values() if call.entries and _has_reported(call.entries[-1])]:
        with suppress(TypeError):  # the store cannot be referred to weakly
            threads = _known.setdefault(store, {})
            threads[thread] = found
            if len(threads) > _THREADS:
                del threads[next(iter(threads))]


def take(store: Store, thread: str, state: State) -> list[tuple[Path, InDoubt | ToolResult]]:
    """Those whose calls the store still has as running, with the very same start."""
    known: list[_Known] = []
    with suppress(TypeError):
        known = _known.get(store, {}).pop(thread, [])
    if not known:
        return []
    running = [(path, call.started) for path, call in open_calls(state) if call.running]
    return [(call.path, entry) for call in known if (call.path, call.started) in running for entry in call.entries]


def _has_reported(entry: InDoubt | ToolResult) -> bool:
    return isinstance(entry, ToolResult) and entry.status != "cancelled"
