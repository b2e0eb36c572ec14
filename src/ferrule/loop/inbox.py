"""What reaches a run from outside while it is under way: the user's words, a cancellation, a new watcher."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ferrule.core.signals import Signal


class Inbox:
    """`receive` may be called from any thread, and with signals that it has had already."""

    def __init__(self) -> None:
        self.words: deque[Signal] = deque()  # that have yet to be journalled
        self.cancellations = 0
        self.is_watched = False  # by another process
        self.on_watch: Callable[[], None] | None = None
        self._seen: set[str] = set()
        self._lock = threading.Lock()
        self._task: asyncio.Task[object] | None = None
        self._delivered = 0  # of the cancellations

    @property
    def is_attached(self) -> bool:
        return self._task is not None

    def receive(self, signals: "Sequence[Signal]") -> None:
        with self._lock:
            for signal in signals:
                if signal.id not in self._seen:
                    self._seen.add(signal.id)
                    self._take(signal)

    def attach(self) -> None:
        """Cancel the present task when that is asked for, until `detach`."""
        self._task = asyncio.current_task()
        if self.cancellations:
            self._cancel_soon()

    def detach(self) -> bool:
        """Whether the task was cancelled from here, and by nobody else."""
        task, self._task = self._task, None
        delivered, self._delivered, self.cancellations = self._delivered, 0, 0
        if not (task and delivered):
            return False
        for _ in range(delivered):
            task.uncancel()
        return not task.cancelling()

    def _take(self, signal: "Signal") -> None:
        if signal.kind == "steer":
            self.words.append(signal)
        elif signal.kind == "cancel":
            self.cancellations += 1
            self._cancel_soon()
        else:
            self.is_watched = True
            if on_watch := self.on_watch:
                on_watch()

    def _cancel_soon(self) -> None:
        if task := self._task:
            with suppress(RuntimeError):  # its loop has closed
                task.get_loop().call_soon_threadsafe(self._cancel)

    def _cancel(self) -> None:
        while self._task and self._delivered < self.cancellations:
            self._delivered += 1
            self._task.cancel()
