"""One run as the user follows it: its events go to the view, and their steering and interruptions go to the run."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any

from ferrule.cli.ui.view import View
from ferrule.conversation import Conversation, Reply
from ferrule.core.errors import ResumeError

_START_SECONDS = 1.0  # for which an interruption waits, so that it does not overtake the run's start


class FollowedRun:
    """The run is in the background, since only such a run keeps the answer that an interruption cuts short."""

    def __init__(self, conversation: Conversation[Any], view: View, start: Callable[[], Awaitable[int]]) -> None:
        self._conversation, self._view = conversation, view
        self._started = asyncio.ensure_future(start())
        self._relaying = asyncio.create_task(self._relay())
        self._signals: list[asyncio.Task[None]] = []  # on their way to the run
        self._in_order = asyncio.Lock()
        self.was_interrupted = False

    def interrupt(self) -> None:
        """A write that has begun gets time to finish, unless this is called again."""
        self.was_interrupted = True
        self._view.screen.activity = "Stopping"
        self._signal(self._cancel())

    def steer(self, text: str) -> None:
        self._view.screen.queued.append(text)
        self._signal(self._steer(text))

    async def reply(self) -> Reply[Any]:
        """Cancelling this interrupts the run, and it still waits for the run's end."""
        while not self._relaying.done():
            try:
                await asyncio.wait([self._relaying])
            except asyncio.CancelledError:
                self.interrupt()
        if self._relaying.exception() and not self._started.exception():  # the view has failed, as on a closed pipe
            self._signal(self._cancel())
        await self.drain()
        self._relaying.result()
        return await self._conversation.wait()

    async def drain(self) -> None:
        """Wait until all steering and interruptions have reached the store."""
        while self._signals:
            await self._signals.pop(0)

    def _signal(self, sending: Coroutine[Any, Any, None]) -> None:
        self._signals.append(asyncio.create_task(sending))

    async def _relay(self) -> None:
        async for _, event in self._conversation.watch(await self._started):
            self._view.show(event, self._conversation.thread)

    async def _cancel(self) -> None:
        await asyncio.wait([self._started], timeout=_START_SECONDS)
        failed_to_start = self._started.done() and self._started.exception()
        if not failed_to_start:  # else the thread may be another process's
            await self._conversation.cancel()

    async def _steer(self, text: str) -> None:
        async with self._in_order:
            await asyncio.wait([self._started])
            if not self._started.exception():
                with suppress(ResumeError):
                    return await self._conversation.steer(text)
            self._view.screen.queued.remove(text)
            self._view.screen.held.append(text)  # the run has ended, so it begins the next turn
