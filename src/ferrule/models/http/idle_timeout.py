"""Timing out requests whose server has gone quiet.

aiohttp's own read timeout sets a new timer for every chunk, which is a tenth of a stream's cost, and does not
start until the whole request has been sent. Here one timer looks at all of a loop's requests now and then.
"""

import asyncio
from contextvars import Context
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from aiohttp import StreamReader

_LOOKS = 10  # in one timeout, which may therefore last a tenth longer


class Watch:
    """One request. Set `content` once there is a response, and `held` while not reading it."""

    __slots__ = ("cancelling", "content", "held", "quiet", "received", "task")

    def __init__(self, task: asyncio.Task[Any]) -> None:
        self.task = task
        self.cancelling = task.cancelling()
        self.content: StreamReader | None = None
        self.held = False
        self.received = -1
        self.quiet = 0

    def timed_out(self) -> bool:
        """Whether the task's cancellation came from the watchdog alone. If it came from there, it is taken back."""
        return self.quiet > _LOOKS and self.task.uncancel() <= self.cancelling


class Watchdog:
    def __init__(self, loop: asyncio.AbstractEventLoop, seconds: float) -> None:
        self._loop, self._interval = loop, seconds / _LOOKS
        self._watches: set[Watch] = set()
        self._looking = False

    def add(self, watch: Watch) -> None:
        self._watches.add(watch)
        if not self._looking:
            self._look_later()

    def remove(self, watch: Watch) -> None:
        self._watches.discard(watch)

    def _look_later(self) -> None:
        self._looking = bool(self._watches)
        if self._looking:
            # An empty context, so that the timer does not keep a finished run's variables alive.
            self._loop.call_later(self._interval, self._look, context=Context())

    def _look(self) -> None:
        for watch in list(self._watches):
            received = watch.content.total_bytes if watch.content else -1
            watch.quiet = 0 if watch.held or received != watch.received else watch.quiet + 1
            watch.received = received
            if watch.quiet > _LOOKS:
                self.remove(watch)
                watch.task.cancel()
        self._look_later()
