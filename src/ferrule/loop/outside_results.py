"""Calls whose result comes from outside: a browser, a person or a webhook, perhaps days later."""

from typing import Any, NoReturn

from ferrule.core.entries import Supplied
from ferrule.core.errors import OutcomeUnknown, Suspended, ToolError
from ferrule.core.outcome import Outcome, cut_short
from ferrule.core.secrets import redact, redact_error
from ferrule.core.state import CallState
from ferrule.loop.job import Job
from ferrule.tools.returns import Final, Result, outcome_of, redact_data
from ferrule.tools.serialization import describe
from ferrule.tools.tool import Checked


def wait_for_result(job: Job, checked: Checked) -> NoReturn:
    """What an external tool does in place of running."""
    job.run.record(job.question(checked, kind="result"))
    raise Suspended


def supplied(value: Any, secrets: tuple[str, ...]) -> Supplied:
    """What `resume(results=…)` journals of a value or an exception."""
    if isinstance(value, BaseException):
        text, internal = redact_error(describe(value), secrets), not isinstance(value, ToolError)
        return Supplied("unknown" if isinstance(value, OutcomeUnknown) else "error", text, internal=internal)
    outcome = outcome_of(value)
    is_json = not (isinstance(outcome.value, str) or outcome.media)
    text = "null" if outcome.value is None else outcome.text
    data = redact_data(outcome.data, secrets)
    return Supplied("ok", redact(text, secrets), outcome.media, is_json, data, outcome.final)


def supplied_value(result: Supplied) -> Any:
    """Return or raise it as a tool would have."""
    if result.status != "ok":
        raise (OutcomeUnknown if result.status == "unknown" else ToolError)(result.text)
    value = [result.text, *result.media] if result.media else result.value
    if result.data is not None:
        value = Result(value, result.data)
    return Final(value) if result.final else value


def supplied_outcome(call: CallState, result: Supplied) -> Outcome:
    if result.status == "unknown":
        return cut_short(call.attempts[-1].effect, result.text)
    if result.status != "ok":
        return Outcome(result.status, result.text)
    outcome = outcome_of(supplied_value(result))
    if result.media:
        outcome.text = result.text  # which has their captions already
    return outcome
