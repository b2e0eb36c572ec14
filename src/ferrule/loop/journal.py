"""One thread's entries and their folded state, in memory and, if there is a store, in it."""

import asyncio
import sys
import threading
from collections import deque
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from time import time
from typing import Any, Protocol, overload

from ferrule._runtime.cancellation import shielded
from ferrule._runtime.sync_bridge import run_sync
from ferrule.core import checkpoint, format1
from ferrule.core.entries import (
    Compacted,
    Decided,
    Entry,
    Finished,
    InDoubt,
    Nested,
    Path,
    PlainEntry,
    Retracted,
    Started,
    unnest,
)
from ferrule.core.errors import IllegalEntry, StoreError, ThreadBusy
from ferrule.core.fold import fold
from ferrule.core.lasting_events import Saved, fold_with_events, read_saved
from ferrule.core.messages import ToolResult
from ferrule.core.protocols import Claim, Sink, Store, has_checkpoints
from ferrule.core.signals import has_signals
from ferrule.core.state import State
from ferrule.loop import unsaved_results
from ferrule.loop.inbox import Inbox

PATIENCE = 2.0  # seconds that a run which is being stopped waits for its store
_CHECKPOINT_ENTRIES = 32  # a checkpoint is made once this many have come since the last


class Listener(Sink, Protocol):
    """Follows a run. As a sink it takes the transient events, and the lasting ones come with their entries."""

    wants_child_text: bool  # among the events of a child's message

    def begin(self) -> None:
        """The run's prompt has been accepted."""

    def appending(self, entry: Entry) -> None:
        """It may append others first."""

    def saved(self, saved: Saved) -> None: ...


class Journal:
    """`append` takes effect at once and `save` catches the store up, so a cancelled save loses nothing."""

    def __init__(self, thread: str, store: Store | None = None) -> None:
        self.thread = thread
        self.store = store
        self.state = State()
        self.recent: list[Entry] = []  # the entries that are in memory: all, or those since a checkpoint
        self.start = 0  # the position of the first of them
        self.saved = 0  # how many entries the store has
        self._unstored = 0  # how many of those it keeps elsewhere than in this thread, as format 1 did
        self.inbox = Inbox()
        self._listener: Listener | None = None
        self._unsent: deque[Saved] = deque()  # to the listener
        self._busy = threading.Lock()
        self._saving = asyncio.Lock()
        self._claim: Claim | None = None
        self._failure: StoreError | None = None

    @property
    def length(self) -> int:
        return self.start + len(self.recent)

    @property
    def entries(self) -> "Entries":
        """All of them, as of now."""
        return Entries(self)

    @property
    def is_being_written(self) -> bool:
        return self._busy.locked()

    @asynccontextmanager
    async def writing(self, listener: Listener | None = None, seconds: float | None = None) -> AsyncIterator[None]:
        """Be the thread's one writer, starting from whatever the store holds now. It must answer within `seconds`."""
        if not self._busy.acquire(blocking=False):
            raise ThreadBusy("Another run is using this conversation. Wait for it to end.")
        try:
            self._listener, self.inbox.cancellations = listener, 0
            if self.store:
                self._saving, self._failure = asyncio.Lock(), None
                async with self.answering_within(seconds):
                    self._claim = await self.store.claim(self.thread)
                    await self.load()
                if has_signals(self.store):
                    self.inbox = Inbox()
                    self._claim.listen(self.inbox.receive)  # type: ignore[attr-defined]
                if self.state.detached:  # and has died, perhaps in mid-message
                    self.append(Retracted(time()))
                for path, result in unsaved_results.take(self.store, self.thread, self.state):
                    self.append(result, path)
            yield
            if self.store:
                await self._save_checkpoint()
        finally:
            try:
                if self._claim:
                    await self._release(self._claim)
            finally:
                self._claim = self._listener = None
                self._unsent.clear()
                self._busy.release()

    @asynccontextmanager
    async def answering_within(self, seconds: float | None) -> AsyncIterator[None]:
        """Raises `StoreError` if the store takes longer."""
        try:
            async with asyncio.timeout(seconds) as deadline:
                yield
        except TimeoutError:
            if not deadline.expired():
                raise
            self._failure = StoreError(f"The store did not answer within {seconds:g} seconds.")
            raise self._failure from None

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

    async def save(self) -> None:
        """Raises `StoreError`, and after one failure always does, so that no further effect begins."""
        if self.store:
            async with self._saving:
                await self._store_unsaved()
        else:
            self.saved = len(self.recent)
        while self._listener and self._unsent and self._unsent[0].index < self.saved:
            self._listener.saved(self._unsent.popleft())

    async def save_draft(self, body: str) -> None:
        if self._claim and has_signals(self.store):
            await self._claim.save_draft(body)  # type: ignore[attr-defined]

    def halt(self, reason: StoreError) -> None:
        """Save nothing more, which leaves the store as a crash would."""
        self._failure = reason

    async def load(self) -> None:
        """Start from what the store holds now."""
        await self._load(sys.maxsize)

    async def catch_up(self, first: int) -> list[Saved]:
        """Read what the store has gained. Returns the new entries from the index `first` on, with their events."""
        if not (self.recent and has_checkpoints(self.store)):
            return await self._load(first)
        entries = await self.store.read(self.thread, self.length - self._unstored - 1)
        if not entries or entries[0].at != self.recent[-1].at:
            raise StoreError(f"The thread {self.thread!r} has been deleted.")
        return self._add_stored(entries[1:], first)

    async def _load(self, first: int) -> list[Saved]:
        if not self.store:
            return []
        entries = await self._start_from_checkpoint(first)
        if entries is None:
            stored = await self.store.read(self.thread)
            entries = await format1.upgrade(self.store, self.thread, stored)
            self.clear()
            self._unstored = len(entries) - len(stored)
        return self._add_stored(entries, first)

    def _add_stored(self, entries: Sequence[Entry], first: int) -> list[Saved]:
        try:
            saved = read_saved(entries, first, self.state)
        except IllegalEntry as error:
            raise StoreError(f"The thread {self.thread!r} is damaged. {error}") from None
        self.recent += entries
        self.saved = self.length
        return saved

    def clear(self) -> None:
        """Forget what was loaded."""
        self.state, self.recent, self.start, self.saved, self._unstored = State(), [], 0, 0, 0

    async def read(self, start: int) -> list[Entry]:
        """The entries from this index on. Those before the checkpoint come from the store."""
        if start >= self.start:
            return self.recent[start - self.start :]
        if self._unstored or not has_checkpoints(self.store):
            return (await self.entries.load())[start:]
        stored = await self.store.read(self.thread, start)
        return stored[: self.start - start] + self.recent

    async def result(self, state: State, call_id: str) -> ToolResult | None:
        """A result as it first was, however old."""
        if call_id in state.results or not (state.had(call_id) and has_checkpoints(self.store)):
            return state.results.get(call_id)
        return await self.store.result(self.thread, call_id)

    async def _start_from_checkpoint(self, first: int) -> list[Entry] | None:
        """The entries after it. `None` if there is no checkpoint, or none from before the entry at `first`."""
        if not has_checkpoints(self.store) or not (body := await self.store.checkpoint(self.thread)):
            return None
        if not (found := checkpoint.decode(body)) or found.length > first:
            return None
        entries = await self.store.read(self.thread, found.length - found.unstored - 1)
        if not entries or entries[0].at != found.last_at:
            return None
        self.state, self.recent = found.state, entries[:1]
        self.start, self._unstored = found.length - 1, found.unstored
        return entries[1:]

    async def _save_checkpoint(self) -> None:
        if self._failure or self.state.batch or self.saved < self.length or not has_checkpoints(self.store):
            return
        has_large = any(type(entry) is ToolResult and entry.whole for entry in self.recent[1:])
        # Until something has left the messages, a checkpoint would be as large as the journal.
        saves_reading = self.start or any(isinstance(entry, Compacted | Nested) for entry in self.recent)
        if has_large or (saves_reading and len(self.recent) > _CHECKPOINT_ENTRIES):
            claim: Any = self._claim
            with suppress(StoreError):  # the next run only has more to read
                async with self.answering_within(PATIENCE):
                    body = checkpoint.encode(self.state, self.length, self._unstored, self.recent[-1].at)
                    await claim.save_checkpoint(body)

    async def _store_unsaved(self) -> None:
        if self._failure:
            raise self._failure
        if not self._claim:
            raise StoreError(f"The run on the thread {self.thread!r} has ended.")
        if unsaved := self.recent[self.saved - self.start :]:
            try:
                await self._claim.append(self.saved - self._unstored, unsaved, durable=any(map(_must_last, unsaved)))
            except StoreError as error:
                self._failure = error
                raise
            self.saved += len(unsaved)

    async def _release(self, claim: Claim) -> None:
        if self.store and self.saved < self.length:
            unsaved_results.keep(self.store, self.thread, self.recent, self.saved - self.start)
        with shielded(), suppress(StoreError):  # a store that has stalled lets the lease run out
            async with self.answering_within(PATIENCE):
                await claim.release()


class Entries(Sequence[Entry]):
    """A journal's entries at one moment. Those before its checkpoint are read from the store if they are asked for."""

    def __init__(self, journal: Journal) -> None:
        self._store, self._thread = journal.store, journal.thread
        self._recent, self._start, self._length = journal.recent, journal.start, journal.length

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
        if self._start and self._store:
            stored = await format1.read_thread(self._store, self._thread)
            if [entry.at for entry in stored[self._start : self._start + 1]] != [self._recent[0].at]:
                raise StoreError(f"The thread {self._thread!r} has been deleted, and its older entries with it.")
            self._recent, self._start = stored[: self._start] + self._recent, 0
        return self._recent[: self._length]


def _must_last(entry: Entry) -> bool:
    """Losing one of these to a power cut could repeat an effect, forget one, or undo what a person was told."""
    plain = unnest(entry)[1]
    if isinstance(plain, Started):
        return plain.effect != "read"
    return isinstance(plain, Decided | Finished | InDoubt | ToolResult)
