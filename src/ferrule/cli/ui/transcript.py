"""A stored thread as text."""

from collections.abc import Iterator

from rich.text import Text

from ferrule.cli.ui import approval
from ferrule.cli.ui.formatting import call_line, next_steps, result_lines, usage_line
from ferrule.cli.ui.terminal import local_time, one_line, out, safe, say, say_lines
from ferrule.core.entries import CHILD_CALL, Compacted, Decided, Entry, Finished, Nested, Started, usage_in
from ferrule.core.fold import replay
from ferrule.core.json_repair import Unreadable, read_object
from ferrule.core.lasting_events import pending
from ferrule.core.messages import Assistant, Call, Media, Thinking, ToolResult, User
from ferrule.core.usage import Totals
from ferrule.stores import ThreadInfo


def print_transcript(
    thread: str, entries: list[Entry], info: ThreadInfo | None, store: str | None, whole: bool
) -> None:
    waiting = pending(replay(entries))
    say_lines(_history(entries, {ask.id for ask in waiting}, whole))
    for ask in waiting:
        approval.show(ask, out())
    status = info.status if info else "deleted"
    totals = Totals(usage for entry in entries for usage in usage_in(entry))
    say_lines([Text(one_line(f"{thread} · {status} · {usage_line(totals)}"), "dim")])
    for step in next_steps(thread, status, waiting, store):
        say(step)


def _history(entries: list[Entry], waiting: set[str], whole: bool) -> Iterator[Text]:
    """All but the calls that are `waiting`. A call comes with its result, since calls finish in any order."""
    calls: dict[str, Call] = {}
    sources: dict[str, str] = {}
    for entry in entries:
        match entry:
            case Assistant():
                calls |= {call.id: call for call in entry.calls}
            case Started():
                sources[entry.call_id] = entry.source
            case ToolResult():
                yield _call(calls.pop(entry.call_id), whole, sources.pop(entry.call_id, ""))
        yield from _lines(entry, whole)
    for call in calls.values():
        if call.id not in waiting:
            yield _call(call, whole).append("  (no result yet)", "yellow")


def _lines(entry: Entry, whole: bool) -> list[Text]:
    match entry:
        case User(note=False):
            said = "\n".join(f"[{part!r}]" if isinstance(part, Media) else part.text for part in entry.parts)
            return [Text(f"\n{local_time(entry.at)}", "dim"), *_quoted(said, "› ", "bold")]
        case User():
            return _quoted(entry.text, "  Ferrule: ", "yellow")
        case Assistant():
            thoughts = "\n".join(part.text for part in entry.parts if whole and isinstance(part, Thinking))
            return _quoted(thoughts, "  ", "dim italic") + _quoted(entry.text, "  ", "")
        case ToolResult():
            return result_lines(entry, whole)
        case Decided():
            return [_decision(entry, entry.call_id)]
        case Nested(path, Decided() as decision):
            return [_decision(decision, CHILD_CALL.join((*path, decision.call_id)))]
        case Compacted() if entry.count:
            return [Text("Old turns were summarised." if entry.summary else "Old results were cleared.", "dim")]
        case Finished(status="limit" | "failed"):
            return [Text(one_line(f"Stopped: {entry.detail}"), "red")]
    return []


def _decision(decision: Decided, call_id: str) -> Text:
    return Text(one_line(f"{'Approved' if decision.approved else 'Denied'} {call_id}"), "yellow")


def _quoted(text: str, margin: str, style: str) -> list[Text]:
    return [Text(margin + line, style) for line in safe(text).strip().splitlines()]


def _call(call: Call, whole: bool, source: str = "") -> Text:
    try:
        return call_line(call.name, read_object(call.arguments)[0], whole, source)
    except Unreadable:
        return call_line(call.name, call.arguments, whole, source)
