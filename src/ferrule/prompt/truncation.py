"""Large results: cut to fit the context, and kept whole for the model to page and search."""

import re

from ferrule.core.errors import ToolError
from ferrule.core.messages import ToolSpec
from ferrule.core.protocols import Model
from ferrule.core.shrink import survives
from ferrule.core.state import State
from ferrule.core.text import clip, head_and_tail
from ferrule.core.tokens import message_size, text_size
from ferrule.prompt.window import fixed_size, window

READER = "read_result"
READER_SPEC = ToolSpec(
    READER,
    "Read or search an earlier result that was cut short or cleared, without calling its tool again. "
    "It returns one page, or with `search`, each match and its offset.",
    {
        "type": "object",
        "properties": {
            "handle": {"type": "string", "description": "As given in the result."},
            "offset": {"type": "integer", "minimum": 0, "default": 0, "description": "The character to start at."},
            "search": {"type": "string", "description": "Plain text to find, in any letter case."},
        },
        "required": ["handle"],
        "additionalProperties": False,
    },
)
KEPT_EACH = 20_000_000  # characters of one result
KEPT_IN_ALL = 200_000_000  # of one thread
_BATCH_SHARE = 0.3  # of the free window, or up to twice that to give each result a useful size
_KEPT_SHARE = 0.7  # for all the results that are to be kept whole
_USEFUL = 1000
_NOTICE = 150  # characters that say what was left out
_MATCHES = 50
_AROUND = 100  # characters on each side of a match


def result_budget(limit: int, model: Model, state: State, text: str, keep: bool = False) -> int:
    """The characters of `text` that the model may see, as one of the open batch's results."""
    if len(text) <= _NOTICE:
        return limit
    window_bytes = window(model, state) * state.bytes_per_token
    taken = fixed_size(state) + (message_size(state.request) if state.request else 0)
    free_bytes = max(window_bytes - taken, window_bytes / 10)  # `taken` is an estimate, and the request did fit
    free_characters = free_bytes * len(text) / text_size(text)
    share = free_characters * _BATCH_SHARE / len(state.batch)
    if share < _USEFUL:
        doubled = 2 * share - _NOTICE
        share = max(share, min(_USEFUL, doubled))
    if keep:
        results = (call.result for call in state.batch.values() if call.result)
        kept = sum(message_size(each) for each in (*state.messages, *results) if survives(each))
        share = max(share, free_characters * (_KEPT_SHARE - kept / free_bytes))
    return min(limit, max(int(share), _NOTICE))


def truncate(text: str, size: int, handle: str, state: State, reader: str) -> tuple[str, str]:
    """What the model sees, and what is kept for it if that is not all."""
    if len(text) <= size:
        return text, ""
    keep = min(KEPT_EACH, KEPT_IN_ALL - state.kept)
    if keep <= size:
        return head_and_tail(text, size, "Ask the tool for a smaller part."), ""
    return head_and_tail(text, size, f'Page or search it with {reader}, handle "{handle}".'), head_and_tail(text, keep)


def no_such_result(state: State, handle: str) -> ToolError:
    latest = [id for id, result in state.results.items() if result.whole][-10:]
    others = f" Some are: {', '.join(latest)}." if latest else ""
    return ToolError(f"There is no result {clip(handle, 80)!r}.{others}")


def page(text: str, offset: int, size: int) -> str:
    if offset >= len(text):
        raise ToolError(f"The result has only {len(text):,} characters.")
    end = min(offset + size, len(text))
    more = f"Go on with offset={end}." if end < len(text) else "That is the end."
    return f"{text[offset:end]}\n[Characters {offset} to {end} of {len(text)}. {more}]"


def search(text: str, wanted: str, offset: int, size: int) -> str:
    """Plain text, not a pattern: a model's pattern could take for ever on 20 MB."""
    lines: list[str] = []
    pattern = re.compile(re.escape(wanted), re.IGNORECASE)
    for _ in range(_MATCHES):
        if not (match := pattern.search(text, offset)):
            return "\n".join(lines) or f"{clip(wanted, 80)!r} is not in the result."
        before = text[max(match.start() - _AROUND, 0) : match.start()].rpartition("\n")[2]
        after = text[match.end() : match.end() + 2 * _AROUND].partition("\n")[0]
        line = f"offset {match.start() - len(before)}: {before}{match[0]}{after}"
        if (size := size - len(line) - 1) < 0 and lines:
            break
        lines.append(line)
        offset = match.end() + len(after)
    return "\n".join([*lines, f"[There may be more. Go on with offset={offset}.]"])
