"""A journal that a store keeps: claiming the thread, catching the store up, and reading from a checkpoint."""

import asyncio
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from time import time
from typing import Any

from ferrule._runtime.cancellation import shielded
from ferrule.core import checkpoint, format1
from ferrule.core.entries import (
    Compacted,
    Decided,
    Detached,
    Entry,
    Finished,
    InDoubt,
    Nested,
    Retracted,
    Started,
    unnest,
)
from ferrule.core.errors import IllegalEntry, StoreError
from ferrule.core.lasting_events import Saved, read_saved
from ferrule.core.messages import ToolResult
from ferrule.core.protocols import CheckpointStore, Claim, Store, has_checkpoints
from ferrule.core.signals import has_signals
from ferrule.core.state import State
from ferrule.loop import unsaved_results
from ferrule.loop.inbox import Inbox
from ferrule.loop.journal import Entries, Journal, Listener

PATIENCE = 2.0  # seconds that a run which is being stopped waits for its store
_CHECKPOINT_ENTRIES = 32  # a checkpoint is made once this many have come since the last


class StoredJournal(Journal):
    store: Store

    def __init__(self, thread: str, store: Store) -> None:
        super().__init__(thread)
        self.store = store
        self._unstored = 0  # how many saved entries the store keeps in other threads, as format 1 did
        self._saving = asyncio.Lock()
        self._claim: Claim | None = None
        self._failure: StoreError | None = None

    @property
    def entries(self) -> Entries:
        if not self.start:
            return super().entries
        read_older = partial(_read_before, self.store, self.thread, self.start, self.recent[0])
        return Entries(self.recent, self.start, read_older)

    @asynccontextmanager
    async def writing(self, listener: Listener | None = None, seconds: float | None = None) -> AsyncIterator[None]:
        """Be the thread's one writer, starting from whatever the store holds now."""
        async with super().writing(listener):
            try:
                await self._claim_and_load(seconds)
                yield
                await self._save_checkpoint()
            finally:
                await self._release()

    def clear(self) -> None:
        super().clear()
        self._unstored = 0

    async def save(self) -> None:
        """Raises `StoreError`, and after one failure always does, so that no further effect begins."""
        async with self._saving:
            await self._store_unsaved()
        self._send_saved()

    async def save_promptly(self) -> None:
        async with self._answering_within(PATIENCE):
            await self.save()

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
        entries = await self._read_from_last(self.store, self.length - self._unstored, self.recent[-1].at)
        if not entries:
            raise StoreError(f"The thread {self.thread!r} has been deleted.")
        return self._add_stored(entries[1:], first)

    async def read(self, start: int) -> list[Entry]:
        if start >= self.start:
            return await super().read(start)
        if self._unstored or not has_checkpoints(self.store):
            return (await self.entries.load())[start:]
        stored = await self.store.read(self.thread, start)
        return stored[: self.start - start] + self.recent

    async def result(self, state: State, call_id: str) -> ToolResult | None:
        if call_id not in state.results and state.had(call_id) and has_checkpoints(self.store):
            return await self.store.result(self.thread, call_id)
        return await super().result(state, call_id)

    async def _claim_and_load(self, seconds: float | None) -> None:
        self._saving, self._failure = asyncio.Lock(), None
        async with self._answering_within(seconds):
            self._claim = await self.store.claim(self.thread)
            await self.load()
        if has_signals(self.store):
            self.inbox = Inbox()
            self._claim.listen(self.inbox.receive)  # type: ignore[attr-defined]
        if self.state.detached:  # and has died, perhaps in mid-message
            self.append(Retracted(time()))
        for path, result in unsaved_results.take(self.store, self.thread, self.state):
            self.append(result, path)

    async def _release(self) -> None:
        if not self._claim:
            return
        if self.saved < self.length:
            unsaved_results.keep(self.store, self.thread, self.recent, self.saved - self.start)
        try:
            with shielded(), suppress(StoreError):  # a store that has stalled lets the lease run out
                async with self._answering_within(PATIENCE):
                    await self._claim.release()
        finally:
            self._claim = None

    @asynccontextmanager
    async def _answering_within(self, seconds: float | None) -> AsyncIterator[None]:
        """Raises `StoreError` if the store takes longer."""
        try:
            async with asyncio.timeout(seconds) as deadline:
                yield
        except TimeoutError:
            if not deadline.expired():
                raise
            self._failure = StoreError(f"The store did not answer within {seconds:g} seconds.")
            raise self._failure from None

    async def _load(self, first: int) -> list[Saved]:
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

    async def _start_from_checkpoint(self, first: int) -> list[Entry] | None:
        """The entries after it. `None` if there is no checkpoint, or none from before the entry at `first`."""
        if not has_checkpoints(self.store) or not (body := await self.store.checkpoint(self.thread)):
            return None
        if not (found := checkpoint.decode(body)) or found.length > first:
            return None
        entries = await self._read_from_last(self.store, found.length - found.unstored, found.last_at)
        if not entries:
            return None
        self.state, self.recent = found.state, entries[:1]
        self.start, self._unstored = found.length - 1, found.unstored
        return entries[1:]

    async def _read_from_last(self, store: CheckpointStore, known: int, last_at: float) -> list[Entry]:
        """The last of the `known` entries and all after it. Nothing, if the thread is no longer the one that had it."""
        entries = await store.read(self.thread, known - 1)
        return entries if entries and entries[0].at == last_at else []

    async def _save_checkpoint(self) -> None:
        if self._failure or self.state.batch or self.saved < self.length or not has_checkpoints(self.store):
            return
        has_large = any(type(entry) is ToolResult and entry.whole for entry in self.recent[1:])
        # Until something has left the messages, a checkpoint would be as large as the journal.
        saves_reading = self.start or any(isinstance(entry, Compacted | Nested) for entry in self.recent)
        if has_large or (saves_reading and len(self.recent) > _CHECKPOINT_ENTRIES):
            claim: Any = self._claim
            with suppress(StoreError):  # the next run only has more to read
                async with self._answering_within(PATIENCE):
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


async def _read_before(store: Store, thread: str, index: int, entry: Entry) -> list[Entry]:
    """The entries before this one, which is at `index`."""
    stored = await format1.read_thread(store, thread)
    if len(stored) <= index or stored[index].at != entry.at:
        raise StoreError(f"The thread {thread!r} has been deleted, and its older entries with it.")
    return stored[:index]


def _must_last(entry: Entry) -> bool:
    """Losing one of these to a power cut could repeat an effect, forget one, or undo what a person was told."""
    plain = unnest(entry)[1]
    if isinstance(plain, Started):
        return plain.effect != "read"
    return isinstance(plain, Decided | Detached | Finished | InDoubt | ToolResult)
