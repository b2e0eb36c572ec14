"""How a call ended, before that is cut to size and journalled as its result."""

from typing import Any

from msgspec import Struct

from ferrule.core.messages import Media, Status

LABELS: dict[Status, str] = {
    "ok": "",
    "error": "Error: ",
    "denied": "Denied: ",
    "cancelled": "Cancelled: ",
    "unknown": "Unknown: ",
}
_MAY_HAVE_HAPPENED = "Its outcome is unknown: it may have taken effect. Check before you go on, and do not repeat it."
_SAFE_TO_REPEAT = "Its outcome is unknown, but it is safe to call again."


class Outcome(Struct):
    """`text` is whole: it has not yet been cut to size or had keys removed."""

    status: Status
    text: str
    media: tuple[Media, ...] = ()
    value: Any = None  # what the tool returned
    error: BaseException | None = None  # or raised
    keep: bool = False
    data: Any = None  # for the application, as plain JSON
    final: bool = False  # the value is the run's answer
    handoff: str = ""  # the agent that takes the thread over
    cause: str = ""  # if it is unknown, what happened, without the advice that follows it in `text`
    internal: bool = False  # as in `ToolResult`


def cut_short(effect: str, what_happened: str, harmless: Status = "error") -> Outcome:
    """The outcome of a call that began and did not report back."""
    if effect == "read":
        return Outcome(harmless, what_happened)
    advice = _SAFE_TO_REPEAT if effect == "idempotent" else _MAY_HAVE_HAPPENED
    return Outcome("unknown", f"{what_happened} {advice}", cause=what_happened)
