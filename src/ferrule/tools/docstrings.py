"""Splitting a docstring into the tool's description and its parameters' descriptions."""

import inspect
import re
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
_HEADINGS = {"google": "Args:\n", "numpy": "Parameters\n----------\n", "sphinx": ""}


def split(docstring: str | None) -> tuple[str, dict[str, str]]:
    text = inspect.cleandoc(docstring or "")
    for style, pattern in _SECTIONS.items():
        pieces = pattern.split(text)
        if len(pieces) > 1 and (described := _parse(style, "".join(pieces[1::2]))):
            return "\n\n".join(piece.strip() for piece in pieces[::2] if piece.strip()), described
    return text, {}


def _parse(style: str, section: str) -> dict[str, str]:
    from docstring_parser import ParseError

    try:
        parsed = _parser(style).parse(f"Summary.\n\n{_HEADINGS[style]}{section}")
    except ParseError:
        return {}
    return {
        name.strip(): " ".join(parameter.description.split())
        for parameter in parsed.params
        for name in parameter.arg_name.split(",")
        if parameter.description
    }


@cache
def _parser(style: str) -> Any:
    from docstring_parser import google, numpydoc, rest

    return {"google": google.GoogleParser(), "numpy": numpydoc.NumpydocParser(), "sphinx": rest}[style]
