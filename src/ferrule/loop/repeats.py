"""Telling whether a call repeats one whose outcome is unknown, however the model spells it this time."""

import re
from collections.abc import Iterable
from typing import Any

import msgspec

from ferrule.core.messages import Attempt
from ferrule.core.schemas import Schema, alternatives
from ferrule.tools.tool import Tool

_DECIMAL = re.compile(r"-?\d+\.\d+")


def is_repeat(tool: Tool, arguments: str, unsure: Iterable[Attempt]) -> bool:
    earlier = [attempt for attempt in unsure if (attempt.source, attempt.name) == (tool.source, tool.name)]
    if not earlier:
        return False
    root = tool.parameters
    new, *old = (
        _plain(msgspec.json.decode(text), [root], root) for text in (arguments, *(a.arguments for a in earlier))
    )
    return new in old


def _plain(value: Any, schemas: list[Any], root: Schema) -> Any:
    """One form for 5, 5.0 and "5.00", for a default given or left out, and for a set in any order."""
    options = [option for schema in schemas for option in alternatives(schema, root)]
    if isinstance(value, list):
        items = [_plain(item, [option.get("items") for option in options], root) for item in value]
        return sorted(items, key=repr) if any(option.get("uniqueItems") for option in options) else items
    if isinstance(value, dict):
        fields = ((key, _field(key, item, options, root)) for key, item in sorted(value.items()))
        return {key: item for key, item in fields if item is not None}
    if type(value) is float and value.is_integer():
        value = int(value)
    text = str(value) if type(value) in (int, float) else value
    return text.rstrip("0").rstrip(".") if isinstance(text, str) and _DECIMAL.fullmatch(text) else text


def _field(key: str, value: Any, owners: list[Schema], root: Schema) -> Any:
    """`None` if it says no more than leaving the field out would."""
    schemas = [owner.get("properties", {}).get(key, owner.get("additionalProperties")) for owner in owners]
    plain = _plain(value, schemas, root)
    defaults = [option["default"] for schema in schemas for option in alternatives(schema, root) if "default" in option]
    is_default = any(plain == _plain(default, schemas, root) for default in defaults)
    return None if is_default or (not defaults and plain in ([], {})) else plain
