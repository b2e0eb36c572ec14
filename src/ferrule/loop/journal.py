"""One thread's entries and their folded state, in memory. `StoredJournal` adds a store."""

import threading
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager
from typing import Protocol, overload

from ferrule._runtime.sync_bridge import run_sync
from ferrule.core.entries import Entry, Nested, Path, PlainEntry
from ferrule.core.errors import ThreadBusy
from ferrule.core.events import Event
from ferrule.core.fold import fold
from ferrule.core.lasting_events import Saved, fold_with_events
from ferrule.core.messages import ToolResult
from ferrule.core.protocols import Sink, Store
from ferrule.core.state import State
from ferrule.loop.inbox import Inbox


class Listener(Sink, Protocol):
    """Follows a run. As a sink it takes the transient events, and the lasting ones come with their entries."""

    wants_child_text: bool  # among the events of a child's message

    def begin(self) -> None:
        """The run's prompt has been accepted."""

    def appending(self, entry: Entry) -> None:
        """This entry is next. The listener may append others first."""

    def saved(self, saved: Saved) -> None: ...

    def repeat(self, events: Iterable[Event]) -> None:
        """The run has nothing to do. These events tell how an earlier one ended."""


class Journal:
    """`append` takes effect at once and `save` makes it last, so a cancelled save loses nothing."""

    store: Store | None = None

    def __init__(self, thread: str) -> None:
        self.thread = thread
        self.state = State()
        self.recent: list[Entry] = []  # the entries that are in memory: all, or those since a checkpoint
        self.start = 0  # the index of the first of them
        self.saved = 0  # how many entries have been saved
        self.inbox = Inbox()
        self._listener: Listener | None = None
        self._unsent: deque[Saved] = deque()  # to the listener
        self._busy = threading.Lock()

    @property
    def length(self) -> int:
        return self.start + len(self.recent)

    @property
    def entries(self) -> "Entries":
        """All of them, as of now."""
        return Entries(self.recent)

    @property
    def is_being_written(self) -> bool:
        return self._busy.locked()

    @asynccontextmanager
    async def writing(self, listener: Listener | None = None, seconds: float | None = None) -> AsyncIterator[None]:
        """Be the thread's one writer. A store has `seconds` to grant that."""
        if not self._busy.acquire(blocking=False):
            raise ThreadBusy("Another run is using this conversation. Wait for it to end.")
        self._listener, self.inbox.cancellations = listener, 0
        try:
            yield
        finally:
            self._listener = None
            self._unsent.clear()
            self._busy.release()

    def append(self, plain: PlainEntry | Nested, path: Path = ()) -> None:
        """Add an entry of the work under the call at `path`. Raises `IllegalEntry`."""
        entry = Nested(path, plain) if path else plain  # type: ignore[arg-type]
        if listener := self._listener:
            listener.appending(entry)
            events = fold_with_events(self.state, entry, with_child_text=listener.wants_child_text)
            self._unsent.append(Saved(self.length, entry, events))
        else:
            fold(self.state, entry)
        self.recent.append(entry)

    def begin_with(self, entries: Sequence[Entry]) -> None:
        """Give an empty journal a past, which makes no events."""
        for entry in entries:
            fold(self.state, entry)
            self.recent.append(entry)

    def clear(self) -> None:
        self.state, self.recent, self.start, self.saved = State(), [], 0, 0

    async def save(self) -> None:
        self.saved = len(self.recent)
        if self._unsent:
            self._send_saved()

    async def save_promptly(self) -> None:
        """For a run that is being stopped, and may not wait long for a store."""
        await self.save()

    async def save_draft(self, body: str) -> None:
        """Show other processes what is not in the journal yet."""

    async def read(self, start: int) -> list[Entry]:
        """The entries from this index on."""
        return self.recent[start - self.start :]

    async def result(self, state: State, call_id: str) -> ToolResult | None:
        """A result as it first was, however old."""
        return state.results.get(call_id)

    def _send_saved(self) -> None:
        while self._listener and self._unsent and self._unsent[0].index < self.saved:
            self._listener.saved(self._unsent.popleft())


class Entries(Sequence[Entry]):
    """A journal's entries at one moment. The `start` entries before `recent` are read only if they are asked for."""

    def __init__(
        self, recent: list[Entry], start: int = 0, read_older: Callable[[], Awaitable[list[Entry]]] | None = None
    ) -> None:
        self._recent, self._start, self._read_older = recent, start, read_older
        self._length = start + len(recent)

    def __len__(self) -> int:
        return self._length

    @overload
    def __getitem__(self, index: int) -> Entry: ...
    @overload
    def __getitem__(self, index: slice) -> list[Entry]: ...
    def __getitem__(self, index: int | slice) -> Entry | list[Entry]:
        wanted = range(self._length)[index]
        positions = wanted if isinstance(wanted, range) else range(wanted, wanted + 1)
        if positions and min(positions[0], positions[-1]) < self._start:
            run_sync(self.load())
        found = [self._recent[position - self._start] for position in positions]
        return found if isinstance(index, slice) else found[0]

    def __iter__(self) -> Iterator[Entry]:
        return iter(self[:])

    async def load(self) -> list[Entry]:
        """All of them, without blocking."""
        if self._start and self._read_older:
            older = await self._read_older()
            if self._start:  # else another task has loaded them meanwhile
                self._recent, self._start = older + self._recent, 0
        return self._recent[: self._length]
