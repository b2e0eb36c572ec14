"""The event loop on which every connection lives.

An agent's callers come and go with their loops, and the SDK's connections must be opened and closed by one task.
"""

import asyncio
import os
import threading
from collections.abc import Coroutine
from contextlib import suppress
from contextvars import Context
from typing import Any, TypeVar

from ferrule._runtime.futures import ThreadResult
from ferrule._runtime.process_hooks import at_exit

T = TypeVar("T")

_EXIT_SECONDS = 6


class Home:
    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self._residents: set[asyncio.Task[None]] = set()
        threading.Thread(target=self.loop.run_forever, name="ferrule-mcp", daemon=True).start()

    def settle(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Start a lasting task, free of any caller's context variables. It is cancelled when the program ends."""
        task = self.loop.create_task(coroutine, context=Context())
        self._residents.add(task)
        task.add_done_callback(self._residents.discard)
        return task

    async def empty(self) -> None:
        for task in self._residents:
            if not task.cancelling():
                task.cancel()
        await asyncio.gather(*self._residents, return_exceptions=True)


async def run_on(loop: asyncio.AbstractEventLoop, coroutine: Coroutine[Any, Any, T]) -> T:
    """Run it on another thread's loop, with the caller's context variables. Cancellation follows it there.

    It takes half the turns of each loop that `run_coroutine_threadsafe` does, and every call comes through here.
    """
    result: ThreadResult[T] = ThreadResult()
    tasks: list[asyncio.Task[None]] = []

    async def carry() -> None:
        try:
            result.set(await coroutine)
        except (Exception, asyncio.CancelledError) as error:
            result.set(None, error)

    loop.call_soon_threadsafe(lambda: tasks.append(loop.create_task(carry())))
    try:
        return await result.get()
    except asyncio.CancelledError:
        with suppress(RuntimeError):  # a turn later, by when the task has begun
            loop.call_soon_threadsafe(lambda: loop.call_soon(tasks[0].cancel))
        raise


# By process: a forked child has its parent's loop but not its thread, and must leave the loop's sockets alone.
_homes: dict[int, Home] = {}
_locks: dict[int, threading.Lock] = {}


def home() -> Home:
    pid = os.getpid()
    if pid not in _homes:
        with _locks.setdefault(pid, threading.Lock()):
            _homes[pid] = _homes.get(pid) or Home()
    return _homes[pid]


@at_exit
def _leave() -> None:
    if found := _homes.get(os.getpid()):
        with suppress(TimeoutError, KeyboardInterrupt):  # each child's guard finishes the job
            asyncio.run_coroutine_threadsafe(found.empty(), found.loop).result(_EXIT_SECONDS)
