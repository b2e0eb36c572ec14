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

from ferrule._runtime.cancellation import cancel_and_wait, join
from ferrule.core.canonical import canonical_json, digest, value_of
from ferrule.core.entries import Called
from ferrule.core.errors import Denied, Escalated, FerruleError, OutcomeUnknown, Suspended, ToolError
from ferrule.core.messages import Call, ToolResult
from ferrule.core.outcome import LABELS
from ferrule.core.state import CallState
from ferrule.loop.job import Job
from ferrule.loop.run import Run
from ferrule.tools.context import PreparedCall
from ferrule.tools.schema.signature import layers
from ferrule.tools.tool import Tool

RunCall = Callable[[Run, CallState, Tool], Coroutine[Any, Any, object]]

_CATCH_UP_SECONDS = 2.0  # for other branches of the tool to repeat their earlier calls
_ERRORS = {"denied": Denied, "unknown": OutcomeUnknown}


class InnerCalls:
    """Those of one composite call, from when its tool is entered until it returns."""

    def __init__(self, job: Job, run_call: RunCall) -> None:
        assert job.call_state.inner
        self._job, self._run_call = job, run_call
        self._run: Run | None = None
        self.journalled = job.call_state.inner.batch
        self._tools: dict[Any, Tool] = {}  # by function
        self._made = Counter[str]()
        self._unclaimed: dict[str, list[Call]] = {}  # those that the tool stopped waiting for, by what they do
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._parallel = asyncio.Semaphore(job.run.limits.parallel)
        # Calls that the tool has made before, and has not yet made this time; and those of them with effects.
        self.unrepeated = {id for id, call in self.journalled.items() if not call.by_model}
        self._unrepeated_effects = {id for id in self.unrepeated if _has_effect(self.journalled[id])}
        self._caught_up = asyncio.Event()
        self.suspended = False

    def prepare(self, given: Any, arguments: Mapping[str, Any]) -> PreparedCall:
        tool, text = self._tool_of(given), canonical_json(dict(arguments)).decode()
        what = digest([self._job.call_id, tool.source, tool.name, text])[:16]
        unclaimed = self._unclaimed.get(what)
        call = unclaimed.pop(0) if unclaimed else Call(self._next_id(what, tool), tool.name, text)
        return _Prepared(self, call, tool)

    async def run(self, call: Call, tool: Tool) -> None:
        if call.id not in self.journalled:
            if self._unrepeated_effects and tool.effect != "read":
                await self._wait_for_replay(tool)
            self._own_run().record(Called(call, time()))
        state = self.journalled[call.id]
        if state.result:
            return
        try:
            await self._wait_for(state, tool)
        except asyncio.CancelledError:
            if not state.result or state.result.status != "cancelled":  # if it tries again, it gets this result
                self._unclaimed.setdefault(call.id.partition("-")[0], []).append(call)
            raise

    async def finish(self) -> None:
        """Let the calls that are under way end, as when one branch of a `gather` has stopped the tool."""
        while tasks := [task for task in self._tasks.values() if not task.cancelled()]:
            self._tasks = {}
            await join(tasks)

    async def cancel(self) -> None:
        await cancel_and_wait(self._tasks.values())

    async def _wait_for(self, call: CallState, tool: Tool) -> None:
        """The call has a task of its own, so that it gets its result even if the tool stops waiting for it."""
        call_id = call.call.id
        task = self._tasks.get(call_id)
        if not task or task.cancelled():
            task = self._tasks[call_id] = asyncio.create_task(self._in_turn(call, tool))
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            if not self.suspended:  # else a task group is only stopping the other branches
                await cancel_and_wait([task])
            raise
        self._tasks.pop(call_id, None)
        task.result()

    def _tool_of(self, given: Any) -> Tool:
        """A function or a name means the agent's own tool, with the options that it was added with."""
        tools = self._job.run.tools
        if isinstance(given, Tool):
            return given
        if isinstance(given, str):
            return tools.visible.find(given)
        if given not in self._tools:
            added = [name for name, tool in tools.listing.whole.tools.items() if given in layers(tool.function)]
            if len(added) > 1:
                raise ToolError(f"Not run: that function is the tools {' and '.join(added)}. Call one by its name.")
            if added:
                self._tools[given] = tools.visible.find(added[0])
            else:
                self._tools[given] = given.as_tool() if hasattr(given, "as_tool") else Tool(given)
        return self._tools[given]

    def _next_id(self, what: str, tool: Tool) -> str:
        """The id depends on the call alone, so the order in which branches get to their calls does not matter."""
        while True:
            self._made[what] += 1
            call_id = f"{what}-{self._made[what]}"
            self.unrepeated.discard(call_id)
            result = self.journalled[call_id].result if call_id in self.journalled else None
            if not (result and result.status == "cancelled" and tool.effect == "read"):  # which is simply made anew
                break
        self._unrepeated_effects.discard(call_id)
        if not self._unrepeated_effects:
            self._caught_up.set()
        return call_id

    def _own_run(self) -> Run:
        if not self._run:
            above = self._job.run
            self._run = above.under(self._job.call_state, above.setup, self._job.tool.name, by_code=True)
            self._run.tools = above.tools
        return self._run

    async def _wait_for_replay(self, tool: Tool) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._caught_up.wait(), _CATCH_UP_SECONDS)
        if self._unrepeated_effects:
            raise ToolError(
                f"Not run: {self._job.tool.name} was resumed and called {tool.name} without repeating its earlier "
                "calls, so it might do the same thing twice."
            )

    async def _in_turn(self, call: CallState, tool: Tool) -> None:
        run = self._own_run()
        async with AsyncExitStack() as stack:
            takes_turns = tool.exclusive or (tool.queue and not tool.order.read_only)
            if takes_turns and tool.effect != "composite":  # which would keep the calls under it out
                await stack.enter_async_context(run.queues.setdefault(tool.queue, asyncio.Lock()))
            await stack.enter_async_context(self._parallel)
            try:
                await self._run_call(run, call, tool)
            except FerruleError as error:  # the pipeline's own, such as a store's failure
                raise Escalated(error) from None


class _Prepared:
    def __init__(self, calls: InnerCalls, call: Call, tool: Tool) -> None:
        self._calls, self._call, self.tool = calls, call, tool

    @property
    def is_new(self) -> bool:
        return self._call.id not in self._calls.journalled

    @property
    def has_waited(self) -> bool:
        return not self.is_new and bool(self._calls.journalled[self._call.id].questions)

    @property
    def result(self) -> ToolResult | None:
        return None if self.is_new else self._calls.journalled[self._call.id].result

    async def run(self) -> None:
        await self._calls.run(self._call, self.tool)

    def value(self) -> Any:
        if not (result := self.result):
            self._calls.suspended = True
            raise Suspended
        if result.status != "ok":
            raise _ERRORS.get(result.status, ToolError)(result.text.removeprefix(LABELS[result.status]))
        return [result.text, *result.media] if result.media else value_of(result.text, result.is_json)


def _has_effect(call: CallState) -> bool:
    return call.started is not None and call.started.effect != "read"
