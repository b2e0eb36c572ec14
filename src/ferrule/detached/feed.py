"""What a detached run has reported so far. Each watcher reads it at its own pace, so none can hold the run up."""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine, Iterable
from contextlib import suppress
from time import time

import msgspec

from ferrule._runtime.futures import Wakeup
from ferrule.core.entries import Entry, Finished, Retracted
from ferrule.core.errors import StoreError
from ferrule.core.events import Delta, Event, PartialOutput, Pending, Reset, is_progress
from ferrule.core.lasting_events import Saved
from ferrule.core.messages import Assistant, Text, User
from ferrule.core.positions import Cursor, Numbered, ends_draft, progress_position
from ferrule.detached.draft import Draft, Unsaved
from ferrule.loop.journal import Journal

_PROGRESS_KEPT = 256  # reports; a watcher that is further behind misses the oldest
_SHARE_SECONDS = 0.08  # between two saves of the draft for other processes
_INTERRUPTED = "[The user interrupted that answer.]"


class Feed:
    """A journal's `Listener`. It is written on the run's loop, and read on any."""

    wants_child_text = True

    def __init__(self, journal: Journal, on_accepted: Callable[[], None] = lambda: None) -> None:
        self.journal = journal
        self.start = 0  # the index of the run's first entry
        self.changed = Wakeup()
        self.is_accepted = False  # the run is stored, and nothing can refuse it any more
        self.is_closed = False
        self._on_accepted = on_accepted
        self._loop = asyncio.get_running_loop()
        self._saved: list[Saved] = []
        self._draft: Draft | None = None
        self._is_drafting = False  # a draft that has ended is kept for the watchers who have not read it all
        self._next_slot = 0  # the lowest that a new draft may take
        self._progress: deque[Numbered] = deque(maxlen=_PROGRESS_KEPT)
        self._reports = 0  # of progress, since the latest entry
        self._version = 0  # goes up whenever the draft or the progress changes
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
                self._draft = Draft(max(self.journal.saved, self._next_slot))
                self._is_drafting = True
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
            self._end_draft(self._draft, entry)
        self._next_slot = self.journal.length + 1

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

    def _end_draft(self, draft: Draft, entry: Entry) -> None:
        """Journal what has to come between the draft and the entry that ends it."""
        if isinstance(entry, Finished) and entry.is_cancelled and draft.text.strip():
            # The model is to see what the user saw, so the draft becomes a message, whose entry then ends it.
            self._is_drafting = True
            self.journal.append(Assistant((Text(draft.text),), stop="cut", at=time()))
            self.journal.append(User((Text(_INTERRUPTED),), note=True, at=time()))
        elif isinstance(entry, Assistant) and not draft.is_start_of(entry):
            self.journal.append(Retracted(time()))

    async def _save(self) -> None:
        with suppress(StoreError):  # the run's next save raises it
            await self.journal.save()

    def _share_soon(self) -> None:
        """It may be called from any thread."""
        with suppress(RuntimeError):  # the run's loop has closed
            self._loop.call_soon_threadsafe(lambda: self._spawn(self._share()))

    async def _share(self) -> None:
        """Keep the store's copy of the draft and the progress fresh, for watchers in other processes."""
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
