"""Asking a person about a call. They see all of it, and nothing in it can pass for the question."""

import json
import re
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

from rich.cells import chop_cells
from rich.console import Console
from rich.text import Text

from ferrule.cli.ui.terminal import err, escaped, note, one_line, read_line
from ferrule.core.events import Pending
from ferrule.core.text import is_visible
from ferrule.settings import Approvals, Offer
from ferrule.settings.approvals import in_words

_PLAIN_KEY = re.compile(r"[\w-]{1,40}", re.ASCII)


def describe(call: Pending, width: int) -> list[Text]:
    """The whole call as rows that fit `width`. Each row of it starts with a margin that its text cannot make."""
    name = f"{call.source}: {call.name}" if call.source else call.name
    return _frame(f"{name} needs approval", call.reason, call.arguments, width)


def _frame(title: str, reason: str, fields: Mapping[str, Any], width: int) -> list[Text]:
    rows = list(_rows(title, "╭ ", width, "bold yellow"))
    if reason:
        rows += _rows(reason, "│ ", width, "yellow", by_words=True)
    for key, value in fields.items():
        rows += _rows(f"{key if _PLAIN_KEY.fullmatch(key) else json.dumps(key)}:", "│ ", width, "dim")
        text = value if isinstance(value, str) and value else _as_json(value)
        for line in text.split("\n"):
            rows += _rows(line, "│ ┆ ", width, "bold")
    return rows


def _as_json(value: Any) -> str:
    line = json.dumps(value, ensure_ascii=False)
    return line if len(line) <= 60 else json.dumps(value, indent=2, ensure_ascii=False)


def _rows(line: str, margin: str, width: int, style: str, by_words: bool = False) -> Iterator[Text]:
    visible = "".join(c if is_visible(c) else escaped(c) for c in line)
    room = max(width - 5, 10)
    parts = textwrap.wrap(visible, room, break_on_hyphens=False) if by_words else [visible]
    pieces = [piece for part in parts for piece in chop_cells(part, room)]
    for piece in pieces or [""]:
        yield Text.assemble((margin, "yellow"), (piece, style))
        margin = "│ ↪ "


def show(call: Pending, console: Console) -> None:
    for row in describe(call, console.width):
        console.print(row, soft_wrap=True)
    console.print(f"╰ id {one_line(call.id)}", style="yellow", soft_wrap=True)


def decide(calls: list[Pending], approvals: Approvals | None = None) -> tuple[list[str], dict[str, str | None]]:
    """The ids approved, and those denied with their reasons. Raises `EOFError` if nobody answers."""
    approved = []
    denied: dict[str, str | None] = {}
    offers = [approvals.offer(call) if approvals else None for call in calls]  # before any answer changes them
    granted = []  # to earlier ones of these calls
    for call, offer in zip(calls, offers, strict=True):
        if (offer, call.reason) in granted or (approvals and approvals.covers(call)):
            approved.append(call.id)
            continue
        answer, reason = _ask(call, offer)
        if answer == "no":
            denied[call.id] = reason or read_line("Why not? (Enter to give no reason) ")
            continue
        approved.append(call.id)
        if approvals and offer and answer != "yes":
            rule = offer.hints if answer == "hints" and offer.hints else offer.rule
            approvals.add(rule, save=answer in ("save", "hints"))
            granted.append((offer, call.reason))
    return approved, denied


def confirm(title: str, reason: str, fields: Mapping[str, Any], question: str) -> bool:
    """A question in the frame of an approval."""
    rows = _frame(title, reason, fields, err().width)
    answer, _ = _page(rows, f"{question} [y]es, [n]o", ["yes", "no"])
    return answer == "yes"


def _ask(call: Pending, offer: Offer | None) -> tuple[str, str]:
    width = err().width
    rows = describe(call, width)
    choices = {"yes": "[y]es", "no": "[n]o"}
    if offer and not offer.can_be_saved:
        choices["always"] = "[a]lways for this exact call"
    elif offer:
        rows += _rows(f"Always means {in_words(offer.rule)}.", "├ ", width, "dim", by_words=True)
        choices |= {"always": "[a]lways for now", "save": "[s]ave for this project"}
        if offer.hints:
            rows += _rows(f"Hints saves {in_words(offer.hints)}.", "├ ", width, "dim", by_words=True)
            choices["hints"] = "[h]ints"
    return _page(rows, f"Allow? {', '.join(choices.values())}", list(choices))


def _page(rows: list[Text], question: str, choices: list[str]) -> tuple[str, str]:
    """What is taller than the screen comes a page at a time, so that no part can scroll by unseen."""
    console = err()
    page = max(console.height - 3, 3)
    for start in range(0, len(rows), page):
        for row in rows[start : start + page]:
            console.print(row, soft_wrap=True)
        if (left := len(rows) - start - page) > 0:
            answer, reason = _choose(f"├ {left:,} more lines. Enter to see them, [n]o: ", ["", "no"])
            if answer == "no":
                return answer, reason
    return _choose(f"╰ {question}: ", choices)


def _choose(question: str, choices: list[str]) -> tuple[str, str]:
    """The choice and a reason. Only "no" takes a reason, since "yes, but only the first" is not a yes."""
    while True:
        word, _, rest = read_line(question).partition(" ")
        for choice in choices:
            if word.lower().rstrip(",:.") in (choice, choice[:1]) and (choice == "no" or not rest):
                return choice, rest.strip()
        if word.startswith(("/", "!")):
            note("  Commands do not work here. Answer first, or press Esc to leave it for later.")
        elif word and "yes" in choices:
            note('  Answer with one letter. To give the model a reason, put "n" before it.')
