"""Running sync functions on daemon threads.

`ThreadPoolExecutor` does not serve: it joins its threads at exit, so one hung tool would hang the process,
and its fixed size would let hung tools starve the rest.
"""

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from ferrule._runtime.futures import ThreadResult
from ferrule._runtime.process_hooks import in_forked_child

T = TypeVar("T")
_Inbox = SimpleQueue[Callable[["_Inbox"], None]]

_IDLE_SECONDS = 10
_idle: list[_Inbox] = []  # the last to finish is used first, so the others can retire
in_forked_child(_idle.clear)


async def in_thread(function: Callable[..., T], *args: Any) -> T:
    """Call `function` with the caller's context variables. Cancelling leaves the thread to run on."""
    result: ThreadResult[T] = ThreadResult()
    _start(partial(contextvars.copy_context().run, function, *args), result.set)
    return await result.get()


class DaemonExecutor(ThreadPoolExecutor):
    """For `asyncio.to_thread` on Ferrule's own loops. A loop's executor must be of this base class."""

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()

        def report(value: T, error: BaseException | None) -> None:
            if error is None:
                future.set_result(value)
            else:
                future.set_exception(error)

        _start(partial(function, *args, **kwargs), report)
        return future


def _start(function: Callable[[], Any], report: Callable[[Any, BaseException | None], None]) -> None:
    def job(inbox: _Inbox) -> None:
        outcome: tuple[Any, BaseException | None]
        try:
            outcome = function(), None
        except BaseException as error:
            outcome = None, error
        _idle.append(inbox)  # before the report, so that the next call finds this thread free
        report(*outcome)

    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_work, args=(inbox,), name="ferrule-tool", daemon=True).start()
    inbox.put(job)


def _work(inbox: _Inbox) -> None:
    while True:
        try:
            job = inbox.get(timeout=_IDLE_SECONDS)
        except Empty:
            with suppress(ValueError):  # already taken off the list, so a job is on its way
                _idle.remove(inbox)
                return
        else:
            job(inbox)
            del job  # an idle thread must not keep the last result alive
