"""A run whose events are read as they happen. The stream owns the run's task and a bounded queue."""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine, Iterable, Iterator
from typing import Any, Generic, Self, TypeVar

from ferrule._runtime.cancellation import cancel_and_wait
from ferrule._runtime.sync_bridge import run_sync
from ferrule.core.entries import Entry
from ferrule.core.errors import Cancelled, ConfigError, NotOwner, ResumeError, StoreError
from ferrule.core.events import Event, Pending, is_progress
from ferrule.core.lasting_events import Saved

R = TypeVar("R")

BACKLOG = 1024  # unread events at which the run waits for its reader
REFUSALS = (ConfigError, NotOwner, ResumeError, StoreError)  # raised on entering, before a web response has begun


class Stream(Generic[R]):
    """Use it as `async with agent.stream(…) as run`. Leaving the block cancels the run."""

    wants_child_text = False  # it has had the deltas

    def __init__(self, start: Callable[["Stream[R]"], Coroutine[Any, Any, R]], so_far: Callable[[], R]) -> None:
        self._start = start
        self._so_far = so_far
        self._events: deque[Event] = deque()
        self._task: asyncio.Task[R] | None = None
        self._reader: asyncio.Future[None] | None = None
        self._room = asyncio.Event()
        self._begun = asyncio.Event()
        self._wanted = True
        self._reported = False

    async def __aenter__(self) -> Self:
        if self._task:
            raise ConfigError("A stream can be entered only once.")
        self._task = asyncio.create_task(self._start(self))
        self._task.add_done_callback(self._wake)
        self._task.add_done_callback(lambda _: self._begun.set())
        try:
            await self._begun.wait()
        except asyncio.CancelledError:
            await cancel_and_wait([self._task])
            raise
        if self._task.done() and not self._task.cancelled() and isinstance(error := self._task.exception(), REFUSALS):
            raise error
        return self

    def begin(self) -> None:
        """The run has been accepted, so entering the stream may return. Its first event says the same."""
        self._begun.set()

    async def __aexit__(self, error_type: object, *_: object) -> None:
        task = self._running()
        if not task.done():
            await cancel_and_wait([task])
        failure = None if task.cancelled() else task.exception()
        if failure is not None and not (self._reported or error_type):
            raise failure

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        while not self._events:
            if not (arrival := self._arrival()):
                raise StopAsyncIteration
            await arrival
        return self._events.popleft()

    async def reply(self) -> R:
        """Let the run finish, dropping the events not yet read, and return its reply."""
        task = self._running()
        self._wanted = False
        self._events.clear()
        self._room.set()
        if not task.done():
            await asyncio.wait([task])
        if task.cancelled():
            error = Cancelled("The run was cancelled. The conversation so far is in this error's `reply`.")
            error.reply = self._so_far()  # type: ignore[assignment]
            raise error
        self._reported = True
        return task.result()

    def emit(self, event: Event) -> None:
        if not self._begun.is_set() and type(event) is not Pending:  # which a refusal may still follow
            self._begun.set()
        # A tool cannot be made to wait, so its progress is dropped while the reader is behind.
        if self._wanted and (len(self._events) < BACKLOG or not is_progress(event)):
            self._events.append(event)
            if self._reader:
                self._wake()

    def appending(self, entry: Entry) -> None:
        """A stream hears of an entry only once it is saved."""

    def saved(self, saved: Saved) -> None:
        for event in saved.events:
            self.emit(event)

    def repeat(self, events: Iterable[Event]) -> None:
        for event in events:
            self.emit(event)

    async def drain(self) -> None:
        self._begun.set()
        if len(self._events) >= BACKLOG:
            self._room.clear()
            await self._room.wait()

    def _arrival(self) -> asyncio.Future[None] | None:
        """What to wait on for the next event. `None` at the end; raises if the run failed."""
        task = self._task or self._running()
        if task.done():
            self._reported = True
            if not task.cancelled():
                task.result()
            return None
        if self._reader and not self._reader.done():
            raise ConfigError("Another task is already reading this stream.")
        self._room.set()
        self._reader = asyncio.Future()
        return self._reader

    async def _take_all(self) -> list[Event]:
        while not self._events and (arrival := self._arrival()):
            await arrival
        events = list(self._events)
        self._events.clear()
        return events

    def _wake(self, _: object = None) -> None:
        reader, self._reader = self._reader, None
        if reader and not reader.done():
            reader.set_result(None)

    def _running(self) -> asyncio.Task[R]:
        if not self._task:
            raise ConfigError("Enter the stream first: async with agent.stream(…), or with agent.stream_sync(…).")
        return self._task


class SyncStream(Generic[R]):
    """`Stream` for sync code: `with agent.stream_sync(…) as run`."""

    def __init__(self, stream: Stream[R]) -> None:
        self._stream = stream
        self._taken: deque[Event] = deque()

    def __enter__(self) -> Self:
        run_sync(self._stream.__aenter__())
        return self

    def __exit__(self, *details: object) -> None:
        run_sync(self._stream.__aexit__(*details))

    def __iter__(self) -> Iterator[Event]:
        return self

    def __next__(self) -> Event:
        if not self._taken:
            self._taken += run_sync(self._stream._take_all())  # one thread hop for all that is waiting
        if not self._taken:
            raise StopIteration
        return self._taken.popleft()

    def reply(self) -> R:
        return run_sync(self._stream.reply())
