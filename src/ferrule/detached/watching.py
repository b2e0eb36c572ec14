"""Following a thread: from the run's own feed if it is in this process, and else through the store."""

import sys
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from functools import cached_property

import msgspec

from ferrule.core.entries import Compacted, Detached
from ferrule.core.errors import StoreError, ThreadBusy
from ferrule.core.lasting_events import Saved, read_saved
from ferrule.core.positions import Cursor, Numbered
from ferrule.core.signals import Head, Signal, SignalStore, has_signals
from ferrule.detached.background import BackgroundRun, under_way
from ferrule.detached.draft import Unsaved
from ferrule.detached.tail import read_tail, with_events
from ferrule.loop.journal import Journal
from ferrule.loop.owners import require_owner
from ferrule.loop.stored_journal import StoredJournal

# Starts a run that has died, if this process can, or ends it if it was being cancelled.
CarryOn = Callable[[Detached, bool], Awaitable[bool]]

_WATCH = Signal("watch", "watch")
_decode = msgspec.json.Decoder(Unsaved).decode


class Watcher:
    """With no cursor, it follows the run without reading its events."""

    def __init__(self, journal: Journal, owner: str | None, carry_on: CarryOn, cursor: Cursor | None = None) -> None:
        self._journal, self._owner, self._carry_on, self._cursor = journal, owner, carry_on, cursor
        self._told_writer: str | None = None  # who knows of this watcher, and so shares its drafts

    @cached_property
    def _copy(self) -> StoredJournal:
        """The stored thread, as far as it has been read."""
        assert self._journal.store
        return StoredJournal(self._journal.thread, self._journal.store)

    async def batches(self) -> AsyncGenerator[list[Numbered], None]:
        """Whatever is new each time that the reader comes back, until no run is under way."""
        store = self._journal.store
        head = None  # as last seen; the store then answers only once it has changed
        while True:
            if run := under_way(self._journal):
                async for batch in self._follow(run):
                    yield batch
                if not _has_lost_thread(run):
                    return
                head = None
            if not has_signals(store):
                if self._cursor and (batch := Unsaved().read(self._cursor, await self._new_entries(self._cursor))):
                    yield batch
                return
            head = await store.head(self._journal.thread, unless=head)
            if head.length:
                require_owner(self._journal.thread, head.owner, self._owner)
            if under_way(self._journal):
                continue
            if self._cursor and head.length and (batch := await self._read_store(store, head, self._cursor)):
                yield batch
            if self._cursor and self._cursor.is_over:
                return
            if head.writer:
                continue
            detached = await self._unheld_run(head)
            if not detached:
                return
            if not detached.on_workers:
                if not await self._try_carry_on(detached, head.is_cancelled):
                    return
                head = None

    async def carry_on_if_dead(self) -> None:
        """For a reader who only looks now and then. It does not wait for the run."""
        if not has_signals(store := self._journal.store):
            return
        head = await store.head(self._journal.thread)
        if head.writer:
            return
        detached = await self._unheld_run(head)
        if detached and not detached.on_workers:
            await self._try_carry_on(detached, head.is_cancelled)

    async def _follow(self, run: BackgroundRun) -> AsyncIterator[list[Numbered]]:
        require_owner(self._journal.thread, run.owner, self._owner)
        feed, cursor = run.feed, self._cursor
        if not cursor:
            await run.ended()
            return
        if cursor.index < feed.start:
            earlier = await _saved_between(feed.journal, cursor.index, feed.start)
            if batch := Unsaved().read(cursor, earlier):
                yield batch
        while True:
            change, was_closed = feed.changed.next(), feed.is_closed
            if batch := feed.read(cursor):
                yield batch
            if was_closed or cursor.is_over:
                return
            await change

    async def _read_store(self, store: SignalStore, head: Head, cursor: Cursor) -> list[Numbered]:
        thread = self._journal.thread
        if head.writer and head.writer != self._told_writer and await store.signal(thread, self._owner, _WATCH):
            self._told_writer = head.writer
        draft = await store.draft(thread) if head.writer and head.drafts else None
        # After the draft, so that the entries show whether it has ended, and whose it is.
        saved = await self._new_entries(cursor)
        unsaved = _decode(draft) if draft else Unsaved()
        return unsaved.read(cursor, saved)

    async def _new_entries(self, cursor: Cursor) -> list[Saved]:
        if not self._journal.store:
            return await _saved_between(self._journal, cursor.index, self._journal.saved)
        if self._copy.length or not cursor.index:
            saved = await self._copy.catch_up(cursor.index)
        else:  # the checkpoint may lie after the reader's position
            await self._copy.load()
            saved = await _saved_between(self._copy, cursor.index, self._copy.length)
        if self._copy.length:
            require_owner(self._copy.thread, self._copy.state.owner, self._owner)
        return saved

    async def _unheld_run(self, head: Head) -> Detached | None:
        """The run of a thread that nobody holds: one that waits for a worker, or one that has died."""
        if head.ending or not head.length:
            return None
        if not self._cursor:  # else it has just been read
            await self._copy.catch_up(sys.maxsize)
        return self._copy.state.detached

    async def _try_carry_on(self, detached: Detached, is_cancelled: bool) -> bool:
        try:
            return await self._carry_on(detached, is_cancelled)
        except ThreadBusy:  # another has come first
            return True


async def _saved_between(journal: Journal, first: int, end: int) -> list[Saved]:
    """A loaded journal's entries from the index `first` up to `end`, with their events."""
    start, entries = await read_tail(journal.read, first)
    if not any(isinstance(entry, Compacted) and entry.count for entry in entries[first - start : end - start]):
        return [saved for saved in with_events(entries[: end - start], start) if saved.index >= first]
    # How much a compaction freed depends on the turns before it.
    if not journal.store:
        return read_saved(journal.recent[:end], first)
    since = await StoredJournal(journal.thread, journal.store).catch_up(first)
    return [saved for saved in since if saved.index < end]


def _has_lost_thread(run: BackgroundRun) -> bool:
    """Whether the thread's run may go on elsewhere. A store that has failed is the watcher's failure too."""
    if isinstance(run.error, StoreError) and not isinstance(run.error, ThreadBusy):
        raise run.error
    return isinstance(run.error, ThreadBusy) or run.task.cancelled()
