"""The one driver. Asking, streaming, resuming and workers all repeat `advance`."""

import asyncio
from contextlib import suppress
from time import time

from ferrule.core.entries import Finished
from ferrule.core.errors import AnswerError, CutOff, InvalidOutput, Refusal, StoreError, ToolError
from ferrule.core.messages import Assistant, Text, User
from ferrule.core.state import Execute, Generate, Wait, plan
from ferrule.core.text import clip, redact, valid_unicode
from ferrule.loop.batch import close_open_calls, execute
from ferrule.loop.generate import generate
from ferrule.loop.hooks import wrap
from ferrule.loop.run import Run, pending
from ferrule.tools.results import describe


async def advance(run: Run) -> Finished | None:
    """Do the next planned step and journal it. Returns the run's ending once it has one."""
    step = plan(run.state)
    if isinstance(step, Generate):
        ending = await _step(run)
    elif isinstance(step, Execute):
        ending = await execute(run, step.slots)
    elif isinstance(step, Wait):
        ending = run.state.finished
    else:
        ending = _conclude(run, step.answer)
    if ending and ending is not run.state.finished:
        run.record(ending)
    if ending or not run.state.batch:  # else the message is saved with its first `Started`, in one commit
        await run.journal.save()
    return ending


async def drive(run: Run) -> Finished:
    """Advance to an ending. However the run stops, the journal is left valid and says why."""
    ending: Finished = await wrap(run.setup.middleware, "on_run", _drive)(run)
    return ending


async def _drive(run: Run) -> Finished:
    seconds = run.setup.limits.seconds
    try:
        ending = await (_repeat(run) if seconds is None else _repeat_for(run, seconds))
    except (asyncio.CancelledError, KeyboardInterrupt):
        with suppress(StoreError):
            await _abandon(run, "the run was cancelled", Finished("failed", "cancelled", time()))
        raise
    except Exception as error:
        run.record(Finished("failed", clip(redact(describe(error), run.secrets), 500), time()))
        if not isinstance(error, StoreError):  # which leaves the store as a crash does, for another writer to go on
            with suppress(StoreError):
                await run.journal.save()
        raise
    if run.sink and not run.lineage:
        for ask in run.state.pending:
            run.emit(pending(ask))
    return ending


async def _repeat(run: Run) -> Finished:
    await run.journal.save()
    while not (ending := await advance(run)):
        if run.sink:
            await run.sink.drain()
    return ending


async def _repeat_for(run: Run, seconds: float) -> Finished:
    try:
        async with asyncio.timeout(seconds - run.seconds_spent) as deadline:
            return await _repeat(run)
    except TimeoutError:
        if not deadline.expired():
            raise
    ending = Finished("limit", f"the limit of {seconds:g} seconds", time())
    await _abandon(run, f"the run reached {ending.detail}", ending)
    return ending


async def _abandon(run: Run, why: str, ending: Finished) -> None:
    close_open_calls(run, why)
    run.record(ending)
    await run.journal.save()


async def _step(run: Run) -> Finished | None:
    if limit := run.budget.reached():
        return Finished("limit", limit, time())
    run.budget.take_step(run.setup.model.name, run.setup.model.provider)
    await generate(run)
    return None


def _conclude(run: Run, answer: Assistant) -> Finished | None:
    """Accept the answer, ask the model to mend it, or raise."""
    finished = run.state.finished
    if finished and finished.status == "done":
        return finished
    fault = _fault(run, answer)
    if not fault:
        return Finished("done", at=time())
    error, note = fault
    already_raised = finished is not None and finished.status == "failed"  # so the user has asked to go on
    told = run.state.malformed - 1 if answer.stop == "invalid" else run.state.corrections
    may_correct = isinstance(error, InvalidOutput) and told < run.setup.limits.corrections
    if not (already_raised or may_correct):
        raise error
    run.record(User((Text(valid_unicode(note)),), note=True, at=time()))
    return None


def _fault(run: Run, answer: Assistant) -> tuple[AnswerError, str] | None:
    """What is wrong with an answer: as an error for the user, and as a note for the model."""
    if answer.stop == "cut":
        message = "The answer was cut off at a token limit. Raise max_tokens, or ask for less."
        return CutOff(message, answer.text), "Your answer was cut off. Give it again, whole and shorter."
    if answer.stop == "refused":
        message = f"The model declined to answer: {answer.detail or 'no reason given'}. Reword it or try another model."
        return Refusal(message, answer.text), "Your answer was withheld. Answer in a way that you can."
    if answer.stop == "invalid":
        message = f"The model's output was malformed, also after it was told so: {answer.detail}"
        return InvalidOutput(message, answer.text), f"Your last message was malformed. Try again.\n{answer.detail}"
    if run.setup.output:
        try:
            run.setup.output.read(answer.text)
        except ToolError as error:
            message = f"The answer does not fit the output type, also after the model was told so:\n{error}"
            note = f"Your answer does not fit the schema:\n{error}\nAnswer again, with the JSON alone."
            return InvalidOutput(message, answer.text), note
    return None
