"""Event loops on daemon threads, and running coroutines on them from sync code or from another loop.

All sync callers share one loop, so connections stay open from one call to the next, and a caller may itself be
inside a running loop, as in a notebook. Connections that serve callers on many loops live on the connection loop.
"""

import asyncio
import contextvars
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator
from contextlib import suppress
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from ferrule._runtime.futures import ThreadResult
from ferrule._runtime.process_hooks import at_exit, in_forked_child
from ferrule._runtime.thread_pool import DaemonExecutor

P = ParamSpec("P")
T = TypeVar("T")

_EXIT_SECONDS = 3
_DISCONNECT_SECONDS = 6
# A sync call made under one of these, which may be blocked, goes to the next.
_loops: list[asyncio.AbstractEventLoop] = []
_connection_loop: "ConnectionLoop | None" = None
_inherited: list[object] = []
_lock = threading.Lock()
_level = contextvars.ContextVar("level", default=0)


def run_sync(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run it with the caller's context variables. Ctrl-C cancels it and waits for it to wind up."""
    loop, context = _loop(_level.get()), contextvars.copy_context()
    context.run(_level.set, _level.get() + 1)
    finished = threading.Event()
    tasks: list[asyncio.Task[T]] = []

    def start() -> None:
        tasks.append(loop.create_task(coroutine, context=context))
        tasks[0].add_done_callback(lambda _: finished.set())

    loop.call_soon_threadsafe(start)
    try:
        while not finished.wait(1):  # on Windows, only a timed wait lets Ctrl-C through
            pass
    except BaseException:
        loop.call_soon_threadsafe(lambda: tasks[0].cancel())
        try:
            finished.wait()
        except KeyboardInterrupt:  # a second one stops a write that was being let finish
            loop.call_soon_threadsafe(lambda: tasks[0].cancel())
            finished.wait(_EXIT_SECONDS)
        raise
    return tasks[0].result()


def iterate_sync(batches: AsyncGenerator[list[T], None]) -> Iterator[T]:
    """The items of each batch, for one thread hop a batch."""

    async def next_batch() -> list[T] | None:
        return await anext(batches, None)

    while (batch := run_sync(next_batch())) is not None:
        yield from batch


def sync_form(method: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    """In a class: `read_sync = sync_form(read)`. It follows a subclass that overrides the method."""

    @wraps(method)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        result: T = run_sync(getattr(args[0], method.__name__)(*args[1:], **kwargs))
        return result

    return run


async def run_on(loop: asyncio.AbstractEventLoop, coroutine: Coroutine[Any, Any, T]) -> T:
    """Run it on another thread's loop, with the caller's context variables. Cancellation follows it there.

    `run_coroutine_threadsafe` does not serve: it may cancel a task before it has begun, and so before its cleanup.
    """
    result: ThreadResult[T] = ThreadResult()
    tasks: list[asyncio.Task[None]] = []

    async def run() -> None:
        try:
            result.set(await coroutine)
        except (Exception, asyncio.CancelledError) as error:
            result.set(None, error)

    loop.call_soon_threadsafe(lambda: tasks.append(loop.create_task(run())))
    try:
        return await result.get()
    except asyncio.CancelledError:
        with suppress(RuntimeError):  # a turn later, by when the task has begun
            loop.call_soon_threadsafe(lambda: loop.call_soon(tasks[0].cancel))
        raise


class ConnectionLoop:
    """For connections that one task must open and close, while their callers come and go with their own loops."""

    def __init__(self) -> None:
        self.loop = _start_loop("ferrule-connections")
        self._tasks: set[asyncio.Task[None]] = set()

    def spawn(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """On this loop, start a task that is free of any caller's context variables. It is cancelled at exit."""
        task = self.loop.create_task(coroutine, context=contextvars.Context())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def cancel_all(self) -> None:
        for task in self._tasks:
            if not task.cancelling():
                task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)


def connection_loop() -> ConnectionLoop:
    """This process's own. A forked child gets a new one."""
    global _connection_loop
    with _lock:
        if _connection_loop is None:
            _connection_loop = ConnectionLoop()
        return _connection_loop


def _loop(level: int) -> asyncio.AbstractEventLoop:
    with _lock:
        while level >= len(_loops):
            _loops.append(_start_loop("ferrule-loop"))
        return _loops[level]


def _start_loop(thread_name: str) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    loop.set_default_executor(DaemonExecutor())
    threading.Thread(target=_serve, args=(loop,), name=thread_name, daemon=True).start()
    return loop


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        with suppress(SystemExit, KeyboardInterrupt):  # a task raised it, and its caller gets it from the task
            loop.run_forever()


@at_exit
def _close() -> None:
    if _connection_loop:
        closing = asyncio.run_coroutine_threadsafe(_connection_loop.cancel_all(), _connection_loop.loop)
        with suppress(TimeoutError, KeyboardInterrupt):  # each child process's watchdog finishes the job
            closing.result(_DISCONNECT_SECONDS)
    for loop in _loops:
        with suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(loop.shutdown_asyncgens(), loop).result(_EXIT_SECONDS)


@in_forked_child
def _forget() -> None:
    """A forked child has the loops but not their threads. They are kept so that their sockets stay open."""
    global _connection_loop, _lock
    _inherited.extend([*_loops, _connection_loop])
    _loops.clear()
    _connection_loop = None
    _lock = threading.Lock()
