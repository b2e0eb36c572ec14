"""One thread's entries and their folded state, in memory and, if there is a store, in it."""

import asyncio
import threading
import weakref
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ferrule.core.entries import CHILD_THREAD, Decided, Entry, Finished, Started
from ferrule.core.errors import StoreError, ThreadBusy
from ferrule.core.messages import ToolResult
from ferrule.core.protocols import Claim, Store
from ferrule.core.state import State, fold, replay


class Journal:
    """`append` takes effect at once and `save` catches the store up, so a cancelled save loses nothing."""

    def __init__(self, thread: str, store: Store | None = None) -> None:
        self.thread = thread
        self.store = store
        self.entries: list[Entry] = []
        self.state = State()
        self.children: dict[str, Journal] = {}  # by call id; of calls that have ended, only those run here
        self._parent: Journal | None = None
        self._busy = threading.Lock()
        self._saving = asyncio.Lock()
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
                if self._parent:  # from now on, a writer who replaces the parent fences this claim off too
                    await self._parent.save(confirm=True)
                await self.load()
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

    async def save(self, *, confirm: bool = False) -> None:
        """Raises `StoreError`, and after one failure always does, so that no further effect begins.

        With `confirm`, the store checks the claim even if there is nothing to save.
        """
        if not self.store:
            return
        async with self._saving:
            if self._failure:
                raise self._failure
            if not self._claim:
                raise StoreError(f"The run on the thread {self.thread!r} has ended.")
            if (unsaved := self.entries[self._saved :]) or confirm:
                try:
                    await self._claim.append(self._saved, unsaved, durable=any(map(_must_last, unsaved)))
                except StoreError as error:
                    self._failure = error
                    raise
                self._saved += len(unsaved)

    def halt(self, reason: StoreError) -> None:
        """Save nothing more, here or in a child, which leaves the store as a crash would."""
        self._failure = reason
        for child in self.children.values():
            child.halt(reason)

    def child(self, call_id: str) -> "Journal":
        if call_id not in self.children:
            self.children[call_id] = Journal(f"{self.thread}{CHILD_THREAD}{call_id}", self.store)
            self.children[call_id]._parent = weakref.proxy(self)
        return self.children[call_id]

    async def load(self) -> None:
        """Start from what the store holds now.

        Unfinished children come too, with all of theirs: if such a call is closed without running again,
        its writes must still be known, or a new child would repeat them.
        """
        entries = await self.store.read(self.thread) if self.store else self.entries
        try:
            self.entries, self.state, self._saved = entries, replay(entries), len(entries)
        except KeyError as error:
            raise StoreError(f"The thread {self.thread!r} is damaged: no call {error} is open for its entry.") from None
        unfinished = [slot.started for slot in self.state.batch.values() if not slot.result]
        begun = entries if CHILD_THREAD in self.thread else unfinished
        for call_id in {entry.call_id for entry in begun if isinstance(entry, Started) and entry.effect == "agent"}:
            await self.child(call_id).load()


def _must_last(entry: Entry) -> bool:
    """Losing one of these to a power cut could repeat an effect, forget one, or undo what a person was told."""
    return isinstance(entry, Decided | Finished | ToolResult) or (isinstance(entry, Started) and entry.effect != "read")
