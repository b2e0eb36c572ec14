"""The one way that a call runs: resolve, check, authorize, journal, run, record.

A model's calls, a composite tool's and an MCP client's all come through here.
"""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from time import time
from typing import TYPE_CHECKING, Any

from ferrule.core import planner
from ferrule.core.entries import Asked, InDoubt, Reopened
from ferrule.core.errors import Abort, CallNotReady, Denied, Escalated, Suspended, Unreachable
from ferrule.core.messages import Status
from ferrule.core.outcome import Outcome, cut_short
from ferrule.core.state import CallState
from ferrule.core.text import valid_unicode
from ferrule.loop.authorization import authorize, deny_repeat
from ferrule.loop.job import Job
from ferrule.loop.middleware import Invocation, Middleware, chain, hooks
from ferrule.loop.outside_results import supplied_value, wait_for_result
from ferrule.loop.recording import record_result, record_start
from ferrule.loop.resolution import resolve
from ferrule.loop.run import Run
from ferrule.tools.executor import Interrupted, Timer, invoke, supervise
from ferrule.tools.serialization import log_failure
from ferrule.tools.tool import Tool

if TYPE_CHECKING:
    from ferrule.loop.call_middleware import WrappedCall

Work = Callable[[], Awaitable[Any]]


async def run_call(run: Run, call: CallState, tool: Tool) -> Outcome | None:
    """Take one call through all the steps. Returns its outcome, or `None` if it is suspended."""
    step = await admit(run, call, resolve(run, call, tool))
    if isinstance(step, Job):
        return await execute(step)
    await run.journal.save()
    return step


async def admit(run: Run, call: CallState, resolved: Job | Outcome | None) -> Job | Outcome | None:
    """Authorize a resolved call. Returns the job if it may run; else its refusal or its question is journalled."""
    refusal = resolved
    if isinstance(resolved, Job):
        if call.waiting:
            return None
        if call.is_outside:
            return resolved
        approved = resolved.approved or bool(call.attempts)
        verdict = await authorize(resolved, resolved.checked, approved=approved)
        if isinstance(verdict, Asked):
            run.record(verdict)
            return None
        if not verdict:
            return resolved
        refusal = verdict
    if isinstance(refusal, Outcome):
        record_result(run, call, refusal)
    return refusal


async def execute(job: Job) -> Outcome | None:
    """Journal, run and record an authorized call. Returns its outcome, or `None` if it is suspended."""
    if job.call_state.is_outside:
        outcome = await _through_middleware(job)
    else:
        # An equal call may have timed out since this one was authorized.
        outcome = deny_repeat(job, job.checked) or await _attempt(job)
    if isinstance(outcome.error, Escalated):
        raise outcome.error.error
    if isinstance(outcome.error, Suspended) or job.call_state.waiting:
        await job.run.journal.save()
        return None
    if isinstance(outcome.error, Unreachable) and job.approved and not job.call_state.in_doubt:
        job.run.record(Reopened(job.call_id, time()))
        raise CallNotReady(f"The call of {job.tool.name} still waits. {job.redact(outcome.text, error=True)}")
    record_result(job.run, job.call_state, outcome)
    await job.run.journal.save()
    if isinstance(outcome.error, Abort):
        raise outcome.error
    return outcome


async def _through_middleware(job: Job) -> Outcome:
    """A result from outside passes the middleware as the tool's own would."""
    decision = job.call_state.decision
    assert decision and decision.result
    result = decision.result

    async def give(_: Invocation) -> Any:
        return supplied_value(result)

    work = partial(chain(hooks(job.run.setup.middleware, Middleware.on_call), give), job.invocation(job.checked))
    outcome = await supervise(job.tool, work, Timer(job.tool.timeout), job.run.secrets)
    return outcome or cut_short(job.tool.effect, f"The middleware around {job.tool.name} timed out.")


async def _attempt(job: Job) -> Outcome:
    run, call, tool = job.run, job.call_state, job.tool
    wrapped = _wrapped(job) if run.setup.middleware else None
    if call.questions and not wrapped and (rewritten := planner.approved_arguments(call)[1]):
        job.checked = tool.check(rewritten)  # by middleware that has since been taken away
    await _start(job)

    work: Work = wrapped.run if wrapped else partial(_invoke, job)
    if tool.effect == "composite":
        work = partial(_with_inner_calls, job, work)
    job.timer = Timer(tool.timeout)
    try:
        outcome = await supervise(tool, work, job.timer, run.secrets)
    except Interrupted as interrupted:
        outcome = interrupted.outcome
        if not outcome or isinstance(outcome.error, Suspended | Escalated):
            outcome = _stopped(job, f"{tool.name} was cancelled while it ran.", "cancelled")
        record_result(run, call, _noting_hidden_success(job, outcome, wrapped))
        raise asyncio.CancelledError from None
    if not outcome:
        outcome = _stopped(job, f"{tool.name} timed out after {tool.timeout:g} seconds.", "error")
    return _noting_hidden_success(job, outcome, wrapped)


def _wrapped(job: Job) -> "WrappedCall | None":
    from ferrule.loop.call_middleware import WrappedCall

    call_hooks = hooks(job.run.setup.middleware, Middleware.on_call)
    return WrappedCall(job, call_hooks) if call_hooks else None


def _stopped(job: Job, what_happened: str, harmless: Status) -> Outcome:
    outcome = cut_short(planner.effect_so_far(job.call_state), what_happened, harmless)
    try:
        if job.partial_result and (text := job.partial_result()):
            outcome.text += f"\nIts output so far:\n{valid_unicode(text)}"
    except Exception as error:  # the call must still get its result
        log_failure(job.tool.name, error, job.run.secrets)
    return outcome


async def _start(job: Job) -> None:
    first = not job.call_state.attempts
    record_start(job, job.checked)
    try:
        await job.run.journal.save()
    except asyncio.CancelledError:
        if first:
            record_result(job.run, job.call_state, Outcome("cancelled", "Not run: the run was cancelled."))
        raise


async def _invoke(job: Job) -> Any:
    if refusal := deny_repeat(job, job.checked):  # an equal call timed out while this one's start was being saved
        raise Denied(refusal.text)
    if job.tool.external:
        wait_for_result(job, job.checked)
    return await invoke(job.tool, job.checked.values, job)


async def _with_inner_calls(job: Job, work: Work) -> Any:
    from ferrule.loop.inner_calls import InnerCalls

    inner = InnerCalls(job, run_call)
    job.call_maker = inner
    try:
        value = await work()
    except asyncio.CancelledError:
        await inner.cancel()
        raise
    finally:
        job.call_maker = None
        await inner.finish()
        if inner.suspended and not (job.timer and job.timer.stopping):  # however the tool took that
            raise Suspended
    return value


def _noting_hidden_success(job: Job, outcome: Outcome, wrapped: "WrappedCall | None") -> Outcome:
    """If middleware makes a failure of a call that succeeded, the model will try again, and that must do no harm."""
    call = job.call_state
    hidden = wrapped and wrapped.succeeded and outcome.status not in ("ok", "unknown")
    if hidden and call.running and job.tool.effect in ("idempotent", "write"):
        job.run.record(InDoubt(job.call_id, time(), succeeded=True))
    return outcome
