"""Running one program, and telling the model how it ended."""

import json
from collections import Counter
from collections.abc import Mapping
from typing import Any

from ferrule.code.checks import NEXT_PAGE_OF
from ferrule.code.functions import Function
from ferrule.code.interpreter import Interpreter
from ferrule.code.limits import ProgramLimits
from ferrule.code.program import Program
from ferrule.code.scheduler import DIVERGED, Scheduler
from ferrule.core.errors import ToolError
from ferrule.core.text import clip, count
from ferrule.tools.context import Context
from ferrule.tools.returns import Kept
from ferrule.tools.serialization import render

_MAX_FAILURES = 5  # that are spelt out


async def run_program(
    program: Program, functions: Mapping[str, Function], limits: ProgramLimits, context: Context[Any]
) -> Any:
    """Raises `ToolError`, to which the loop adds the writes that have happened."""
    interpreter = Interpreter(program, limits, now=context.made_at, seed=context.call_key)
    scheduler = Scheduler(functions, limits, context)
    try:
        value = await interpreter.run(scheduler)
        _check_ending(interpreter, scheduler, context)
    except ToolError as error:
        printed = "".join(interpreter.printed).rstrip()
        raise ToolError(f"{error}\nIt had printed:\n{printed}" if printed else str(error)) from None
    outcome = _outcome("".join(interpreter.printed).rstrip("\n"), value, scheduler)
    return _kept(outcome, scheduler.kept, context.limits.result_size) if scheduler.kept else outcome


def _check_ending(interpreter: Interpreter, scheduler: Scheduler, context: Context[Any]) -> None:
    if context.is_replaying:
        raise ToolError(DIVERGED)
    unawaited = Counter(interpreter.unawaited) + Counter(call.function.name for call in scheduler.unanswered)
    if unawaited:
        calls = " and ".join(f"{count(number, 'call')} of {name}" for name, number in unawaited.items())
        raise ToolError(f"The program ended without awaiting {calls}. Await each call, or the task that makes it.")


def _outcome(printed: str, value: Any, scheduler: Scheduler) -> Any:
    notes = _notes(scheduler)
    if value is not None and not (printed or notes or scheduler.media):
        return value
    parts = [printed, "" if value is None else render(value)[0]]
    if not any(parts):
        parts = [f"The program ended after {count(scheduler.made, 'call')}, and printed nothing."]
    text = "\n".join(filter(None, [*parts, *notes]))
    shown = [media for placeholder, media in scheduler.media.items() if placeholder in text]
    return [text, *shown] if shown else text


def _notes(scheduler: Scheduler) -> list[str]:
    """What the program may not have mentioned, since it caught the errors or never saw the headers."""
    notes = [
        f"The last result of {name} has a next page: {page} ({NEXT_PAGE_OF}({name!r}) gives this, or None.)"
        for name, page in scheduler.next_pages.items()
    ]
    in_doubt = set(map(str, scheduler.in_doubt))
    if failed := [f"- {call}: {clip(why, 200)}" for call, why in scheduler.failed.items() if call not in in_doubt]:
        notes += [f"{count(len(failed), 'call')} failed, and the program went on:", *failed[:_MAX_FAILURES]]
    if scheduler.in_doubt:
        notes.append("These calls may or may not have taken effect. Check them before you repeat them:")
        notes += [f"- {call}" for call in scheduler.in_doubt]
    return notes


def _kept(outcome: Any, kept: set[str], room: int) -> Any:
    """An outcome that shows a result of a tool with `keep` is kept too, unless much else comes with it."""
    text, media = render(outcome)
    shown = 0
    for result in kept:
        escaped = json.dumps(result, ensure_ascii=False)[1:-1]
        if result in text or escaped in text:
            shown += len(result)
    return Kept(text) if shown and not media and len(text) - shown <= room else outcome
