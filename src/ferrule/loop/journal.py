"""One thread's entries and their folded state, in memory and, if there is a store, in it."""

import asyncio
import threading
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ferrule._runtime.cancellation import shielded
from ferrule.core import format1
from ferrule.core.entries import Decided, Entry, Finished, InDoubt, Nested, Path, PlainEntry, Started, unnest
from ferrule.core.errors import IllegalEntry, StoreError, ThreadBusy
from ferrule.core.events import Event
from ferrule.core.fold import fold, replay
from ferrule.core.lasting_events import fold_with_events
from ferrule.core.messages import ToolResult
from ferrule.core.protocols import Claim, Sink, Store
from ferrule.core.state import State


class Journal:
    """`append` takes effect at once and `save` catches the store up, so a cancelled save loses nothing.

    While it is being written, `sink` gets each entry's events once the entry is saved.
    """

    def __init__(self, thread: str, store: Store | None = None) -> None:
        self.thread = thread
        self.store = store
        self.entries: list[Entry] = []
        self.state = State()
        self.saved = 0  # how many of the entries the store has
        self._unstored = 0  # how many of those it keeps elsewhere than in this thread, as format 1 did
        self._sink: Sink | None = None
        self._unsent: deque[tuple[int, Event]] = deque()  # with the position of their entry
        self._busy = threading.Lock()
        self._saving = asyncio.Lock()
        self._claim: Claim | None = None
        self._failure: StoreError | None = None

    @asynccontextmanager
    async def writing(self, sink: Sink | None = None) -> AsyncIterator[None]:
        """Be the thread's one writer, starting from whatever the store holds now."""
        if not self._busy.acquire(blocking=False):
            raise ThreadBusy("Another run is using this conversation. Wait for it to end.")
        try:
            self._sink = sink
            if self.store:
                self._saving, self._failure = asyncio.Lock(), None
                self._claim = await self.store.claim(self.thread)
                await self.load()
            yield
        finally:
            claim, self._claim, self._sink = self._claim, None, None
            self._unsent.clear()
            try:
                if claim:
                    with shielded():
                        await claim.release()
            finally:
                self._busy.release()

    def append(self, plain: PlainEntry, path: Path = ()) -> None:
        """Add an entry of the work under the call at `path`. Raises `IllegalEntry`."""
        entry = Nested(path, plain) if path else plain
        if self._sink:
            self._unsent.extend((len(self.entries), event) for event in fold_with_events(self.state, entry))
        else:
            fold(self.state, entry)
        self.entries.append(entry)

    async def save(self) -> None:
        """Raises `StoreError`, and after one failure always does, so that no further effect begins."""
        if self.store:
            async with self._saving:
                await self._store_unsaved()
        else:
            self.saved = len(self.entries)
        while self._sink and self._unsent and self._unsent[0][0] < self.saved:
            self._sink.emit(self._unsent.popleft()[1])

    def halt(self, reason: StoreError) -> None:
        """Save nothing more, which leaves the store as a crash would."""
        self._failure = reason

    async def load(self) -> None:
        """Start from what the store holds now."""
        if not self.store:
            return
        stored = await self.store.read(self.thread)
        try:
            entries = await format1.upgrade(self.store, self.thread, stored)
            self.state = replay(entries)
        except IllegalEntry as error:
            raise StoreError(f"The thread {self.thread!r} is damaged. {error}") from None
        self.entries, self.saved, self._unstored = entries, len(entries), len(entries) - len(stored)

    async def _store_unsaved(self) -> None:
        if self._failure:
            raise self._failure
        if not self._claim:
            raise StoreError(f"The run on the thread {self.thread!r} has ended.")
        if unsaved := self.entries[self.saved :]:
            try:
                await self._claim.append(self.saved - self._unstored, unsaved, durable=any(map(_must_last, unsaved)))
            except StoreError as error:
                self._failure = error
                raise
            self.saved += len(unsaved)


def _must_last(entry: Entry) -> bool:
    """Losing one of these to a power cut could repeat an effect, forget one, or undo what a person was told."""
    plain = unnest(entry)[1]
    if isinstance(plain, Started):
        return plain.effect != "read"
    return isinstance(plain, Decided | Finished | InDoubt | ToolResult)
