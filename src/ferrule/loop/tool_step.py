"""Taking a model's batch of calls through the pipeline, side by side where the plan allows."""

import asyncio
from collections.abc import Coroutine, Iterable
from typing import Any

from ferrule._runtime.cancellation import join
from ferrule.core.planner import Lane, Order, plan_stages
from ferrule.core.state import CallState
from ferrule.loop.job import Job
from ferrule.loop.pipeline import admit, execute
from ferrule.loop.resolution import resolve
from ferrule.loop.run import Run


async def tool_step(run: Run, calls: list[CallState]) -> None:
    """All are authorized before any runs, so that their questions come back together."""
    if not run.tools.is_open:  # the batch is from an earlier run
        await run.open_tools()
    if len(calls) == 1:
        step = await admit(run, calls[0], resolve(run, calls[0]))
        if isinstance(step, Job):
            await execute(step)
        return
    jobs: list[Job | None] = []
    orders: list[Order] = []
    resolved = [resolve(run, call) for call in calls]
    for call, resolution in zip(calls, resolved, strict=True):
        step = await admit(run, call, resolution)
        if not call.result:
            jobs.append(step if isinstance(step, Job) else None)
            orders.append(resolution.tool.order if isinstance(resolution, Job) else Order())
    batch = _Batch(jobs, run.limits.parallel)
    for stage in plan_stages(orders):
        await _side_by_side(batch.run_lane(lane) for lane in stage)
        if batch.held_up:
            return


class _Batch:
    """`jobs` has `None` for a call that waits."""

    def __init__(self, jobs: list[Job | None], parallel: int) -> None:
        self._jobs = jobs
        self._places = asyncio.Semaphore(parallel)
        self._failed = False
        self.held_up = False  # a call is still open, and no later stage may overtake it

    async def run_lane(self, lane: Lane) -> None:
        for group in lane:
            jobs = [self._jobs[index] for index in group]
            await _side_by_side(self._run(job) for job in jobs if job)
            if not all(job and job.call_state.result for job in jobs):
                self.held_up = True
                return

    async def _run(self, job: Job) -> None:
        """If the run fails under one call, those that have begun are left to finish, and no other begins."""
        async with self._places:
            if self._failed:
                return
            try:
                await execute(job)
            except Exception:
                self._failed = True
                raise


async def _side_by_side(work: Iterable[Coroutine[Any, Any, None]]) -> None:
    coroutines = list(work)
    if len(coroutines) == 1:
        await coroutines[0]
    elif coroutines:
        await join([asyncio.create_task(coroutine) for coroutine in coroutines])
