"""Finding the attempts in doubt that a call would repeat, however the model spells it this time."""

import dataclasses
import re
from collections.abc import Hashable, Mapping
from contextlib import suppress
from typing import Any

import msgspec

from ferrule.core.canonical import canonical_json
from ferrule.core.doubts import Doubts
from ferrule.core.entries import Started
from ferrule.core.schemas import Schema, alternatives
from ferrule.tools.tool import Tool

_DECIMAL = re.compile(r"-?\d+\.\d+")
_LEFT_OUT = object()


class RetryGuard:
    """One for a run and all the runs under it. Each attempt is read once for each tool that asks about it."""

    def __init__(self, doubts: Doubts) -> None:
        self._doubts = doubts
        self._indexes: dict[Tool, _Index] = {}

    def same_as(self, tool: Tool, arguments: str) -> list[Started]:
        if not (attempts := self._doubts.attempts.get(tool.name)):
            return []
        index = self._indexes.get(tool)
        if not index or index.attempts is not attempts:
            index = self._indexes[tool] = _Index(tool, attempts)
        return index.find(arguments)


class _Index:
    def __init__(self, tool: Tool, attempts: list[Started]) -> None:
        self.attempts = attempts
        self._tool = tool
        self._read = 0
        self._by_form: dict[Hashable, list[Started]] = {}

    def find(self, arguments: str) -> list[Started]:
        for attempt in self.attempts[self._read :]:
            if _may_be_of(self._tool, attempt):
                for form in _forms(self._tool, attempt.arguments):
                    self._by_form.setdefault(form, []).append(attempt)
        self._read = len(self.attempts)
        return [attempt for form in _forms(self._tool, arguments) for attempt in self._by_form.get(form, ())]


def _may_be_of(tool: Tool, attempt: Started) -> bool:
    """Looser than a resume's test: renaming a server, or moving it, must not lift the guard."""
    if attempt.origin and tool.origin:
        return attempt.origin == tool.origin or (bool(tool.source) and attempt.source == tool.source)
    return attempt.source == tool.source


def _forms(tool: Tool, arguments: str) -> list[Hashable]:
    """Two calls are the same if they share a form: as JSON, or as the values that the function would get."""
    forms: list[Hashable] = [canonical_json(_plain(msgspec.json.decode(arguments), [tool.parameters], tool.parameters))]
    with suppress(Exception):  # the schema has changed since, or a validator failed
        forms.append(_frozen(tool.received(arguments)))  # in which two spellings of one date or one path are equal
    return forms


def _frozen(value: Any) -> Hashable:
    if isinstance(value, Mapping):
        return frozenset((key, _frozen(item)) for key, item in value.items())
    if isinstance(value, set | frozenset):
        return frozenset(value)
    if isinstance(value, list | tuple):
        return tuple(map(_frozen, value))
    if isinstance(value, msgspec.Struct):
        return type(value).__name__, _frozen(msgspec.structs.asdict(value))
    if dataclasses.is_dataclass(value):
        return type(value).__name__, tuple(_frozen(getattr(value, field.name)) for field in dataclasses.fields(value))
    if hasattr(type(value), "model_fields"):  # pydantic
        return type(value).__name__, _frozen(dict(value))
    if isinstance(value, bool):  # which would equal 1 or 0
        return bool, value
    return value if isinstance(value, Hashable) else repr(value)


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
