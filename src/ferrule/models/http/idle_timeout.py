"""Timing out requests whose server has gone quiet.

aiohttp's own read timeout sets a new timer for every chunk, which is a tenth of a stream's cost, and does not
start until the whole request has been sent. Here one timer looks at all of a loop's requests now and then.
"""

import asyncio
from contextvars import Context
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from aiohttp import StreamReader

_CHECKS = 10  # in one timeout, which may therefore last a tenth longer


class IdleTimer:
    """One request. Set `content` once there is a response, and `paused` while not reading it."""

    __slots__ = ("cancelling", "content", "idle_checks", "paused", "received", "task")

    def __init__(self, task: asyncio.Task[Any]) -> None:
        self.task = task
        self.cancelling = task.cancelling()
        self.content: StreamReader | None = None
        self.paused = False
        self.received = -1
        self.idle_checks = 0

    def timed_out(self) -> bool:
        """Whether the task's cancellation came from the watchdog alone. If it came from there, it is taken back."""
        return self.idle_checks > _CHECKS and self.task.uncancel() <= self.cancelling


class Watchdog:
    def __init__(self, loop: asyncio.AbstractEventLoop, seconds: float) -> None:
        self._loop, self._interval = loop, seconds / _CHECKS
        self._timers: set[IdleTimer] = set()
        self._scheduled = False

    def add(self, timer: IdleTimer) -> None:
        self._timers.add(timer)
        if not self._scheduled:
            self._schedule()

    def remove(self, timer: IdleTimer) -> None:
        self._timers.discard(timer)

    def _schedule(self) -> None:
        self._scheduled = bool(self._timers)
        if self._scheduled:
            # An empty context, so that the timer does not keep a finished run's variables alive.
            self._loop.call_later(self._interval, self._check, context=Context())

    def _check(self) -> None:
        for timer in list(self._timers):
            received = timer.content.total_bytes if timer.content else -1
            timer.idle_checks = 0 if timer.paused or received != timer.received else timer.idle_checks + 1
            timer.received = received
            if timer.idle_checks > _CHECKS:
                self.remove(timer)
                timer.task.cancel()
        self._schedule()
