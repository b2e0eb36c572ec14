"""Results that come later, and the one way that another thread hands one back to an event loop."""

import asyncio
import inspect
from collections import deque
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class ThreadResult(Generic[T]):
    """Make it on the loop that will await `get`, and `set` it from any thread."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._future: asyncio.Future[tuple[Any, BaseException | None]] = self._loop.create_future()

    def set(self, value: T | None, error: BaseException | None = None) -> None:
        """Does nothing if the waiter has been cancelled, or its loop has closed."""
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(resolve, self._future, (value, error))

    async def get(self) -> T:
        value, error = await self._future
        if isinstance(error, StopIteration):  # which cannot pass through a coroutine
            raise RuntimeError("StopIteration") from error
        if error is not None:
            raise error
        return value  # type: ignore[no-any-return]


def resolve(future: asyncio.Future[T], value: T) -> None:
    """Set a future's result, unless it was cancelled or something else came first."""
    if not future.done():
        future.set_result(value)


async def awaited(value: T | Awaitable[T]) -> T:
    """What a function returned, whether it is sync or async."""
    return await value if inspect.isawaitable(value) else value


class Wakeup:
    """Wakes waiters on any loop. Take `next()` before looking at what may have changed, and await it after."""

    def __init__(self) -> None:
        self._waiters: deque[asyncio.Future[None]] = deque()

    def next(self) -> asyncio.Future[None]:
        waiter = asyncio.get_running_loop().create_future()
        self._waiters.append(waiter)
        return waiter

    def wake(self) -> None:
        """Call it from one loop only."""
        here = asyncio.get_running_loop() if self._waiters else None
        for _ in range(len(self._waiters)):
            waiter = self._waiters.popleft()
            if waiter.get_loop() is here:
                resolve(waiter, None)
            else:
                with suppress(RuntimeError):
                    waiter.get_loop().call_soon_threadsafe(resolve, waiter, None)
