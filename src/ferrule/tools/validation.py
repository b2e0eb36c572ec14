"""Checking arguments against the schema that the model saw, and saying what is wrong with them."""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from itertools import islice
from typing import Any

import jsonschema_rs
import msgspec
from jsonschema_rs import ValidationError

from ferrule.core import json_repair
from ferrule.core.errors import ToolError
from ferrule.core.schemas import Schema, pointed_to, walk
from ferrule.core.text import clip

_ROUNDS = 8  # one repair can uncover another: an object in a string, holding "5"
_SHOWN = 8
_DATES = ("date", "date-time")
_HOPELESS = 100  # faults with no repair, after which the rest are not looked at


class Checker:
    """Raises `ValueError` if the schema is invalid or refers to another document."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        # The dialect is ignored: servers name ones that do not exist, or that their schema does not follow.
        schema = {keyword: value for keyword, value in schema.items() if keyword != "$schema"}
        named = (node["format"] for node in walk(schema) if isinstance(node.get("format"), str))
        formats = {name: _is_not_a_number if name in _DATES else lambda _: True for name in named}
        try:
            self._validator: Any = jsonschema_rs.Draft202012Validator(
                schema, offline=True, formats=formats, validate_formats=True
            )
        except ValueError as error:
            self._validator = _older_validator(schema, error)

    def check(self, arguments: dict[str, Any], repairs: list[str]) -> None:
        """Mend `arguments` in place, noting how in `repairs`, or raise `ToolError` with one line a fault."""
        if self._validator.is_valid(arguments):
            return
        for _ in range(_ROUNDS):
            notes, faults = self._repair_all(arguments)
            if not notes or len(faults) >= _HOPELESS:
                break
            repairs += notes[:_SHOWN]
            json_repair.check_depth(arguments)
            if self._validator.is_valid(arguments):
                return
        else:
            faults = list(islice(_faults(self._validator.iter_errors(arguments)), _SHOWN))
        lines = (line for fault in faults for line in self._explain(fault))
        raise ToolError("\n".join(f"- {line}" for line in islice(lines, _SHOWN)))

    def _repair_all(self, arguments: dict[str, Any]) -> tuple[list[str], list[ValidationError]]:
        notes, left = [], list[ValidationError]()
        for fault in _faults(self._validator.iter_errors(arguments)):
            if note := self._repair(arguments, fault):
                notes.append(note)
            elif len(left) < _HOPELESS:
                left.append(fault)
            else:
                break
        return notes, left

    def _repair(self, arguments: dict[str, Any], fault: ValidationError) -> str | None:
        if not fault.instance_path or not _wrong_type(fault):
            return None
        *route, key = fault.instance_path
        try:
            parent: Any = arguments
            for step in route:
                parent = parent[_key(parent, step)]
            key = _key(parent, key)
            value = parent[key]
        except (KeyError, IndexError, TypeError):
            return None  # another repair of this round has changed the place
        if value is None and isinstance(parent, dict) and self._is_optional(fault, key):
            del parent[key]
            return f"{_path(fault)}: took null as not given"
        if isinstance(value, str) and (decoded := _decoded(value, _expected(fault))):
            parent[key] = decoded[0]
            return f"{_path(fault)}: read the string as {json_repair.kind(decoded[0])}"
        return None

    def _is_optional(self, fault: ValidationError, key: str) -> bool:
        """Only a declared property may be left out: a null in a free-form mapping is data."""
        route = fault.evaluation_path
        for index in range(len(route) - 2, -1, -1):
            if route[index] == "properties" and str(route[index + 1]) == key:
                return key not in self._follow(route[:index]).get("required", ())
        return False

    def _follow(self, route: Iterable[Any]) -> Schema:
        """The schema at the end of an evaluation path."""
        node: Any = self.schema
        try:
            for step in route:
                node = node[_key(node, step)]
                if step == "$ref" and isinstance(node, str):
                    node = pointed_to(node, self.schema)
        except (KeyError, IndexError, TypeError, ValueError):
            return {}
        return node if isinstance(node, dict) else {}

    def _explain(self, fault: ValidationError) -> Iterator[str]:
        details: Any = fault.kind.as_dict()
        path = _path(fault)
        inside = f"{path}." if path else ""
        if fault.kind.name == "required":
            declared = self._follow(fault.evaluation_path[:-1]).get("properties", {}).get(details["property"])
            expected = declared.get("type") if isinstance(declared, dict) else None
            hint = f"; expected {expected}" if expected else ""
            yield f"{inside}{details['property']}: required, but missing{hint}"
        elif fault.kind.name == "additionalProperties":
            known = list(self._follow(fault.evaluation_path[:-1]).get("properties", ()))
            for name in details["unexpected"]:
                hint = "".join(f" (did you mean {near}?)" for near in get_close_matches(name[:80], known, 1))
                yield f"{inside}{clip(name, 80)}: no such field{hint}; the fields are: {clip(', '.join(known), 400)}"
        elif fault.kind.name == "falseSchema" and isinstance(fault.instance, dict | list):
            yield f"{path or 'arguments'}: nothing is allowed here, got {_show(fault.instance)}"
        elif expected := _expected(fault):
            got = "null" if fault.instance is None else f"{json_repair.kind(fault.instance)} {_show(fault.instance)}"
            yield f"{path or 'arguments'}: expected {clip(' or '.join(expected), 600)}, got {got}"
        else:
            reasons = [fault, *(branch[0] for branch in details.get("context", ()) if branch)]
            yield f"{path or 'arguments'}: " + "; ".join(_short(reason.message) for reason in reasons[:5])


def _is_not_a_number(text: str) -> bool:
    """Formats are left to the tool, except that pydantic would read "20270115" as seconds since 1970."""
    return not text.strip().lstrip("+-").replace(".", "", 1).isdigit()


def _older_validator(schema: Schema, error: ValueError) -> Any:
    """Tuple `items` and a boolean `exclusiveMinimum` are valid only in older drafts."""
    for draft in (jsonschema_rs.Draft7Validator, jsonschema_rs.Draft4Validator):
        try:
            return draft(schema, offline=True, validate_formats=False)
        except ValueError:
            continue
    raise ValueError(_short(getattr(error, "message", str(error))))


def _faults(errors: Iterable[ValidationError]) -> Iterator[ValidationError]:
    """Where only one branch of a union can be meant, its faults say more than "no branch fits"."""
    for error in errors:
        meant = [branch for branch in _branches(error) if not _misses_outright(branch, error)]
        if len(meant) == 1:
            yield from _faults(meant[0])
        else:
            yield error


def _branches(error: ValidationError) -> list[list[ValidationError]]:
    return getattr(error.kind, "context", [])


def _misses_outright(branch: list[ValidationError], union: ValidationError) -> bool:
    """The value has another type than the branch, or another tag."""
    depth = len(union.instance_path)
    return any(_wrong_type(error) if len(error.instance_path) == depth else _is_tag(error, depth) for error in branch)


def _is_tag(error: ValidationError, depth: int) -> bool:
    return len(error.instance_path) == depth + 1 and len(_options(error)) == 1


def _options(error: ValidationError) -> list[Any]:
    details: Any = error.kind.as_dict()
    return [details["expected_value"]] if "expected_value" in details else list(details.get("options", ()))


def _wrong_type(error: ValidationError) -> bool:
    """No value of this JSON type could fit here."""
    if branches := _branches(error):
        depth = len(error.instance_path)
        return all(any(len(e.instance_path) == depth and _wrong_type(e) for e in branch) for branch in branches)
    if options := _options(error):
        return json_repair.kind(error.instance) not in map(json_repair.kind, options)
    return error.kind.name == "type"


def _expected(error: ValidationError) -> list[str]:
    """The types, or the very values, that would fit; none if the fault is of another sort."""
    if error.kind.name == "type":
        return list(error.kind.types)  # type: ignore[attr-defined]
    if _branches(error) and _wrong_type(error):
        return list(dict.fromkeys(name for branch in _branches(error) for e in branch for name in _expected(e)))
    return [_show(option) for option in _options(error)]


def _decoded(text: str, expected: list[str]) -> tuple[Any] | None:
    """The value that a string spells, if it is one of those expected."""
    try:
        value = json_repair.read_value(text, [])
    except json_repair.Unreadable:
        return None
    names = {json_repair.kind(value), _show(value)}
    if type(value) is int or (type(value) is float and value.is_integer() and abs(value) < 2**53):
        names |= {"integer", "number"}
    return (value,) if not isinstance(value, str) and not names.isdisjoint(expected) else None


def _key(parent: Any, step: Any) -> Any:
    """Paths give a key that looks like a number as a number."""
    return int(step) if isinstance(parent, list) else str(step)


def _path(error: ValidationError) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in error.instance_path)
    return clip("".join(steps).removeprefix("."), 200)


def _show(value: Any) -> str:
    return clip(msgspec.json.encode(value).decode(), 80)


def _short(message: str) -> str:
    """The library's messages start with the whole value and end with the rule."""
    return message if len(message) <= 240 else f"{message[:80]} … {message[-150:]}"
