"""The page: a summary, the context, the tools and the timeline."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from html import escape
from importlib.resources import files
from itertools import pairwise

from ferrule.core.entries import Compacted, Discarded, Entry, Finished
from ferrule.core.messages import ToolResult, User
from ferrule.core.secrets import redact
from ferrule.core.text import count
from ferrule.core.usage import Totals
from ferrule.report import timeline
from ferrule.report.chart import chart
from ferrule.report.details import badge, line
from ferrule.report.markup import Html, dollars, duration, join, preview, tag
from ferrule.report.timeline import CallRow, Clock, Journals, NoteRow, Row, StepRow

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_SECTION = 25  # steps on one time axis


def render(thread: str, journals: Journals) -> str:
    """The page of `thread`. `journals` holds its entries and its children's, by thread."""
    entries = journals[thread]
    rows, clock = list(timeline.rows(thread, journals)), Clock(entries)
    steps = [row for row in rows if isinstance(row, StepRow) and not row.depth]
    title = preview(next((entry.text for entry in entries if isinstance(entry, User)), "")) or thread
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        tag("style", Html((files("ferrule.report") / "page.css").read_text("utf-8"))),
    )
    body = tag(
        "body",
        tag("h1", title),
        _outcome(thread, entries, steps),
        _totals(rows, clock),
        tag("div.panels", _panel("Context at each step", chart(steps)) if steps else None, _tools(rows, clock)),
        _panel("Timeline", *_timeline(rows, clock)),
    )
    return redact(f"<!doctype html>\n{tag('html', head, body, lang='en')}\n")


def notebook(text: str, page: str) -> str:
    """A cell's output: the text, and under it the page in a frame, so that neither restyles the other."""
    page = page.replace("<head>", '<head><base href="about:srcdoc">', 1)  # else a link would load the notebook
    frame = Html(
        f'<iframe sandbox title="The run" style="width:100%;height:70vh;border:0" srcdoc="{escape(page)}"></iframe>'
    )
    return join(
        tag("div", redact(text), style="white-space:pre-wrap"), tag("details", tag("summary", "The run"), frame)
    )


def _panel(title: str, *content: Html) -> Html:
    return tag("section", tag("h2", title), *content)


def _outcome(thread: str, entries: Sequence[Entry], steps: list[StepRow]) -> Html:
    ending = entries[-1] if entries and isinstance(entries[-1], Finished) else None
    began = f" · {datetime.fromtimestamp(entries[0].at, UTC):%Y-%m-%d %H:%M} UTC" if entries else ""
    text = ending.detail if ending else ""
    if ending and ending.status == "done" and steps:
        finals = (entry.final for entry in reversed(entries) if isinstance(entry, ToolResult) and entry.final)
        text = next(finals, "") if steps[-1].message.calls else steps[-1].message.text
    return join(
        tag("p.faint", badge(ending.status if ending else "unfinished"), f" Thread {thread}{began}"),
        tag("div.text.answer", text) if text else None,
    )


def _totals(rows: list[Row], clock: Clock) -> Html:
    steps = [row for row in rows if isinstance(row, StepRow)]
    calls = [row for row in rows if isinstance(row, CallRow)]
    notes = [row.entry for row in rows if isinstance(row, NoteRow)]
    summaries = [usage for entry in notes if isinstance(entry, Compacted) for usage in entry.usage]
    others = Totals([*summaries, *(entry.usage for entry in notes if isinstance(entry, Discarded))])
    usage = Totals([*(step.message.usage for step in steps), *others.each])
    costs = [others.cost, *(step.cost for step in steps)]
    figures = {
        "Model requests": f"{usage.requests:,}",
        "Tool calls": f"{len(calls):,}",
        "Working time": duration(max((span[1] for span in map(clock.span, rows) if span), default=0)),
        "Tokens in": f"{usage.input_tokens:,}",
        "From the cache": f"{usage.cache_read_tokens / max(usage.input_tokens, 1):.0%}",
        "Tokens out": f"{usage.output_tokens:,}",
        "Cost": dollars(None if None in costs else sum(filter(None, costs))),
    }
    return tag("dl", *(tag("div", tag("dt", name), tag("dd", figure)) for name, figure in figures.items()))


def _tools(rows: list[Row], clock: Clock) -> Html | None:
    by_tool: dict[str, list[tuple[int, CallRow]]] = defaultdict(list)
    for index, row in enumerate(rows):
        if isinstance(row, CallRow):
            by_tool[row.name].append((index, row))
    lines = []
    for name, calls in sorted(by_tool.items(), key=lambda item: -len(item[1])):
        failed = [index for index, call in calls if call.failed]
        seconds = sum(span[1] - span[0] for _, call in calls if (span := clock.span(call)))
        cells = (
            tag("a", preview(name, 64), href=f"#row-{calls[0][0]}"),
            f"{len(calls):,}",
            tag("a.bad", f"{len(failed):,}", href=f"#row-{failed[0]}") if failed else "0",
            duration(seconds),
        )
        lines.append(tag("tr", *(tag("td", cell) for cell in cells)))
    head = tag("tr", *(tag("th", name) for name in ("Tool", "Calls", "Failed", "Time")))
    return _panel("Tools", tag("div.scroll", tag("table", head, *lines))) if lines else None


def _timeline(rows: list[Row], clock: Clock) -> Iterator[Html]:
    """A long run is cut into sections, each with its own axis, so that its bars stay wide enough to compare."""
    numbers: list[int] = []
    steps = {}  # by row: "3", or "3.7" for a step of a child agent that step 3 called
    for index, row in enumerate(rows):
        if isinstance(row, StepRow):
            numbers[row.depth :] = [row.number]
            steps[index] = ".".join(f"{number:,}" for number in numbers)
    cuts = [0, *list(steps)[_SECTION::_SECTION], len(rows)]
    for first, end in pairwise(cuts):
        part = rows[first:end]
        spans = [clock.span(row) for row in part]
        times = [time for span in spans if span for time in span] or [0.0]
        axis = min(times), max(max(times) - min(times), 1e-6)
        drawn = (_row(index, row, span, axis) for index, (row, span) in enumerate(zip(part, spans, strict=True), first))
        if len(cuts) == 2:
            yield from drawn
        else:
            inside = [steps[index] for index in range(first, end) if index in steps]
            label = f"Steps {inside[0]} to {inside[-1]}" if inside[1:] else f"Step {inside[0]}"
            yield tag(
                "details.part", _section_summary(label, part, axis[1]), *drawn, open="" if end == len(rows) else None
            )


def _section_summary(label: str, rows: list[Row], seconds: float) -> Html:
    calls = [row for row in rows if isinstance(row, CallRow)]
    failed = sum(call.failed for call in calls)
    return tag(
        "summary",
        tag("b", label),
        tag("span.faint", f" · {count(len(calls), 'call')} · {duration(seconds)} "),
        tag("span.badge.bad", f"{failed:,} failed") if failed else None,
    )


def _row(index: int, row: Row, span: tuple[float, float] | None, axis: tuple[float, float]) -> Html:
    content = line(row)
    anchor = f"step-{row.number}" if isinstance(row, StepRow) and not row.depth else f"row-{index}"
    cells = [tag("span.what", tag("b", content.name), *map(badge, content.badges), tag("span.gist", content.gist))]
    if span:
        left, width = (span[0] - axis[0]) / axis[1], (span[1] - span[0]) / axis[1]
        cells.append(tag("span.track", tag("i", style=f"left:{left:.2%};width:{width:.2%}")))
        cells.append(tag("span.time", duration(span[1] - span[0])))
    style = f"--depth:{row.depth}" if row.depth else None
    if not content.body:
        return tag(f"div.row.{content.kind}", tag("div.line", *cells), id=anchor, style=style)
    return tag(
        f"details.row.{content.kind}",
        tag("summary.line", *cells),
        tag("div.body", content.body),
        id=anchor,
        style=style,
    )
