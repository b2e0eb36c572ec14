"""Timing out requests whose server has gone quiet.

aiohttp's own read timeout sets a new timer for every chunk, which adds to each one's cost, and does not
start until the whole request has been sent. Here one timer looks at all of a loop's requests now and then.
"""

import asyncio
from contextvars import Context
from typing import TYPE_CHECKING, Any

from msgspec import Struct

if TYPE_CHECKING:
    from aiohttp import StreamReader

_CHECKS = 10  # in one timeout, which may therefore last a tenth longer
KEEP_ALIVE_TIMEOUTS = 3  # a server that sends keep-alives and nothing else gets this many timeouts


class IdleTimer(Struct, eq=False):
    """One request. Set `content` once there is a response, `paused` while not reading it, and `progress`."""

    task: asyncio.Task[Any]
    cancelling: int  # the task's count when the request began
    content: "StreamReader | None" = None
    paused: bool = False
    progress: int = 0  # changes when more of the answer has come, and not for a keep-alive
    received: int = -1  # the bytes at the last check
    seen: int = 0  # the progress at the last check
    idle: int = 0  # checks in a row with no bytes
    stalled: int = 0  # checks in a row with no progress
    expired: bool = False

    def check(self) -> None:
        received = self.content.total_bytes if self.content else -1
        self.idle = 0 if self.paused or received != self.received else self.idle + 1
        self.stalled = 0 if self.paused or self.progress != self.seen else self.stalled + 1
        self.received, self.seen = received, self.progress
        self.expired = self.idle > _CHECKS or self.stalled > _CHECKS * KEEP_ALIVE_TIMEOUTS

    def timed_out(self) -> bool:
        """Whether the task's cancellation came from the watchdog alone. If it came from there, it is taken back."""
        return self.expired and self.task.uncancel() <= self.cancelling


class IdleWatchdog:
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
            timer.check()
            if timer.expired:
                self.remove(timer)
                timer.task.cancel()
        self._schedule()
