"""Telling whether a call repeats one whose outcome is unknown, however the model spells it this time."""

import re
from collections.abc import Iterable
from typing import Any

import msgspec

from ferrule.core.messages import Attempt
from ferrule.core.schemas import Schema, alternatives
from ferrule.tools.tool import Tool

_DECIMAL = re.compile(r"-?\d+\.\d+")
_LEFT_OUT = object()


def is_repeat(tool: Tool, arguments: str, unsure: Iterable[Attempt]) -> bool:
    earlier = (attempt.arguments for attempt in unsure if (attempt.source, attempt.name) == (tool.source, tool.name))
    return any(_same_values(tool, arguments, text) or _same_json(tool.parameters, arguments, text) for text in earlier)


def _same_values(tool: Tool, one: str, other: str) -> bool:
    """Equal once converted, as two spellings of one date or one path are."""
    try:
        return tool.received(one) == tool.received(other)
    except Exception:  # the schema has changed since, or a value cannot be compared
        return False


def _same_json(root: Schema, *texts: str) -> bool:
    """For a tool that takes JSON, or whose defaults differ at every call."""
    one, other = (_plain(msgspec.json.decode(text), [root], root) for text in texts)
    return bool(one == other)


def _plain(value: Any, schemas: list[Any], root: Schema) -> Any:
    """One form for 5, 5.0 and "5.00", for a default given or left out, and for a set in any order."""
    options = [option for schema in schemas for option in alternatives(schema, root)]
    if isinstance(value, list):
        items = [_plain(item, [option.get("items") for option in options], root) for item in value]
        return sorted(items, key=repr) if any(option.get("uniqueItems") for option in options) else items
    if isinstance(value, dict):
        fields = ((key, _field(key, item, options, root)) for key, item in sorted(value.items()))
        return {key: item for key, item in fields if item is not _LEFT_OUT}
    if type(value) is float and value.is_integer():
        value = int(value)
    text = str(value) if type(value) in (int, float) else value
    return text.rstrip("0").rstrip(".") if isinstance(text, str) and _DECIMAL.fullmatch(text) else text


def _field(key: str, value: Any, owners: list[Schema], root: Schema) -> Any:
    schemas = [owner.get("properties", {}).get(key, owner.get("additionalProperties")) for owner in owners]
    defaults = [option["default"] for schema in schemas for option in alternatives(schema, root) if "default" in option]
    return _LEFT_OUT if value in (defaults or [None, [], {}]) else _plain(value, schemas, root)
