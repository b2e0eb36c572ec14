"""One try at an activity: holding the thread, heartbeating, and letting go without ending the run."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import timedelta
from time import monotonic

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from ferrule.core.errors import StoreError, ThreadBusy
from ferrule.core.messages import Assistant
from ferrule.core.protocols import Request
from ferrule.detached.feed import Feed
from ferrule.loop.middleware import Middleware
from ferrule.loop.stored_journal import StoredJournal

_BEAT_SECONDS = 0.25  # the SDK sends only some of these
_FIRST_TRY, _SLOWEST_TRY = 0.01, 1.0  # seconds between tries at a thread that another holds


class _HandOver(StoreError):
    """Like any `StoreError`, it stops a run and its children with no ending, so that another worker can go on."""


class ActivityAttempt(Middleware):
    """As middleware, it stops the run between steps once the worker is to let go."""

    inherited = True

    def __init__(self, journal: StoredJournal) -> None:
        self.journal = journal
        self.feed = Feed(journal)  # for those who watch
        self._unwanted = False
        self._spent: float = next(iter(activity.info().heartbeat_details), 0.0)  # seconds, by earlier attempts
        self._began: float | None = None

    def start_clock(self) -> float:
        self._began = self._began or monotonic()
        return self._seconds()

    async def on_request(self, request: Request, proceed: Callable[[Request], Awaitable[Assistant]]) -> Assistant:
        self._check_wanted()
        return await proceed(request)

    async def perform(self, work: Callable[["ActivityAttempt"], Awaitable[None]]) -> str:
        """Do the work as the thread's writer, heartbeating, and return how the run stands."""
        task = asyncio.create_task(self._hold(work))
        while not task.done():
            try:
                await asyncio.wait([task], timeout=_BEAT_SECONDS)
                activity.heartbeat(self._seconds())
            except asyncio.CancelledError:
                self._interrupt(task)
        if task.cancelled() and _reason().cancel_requested:
            raise asyncio.CancelledError
        if task.cancelled() or isinstance(task.exception(), _HandOver):
            soon, benign = timedelta(milliseconds=1), ApplicationErrorCategory.BENIGN
            raise ApplicationError("The run goes to another worker.", next_retry_delay=soon, category=benign)
        task.result()
        return self.journal.state.ending.status if self.journal.state.ending else "failed"

    async def _hold(self, work: Callable[["ActivityAttempt"], Awaitable[None]]) -> None:
        seconds = _FIRST_TRY
        while True:
            self._check_wanted()
            with suppress(ThreadBusy):  # the client is still saving, or an earlier worker's lease has not run out
                return await self._write(work)
            await asyncio.sleep(seconds)
            seconds = min(seconds * 2, _SLOWEST_TRY)

    async def _write(self, work: Callable[["ActivityAttempt"], Awaitable[None]]) -> None:
        self.feed = Feed(self.journal)
        try:
            async with self.journal.writing(self.feed):
                self.feed.open()
                await work(self)
                await self.journal.save()
        finally:
            self.feed.close()

    def _interrupt(self, task: asyncio.Task[None]) -> None:
        """Only the user's cancellation may end the run. If Temporal has given up on us, the step is finished."""
        self._unwanted, reason = True, _reason()
        if reason.cancel_requested:
            task.cancel()
        elif not (reason.timed_out or reason.not_found or reason.paused or reason.reset):
            self.journal.halt(_HandOver("The worker is stopping."))
            task.cancel()
            task.cancel()  # its writes have had the worker's grace, and get no more

    def _check_wanted(self) -> None:
        if self._unwanted or activity.is_worker_shutdown():
            raise _HandOver("The run goes to another worker.")

    def _seconds(self) -> float:
        return self._spent + (monotonic() - self._began if self._began else 0.0)


def _reason() -> activity.ActivityCancellationDetails:
    return activity.cancellation_details() or activity.ActivityCancellationDetails()
