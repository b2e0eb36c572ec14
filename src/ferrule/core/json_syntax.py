"""Mending text that is nearly JSON, and finding the JSON among other words."""

import json
import re

# Strings are matched so that what is inside them is passed over. The closing quote is optional, which keeps
# the scan linear on cut-off text.
_REPAIRABLE = re.compile(
    r"""(?:"(?:[^"\\]++|\\.)*+"?|'(?:[^'\\]++|\\.)*+(?P<closed>')?)|[,()\[\]{}]|\b(?:True|False|None)\b""",
    re.DOTALL,
)
_PYTHON = {"True": "true", "False": "false", "None": "null"}
_PYTHON_NOTE = "read Python's literals as JSON"
_ESCAPE_OR_QUOTE = re.compile(r'\\(?:x[0-9a-f]{2}|U000[0-9a-f]{5}|U0010[0-9a-f]{4}|.)|"', re.DOTALL)
_CONTROL_ESCAPES = {"\\b", "\\f", "\\n", "\\r", "\\t"}
_CONTROL = re.compile(r"[\x00-\x1f]")
_IN_BRACKETS = re.compile(r"\[[^\[\]]*+\]")
_FENCE = re.compile(r"```[A-Za-z0-9]*+(.*)```", re.DOTALL)


def unfenced(text: str) -> str | None:
    """What is inside a code fence, if the text is one."""
    fenced = _FENCE.fullmatch(text.strip())
    return fenced[1] if fenced else None


def only_value(text: str) -> str | None:
    """The one fenced block, object or array, unless what is around it may be part of it or of another value."""
    span = _value_span(text)
    if not span:
        return None
    start, end = span
    before, inner, after = text[:start].rstrip(), text[start:end], text[end:].lstrip()
    if any(_is_open(words) or re.search(r"""[{}]|["']\s*+:""", words) for words in (before, after)):
        return None
    is_one_of_several = after.startswith(",") or (before.endswith(",") and not before[-2:-1].isalpha())
    if is_one_of_several or before.endswith("=") or not inner.strip("{} \n"):
        return None
    return inner


def _value_span(text: str) -> tuple[int, int] | None:
    brace, fence = text.find("{"), text.find("```")
    if text.count("```") > 1 and not 0 <= brace < fence:
        return fence, text.rfind("```") + 3
    if brace >= 0 and not _is_open(text[:brace]):
        return brace, text.rfind("}") + 1
    start, end = text.find("["), text.rfind("]") + 1
    before, after = text[:start].rstrip(" "), text[end:].lstrip(" \r")
    is_set_apart = before.endswith((":", "\n")) if before else after.startswith("\n")  # unlike a footnote
    return (start, end) if start >= 0 and is_set_apart else None


def _is_open(words: str) -> bool:
    """Whether they hold a square bracket that is not one of a pair."""
    rest = _IN_BRACKETS.sub("", words)
    return "[" in rest or "]" in rest


def repaired(text: str, repairs: list[str]) -> str:
    """JSON for text that has trailing commas, raw line breaks in strings, or Python's literals. Raises `ValueError`."""
    notes: dict[str, None] = {}
    opened: list[tuple[str, int]] = []  # each open bracket, and where it is in `pieces`
    with_comma: set[int] = set()
    pieces: list[str] = []
    position = 0
    for match in _REPAIRABLE.finditer(text):
        token, gap = match[0], text[position : match.start()].strip(" \t\r\n")
        pieces.append(text[position : match.start()])
        position = match.end()
        if token in "([{":
            opened.append((token, len(pieces)))
        elif token == "," and opened:
            with_comma.add(opened[-1][1])
        elif token in ")]}" and opened:
            opener, start = opened.pop()
            if not gap and pieces[-2] == ",":
                notes["removed a trailing comma"] = None
                pieces[-2] = ""
            is_empty = not gap and start == len(pieces) - 2
            if opener + token == "()" and (is_empty or start in with_comma):  # (5) is no tuple
                notes[_PYTHON_NOTE] = None
                pieces[start], token = "[", "]"
        else:
            token = _repaired_scalar(token, bool(match["closed"]), notes)
        pieces.append(token)
    repairs += notes
    return "".join(pieces) + text[position:]


def _repaired_scalar(token: str, single_quoted: bool, notes: dict[str, None]) -> str:
    if single_quoted or token in _PYTHON:
        notes[_PYTHON_NOTE] = None
        token = _double_quoted(token) if single_quoted else _PYTHON[token]
    if not _CONTROL.search(token):
        return token
    escapes = set(_ESCAPE_OR_QUOTE.findall(token))
    if any(escape[-1] < " " for escape in escapes) or ("\n" in token and escapes & _CONTROL_ESCAPES):
        return token  # where line breaks are not escaped, a backslash may not be either
    notes["escaped a line break or a tab in a string"] = None
    return _CONTROL.sub(lambda control: f"\\u{ord(control[0]):04x}", token)


def _double_quoted(string: str) -> str:
    return '"' + _ESCAPE_OR_QUOTE.sub(_json_escape, string[1:-1]) + '"'


def _json_escape(found: re.Match[str]) -> str:
    """An escape that `repr` would not write stays as it is, so that one in a Windows path is refused."""
    escape = found[0]
    if len(escape) > 2 and not (character := chr(int(escape[2:], 16))).isprintable():
        return json.dumps(character)[1:-1]
    if escape == "\\/":
        raise ValueError("not valid JSON (in single quotes, \\/ has two meanings)")
    return {"\\'": "'", '"': '\\"'}.get(escape, escape)
