"""Running one call to its outcome, whatever the tool does."""

import asyncio
import inspect
import threading
import types
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import islice
from typing import Any, TypeVar

from ferrule._runtime.cancellation import cancel_and_wait, cancelled_twice, shielded
from ferrule._runtime.futures import resolve
from ferrule._runtime.thread_pool import in_thread
from ferrule.core.errors import Abort, Denied, Escalated, Suspended, ToolError
from ferrule.core.outcome import Outcome, cut_short
from ferrule.tools.context import Context
from ferrule.tools.returns import outcome_of
from ferrule.tools.serialization import describe, log_failure
from ferrule.tools.tool import DEFAULT_GRACE, Tool

E = TypeVar("E", bound=BaseException)

CLEANUP_SECONDS = 2.0  # for a tool that was told to stop, before it is left behind
MAX_ITEMS = 100_000  # taken from a generator
_left_behind: set[asyncio.Task[Any]] = set()  # the loop holds tasks only weakly


class Interrupted(asyncio.CancelledError):
    """The caller was cancelled while a tool ran. `outcome` is set if the tool reached one all the same."""

    def __init__(self, outcome: Outcome | None) -> None:
        self.outcome = outcome


class Timer:
    """One call's time. It starts out paused."""

    expired = False
    stopping = False  # the tool has been told to stop
    abandoned = False  # and did not

    def __init__(self, seconds: float | None) -> None:
        self._loop = asyncio.get_running_loop()
        self.over: asyncio.Future[None] = self._loop.create_future()  # done when the call ends or its time is up
        self.pauses = 1
        self._left = seconds
        self._handle: asyncio.TimerHandle | None = None

    def pause(self) -> None:
        self.pauses += 1
        if self._handle:
            self._handle.cancel()
            self._left, self._handle = self._handle.when() - self._loop.time(), None

    def resume(self) -> None:
        self.pauses -= 1
        if not self.pauses and self._left is not None:
            self._handle = self._loop.call_later(self._left, self._expire)

    def _expire(self) -> None:
        self.expired = True
        resolve(self.over, None)


_timer: ContextVar[Timer] = ContextVar("timer")


async def invoke(tool: Tool, values: dict[str, Any], context: Context[Any]) -> Any:
    """Call the function, on a thread if it is sync, and return its finished value."""
    value = tool.handler(values, context) if tool.is_async else await in_thread(_call_sync, tool, values, context)
    while type(value) is not str and inspect.isawaitable(value):
        value = await value
    if type(value) is not str and isinstance(value, Iterator | AsyncIterator):
        return _bounded(await _collect(value if isinstance(value, AsyncIterator) else _in_slices(value)))
    return value


def _call_sync(tool: Tool, values: dict[str, Any], context: Context[Any]) -> Any:
    """An iterator is read on the thread that made it, as a database cursor must be."""
    value = tool.handler(values, context)
    return _bounded(list(islice(value, MAX_ITEMS + 1))) if isinstance(value, Iterator) else value


async def supervise(
    tool: Tool, work: Callable[[], Awaitable[Any]], timer: Timer, secrets: Iterable[str] = ()
) -> Outcome | None:
    """Await `work()`, and return its outcome, or `None` if its time ran out. Raises only `Interrupted`.

    The work gets a task of its own, so that a tool which ignores cancellation cannot hold up the caller.
    """
    task = asyncio.create_task(_outcome(tool, work, secrets, timer))
    timing = False
    try:
        await asyncio.sleep(0)  # a tool that never waits is done by now, and needs no timer
        if not task.done():
            timing = True
            timer.resume()
            await timer.over
        if not task.done():
            await _stop(tool, task, timer)
        return _result(task)
    except asyncio.CancelledError:
        waits_for_person = timing and timer.pauses > 0
        with shielded():
            await _wind_down(tool, task, timer, patient=not waits_for_person)
        raise Interrupted(_result(task)) from None
    finally:
        timer.pause()


@contextmanager
def timeout_paused() -> Iterator[None]:
    """Stop the clock of the call that this runs in, as while it waits for a person."""
    timer = _timer.get(None)
    if timer:
        timer.pause()
    try:
        yield
    finally:
        if timer:
            timer.resume()


def leaves_in_doubt(tool: Tool, error: BaseException) -> bool:
    """Whether the tool may have had its effect although it raised this."""
    from ferrule.tools.failures import may_have_happened

    return tool.effect in ("idempotent", "write") and may_have_happened(error)


async def _outcome(
    tool: Tool, work: Callable[[], Awaitable[Any]], secrets: Iterable[str], timer: Timer
) -> Outcome | None:
    _timer.set(timer)
    try:
        value = await _abandonable(work(), timer)
        outcome = outcome_of(value)
        outcome.keep |= tool.keep
        return outcome
    except BaseException as error:  # SystemExit too, which would stop the event loop
        if _is_from_outside(error):
            raise
        refused = isinstance(error, Denied) and tool.effect != "composite"  # whose refusal may be an inner call's
        if (timer.expired or timer.stopping) and not refused:
            return None  # whatever else it raised on the way out says nothing of its effect
        return _failure(tool, error, secrets)
    finally:
        resolve(timer.over, None)


def _failure(tool: Tool, error: BaseException, secrets: Iterable[str]) -> Outcome:
    if signal := _first_of(Escalated, error) or _first_of(Suspended, error):  # word for the loop
        return Outcome("cancelled", "", error=signal)
    if abort := _first_of(Abort, error):
        error = abort
    else:
        log_failure(tool.name, error, secrets)
    if isinstance(error, Denied):
        outcome = Outcome("denied", describe(error))
    elif leaves_in_doubt(tool, error):
        outcome = cut_short(tool.effect, describe(error))
    else:
        outcome = Outcome("error", describe(error))
    outcome.error = error
    # The `ToolError` of a server's tool or of a child agent passes on what went wrong there.
    outcome.internal = not isinstance(error, ToolError | Abort) or bool(tool.server) or tool.leads_to_agent
    return outcome


def _first_of(kind: type[E], error: BaseException) -> E | None:
    """The error if it is of that kind, or the first such that a task group has wrapped in it."""
    if isinstance(error, BaseExceptionGroup):
        return next(filter(None, (_first_of(kind, inner) for inner in error.exceptions)), None)
    return error if isinstance(error, kind) else None


def _is_from_outside(error: BaseException) -> bool:
    """Ctrl-C has landed in an async tool, or the coroutine is being closed. Neither is the tool's failure."""
    if isinstance(error, KeyboardInterrupt):
        return threading.current_thread() is threading.main_thread()
    return isinstance(error, GeneratorExit) and not (error.__traceback__ and error.__traceback__.tb_next)


async def _wind_down(tool: Tool, task: asyncio.Task[Any], timer: Timer, patient: bool) -> None:
    """A write that has begun gets a little time to finish, since stopping it would leave it half done."""
    try:
        if tool.effect == "write" and tool.grace and patient and not (timer.stopping or cancelled_twice()):
            await asyncio.wait([task], timeout=min(tool.grace, tool.timeout or tool.grace))
    except asyncio.CancelledError:
        pass  # a second cancellation ends the wait
    with suppress(asyncio.CancelledError):
        await _stop(tool, task, timer)


async def _stop(tool: Tool, task: asyncio.Task[Any], timer: Timer) -> None:
    """Cancel the work and give it time to clean up."""
    timer.stopping = True
    try:
        if tool.effect == "composite":  # the calls under it have their own grace, and their results must be kept
            await cancel_and_wait([task], DEFAULT_GRACE + 2 * CLEANUP_SECONDS)
        elif task.cancel():
            await asyncio.wait([task], timeout=0 if cancelled_twice() else CLEANUP_SECONDS)
    finally:
        if not task.done():
            timer.abandoned = True
            _left_behind.add(task)
            task.add_done_callback(_left_behind.discard)


def _result(task: asyncio.Task[Outcome | None]) -> Outcome | None:
    return task.result() if task.done() and not task.cancelled() and task.exception() is None else None


@types.coroutine
def _abandonable(work: Awaitable[Any], timer: Timer) -> Generator[Any, Any, Any]:
    """`await work`, except that once it is left behind, a further cancellation closes it.

    A loop that shuts down cancels every task and waits for it, so a tool that ignores that would hang the program.
    """
    steps, was_cancelled = work.__await__(), False
    try:
        waited_for = next(steps)
        while True:
            try:
                yield waited_for
            except BaseException as error:
                is_cancel = isinstance(error, asyncio.CancelledError)
                if isinstance(error, GeneratorExit) or (is_cancel and was_cancelled and timer.abandoned):
                    with suppress(RuntimeError):  # it ignored that too
                        steps.close()
                    raise
                interruption, was_cancelled = error, was_cancelled or is_cancel
            else:
                waited_for = next(steps)
                continue
            waited_for = steps.throw(interruption)
    except StopIteration as stop:
        return stop.value


async def _in_slices(items: Iterator[Any]) -> AsyncIterator[Any]:
    for index, item in enumerate(items, 1):
        yield item
        if not index % 1000:
            await asyncio.sleep(0)


async def _collect(items: AsyncIterator[Any]) -> list[Any]:
    found = []
    async for item in items:
        found.append(item)
        if len(found) > MAX_ITEMS:
            break
    return found


def _bounded(items: list[Any]) -> list[Any]:
    return items if len(items) <= MAX_ITEMS else [*items[:MAX_ITEMS], f"(stopped after {MAX_ITEMS:,} items)"]
