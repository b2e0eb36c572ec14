"""What a detached run has reported so far. Each watcher reads it at its own pace, so none can hold the run up."""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine, Iterable, Sequence
from contextlib import suppress
from time import time

import msgspec
from msgspec import Struct

from ferrule._runtime.futures import Wakeup
from ferrule.core.entries import CANCELLED, Entry, Finished, Retracted
from ferrule.core.errors import StoreError
from ferrule.core.events import (
    Delta,
    Event,
    PartialOutput,
    Pending,
    Reset,
    is_progress,
)
from ferrule.core.lasting_events import Saved
from ferrule.core.messages import Assistant, Text, User
from ferrule.core.positions import Cursor, Numbered, ends_draft, position_before, progress_position
from ferrule.detached.draft import Draft
from ferrule.loop.journal import Journal

_PROGRESS_KEPT = 256  # reports; a watcher that is further behind misses the oldest
_SHARE_SECONDS = 0.08  # between two saves of the draft for other processes
_INTERRUPTED = "[The user interrupted that answer.]"


class Unsaved(Struct):
    """All that a watcher gets besides the journal."""

    draft: Draft | None = None
    progress: list[Numbered] = []

    def read(self, cursor: Cursor, saved: Sequence[Saved]) -> list[Numbered]:
        """The events of the entries and of this that the cursor's reader has not seen, in order."""
        reports = deque(each for each in self.progress if each[0] > cursor.position)
        new: list[Numbered] = []

        def add_reports() -> None:
            while reports and reports[0][0] < position_before(cursor.index):
                new.extend(cursor.unseen([reports.popleft()]))

        for index, entry, events in saved:
            add_reports()
            new += cursor.entry(index, entry, events)
        add_reports()
        return new + self.draft.read(cursor) if self.draft else new


class Feed:
    """A journal's `Listener`. It is written on the run's loop, and read on any."""

    wants_child_text = True

    def __init__(self, journal: Journal, on_accepted: Callable[[], None] = lambda: None) -> None:
        self.journal = journal
        self.start = 0  # the index of the run's first entry
        self.changed = Wakeup()
        self.is_accepted = False  # the run is stored, and nothing can refuse it any more
        self._on_accepted = on_accepted
        self.is_closed = False
        self._loop = asyncio.get_running_loop()
        self._saved: list[Saved] = []
        self._draft: Draft | None = None
        self._is_drafting = False  # else the draft has ended, and stays for those who have not read to its end
        self._floor = 0  # the lowest slot that a new draft may take
        self._progress: deque[Numbered] = deque(maxlen=_PROGRESS_KEPT)
        self._reports = 0  # since the latest entry
        self._version = 0  # of what is not in the journal
        self._tasks: set[asyncio.Task[None]] = set()

    def open(self) -> None:
        """The journal has been claimed and loaded."""
        self.start = self.journal.length
        inbox = self.journal.inbox
        inbox.on_watch = self._share_soon
        if inbox.is_watched:
            self._share_soon()

    def close(self) -> None:
        self.is_closed = True
        for task in self._tasks:
            task.cancel()
        self.changed.wake()

    def read(self, cursor: Cursor) -> list[Numbered]:
        """The cursor must have passed the entries before the run's."""
        unsaved = Unsaved(self._draft, list(self._progress))
        return unsaved.read(cursor, self._saved[cursor.index - self.start :])

    def emit(self, event: Event) -> None:
        if isinstance(event, Delta):
            if not event.text:
                return
            if not (self._draft and self._is_drafting):
                self._draft, self._is_drafting = Draft(max(self.journal.saved, self._floor)), True
            self._draft.add(event)
        elif isinstance(event, PartialOutput) and self._draft:
            self._draft.partial = event
        elif isinstance(event, Reset) and self._is_drafting:
            self.journal.append(Retracted(time()))
            self._spawn(self._save())
        elif is_progress(event):
            self._reports += 1
            self._progress.append((progress_position(self.start + len(self._saved), self._reports), event))
        else:  # a child's words, which come whole with its message
            return
        self._version += 1
        self.changed.wake()

    async def drain(self) -> None:
        self._accept()

    def begin(self) -> None:
        """A detached run is accepted only once it is stored."""

    def appending(self, entry: Entry) -> None:
        if not ends_draft(entry):
            return
        if self._draft and self._is_drafting:
            self._is_drafting = False
            self._end(self._draft, entry)
        self._floor = self.journal.length + 1

    def saved(self, saved: Saved) -> None:
        if saved.index < self.start:
            return
        self._saved.append(saved)
        self._reports = 0
        if any(type(event) is not Pending for event in saved.events):  # a refusal may still follow a `Pending`
            self._accept()
        self.changed.wake()

    def repeat(self, events: Iterable[Event]) -> None:
        """A watcher finds them in the journal."""

    def _accept(self) -> None:
        if not self.is_accepted:
            self.is_accepted = True
            self._on_accepted()
            self.changed.wake()

    def _end(self, draft: Draft, entry: Entry) -> None:
        """Journal what has to come between the draft and the entry that ends it."""
        if isinstance(entry, Finished) and entry.detail == CANCELLED and draft.text.strip():
            # The model is to see what the user saw.
            self._is_drafting = True
            self.journal.append(Assistant((Text(draft.text),), stop="cut", at=time()))
            self.journal.append(User((Text(_INTERRUPTED),), note=True, at=time()))
        elif isinstance(entry, Assistant) and not draft.begins(entry):
            self.journal.append(Retracted(time()))

    async def _save(self) -> None:
        with suppress(StoreError):  # the run's next save raises it
            await self.journal.save()

    def _share_soon(self) -> None:
        with suppress(RuntimeError):  # the run's loop has closed
            self._loop.call_soon_threadsafe(lambda: self._spawn(self._share()))

    async def _share(self) -> None:
        shared = 0
        while not self.is_closed:
            if shared == self._version:
                await self.changed.next()
                continue
            shared = self._version
            unsaved = Unsaved(self._draft.compact() if self._draft else None, list(self._progress))
            with suppress(StoreError, UnicodeError):  # the message still comes whole
                await self.journal.save_draft(msgspec.json.encode(unsaved).decode())
            await asyncio.sleep(_SHARE_SECONDS)

    def _spawn(self, work: Coroutine[None, None, None]) -> None:
        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
