"""How a call, a result, a diff and the usage look in a terminal."""

import json
import shlex
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from rich.text import Text

from ferrule.cli.ui.terminal import one_line, safe
from ferrule.core.events import Pending
from ferrule.core.messages import ToolResult
from ferrule.core.text import count
from ferrule.core.usage import Totals

if TYPE_CHECKING:
    from ferrule.workspace import Change

_MARKS = {"ok": ("✓", "green"), "error": ("✗", "red")}
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}
_HEAD, _TAIL = 3, 3  # lines of a long result
_LINE_SIZE = 1000  # characters
_DIFF_LINES = 60
_PATHS = 5


def call_line(name: str, arguments: dict[str, Any] | str, whole: bool = False, source: str = "") -> Text:
    if not isinstance(arguments, str):
        arguments = " ".join(f"{key}={_value(value, None if whole else 60)}" for key, value in arguments.items())
    place = f"{one_line(source, 40)}: " if source else ""
    rest = f" {one_line(arguments, None if whole else 400)}"
    return Text.assemble((f"● {place}", "cyan"), (one_line(name, 80), "bold"), rest)


def _value(value: Any, size: int | None) -> str:
    return one_line(json.dumps(value, ensure_ascii=False), size)


def has_failed(result: ToolResult) -> bool:
    """A command that fails has still run, so its status is "ok"."""
    return result.status == "ok" and isinstance(result.data, dict) and bool(result.data.get("exit_code"))


def result_lines(result: ToolResult, whole: bool = False) -> list[Text]:
    lines = result.text.strip("\n").replace("\r\n", "\n").split("\n")
    if not whole and len(lines) > _HEAD + _TAIL + 1:
        lines[_HEAD:-_TAIL] = [f"… {count(len(lines) - _HEAD - _TAIL, 'more line')}"]
    mark, colour = _MARKS.get("error" if has_failed(result) else result.status, ("!", "yellow"))
    style = "dim" if result.status == "ok" else colour
    first, *rest = (safe(line if whole else line[:_LINE_SIZE]).expandtabs(4) for line in lines)
    return [Text.assemble((f"  {mark} ", colour), (first, style)), *(Text(f"    {line}", style) for line in rest)]


def diff_lines(diff: str, whole: bool = False, in_chat: bool = False) -> list[Text]:
    lines = safe(diff).splitlines()
    if not whole and len(lines) > _DIFF_LINES:
        command = "/diff" if in_chat else "ferrule undo --dry-run"
        lines[_DIFF_LINES:] = [f"… {count(len(lines) - _DIFF_LINES, 'more line')}: {command}"]
    return [Text(line, _DIFF_STYLES.get(line[:1], "dim")) for line in lines]


def paths(changes: "Iterable[Change]") -> str:
    found = list(dict.fromkeys(file.path for change in changes for file in change.files))
    listed = ", ".join(found[:_PATHS])
    return f"{listed} and {count(len(found) - _PATHS, 'more file')}" if len(found) > _PATHS else listed


def command_for(verb: str, thread: str, store: str | None, *calls: str) -> str:
    """A command to copy. A model chooses a call's id, so that may not become an option or a second command."""
    names = [thread, *calls]
    if any(name.startswith("-") for name in names):
        return _to_copy("threads", verb, *_store_option(store), "--", *names)
    return _to_copy("threads", verb, *names, *_store_option(store))


def chat_command(thread: str, store: str | None) -> str:
    """Not --continue, which would find the thread of another chat in the folder if that one spoke last."""
    return _to_copy("chat", "--thread", thread, *_store_option(store))


def _store_option(store: str | None) -> list[str]:
    if not store:
        return []
    may_hold_password = "://" in store or "=" in store
    return ["--store", "URL" if may_hold_password else store]


def _to_copy(*words: str) -> str:
    return safe(shlex.join(["ferrule", *words])).replace("\n", "\\n")


def next_steps(thread: str, status: str, waiting: list[Pending], store: str | None) -> list[str]:
    steps = []
    if waiting:
        steps.append(f"To approve: {command_for('approve', thread, store, *(ask.id for ask in waiting))}")
        steps.append(f"To deny:    {command_for('deny', thread, store)}")
    if status not in ("done", "running"):
        steps.append(f"To go on:   {command_for('resume', thread, store)}")
    return steps


def usage_line(usage: Totals, *, with_cost: bool = True) -> str:
    parts = [count(usage.requests, "request")]
    if usage.total_tokens:
        cached = f" ({usage.cache_read_tokens:,} cached)" if usage.cache_read_tokens else ""
        parts.append(f"{usage.input_tokens:,} tokens in{cached}, {usage.output_tokens:,} out")
    if usage.total_tokens and with_cost:
        parts.append("cost unknown" if usage.cost is None else f"${usage.cost:,.4f}")
    return " · ".join(parts)
