"""One thread's entries and their folded state, in memory and, if there is a store, in it."""

import asyncio
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ferrule.core.entries import CHILD_THREAD, Decided, Entry, Finished, Started
from ferrule.core.errors import StoreError, ThreadBusy
from ferrule.core.protocols import Claim, Store
from ferrule.core.state import State, fold, replay


class Journal:
    """`append` takes effect at once and `save` catches the store up, so a cancelled save loses nothing."""

    def __init__(self, thread: str, store: Store | None = None) -> None:
        self.thread = thread
        self.store = store
        self.entries: list[Entry] = []
        self.state = State()
        self.children: dict[str, Journal] = {}  # by call id; with a store, only those of this process
        self._busy = threading.Lock()
        self._claim: Claim | None = None
        self._saved = 0
        self._failure: StoreError | None = None

    @asynccontextmanager
    async def writing(self) -> AsyncIterator[None]:
        """Be the thread's one writer, starting from whatever the store holds now."""
        if not self._busy.acquire(blocking=False):
            raise ThreadBusy("Another run is using this conversation. Wait for it to end.")
        try:
            if self.store:
                self._saving, self._failure = asyncio.Lock(), None
                self._claim = await self.store.claim(self.thread)
                self._load(await self.store.read(self.thread))
            yield
        finally:
            claim, self._claim = self._claim, None
            try:
                if claim:
                    await claim.release()
            finally:
                self._busy.release()

    def append(self, entry: Entry) -> None:
        fold(self.state, entry)
        self.entries.append(entry)

    async def save(self) -> None:
        """Raises `StoreError`, and after one failure always does, so that no further effect begins."""
        if not self._claim:
            return
        async with self._saving:
            if self._failure:
                raise self._failure
            if unsaved := self.entries[self._saved :]:
                try:
                    await self._claim.append(self._saved, unsaved, durable=any(map(_must_last, unsaved)))
                except StoreError as error:
                    self._failure = error
                    raise
                self._saved += len(unsaved)

    def child(self, call_id: str) -> "Journal":
        if call_id not in self.children:
            self.children[call_id] = Journal(f"{self.thread}{CHILD_THREAD}{call_id}", self.store)
        return self.children[call_id]

    def _load(self, entries: list[Entry]) -> None:
        self.entries, self.state = entries, replay(entries)
        self._saved = len(entries)


def _must_last(entry: Entry) -> bool:
    """Losing one of these to a power cut could repeat an effect or undo what a person was told."""
    return isinstance(entry, Decided | Finished) or (isinstance(entry, Started) and entry.effect != "read")
