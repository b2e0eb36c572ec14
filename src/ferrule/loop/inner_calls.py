"""`Context.call`: the calls that a composite tool makes under its own.

A composite tool is entered again after a pause or a crash. A call that it has made before then gets its
journalled result and does not run, so the tool must make the same calls each time.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Coroutine, Mapping
from contextlib import AsyncExitStack, suppress
from time import time
from typing import Any

import msgspec

from ferrule._runtime.cancellation import cancel_and_wait, join
from ferrule.core.canonical import canonical_json, digest
from ferrule.core.entries import Called
from ferrule.core.errors import Denied, Escalated, FerruleError, OutcomeUnknown, Suspended, ToolError
from ferrule.core.messages import Call, ToolResult
from ferrule.core.outcome import LABELS
from ferrule.core.state import CallState
from ferrule.loop.job import Job
from ferrule.loop.run import Run
from ferrule.tools.tool import Tool

RunCall = Callable[[Run, CallState, Tool], Coroutine[Any, Any, object]]

_CATCH_UP_SECONDS = 2.0  # for other branches of the tool to repeat their earlier calls
_ERRORS = {"denied": Denied, "unknown": OutcomeUnknown}


class InnerCalls:
    def __init__(self, job: Job, run_call: RunCall) -> None:
        self._job, self._run_call = job, run_call
        self._run: Run | None = None
        self._tools: dict[Any, Tool] = {}  # by function
        self._made = Counter[str]()
        self._tasks: set[asyncio.Task[object]] = set()
        self._queues: dict[str, asyncio.Lock] = {}
        self._parallel = asyncio.Semaphore(job.run.limits.parallel)
        inner = job.call_state.inner
        earlier = inner.batch.values() if inner else ()
        # Calls with effects that the tool has made before, and has not yet made this time.
        self._unrepeated = {call.call.id for call in earlier if call.started and call.started.effect != "read"}
        self._caught_up = asyncio.Event()
        self.suspended = False

    async def call(self, given: Any, arguments: Mapping[str, Any]) -> Any:
        tool = given if isinstance(given, Tool) else self._tool_of(given)
        call = await self._find_or_make(tool, canonical_json(dict(arguments)).decode())
        if not call.result:
            # A task of its own, so that it gets its result even if the tool stops waiting for it.
            task = asyncio.create_task(self._in_turn(call, tool))
            self._tasks.add(task)
            await join([task])
            self._tasks.discard(task)
        if not call.result:
            self.suspended = True
            raise Suspended
        return _value(call.result)

    async def finish(self) -> None:
        """Let the calls that are under way end, as when one branch of a `gather` has stopped the tool."""
        while self._tasks:
            tasks, self._tasks = self._tasks, set()
            await join(tasks)

    async def cancel(self) -> None:
        await cancel_and_wait(self._tasks)

    def _tool_of(self, function: Any) -> Tool:
        if function not in self._tools:
            self._tools[function] = function.as_tool() if hasattr(function, "as_tool") else Tool(function)
        return self._tools[function]

    async def _find_or_make(self, tool: Tool, arguments: str) -> CallState:
        """The id depends on the call alone, so the order in which branches get to their calls does not matter."""
        job = self._job
        self._run = self._run or job.run.under(job.call_state, job.run.setup, job.tool.name)
        what = digest([tool.source, tool.name, arguments])[:16]
        self._made[what] += 1
        call_id = f"{what}-{self._made[what]}"
        if call_id not in self._run.state.batch:
            if self._unrepeated and tool.effect != "read":
                await self._wait_for_replay(tool)
            self._run.record(Called(Call(call_id, tool.name, arguments), time()))
        self._unrepeated.discard(call_id)
        if not self._unrepeated:
            self._caught_up.set()
        return self._run.state.batch[call_id]

    async def _wait_for_replay(self, tool: Tool) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._caught_up.wait(), _CATCH_UP_SECONDS)
        if self._unrepeated:
            raise ToolError(
                f"Not run: {self._job.tool.name} was resumed and called {tool.name} without repeating its earlier "
                "calls, so it might do the same thing twice."
            )

    async def _in_turn(self, call: CallState, tool: Tool) -> None:
        assert self._run
        async with AsyncExitStack() as stack:
            if tool.exclusive or (tool.queue and not tool.order.read_only):
                await stack.enter_async_context(self._queues.setdefault(tool.queue, asyncio.Lock()))
            await stack.enter_async_context(self._parallel)
            try:
                await self._run_call(self._run, call, tool)
            except FerruleError as error:  # the pipeline's own, such as a store's failure
                raise Escalated(error) from None


def _value(result: ToolResult) -> Any:
    if result.status != "ok":
        raise _ERRORS.get(result.status, ToolError)(result.text.removeprefix(LABELS[result.status]))
    if result.is_json:
        with suppress(ValueError):  # some values, such as a date, are given as plain text
            return msgspec.json.decode(result.text)
    return [result.text, *result.media] if result.media else result.text
