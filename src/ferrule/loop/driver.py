"""The one driver. Asking, streaming, resuming and workers all carry out the planner's steps here."""

import asyncio
from contextlib import suppress
from time import time
from typing import Any

from ferrule._runtime.cancellation import shielded
from ferrule.core.context import RunContext
from ferrule.core.entries import Finished, InDoubt
from ferrule.core.errors import StoreError
from ferrule.core.messages import Text, User
from ferrule.core.planner import Correct, Execute, Fail, Generate, Stop, plan, plan_recovery
from ferrule.core.secrets import redact_error
from ferrule.core.text import clip, valid_unicode
from ferrule.loop.middleware import Middleware, chain, hooks
from ferrule.loop.model_step import model_step
from ferrule.loop.recording import close_open_calls
from ferrule.loop.request_middleware import LimitReached
from ferrule.loop.run import Run
from ferrule.loop.tool_step import tool_step
from ferrule.tools.serialization import describe


async def drive(run: Run) -> Finished:
    """Go on to an ending. However the run stops, the journal is left valid and says why."""

    async def proceed(_: RunContext[Any]) -> Finished:
        return await _drive(run)

    if run.setup.middleware:
        ending: Finished = await chain(hooks(run.setup.middleware, Middleware.on_run), proceed)(run.context)
        return ending
    return await _drive(run)


async def _drive(run: Run) -> Finished:
    seconds = run.limits.seconds
    try:
        return await (_steps(run) if seconds is None else _steps_within(run, seconds))
    except (asyncio.CancelledError, KeyboardInterrupt):
        with suppress(StoreError), shielded():
            await _abandon(run, "the run was cancelled", Finished("failed", "cancelled", time()))
        raise
    except Exception as error:
        # A store's failure is left as a crash is, for another writer to go on from.
        if not (isinstance(error, StoreError) and run.parent):
            run.record(Finished("failed", clip(redact_error(describe(error), run.secrets), 500), time()))
        if not isinstance(error, StoreError):
            with suppress(StoreError):
                await run.journal.save()
        raise


async def _steps(run: Run) -> Finished:
    if run.state.batch and not run.parent:
        for path, call in plan_recovery(run.state):
            run.journal.append(InDoubt(call.call.id, time()), path)
    read_output = run.setup.output.read if run.setup.output else None
    executed = False
    while True:
        step = plan(run.scopes, read_output, executed=executed)
        executed = type(step) is Execute
        match step:
            case Execute(calls):
                await tool_step(run, calls)  # the model's message is saved with its first `Started`, in one commit
            case Generate():
                await _flush(run)
                try:
                    await model_step(run)
                except LimitReached as limit:
                    return await _stop(run, Stop("limit", str(limit)))
            case Correct(note):
                run.record(User((Text(valid_unicode(note)),), note=True, at=time()))
            case Fail(error):
                raise error
            case Stop():
                return await _stop(run, step)


async def _flush(run: Run) -> None:
    await run.journal.save()
    if run.sink:
        await run.sink.drain()


async def _stop(run: Run, stop: Stop) -> Finished:
    ending = run.state.finished
    if not (ending and ending.status == stop.status != "limit"):  # else there was nothing to do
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


async def _abandon(run: Run, why: str, ending: Finished) -> None:
    close_open_calls(run, why, spare_approved=ending.status == "limit" and not run.parent)
    run.record(ending)
    await run.journal.save()
