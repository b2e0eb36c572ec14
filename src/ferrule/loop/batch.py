"""Running a batch of calls, and seeing that each gets exactly one result."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from time import time
from typing import Any

import msgspec

from ferrule.context import results
from ferrule.core import lenient
from ferrule.core.entries import Finished, Started
from ferrule.core.errors import ToolError
from ferrule.core.events import ToolCall
from ferrule.core.messages import Attempt, ToolResult, Usage
from ferrule.core.state import Slot
from ferrule.core.text import clip, redact
from ferrule.loop import own_tools
from ferrule.loop.hooks import Invocation, wrap
from ferrule.loop.journal import Journal
from ferrule.loop.judge import REPEATED, Job, judge
from ferrule.loop.run import Run, spent
from ferrule.tools.catalog import Listing
from ferrule.tools.running import LABELS, Interrupted, Outcome, cut_short, invoke, supervise


async def execute(run: Run, slots: list[Slot]) -> Finished | None:
    """Judge every call, then run those that may run. Returns the ending if some must stay open."""
    listing = await run.setup.catalog.open()
    jobs = []
    for slot in slots:
        verdict = await judge(run, slot, listing)
        if isinstance(verdict, Job):
            jobs.append(verdict)
        else:
            _refuse(run, slot, listing, verdict)
    for stage in _stages(jobs):
        ready = [job for job in stage if not job.waiting]
        await (_perform(run, ready[0]) if len(ready) == 1 else _perform_all(run, ready))
        if not run.state.batch or not all(job.slot.result for job in stage):
            break  # a later stage must not overtake a call that waits
    if not run.state.batch:
        return None
    return Finished("paused", at=time()) if run.state.pending else Finished("limit", run.budget.reached() or "", time())


def close_open_calls(run: Run, why: str) -> None:
    """Give a result to every call that has none, so that the history is valid."""
    for slot in [slot for slot in run.state.batch.values() if not slot.result]:
        if slot.started:
            outcome = cut_short(slot.started.effect, f"{slot.started.name} did not finish: {why}.", "cancelled")
        else:
            outcome = Outcome("cancelled", f"Not run: {why}.")
        settle(run, slot, outcome)


def _refuse(run: Run, slot: Slot, listing: Listing, outcome: Outcome) -> None:
    name, arguments = slot.call.name, slot.call.arguments
    with suppress(ToolError):
        tool, arguments = own_tools.resolve(slot.call, listing, run.state)
        name = tool.name
    _announce(run, slot, name, arguments)
    settle(run, slot, outcome, name)


def settle(run: Run, slot: Slot, outcome: Outcome, name: str = "") -> None:
    """Make an outcome fit for the model, and journal it as the call's result."""
    call, started = slot.call, slot.started
    text = redact(outcome.text, run.secrets)
    size = results.room(run.setup.limits.result_size, run.setup.model, run.state, text)
    text, whole = results.bound(text, size, call.id, run.state, run.offer.reader)
    text = LABELS[outcome.status] + text
    if slot.decisions or outcome.status != "ok":
        text += _remarks(run, slot, outcome)
    unsure: tuple[Attempt, ...] = ()
    usage: tuple[Usage, ...] = ()
    if outcome.status == "unknown" and started:
        unsure = started.attempts
    if child := run.journal.children.get(call.id):
        usage = tuple(spent(child))
        unsure += tuple(child.state.unsure if outcome.status == "ok" else _effects(child))
    name = name or (started or slot.asks.get(call.id) or call).name
    result = ToolResult(call.id, name, outcome.status, text, outcome.media, usage, unsure, time(), whole)
    run.record(result)
    run.emit(result)


def _remarks(run: Run, slot: Slot, outcome: Outcome) -> str:
    remarks = ""
    if (decision := slot.decisions.get(slot.call.id)) and decision.arguments:
        remarks += f"\n(The user changed the arguments to {clip(redact(decision.arguments, run.secrets), 2000)}.)"
    failures = run.state.failures.get((slot.call.name, slot.call.arguments), 0)
    if failures and outcome.status in ("error", "denied"):
        remarks += f"\n(This same call has now failed {failures + 1} times. Change it, try another way, or stop.)"
    return remarks


def _effects(journal: Journal) -> Iterator[Attempt]:
    """Every write that an unfinished child began. Asked again, a new child would not know of them."""
    yield from journal.state.unsure
    yield from (attempt for entry in journal.entries if isinstance(entry, Started) for attempt in entry.attempts)
    for child in journal.children.values():
        yield from _effects(child)


def _stages(jobs: list[Job]) -> list[list[Job]]:
    """Calls of one stage run side by side. An exclusive call is a stage of its own."""
    stages: list[list[Job]] = []
    for job in jobs:
        if not stages or job.tool.exclusive or stages[-1][0].tool.exclusive:
            stages.append([])
        stages[-1].append(job)
    return stages


async def _perform_all(run: Run, jobs: list[Job]) -> None:
    queue = iter(jobs)

    async def worker() -> None:
        for job in queue:
            await _perform(run, job)

    # If the store fails under one call, the others that have begun are left to finish.
    workers = [worker() for _ in jobs[: run.setup.limits.parallel]]
    for error in await asyncio.gather(*workers, return_exceptions=True):
        if error is not None:
            raise error


async def _perform(run: Run, job: Job) -> None:
    slot, tool, checked = job.slot, job.tool, job.checked
    _announce(run, slot, tool.name, checked.text)
    if run.would_repeat(tool, checked.text):  # its twin, earlier in this batch, has just timed out
        return settle(run, slot, REPEATED, tool.name)
    resumed = slot.started is not None
    run.record(Started(slot.call.id, tool.name, checked.text, tool.effect, tool.source, checked.repairs, time()))
    try:
        await run.journal.save()
    except asyncio.CancelledError:
        if not resumed:
            settle(run, slot, Outcome("cancelled", "Not run: the run was cancelled."))
        raise
    try:
        outcome = await supervise(tool, _work(run, job), run.secrets)
    except Interrupted as interrupted:
        settle(run, slot, interrupted.outcome)
        raise asyncio.CancelledError from None
    if job.context.failure:
        raise job.context.failure
    if not job.context.suspended:
        settle(run, slot, outcome)
    await run.journal.save()


def _work(run: Run, job: Job) -> Any:
    if not run.setup.middleware:
        return partial(invoke, job.tool, job.checked.values, job.context)

    async def innermost(call: Invocation) -> Any:
        return await invoke(job.tool, job.tool.check(msgspec.json.encode(call.arguments).decode()).values, job.context)

    return partial(wrap(run.setup.middleware, "on_call", innermost), job.invocation())


def _announce(run: Run, slot: Slot, name: str, text: str) -> None:
    if run.sink:
        try:
            run.emit(ToolCall(slot.call.id, name, lenient.read_object(text)[0]))
        except lenient.Unreadable:
            run.emit(ToolCall(slot.call.id, name, text))
