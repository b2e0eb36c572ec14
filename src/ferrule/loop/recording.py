"""What the pipeline journals of a call: that it begins, and its one result."""

from time import time

from msgspec.structs import replace

from ferrule.core import planner
from ferrule.core.entries import CANCELLED, Finished, Started
from ferrule.core.messages import ToolResult
from ferrule.core.outcome import LABELS, Outcome
from ferrule.core.secrets import redact, redact_error
from ferrule.core.state import CallState, State, failure_key, open_calls
from ferrule.core.text import clip
from ferrule.loop.job import Job
from ferrule.loop.run import Run
from ferrule.prompt import truncation
from ferrule.tools.returns import Described, redact_data
from ferrule.tools.serialization import is_text, render
from ferrule.tools.tool import Checked


def record_start(job: Job, checked: Checked) -> None:
    """The tool may begin only once this is saved."""
    run, tool, call = job.run, job.tool, job.call_state
    key = job.call_key
    if tool.effect == "idempotent" and run.state.doubts.stages:
        key = planner.plan_key(run.journal.state, run.state, call, run.retry_guard.same_as(tool, checked.text)) or key
    started = Started(
        job.call_id, tool.name, checked.text, tool.effect, tool.source, checked.repairs, time(), tool.origin, key
    )
    if tool.trusted or tool.builtin:
        started = replace(started, trusted=tool.trusted, builtin=tool.builtin)
    run.record(started)


def record_result(run: Run, call: CallState, outcome: Outcome) -> None:
    """Make an outcome fit for whoever made the call, and journal it."""
    if call.inner:
        _close(run, call.inner, (*run.path, call.call.id), "the call above it ended")
    supplied = call.decision and call.decision.result
    internal = outcome.status != "ok" and (outcome.internal or bool(supplied and supplied.internal))
    if outcome.status != "ok":
        outcome = planner.plan_result(call, outcome)
    if not call.by_model and isinstance(outcome.value, Described):
        outcome = replace(outcome, value=outcome.value.value, text=render(outcome.value.value)[0])
    clean = redact if outcome.status == "ok" else redact_error
    text, whole = clean(outcome.text, run.secrets), ""
    value = _value_text(run, outcome, text) if outcome.final or not call.by_model else None
    if call.by_model:
        limit = len(text) if outcome.keep else run.limits.result_size
        size = truncation.result_budget(limit, run.model, run.state, text, outcome.keep)
        if len(text) > size:
            text, whole = truncation.truncate(text, size, call.call.id, run.state, run.tools.reader)
        if call.questions or outcome.status != "ok":
            text += _remarks(run, run.state, call, outcome)
    elif value is not None:  # code gets the value itself, and whole
        text = value
    if outcome.final:
        run.final[call.call.id] = outcome.value
    result = ToolResult(
        call.call.id,
        call.name,
        outcome.status,
        LABELS[outcome.status] + text,
        outcome.media,
        time(),
        whole,
        is_json=value is not None and not is_text(outcome.value),
        keep=outcome.keep,
        data=redact_data(outcome.data, run.secrets),
        final=(text if value is None else value) if outcome.final and call.by_model else None,
        handoff=outcome.handoff,
        internal=internal,
    )
    run.record(result)


def _value_text(run: Run, outcome: Outcome, text: str) -> str | None:
    """The value itself, where the model's text says it in words."""
    if outcome.status != "ok" or outcome.media:
        return None
    if isinstance(outcome.value, str):
        return redact(outcome.value, run.secrets)
    return "null" if outcome.value is None else text


def close_open_calls(run: Run, why: str, *, spare_approved: bool = False) -> None:
    """Give a result to every call that has none, at any depth, so that the history is valid.

    With `spare_approved`, a call that a person has approved and that has not begun stays open for the next resume.
    """
    _close(run, run.state, run.path, why, spare_approved)


def record_cancellation(run: Run) -> None:
    """End a thread that is paused or was cut off. Any other is left as it is."""
    ending = run.state.ending
    if run.journal.length and (not ending or ending.status == "paused"):
        close_open_calls(run, "the run was cancelled")
        run.record(Finished("failed", CANCELLED, time(), by_user=True))


def _close(run: Run, state: State, above: tuple[str, ...], why: str, spare_approved: bool = False) -> None:
    for path, call in list(open_calls(state)):
        if spare_approved and not path and call.decision and call.decision.approved and not call.attempts:
            continue
        outcome = planner.plan_close(call, why)
        text = LABELS[outcome.status] + outcome.text + _remarks(run, state.under(path), call, outcome)
        result = ToolResult(call.call.id, call.name, outcome.status, text, at=time(), internal=outcome.internal)
        run.journal.append(result, (*above, *path))


def _remarks(run: Run, state: State, call: CallState, outcome: Outcome) -> str:
    remarks = ""
    edits = [each.decision.arguments for each in call.questions if each.decision and each.decision.arguments]
    if edits:
        remarks += f"\n(The user changed the arguments to {clip(redact(edits[-1], run.secrets), 2000)}.)"
    failures = state.failures.get(failure_key(call.call), 0)
    if failures and outcome.status in ("error", "denied"):
        remarks += f"\n(This same call has now failed {failures + 1} times. Change it, try another way, or stop.)"
    return remarks
