"""Reading the JSON that models write. Only a fault with one possible meaning is repaired."""

import json
from typing import Any

import msgspec

MAX_SIZE = 2_000_000  # characters
MAX_DEPTH = 64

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
        return _decode(_repaired(text, repairs))


def read_among_words(text: str, repairs: list[str]) -> Any:
    """As `read_value`, but there may be a sentence before or after the value."""
    direct: list[str] = []
    try:
        value = read_value(text, direct)
    except _Malformed as error:
        from ferrule.core.json_syntax import only_value

        inner = only_value(text)
        if inner is None:
            raise
        direct = ["removed the words around the JSON"]
        try:
            value = read_value(inner, direct)
        except _Malformed:
            raise error from None
    repairs += direct
    return value


def _repaired(text: str, repairs: list[str]) -> str:
    from ferrule.core.json_syntax import repaired, unfenced

    if (inner := unfenced(text)) is not None:
        repairs.append("removed a code fence")
        text = inner
    try:
        return repaired(text, repairs)
    except ValueError as error:
        raise _Malformed(error) from None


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
