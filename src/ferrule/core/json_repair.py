"""Reading the JSON that models write. Only a fault with one possible meaning is repaired."""

import json
import re
from typing import Any

import msgspec

MAX_SIZE = 2_000_000  # characters
MAX_DEPTH = 64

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
# Most arguments are short, whole and flat, and need none of the other checks.
_SHORT = 1000
_decode_flat = msgspec.json.Decoder(dict[str, str | int | float | bool | None]).decode
_TOO_DEEP = f"the JSON is nested more than {MAX_DEPTH} levels deep"


class Unreadable(ValueError):
    """The text is refused. The message is a clause, for the caller to put in a sentence."""


class _Malformed(Unreadable):
    """A repair may yet help."""


def read_object(text: str) -> tuple[dict[str, Any], list[str]]:
    """Return the JSON object in `text` and the repairs that it took."""
    if len(text) < _SHORT:
        try:
            flat = _decode_flat(text)
            if text.count(":") == len(flat):  # so no key is repeated
                return flat, []
        except (msgspec.MsgspecError, UnicodeError):
            pass
    repairs: list[str] = []
    value = read_among_words(text, repairs) if text and not text.isspace() else None
    while isinstance(value, str) and value.lstrip().startswith(("{", '"', "```")):
        repairs.append("decoded JSON that was encoded twice")
        value = read_value(value, repairs)
    if value is None:
        return {}, [*repairs, "took no arguments as {}"]
    if not isinstance(value, dict):
        raise Unreadable(f"expected a JSON object of named values, got {kind(value)}")
    return value, repairs


def read_value(text: str, repairs: list[str]) -> Any:
    """Return any JSON value, noting the repairs in `repairs`."""
    if len(text) > MAX_SIZE:
        raise Unreadable(f"the JSON is too large: {len(text):,} characters, and the limit is {MAX_SIZE:,}")
    try:
        return _decode(text)
    except _Malformed:
        if fenced := _FENCE.fullmatch(text.strip()):
            repairs.append("removed a code fence")
            text = fenced[1]
        return _decode(_repaired(text, repairs))


def read_among_words(text: str, repairs: list[str]) -> Any:
    """As `read_value`, but there may be a sentence before or after the value."""
    direct: list[str] = []
    try:
        value = read_value(text, direct)
    except _Malformed as error:
        inner = _only_value(text)
        if inner is None:
            raise
        direct = ["removed the words around the JSON"]
        try:
            value = read_value(inner, direct)
        except _Malformed:
            raise error from None
    repairs += direct
    return value


def _only_value(text: str) -> str | None:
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


def _repaired(text: str, repairs: list[str]) -> str:
    """JSON for text that has trailing commas, raw line breaks in strings, or Python's literals."""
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
        raise _Malformed("not valid JSON (in single quotes, \\/ has two meanings)")
    return {"\\'": "'", '"': '\\"'}.get(escape, escape)


def kind(value: Any) -> str:
    """A value's JSON type."""
    names = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}
    return names.get(type(value), "null")


def check_depth(value: Any) -> None:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        nested = [item for item in level if isinstance(item, dict | list)]
        if not nested:
            return
        level = [child for item in nested for child in (item.values() if isinstance(item, dict) else item)]
    raise Unreadable(_TOO_DEEP)


def _decode(text: str) -> Any:
    try:
        value = msgspec.json.decode(text)
    except RecursionError:
        raise Unreadable(_TOO_DEEP) from None
    except (msgspec.MsgspecError, UnicodeError) as error:
        raise _Malformed(f"not valid JSON ({str(error).removeprefix('JSON is malformed: ')})") from None
    objects = text.count("{")
    if objects + text.count("[") > MAX_DEPTH:
        check_depth(value)
    # msgspec keeps the last of a repeated key. There is none if the object has a key for every colon.
    if objects and not (type(value) is dict and text.count(":") == len(value)):
        _FIND_REPEATS.decode(text)
    return value


def _refuse_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    seen: dict[str, Any] = {}
    for key, value in pairs:
        # Compared as JSON, since to Python `true` equals 1.
        if key in seen and json.dumps(seen[key], sort_keys=True) != json.dumps(value, sort_keys=True):
            raise Unreadable(f"the key {key[:80]!r} is given twice, with different values")
        seen[key] = value
    return seen


_FIND_REPEATS = json.JSONDecoder(object_pairs_hook=_refuse_repeats)
