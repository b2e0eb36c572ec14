"""Waiting for threads to change. One query serves all the watchers on an event loop, however many there are."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextvars import Context

from ferrule.core.errors import StoreError
from ferrule.core.signals import Head

ReadHeads = Callable[[Sequence[str]], Awaitable[dict[str, Head]]]
Waiters = dict["asyncio.Future[Head]", tuple[str, Head]]

_FASTEST, _SLOWEST = 0.05, 0.4  # seconds between polls; it slows down while nothing changes


class HeadPoller:
    def __init__(self) -> None:
        self._loops: dict[asyncio.AbstractEventLoop, tuple[Waiters, asyncio.Task[None]]] = {}

    async def changed(self, read: ReadHeads, thread: str, known: Head) -> Head:
        loop = asyncio.get_running_loop()
        if loop not in self._loops:
            waiters: Waiters = {}
            self._loops[loop] = waiters, loop.create_task(self._poll(read, waiters), context=Context())
        waiters, change = self._loops[loop][0], loop.create_future()
        waiters[change] = thread, known
        try:
            head: Head = await change
            return head
        finally:
            del waiters[change]

    async def _poll(self, read: ReadHeads, waiters: Waiters) -> None:
        seconds = _FASTEST
        try:
            while waiters:
                await asyncio.sleep(seconds)
                has_changed = await _wake_changed(read, dict(waiters))
                seconds = _FASTEST if has_changed else min(seconds * 1.2, _SLOWEST)
        finally:
            del self._loops[asyncio.get_running_loop()]


async def _wake_changed(read: ReadHeads, waiters: Waiters) -> bool:
    try:
        heads = await read(list({thread for thread, _ in waiters.values()}))
    except StoreError as error:
        for change in waiters:
            if not change.done():
                change.set_exception(StoreError(str(error)))
        return False
    has_changed = False
    for change, (thread, known) in waiters.items():
        head = heads.get(thread, Head())
        if head != known and not change.done():
            change.set_result(head)
            has_changed = True
    return has_changed
