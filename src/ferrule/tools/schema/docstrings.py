"""Splitting a docstring into the tool's description and its parameters' descriptions."""

import inspect
import re
from collections.abc import Container
from functools import cache
from typing import Any

# Only the parameter sections are parsed. All else is the author's word to the model and stays as written.
_SECTIONS = {
    "google": re.compile(
        r"^(?:Args|Arguments|Parameters|Params|Keyword Arg(?:ument)?s):[ \t]*\n((?:\n*[ \t]+\S.*\n?)+)", re.MULTILINE
    ),
    "numpy": re.compile(
        r"^(?:Other )?Parameters\n-{3,}[ \t]*\n((?:(?!.+\n-{3,})(?:\n*[ \t]+\S.*|\n*\S+(?:, \S+)* ?:.*|[\w*]+$)\n?)+)",
        re.MULTILINE,
    ),
    "sphinx": re.compile(
        r"((?:^:(?:param|parameter|arg|argument|key|keyword|type) .*\n?(?:\n*[ \t]+\S.*\n?)*)+)", re.MULTILINE
    ),
}
_FLUSH_ARGS = re.compile(r"(?:Args|Arguments|Parameters):\n\S")
_SPHINX_TYPE = re.compile(r"^(:(?!type)\w+ )[^:\n]+ (?=\w+:)", re.MULTILINE)
_GOOGLE_TYPE = re.compile(r"^([ \t]+\S+) \([^\n]*?\)(?=:)", re.MULTILINE)
_HEADINGS = {"google": "Args:\n", "numpy": "Parameters\n----------\n", "sphinx": ""}


def split(docstring: str | None, names: Container[str]) -> tuple[str, dict[str, str]]:
    """An entry that describes none of `names` stays in the description."""
    text = inspect.cleandoc(docstring or "")
    if _FLUSH_ARGS.match(text):  # a heading on the first line has lost its entries' indent
        text = text.replace("\n", "\n    ")
    for style, pattern in _SECTIONS.items():
        pieces = pattern.split(text)
        if len(pieces) > 1 and (entries := _parse(style, "".join(pieces[1::2]))):
            described, strays = _match(entries, names)
            return "\n\n".join(piece.strip() for piece in [*pieces[::2], *strays] if piece.strip()), described
    return text, {}


def _parse(style: str, section: str) -> list[tuple[str, str]]:
    from docstring_parser import ParseError

    if style == "sphinx":
        section = _SPHINX_TYPE.sub(r"\1", section)  # the parser takes no space in a type
    elif style == "google":
        section = _GOOGLE_TYPE.sub(r"\1", section)  # nor a colon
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

    return {"google": google.GoogleParser(), "numpy": numpydoc.NumpydocParser(), "sphinx": rest}[style]
