"""Reading a journal's latest turns and their events, without the turns before them."""

from collections.abc import Awaitable, Callable, Iterable, Iterator

from ferrule.core.entries import Compacted, Entry
from ferrule.core.lasting_events import Saved, fold_with_events
from ferrule.core.messages import is_prompt
from ferrule.core.state import State

_FIRST_TRY = 16  # entries, which two short turns have

Read = Callable[[int], Awaitable[list[Entry]]]  # gives a journal's entries from an index on


async def read_tail(read: Read, index: int, turns: int = 1) -> tuple[int, list[Entry]]:
    """Read from the start of the last `turns` turns that have begun by the entry at `index`, or else from 0.

    Returns the index of the first entry, and the entries.
    """
    count = _FIRST_TRY
    while (start := index - count) > 0:
        entries = await read(start)
        prompts = [offset for offset, entry in enumerate(entries[: count + 1]) if is_prompt(entry)]
        if len(prompts) >= turns:
            offset = prompts[-turns]
            return start + offset, entries[offset:]
        count *= 4
    return 0, await read(0)


def with_events(entries: Iterable[Entry], start: int) -> Iterator[Saved]:
    """`entries` begin at the index `start`, which is 0 or a prompt's.

    `Compaction` events are left out. They alone depend on earlier turns.
    """
    state = State()
    for index, entry in enumerate(entries, start):
        if is_prompt(entry):
            state = State()
        events = [] if isinstance(entry, Compacted) else fold_with_events(state, entry, with_child_text=True)
        yield Saved(index, entry, events)
