"""Running one call to its outcome, whatever the tool does."""

import asyncio
import inspect
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import islice
from typing import Any

from msgspec import Struct

from ferrule.core.errors import OutcomeUnknown
from ferrule.core.messages import Media, Status
from ferrule.threads import in_thread, resolve
from ferrule.tools.context import Context
from ferrule.tools.results import describe, log_failure, render
from ferrule.tools.tool import Tool

GRACE_SECONDS = 2.0  # for a cancelled tool to clean up, before it is left behind
MAX_ITEMS = 100_000  # taken from a generator
LABELS = {"ok": "", "error": "Error: ", "denied": "Denied: ", "cancelled": "Cancelled: ", "unknown": "Unknown: "}
_MAY_HAVE_HAPPENED = "Its outcome is unknown: it may have taken effect. Check before you go on, and do not repeat it."
_left_behind: set[asyncio.Task[Any]] = set()  # the loop holds tasks only weakly


class Outcome(Struct):
    """`text` is whole: it has not yet been cut to size or had keys removed."""

    status: Status
    text: str
    media: tuple[Media, ...] = ()
    value: Any = None  # what the tool returned


class Interrupted(asyncio.CancelledError):
    """The caller was cancelled while a tool ran. `outcome` is what is known of the call."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


class _Alarm:
    """Rings when a call ends or its time is up. It starts out held."""

    def __init__(self, loop: asyncio.AbstractEventLoop, seconds: float | None) -> None:
        self.rung: asyncio.Future[None] = loop.create_future()
        self._loop, self._left, self._holds = loop, seconds, 1
        self._timer: asyncio.TimerHandle | None = None

    def hold(self) -> None:
        self._holds += 1
        if self._timer:
            self._timer.cancel()
            self._left, self._timer = self._timer.when() - self._loop.time(), None

    def release(self) -> None:
        self._holds -= 1
        if not self._holds and self._left is not None:
            self._timer = self._loop.call_later(self._left, resolve, self.rung, None)


_alarm: ContextVar[_Alarm] = ContextVar("alarm")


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


async def supervise(tool: Tool, work: Callable[[], Awaitable[Any]], secrets: Iterable[str] = ()) -> Outcome:
    """Await `work()` under the tool's timeout. Raises only `Interrupted`.

    The work gets a task of its own, so that a tool which ignores cancellation cannot hold up the caller.
    """
    loop = asyncio.get_running_loop()
    alarm = _Alarm(loop, tool.timeout)
    task = loop.create_task(_outcome(tool, work, secrets, alarm))
    try:
        await asyncio.sleep(0)  # a tool that never waits is done by now, and needs no timer
        if not task.done():
            alarm.release()
            await alarm.rung
        if task.done() and (outcome := task.result()):  # none if it failed just as its time ran out
            return outcome
        return await _stop(task) or cut_short(tool.effect, f"{tool.name} timed out after {tool.timeout:g} seconds.")
    except asyncio.CancelledError:
        alarm.rung.cancel()
        outcome = cut_short(tool.effect, f"{tool.name} was cancelled while it ran.", "cancelled")
        with suppress(asyncio.CancelledError):  # a second one only ends the wait
            outcome = await _stop(task) or outcome
        raise Interrupted(outcome) from None
    finally:
        alarm.hold()


@contextmanager
def timeout_paused() -> Iterator[None]:
    """Stop the clock of the call that this runs in, as while it waits for a person."""
    alarm = _alarm.get(None)
    if alarm:
        alarm.hold()
    try:
        yield
    finally:
        if alarm:
            alarm.release()


def timed_out() -> bool:
    """Whether the call that this runs in has run out of time."""
    alarm = _alarm.get(None)
    return alarm is not None and alarm.rung.done() and not alarm.rung.cancelled()


def cut_short(effect: str, what_happened: str, harmless: Status = "error") -> Outcome:
    """The outcome of a call that began and did not report back."""
    if effect == "read":
        return Outcome(harmless, what_happened)
    if effect == "idempotent":
        return Outcome("unknown", f"{what_happened} Its outcome is unknown, but it is safe to call again.")
    return Outcome("unknown", f"{what_happened} {_MAY_HAVE_HAPPENED}")


async def _outcome(
    tool: Tool, work: Callable[[], Awaitable[Any]], secrets: Iterable[str], alarm: _Alarm
) -> Outcome | None:
    _alarm.set(alarm)
    try:
        value = await work()
        return Outcome("ok", *render(value), value)
    except BaseException as error:  # SystemExit too, which would stop the event loop
        if _is_from_outside(error):
            raise
        if alarm.rung.done():
            return None  # it was told to stop, and whatever it raised on the way says nothing of its effect
        log_failure(tool.name, error, secrets)
        if isinstance(error, OutcomeUnknown):
            return cut_short(tool.effect, describe(error))
        return Outcome("error", describe(error))
    finally:
        resolve(alarm.rung, None)


def _is_from_outside(error: BaseException) -> bool:
    """Ctrl-C has landed in an async tool, or the coroutine is being closed. Neither is the tool's failure."""
    if isinstance(error, KeyboardInterrupt):
        return threading.current_thread() is threading.main_thread()
    return isinstance(error, GeneratorExit) and not (error.__traceback__ and error.__traceback__.tb_next)


async def _stop(task: asyncio.Task[Outcome | None]) -> Outcome | None:
    """Cancel the work, and return its outcome if it reaches one all the same."""
    if not task.done():
        task.cancel()
        watcher = asyncio.create_task(_watch(task))
        _left_behind.add(watcher)
        watcher.add_done_callback(_left_behind.discard)
        await asyncio.wait([watcher], timeout=GRACE_SECONDS)
    return task.result() if task.done() and not task.cancelled() and task.exception() is None else None


async def _watch(task: asyncio.Task[Any]) -> None:
    """When the loop shuts down it waits for every task, so one that ignores cancellation is closed by force."""
    try:
        await asyncio.wait([task])
    except asyncio.CancelledError:
        with suppress(RuntimeError, AttributeError):  # it ignored that too, or has just ended
            task.get_coro().cr_await.close()  # type: ignore[union-attr]
        task.cancel()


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
