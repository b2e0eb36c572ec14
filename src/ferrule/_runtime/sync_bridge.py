"""Calling the async core from sync code, even inside a running event loop, as in a notebook.

All sync callers share one loop on a daemon thread, so connections stay open from one call to the next.
"""

import asyncio
import contextvars
import threading
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from ferrule._runtime.process_hooks import at_exit, in_forked_child
from ferrule._runtime.thread_pool import DaemonExecutor

T = TypeVar("T")

_EXIT_SECONDS = 3
# A sync call made under one of these, which may be blocked, goes to the next.
_loops: list[asyncio.AbstractEventLoop] = []
_inherited: list[asyncio.AbstractEventLoop] = []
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


def _loop(level: int) -> asyncio.AbstractEventLoop:
    with _lock:
        while level >= len(_loops):
            _loops.append(asyncio.new_event_loop())
            _loops[-1].set_default_executor(DaemonExecutor())
            threading.Thread(target=_serve, args=(_loops[-1],), name="ferrule-loop", daemon=True).start()
        return _loops[level]


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        with suppress(SystemExit, KeyboardInterrupt):  # a task raised it, and its caller gets it from the task
            loop.run_forever()


@at_exit
def _close() -> None:
    for loop in _loops:
        with suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(loop.shutdown_asyncgens(), loop).result(_EXIT_SECONDS)


@in_forked_child
def _forget() -> None:
    """A forked child has the loops but not their threads. They are kept so that their sockets stay open."""
    global _lock
    _inherited.extend(_loops)
    _loops.clear()
    _lock = threading.Lock()
