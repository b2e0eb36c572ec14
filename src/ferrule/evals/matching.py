"""Comparing the value that a case expects with one that a tool takes. A YAML case has only text."""

from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any

_WORDS = {True: ("true", "yes", "on"), False: ("false", "no", "off"), None: ("null", "none", "~", "")}
_ALL_VALUES: dict[str, list[bool | None]] = {"boolean": [True, False], "null": [None]}  # by type


def same(expected: Any, given: Any) -> bool:
    """The schema has settled the type of `given`, so `expected` is read as that type. Unlisted keys are free."""
    if isinstance(given, dict):
        return isinstance(expected, dict) and all(same(value, given.get(key)) for key, value in expected.items())
    if isinstance(given, list):
        return isinstance(expected, list) and len(expected) == len(given) and all(map(same, expected, given))
    text = str(expected)
    if given is None or isinstance(given, bool):
        return text.strip().lower() in _WORDS[given]
    if isinstance(given, str):  # YAML's `|` ends a text with a line break that nobody meant
        return isinstance(expected, str | int | float) and given in (text, text.strip() or text)
    number = _number(expected)
    return number is not None and number == _number(given)


def default(parameters: dict[str, Any], name: str) -> Any:
    """What an argument counts as when it is left out."""
    schema = parameters.get("properties", {}).get(name)
    return schema.get("default") if isinstance(schema, dict) else None


def possible(expected: Any, parameters: dict[str, Any], name: str) -> bool:
    """False if no valid call could match. Only choices, numbers and truth values are looked into."""
    left_out = name not in parameters.get("required", ()) and same(expected, default(parameters, name))
    return left_out or _fits(expected, parameters.get("properties", {}).get(name))


def _fits(expected: Any, schema: Any) -> bool:
    if not isinstance(schema, dict):
        return True
    if "anyOf" in schema:
        return any(_fits(expected, each) for each in schema["anyOf"])
    kind = schema.get("type")
    if choices := schema.get("enum") or _ALL_VALUES.get(str(kind)):
        return any(same(expected, choice) for choice in choices)
    return kind not in ("integer", "number") or _number(expected) is not None


def _number(value: Any) -> Decimal | None:
    with suppress(InvalidOperation):
        if (number := Decimal(str(value))).is_finite():
            return number
    return None
