"""The one driver. Asking, streaming, resuming and workers all carry out the planner's steps here."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from time import time

from ferrule._runtime.cancellation import shielded
from ferrule._runtime.futures import awaited
from ferrule.core.entries import CANCELLED, Finished, InDoubt, Withdrawn
from ferrule.core.errors import Abort, Cancelled, LimitReached, StoreError, ToolError
from ferrule.core.messages import Text, User
from ferrule.core.planner import (
    Correct,
    Execute,
    Fail,
    Generate,
    Step,
    Stop,
    plan,
    plan_failed_check,
    plan_recovery,
    plan_withdrawal,
)
from ferrule.core.secrets import redact_error
from ferrule.core.text import clip, valid_unicode
from ferrule.loop.middleware import Middleware, chain, hooks
from ferrule.loop.model_step import model_step
from ferrule.loop.prompts import join_words
from ferrule.loop.recording import close_open_calls
from ferrule.loop.run import Run
from ferrule.loop.tool_step import tool_step
from ferrule.tools.serialization import describe


async def drive(run: Run) -> Finished:
    """Go on to an ending. However the run stops, the journal is left valid and says why."""
    inbox = None if run.parent else run.journal.inbox
    if inbox:
        inbox.attach()
    try:
        _follow_handoff(run)
        if not run.setup.middleware:
            return await _timed_steps(run)
        wrapped = chain(hooks(run.setup.middleware, Middleware.on_run), lambda _: _timed_steps(run))
        ending: Finished = await wrapped(run.context)
        return ending
    except (asyncio.CancelledError, KeyboardInterrupt) as error:
        with suppress(StoreError, asyncio.CancelledError), shielded():  # a second cancellation only cuts this short
            await _cancelled(run, error)
        if inbox and inbox.detach():
            raise Cancelled("The run was cancelled. The conversation so far is in this error's `reply`.") from None
        raise
    except Exception as error:
        if inbox:
            inbox.detach()
        await _fail(run, error)
        raise
    finally:
        if inbox:
            inbox.detach()


def _timed_steps(run: Run) -> Awaitable[Finished]:
    seconds = run.limits.seconds
    return _steps(run) if seconds is None else _steps_within(run, seconds)


async def _cancelled(run: Run, error: BaseException) -> None:
    by_user = run.journal.inbox.cancellations > 0
    if run.is_detached and not by_user:
        # Its event loop is closing. With no ending, it is carried on like a run that was killed.
        return await _abandon(run, "the program stopped", None)
    # Only a hook can have been about to block the prompt.
    if run.setup.middleware and plan_withdrawal(run.state, error, run.has_asked):
        run.record(Withdrawn(time()))
    await _abandon(run, "the run was cancelled", Finished("failed", CANCELLED, time(), by_user=by_user))


async def _fail(run: Run, error: Exception) -> None:
    """A store's failure is left as a crash is, for another writer to go on from."""
    if isinstance(error, StoreError) and run.parent:
        return
    if plan_withdrawal(run.state, error, run.has_asked):
        run.record(Withdrawn(time()))
    aborted = isinstance(error, Abort)
    if aborted:
        close_open_calls(run, "the run was stopped")
    reason = str(error) if aborted else describe(error)
    run.record(Finished("failed", clip(redact_error(reason, run.secrets), 500), time(), aborted))
    if not isinstance(error, StoreError):
        with suppress(StoreError):
            await run.journal.save()


def _follow_handoff(run: Run) -> None:
    if run.state.handed_to and run.state.handed_to != run.agent:
        from ferrule.loop.handoffs import setup_after_handoff

        run.use(setup_after_handoff(run.first_setup, run.state.handed_to))


async def _steps(run: Run) -> Finished:
    if run.state.batch and not run.parent:
        for path, call in plan_recovery(run.state):
            run.journal.append(InDoubt(call.call.id, time()), path)
    words = () if run.parent else run.journal.inbox.words  # that the user adds while the run is under way
    executed = False
    while True:
        if run.state.handed_to:
            _follow_handoff(run)
        if words and not run.state.batch:
            join_words(run.journal)
        step = plan(run.scopes, run.setup.output.read if run.setup.output else None, executed=executed)
        if run.setup.checks and step == Stop("done"):
            step = await _apply_checks(run)
        if run.instructions is None and type(step) is not Stop:  # before any call, so that a fault here spends nothing
            await run.make_instructions()
        executed = type(step) is Execute
        match step:
            case Execute(calls):
                await tool_step(run, calls)  # the model's message is saved with its first `Started`, in one commit
            case Generate():
                await _flush(run)
                if words:  # the store has just told of them
                    continue
                try:
                    await model_step(run)
                except LimitReached as limit:
                    return await _stop(run, Stop("limit", str(limit)))
            case Correct(note):
                run.record(User((Text(valid_unicode(note)),), note=True, at=time()))
            case Fail(error):
                raise error
            case Stop():
                detached = run.state.detached
                ending = await _stop(run, step)
                if not (words and ending.status == "done"):
                    return ending
                if detached:  # the words came just before the ending was saved, so the run goes on
                    run.record(detached)


async def _apply_checks(run: Run) -> Step:
    """Put a model's new answer to the agent's checks."""
    state = run.state
    if state.final or not state.last or (state.finished and state.finished.status == "done"):
        return Stop("done")
    try:
        for check in run.setup.checks:
            output = run.setup.output.read(state.last.text) if run.setup.output else state.last.text
            await awaited(check(output, run.context))
    except ToolError as error:
        return plan_failed_check(state, run.limits, redact_error(describe(error), run.secrets))
    return Stop("done")


async def _flush(run: Run) -> None:
    await run.journal.save()
    if run.sink:
        await run.sink.drain()


async def _stop(run: Run, stop: Stop) -> Finished:
    ending = run.state.ending
    if not ending or ending.status != stop.status or stop.status == "limit":  # else there was nothing to do
        ending = Finished(stop.status, stop.detail, time())
        run.record(ending)
    await run.journal.save()
    return ending


async def _steps_within(run: Run, seconds: float) -> Finished:
    try:
        async with asyncio.timeout(seconds - run.seconds_spent) as deadline:
            return await _steps(run)
    except TimeoutError:
        if not deadline.expired():
            raise
    ending = Finished("limit", f"the limit of {seconds:g} seconds", time())
    await _abandon(run, f"the run reached {ending.detail}", ending)
    return ending


async def _abandon(run: Run, why: str, ending: Finished | None) -> None:
    will_go_on = not ending or ending.status == "limit"
    close_open_calls(run, why, spare_approved=will_go_on and not run.parent)
    if ending:
        run.record(ending)
    await run.journal.save_promptly()  # it may be the store that the run was waiting for
