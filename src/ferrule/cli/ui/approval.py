"""Asking a person about a call. They see all of it, and nothing in it can pass for the question."""

import json
import re
import sys
from collections.abc import Iterator
from contextlib import suppress

from rich.cells import chop_cells
from rich.console import Console
from rich.text import Text

from ferrule.cli.ui.terminal import err, one_line, spelled
from ferrule.core.entries import CHILD_CALL
from ferrule.core.events import Pending
from ferrule.core.text import is_visible

_PLAIN_KEY = re.compile(r"[\w-]{1,40}", re.ASCII)
_Grant = tuple[str, str, str]  # a call's name, reason and arguments


def describe(call: Pending, width: int) -> list[Text]:
    """The whole call as rows that fit `width`. Each row of it starts with a margin that its text cannot make."""
    rows = list(_rows(f"{call.name} needs approval", "╭ ", width, "bold yellow"))
    if call.reason:
        rows += _rows(call.reason, "│ ", width, "yellow")
    for key, value in call.arguments.items():
        rows += _rows(f"{key if _PLAIN_KEY.fullmatch(key) else json.dumps(key)}:", "│ ", width, "dim")
        text = value if isinstance(value, str) and value else json.dumps(value, indent=2, ensure_ascii=False)
        for line in text.split("\n"):
            rows += _rows(line, "│ ┆ ", width, "bold")
    return rows


def _rows(line: str, margin: str, width: int, style: str) -> Iterator[Text]:
    visible = "".join(c if is_visible(c) else spelled(c) for c in line)
    for piece in chop_cells(visible, max(width - 5, 10)) or [""]:
        yield Text.assemble((margin, "yellow"), (piece, style))
        margin = "│ ↪ "


def show(call: Pending, console: Console) -> None:
    for row in describe(call, console.width):
        console.print(row, soft_wrap=True)
    console.print(f"╰ id {one_line(call.id)}", style="yellow", soft_wrap=True)


class Approver:
    """Remembers what was allowed "always", until the program ends. An `unconfined` command is asked about each time."""

    def __init__(self, always: bool = True, unconfined: bool = False) -> None:
        self._always = always
        self._unconfined = unconfined
        self._allowed: list[_Grant] = []

    def decide(self, calls: list[Pending]) -> tuple[list[str], dict[str, str | None]]:
        """The ids approved, and those denied with their reasons. Raises `EOFError` if nobody answers."""
        approved, denied = [], dict[str, str | None]()
        for call in calls:
            grant = self._grant(call)
            if grant in self._allowed:
                approved.append(call.id)
                continue
            answer, reason = _ask(call, always=grant is not None)
            if grant and answer == "always":
                self._allowed.append(grant)
            if answer == "no":
                denied[call.id] = reason or _read("Why not? (Enter to give no reason) ")
            else:
                approved.append(call.id)
        return approved, denied

    def _grant(self, call: Pending) -> _Grant | None:
        """What a later call must equal to be covered by "always". None where that is not on offer."""
        if not self._always or CHILD_CALL in call.id:  # a child's tool may only share the name
            return None
        arguments = dict(call.arguments)
        if call.name == "run_command":
            if self._unconfined:
                return None
            arguments.pop("timeout", None)
        return call.name, call.reason, json.dumps(arguments, sort_keys=True)


def _ask(call: Pending, always: bool) -> tuple[str, str]:
    """A call taller than the screen comes a page at a time, so that no part can scroll by unseen."""
    console = err()
    rows, page = describe(call, console.width), max(console.height - 3, 3)
    for start in range(0, len(rows), page):
        for row in rows[start : start + page]:
            console.print(row, soft_wrap=True)
        if (left := len(rows) - start - page) > 0:
            answer = _choose(f"├ {left:,} more lines. Enter to see them, [n]o: ", ["", "no"])
            if answer[0] == "no":
                return answer
    if not always:
        return _choose("╰ Allow? [y]es, [n]o: ", ["yes", "no"])
    what = "command" if call.name == "run_command" else "exact call"
    return _choose(f"╰ Allow? [y]es, [n]o, [a]lways for this {what}: ", ["yes", "no", "always"])


def _choose(question: str, choices: list[str]) -> tuple[str, str]:
    """Only "no" may have more after it, its reason: "yes, but only the first" is not a yes."""
    while True:
        word, _, rest = _read(question).partition(" ")
        for choice in choices:
            if word.lower().rstrip(",:.") in (choice, choice[:1]) and (choice == "no" or not rest):
                return choice, rest.strip()


def _read(question: str) -> str:
    with suppress(ImportError):  # keys pressed before the question was shown are no answer to it
        import termios

        termios.tcflush(sys.stdin, termios.TCIFLUSH)
    try:
        err().print(question, style="bold yellow", end="", soft_wrap=True)
        if line := sys.stdin.readline():
            return line.strip()
        raise EOFError
    except (EOFError, KeyboardInterrupt):
        err().print()
        raise
