"""Running a tool inside `on_call` middleware, which may change its arguments, try again, or hide how it ended."""

import asyncio
from collections.abc import Sequence
from time import time
from typing import Any, NoReturn

import msgspec

from ferrule.core import planner
from ferrule.core.canonical import canonical_json
from ferrule.core.entries import Asked, InDoubt
from ferrule.core.errors import Denied, Escalated, StoreError, Suspended, ToolError
from ferrule.core.outcome import Outcome
from ferrule.loop.authorization import authorize, deny_repeat
from ferrule.loop.job import Job
from ferrule.loop.middleware import Hook, Invocation, chain
from ferrule.loop.outside_results import wait_for_result
from ferrule.loop.recording import record_start
from ferrule.tools.executor import invoke, leaves_in_doubt, timeout_paused
from ferrule.tools.tool import Checked


class WrappedCall:
    """Each time that the middleware proceeds, what it passes takes the pipeline's steps again before it runs."""

    def __init__(self, job: Job, hooks: Sequence[Hook[Invocation, Any]]) -> None:
        self._job, self._hooks = job, hooks
        self._runs = 0
        self._lost: BaseException | None = None  # what left a write in doubt
        self.succeeded = False

    async def run(self) -> Any:
        return await chain(self._hooks, self._proceed)(self._job.invocation(self._job.checked))

    async def _proceed(self, invocation: Invocation) -> Any:
        job, call = self._job, self._job.call_state
        if self._runs:
            await asyncio.sleep(0)  # so that middleware which tries for ever can time out
        self._check_open()
        if self._lost:
            raise self._lost
        checked = await self._admit(invocation)
        if job.tool.external:
            wait_for_result(job, checked)
        self._runs += 1
        try:
            value = await invoke(job.tool, checked.values, job)
        except BaseException as error:
            was_stopped = isinstance(error, asyncio.CancelledError) and job.tool.effect in ("idempotent", "write")
            if (was_stopped or leaves_in_doubt(job.tool, error)) and not call.result:
                job.run.record(InDoubt(job.call_id, time()))  # now, as the middleware may hide it or let another in
                if job.tool.effect == "write":
                    self._lost = error
            raise
        self.succeeded = True
        return value

    async def _admit(self, invocation: Invocation) -> Checked:
        """Check, authorize and journal the arguments, unless they are those that have just been through that."""
        job, call = self._job, self._job.call_state
        text = self._arguments(invocation)
        unchanged = _same(text, job.checked.text)
        checked = job.checked if unchanged and not self._runs else job.tool.check(text)
        if not unchanged:
            cleared = [attempt.arguments for attempt in call.attempts] + [planner.approved_arguments(call)[1] or ""]
            with timeout_paused():
                verdict = await authorize(job, checked, approved=any(_same(checked.text, each) for each in cleared))
            self._check_open()
            if verdict:
                await self._refuse(verdict)
        if self._runs or not unchanged:
            if call.in_doubt and job.tool.effect == "write":  # by an attempt that ran beside this one
                await self._refuse(planner.REPEATED)
            record_start(job, checked)
            await self._save()
        if refusal := deny_repeat(job, checked):  # the middleware may have kept it waiting
            await self._refuse(refusal)
        return checked

    def _arguments(self, invocation: Invocation) -> str:
        """What a person approved is what runs, even if the middleware would now make it otherwise."""
        approved = planner.approved_arguments(self._job.call_state)[1]
        return approved if approved and not self._runs else msgspec.json.encode(invocation.arguments).decode()

    def _check_open(self) -> None:
        job = self._job
        if job.call_state.waiting:
            raise Suspended
        if job.call_state.result or (job.timer and (job.timer.expired or job.timer.stopping)):
            raise asyncio.CancelledError

    async def _refuse(self, verdict: Outcome | Asked) -> NoReturn:
        if isinstance(verdict, Outcome):
            await asyncio.sleep(0)
            raise Denied(verdict.text) if verdict.status == "denied" else ToolError(verdict.text)
        if self._runs:  # on resuming, the middleware would begin again with the attempt that has been made
            raise Denied("Not run again: the changed arguments need a person's approval.")
        self._job.run.record(verdict)
        raise Suspended

    async def _save(self) -> None:
        try:
            await self._job.run.journal.save()
        except StoreError as error:
            raise Escalated(error) from None


def _same(one: str, other: str) -> bool:
    if one == other or not (one and other):
        return one == other
    return canonical_json(msgspec.json.decode(one)) == canonical_json(msgspec.json.decode(other))
