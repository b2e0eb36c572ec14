"""What one row of the timeline says: its line, and what opens under it."""

from base64 import b64encode
from collections.abc import Iterable

import msgspec
from msgspec import Struct

from ferrule.core.entries import Compacted, Discarded, Finished, Forked, Hidden, Offered, Omitted, Path, Withdrawn
from ferrule.core.messages import Citation, HostedCall, Media, Native, Text, Thinking, ToolsLoaded, Usage, User
from ferrule.core.secrets import redact
from ferrule.core.state import CallState, QuestionState, question_id
from ferrule.core.text import count, head_and_tail
from ferrule.report.chart import strip
from ferrule.report.markup import Html, dollars, duration, join, preview, tag
from ferrule.report.timeline import CallRow, NoteRow, Row, StepRow

_PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_HOSTED_SIZE = 30_000  # characters; an output may hold a whole image or encrypted pages
_STOPS = {"cut": "cut off", "refused": "refused", "pause": "to be continued", "invalid": "malformed"}
_TONES = {"ok": "good", "done": "good", "approved": "good", "error": "bad", "failed": "bad", "repaired": "plain"}


class Line(Struct):
    kind: str  # a class in the style sheet
    name: str
    gist: str
    body: Html
    badges: tuple[str, ...] = ()


def line(row: Row) -> Line:
    if isinstance(row, StepRow):
        return _step(row)
    return _call(row) if isinstance(row, CallRow) else _note(row)


def badge(word: str) -> Html:
    is_count = word[0].isdigit()
    return tag(f"span.badge.{'plain' if is_count else _TONES.get(word, 'wary')}", word)


def field(label: str, *content: str | None) -> Html:
    """Nothing, if there is no content. Plain text is shown as it is, in a box that scrolls."""
    boxes = [each if isinstance(each, Html) else tag("div.text", each) for each in content if each]
    return join(tag("h4", label), *boxes) if boxes else Html()


def _step(row: StepRow) -> Line:
    message = row.message
    thinking = "\n".join(part.text for part in message.parts if isinstance(part, Thinking))
    facts = [message.usage.model, f"{count(row.tools, 'tool')} offered", _tokens(message.usage)]
    hosted = [part.hosted for part in message.parts if isinstance(part, Native) and part.hosted]
    sources = {each.url: each for part in message.parts if isinstance(part, Text) for each in part.citations}
    body = join(
        field("Thinking", thinking),
        *map(_hosted, hosted),
        field("Text", message.text),
        field("Sources", "\n".join(map(_source, sources.values()))),
        field("Why it stopped", message.detail),
        field("Request", tag("p", " · ".join(filter(None, facts)), f" · cost {dollars(row.cost)}"), strip(row.context)),
    )
    gist = message.text or f"{count(len(message.calls), 'call')} · {message.usage.input_tokens:,} tokens in"
    stop = (_STOPS[message.stop],) if message.stop in _STOPS else ()
    badges = [count(len(hosted), "hosted call")] if hosted else []
    if sources:
        badges.append(count(len(sources), "source"))
    return Line("model", f"Step {row.number}", preview(gist), body, (*badges, *stop))


def _hosted(call: HostedCall) -> Html:
    values = (value for value in (call.input, call.output) if value is not None)
    texts = (value if isinstance(value, str) else msgspec.json.encode(value).decode() for value in values)
    boxes = [_json(head_and_tail(redact(text), _HOSTED_SIZE)) for text in texts]
    return field(f"{call.name}, run by the provider", *boxes or [tag("p.faint", "It gave no details.")])


def _source(citation: Citation) -> str:
    """As text, since the address is a stranger's."""
    return f"{citation.title}: {citation.url}" if citation.title else citation.url


def _tokens(usage: Usage) -> str:
    cache = f" ({usage.cache_read_tokens:,} from the cache, {usage.cache_write_tokens:,} written to it)"
    used_cache = usage.cache_read_tokens or usage.cache_write_tokens
    return f"{usage.input_tokens:,} tokens in{cache if used_cache else ''}, {usage.output_tokens:,} out"


def _call(row: CallRow) -> Line:
    state = row.call
    call, result, started, decision = state.call, state.result, state.started, state.decision
    arguments = (state.binding or call).arguments
    repairs = state.attempts[0].repairs if started else ()
    altered = arguments != call.arguments or row.name != call.name
    cut = f" (cut from {len(result.whole):,} characters)" if result and result.whole else ""
    data = msgspec.json.encode(result.data).decode() if result and result.data is not None else ""
    body = join(
        field("Arguments", _json(arguments)),
        field("As the model wrote it", _code(f"{call.name} {call.arguments}") if altered else None),
        field("Repairs", "\n".join(repairs)),
        field("Approval", *(_question(each, state, row.path) for each in state.questions)),
        field(f"Result{cut}", _code(result.text), *map(_media, result.media)) if result else None,
        field("Data for the application", _json(data)) if data else None,
        tag("p.faint", call.id),
    )
    badges = []
    if repairs:
        badges.append("repaired")
    if decision and decision.approved:
        badges.append("approved")
    if result and result.final is not None:
        badges.append("final")
    if row.status != "ok":
        badges.append(row.status)
    gist = preview(arguments) + (f" → {preview(result.text)}" if result else "")
    kind = "agent" if state.inner else "tool"
    if row.failed:
        kind = "bad"
    return Line(f"call.{kind}", preview(row.name, 64), gist, body, tuple(badges))


def _question(question: QuestionState, call: CallState, path: Path) -> str:
    asked, decision = question.asked, question.decision
    is_outside = asked.kind == "result"
    if is_outside:
        lines = ["Handed out, for its result to come from outside."]
    else:
        lines = [f"Asked about {asked.name}. {asked.reason}"]
    if decision:
        verdict = "Approved" if decision.approved else "Denied"
        if decision.result:
            verdict = "Answered"
        lines.append(f"{verdict} after {duration(decision.at - asked.at)}. {decision.reason}")
        if decision.arguments:
            lines.append(f"The arguments were changed to {decision.arguments}")
    elif call.result:
        lines.append("It was never decided.")
    else:
        lines.append(f"It waits for {'the result of' if is_outside else 'a decision on'} {question_id(path, call)}.")
    return "\n".join(map(str.strip, lines))


def _note(row: NoteRow) -> Line:
    entry = row.entry
    if isinstance(entry, User):
        author = "Task" if row.depth else "User"
        name = "Ferrule" if entry.note else author
        parts = (part.text if isinstance(part, Text) else _media(part) for part in entry.parts)
        return Line("note" if entry.note else "user", name, preview(entry.text, 200), field("Message", *parts))
    if isinstance(entry, Offered):
        body = join(field("Tools", ", ".join(entry.names)), field("Left for the model to search", entry.outline))
        return Line("note", f"{count(len(entry.names), 'tool')} offered:", _names(entry.names), body)
    if isinstance(entry, Hidden):
        body = field("Tools", ", ".join(entry.names))
        return Line("note", f"{count(len(entry.names), 'tool')} hidden:", _names(entry.names), body)
    if isinstance(entry, Withdrawn):
        return Line("note", "Withdrawn", "The prompt above was stopped, and is not sent to the model.", Html())
    if isinstance(entry, Omitted):
        return Line("note", "Left out", preview(entry.note), field("Why", entry.note))
    if isinstance(entry, Forked):
        return Line("note", "Forked", preview(f"All above is from the thread {entry.source}."), Html())
    if isinstance(entry, Discarded):
        return Line("note", "Discarded", "A message was not kept.", field("Request", _tokens(entry.usage)))
    if isinstance(entry, ToolsLoaded):
        body = join(*(field(tool.name, tool.description or "No description.") for tool in entry.tools))
        return Line("note", f"{count(len(entry.tools), 'tool')} added:", _names(t.name for t in entry.tools), body)
    return _compacted(entry) if isinstance(entry, Compacted) else _finished(entry)


def _compacted(entry: Compacted) -> Line:
    gist = f"{count(entry.count, 'message')} {'had their results cleared' if entry.summary is None else 'summarised'}"
    window = f"An overflow showed that the context holds {entry.window:,} tokens." if entry.window else None
    body = join(field("Summary", entry.summary, *map(_tokens, entry.usage)), field("Window", window))
    return Line("note", "Compacted", gist, body) if entry.count else Line("note", "Overflow", window or "", body)


def _finished(entry: Finished) -> Line:
    return Line("note", "Stopped", preview(entry.detail), field("Reason", entry.detail), (entry.status,))


def _names(names: Iterable[str]) -> str:
    return preview(", ".join(names))


def _code(text: str) -> Html:
    return tag("div.text.code", text)


def _json(text: str) -> Html:
    try:
        # Indenting deep JSON takes quadratic space.
        return _code(msgspec.json.format(text, indent=2) if text.count("[") + text.count("{") <= 200 else text)
    except ValueError:
        return _code(text)


def _media(media: Media) -> Html:
    caption = f"{media.name} ({media.media_type}, {len(media.data):,} bytes)".strip()
    if media.media_type not in _PICTURES:
        return tag("p", caption)
    return tag("img", src=f"data:{media.media_type};base64,{b64encode(media.data).decode()}", alt=caption)
