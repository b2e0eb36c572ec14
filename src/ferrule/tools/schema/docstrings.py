"""Splitting a docstring into the tool's description and its parameters' descriptions."""

import inspect
import re
from collections.abc import Container
from functools import cache
from typing import Any

# Only the parameter sections are parsed. All else is the author's word to the model and stays as written.
# Patterns are compiled on first use, by `re`'s own cache.
_SECTIONS = {
    "google": r"(?m)^(?:Args|Arguments|Parameters|Params|Keyword Arg(?:ument)?s):[ \t]*\n((?:\n*[ \t]+\S.*\n?)+)",
    "numpy": (
        r"(?m)^(?:Other )?Parameters\n-{3,}[ \t]*\n"
        r"((?:(?!.+\n-{3,})(?:\n*[ \t]+\S.*|\n*\S+(?:, \S+)* ?:.*|[\w*]+$)\n?)+)"
    ),
    "sphinx": r"(?m)((?:^:(?:param|parameter|arg|argument|key|keyword|type) .*\n?(?:\n*[ \t]+\S.*\n?)*)+)",
}
_FLUSH_ARGS = r"(?:Args|Arguments|Parameters):\n\S"
_SPHINX_TYPE = r"(?m)^(:(?!type)\w+ )[^:\n]+ (?=\w+:)"
_GOOGLE_TYPE = r"(?m)^([ \t]+\S+) \([^\n]*?\)(?=:)"
_HEADINGS = {"google": "Args:\n", "numpy": "Parameters\n----------\n", "sphinx": ""}


def split(docstring: str | None, names: Container[str]) -> tuple[str, dict[str, str]]:
    """An entry that describes none of `names` stays in the description."""
    text = inspect.cleandoc(docstring or "")
    if re.match(_FLUSH_ARGS, text):  # a heading on the first line has lost its entries' indent
        text = text.replace("\n", "\n    ")
    for style, pattern in _SECTIONS.items():
        pieces = re.split(pattern, text)
        if len(pieces) > 1 and (entries := _parse(style, "".join(pieces[1::2]))):
            described, strays = _match(entries, names)
            return "\n\n".join(piece.strip() for piece in [*pieces[::2], *strays] if piece.strip()), described
    return text, {}


def _parse(style: str, section: str) -> list[tuple[str, str]]:
    from docstring_parser import ParseError

    if style == "sphinx":
        section = re.sub(_SPHINX_TYPE, r"\1", section)  # the parser takes no space in a type
    elif style == "google":
        section = re.sub(_GOOGLE_TYPE, r"\1", section)  # nor a colon
    try:
        parsed = _parser(style).parse(f"Summary.\n\n{_HEADINGS[style]}{section}")
    except ParseError:
        return []
    return [(entry.arg_name, " ".join(text.split())) for entry in parsed.params if (text := _description(entry))]


def _description(entry: Any) -> str:
    """NumPy's style gives the choices in the type's place, as in `{"slow", "fast"}`."""
    choices = entry.type_name if (entry.type_name or "").startswith("{") else ""
    return f"{entry.description or ''} {choices}".strip()


def _match(entries: list[tuple[str, str]], names: Container[str]) -> tuple[dict[str, str], list[str]]:
    described, strays = dict[str, str](), []
    for label, text in entries:
        meant = [name for part in label.partition("(")[0].split(",") if (name := part.strip("-*`\\ ")) in names]
        described |= dict.fromkeys(meant, text)
        if not meant:
            strays.append(f"{label}: {text}")
    return described, strays


@cache
def _parser(style: str) -> Any:
    from docstring_parser import google, numpydoc, rest

    if style == "sphinx":
        return rest
    return google.GoogleParser() if style == "google" else numpydoc.NumpydocParser()
