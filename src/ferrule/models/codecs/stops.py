"""Why a message ended. A gateway passes on any vendor's word for that, in any API, so all are read alike."""

import re
from collections.abc import Sequence

from ferrule.core.messages import Call, Part, Stop
from ferrule.core.protocols import Request
from ferrule.models import errors

_ORDINARY = frozenset({"", "stop", "end_turn", "tool_calls", "tool_use"})
_CALLING = ("tool_calls", "tool_call", "tool_use", "function_call")
_FAILED = r"error|abort|cancel|fail|timeout|timed_out|insufficient|overload"
# The first that is found in the reason counts.
_STOPS: dict[str, Stop] = {
    r"malformed|function_call_filter|unexpected_tool|too_many_tool|enforcement_failed|repetition": "invalid",
    r"filter|safety|sensitive|refus|guardrail|blocklist|prohibited|recitation|spii": "refused",
    r"length|max_\w*tokens|limit|context|incomplete|server_timeout": "cut",
    r"pause_turn|compaction": "pause",
}
_CALL_LOST = "It ended with a tool call, but none arrived. Make the call again, or write the answer."
CURES = {_CALL_LOST: 'Check the server\'s tool-call parser, or set tool_calls="text" in OpenAIConfig or LocalConfig.'}


def stop_for(reason: str) -> Stop:
    """Raises if the server gave up. A word that says nothing known, such as "eos", is an ordinary ending."""
    if reason in _ORDINARY:
        return "end"
    words = reason.partition(":")[0].lower()  # Gemini's is such as "content_filter: RECITATION"
    for pattern, stop in _STOPS.items():
        if re.search(pattern, words):
            return stop
    if re.search(_FAILED, words):
        raise errors.broken(f"the server gave up ({reason})")
    return "end"


def ending(reason: str, parts: Sequence[Part], request: Request) -> tuple[Stop, str]:
    """The stop and its detail. The words before a call that the server has lost are no answer."""
    if reason in _CALLING and request.tools and Call not in map(type, parts):
        return "invalid", _CALL_LOST
    return stop_for(reason), reason
