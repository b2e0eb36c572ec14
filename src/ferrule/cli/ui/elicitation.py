"""Putting an MCP server's question to the person at the terminal."""

import sys
from typing import TYPE_CHECKING, Any

from prompt_toolkit import PromptSession
from prompt_toolkit.output import create_output

from ferrule.cli.ui.terminal import note, one_line

if TYPE_CHECKING:
    from ferrule.mcp import Question


async def answer(question: "Question") -> dict[str, Any] | bool | None:
    """The fields filled in, True for a plain yes, or None to decline. Ctrl-C and Ctrl-D decline."""
    note(f"The server {one_line(question.server)} asks: {one_line(question.message)}", "bold cyan")
    if question.url:
        note(f"It wants you to open: {one_line(question.url)}", "cyan")
    schema = question.schema or {}
    session = PromptSession[str](output=create_output(sys.__stderr__), interrupt_exception=EOFError)
    try:
        if (await session.prompt_async("Go on? [y]es, [n]o: ")).strip().lower() not in ("y", "yes"):
            return None
        answers = {}
        for name, field in schema.get("properties", {}).items():
            is_required = name in schema.get("required", ()) and "default" not in field
            value = await session.prompt_async(_label(name, field))
            while is_required and not value:
                value = await session.prompt_async(_label(name, field))
            if value:
                answers[name] = [each.strip() for each in value.split(",")] if field.get("type") == "array" else value
        return answers or True
    except EOFError:
        return None


def _label(name: str, field: dict[str, Any]) -> str:
    item = field.get("items", field)
    alternatives = item.get("oneOf") or item.get("anyOf") or ()
    choices = item.get("enum") or [each.get("const") for each in alternatives]
    hints = [field.get("description"), " / ".join(map(str, choices)) or field.get("type")]
    if "default" in field:
        hints.append(f"default {field['default']}")
    hint = "; ".join(map(str, filter(None, hints)))
    return one_line(f"{field.get('title') or name} ({hint}):") + " "
