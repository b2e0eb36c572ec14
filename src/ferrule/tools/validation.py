"""Checking arguments against the schema that the model saw, repairing them, and saying what is wrong with them."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from ferrule.core import json_repair
from ferrule.core.errors import ToolError
from ferrule.core.schemas import Schema, pointed_to
from ferrule.core.text import clip, close_matches
from ferrule.tools.schema.pointers import with_pointers
from ferrule.tools.schema.repair import with_nullable_types
from ferrule.tools.violations import SchemaValidator, Violation, shorten, show

_ROUNDS = 8  # one repair can uncover another: an object in a string, holding "5"
_SHOWN = 8
_MAX_VALUES = 50_000  # in arguments that are wrong: the library lists every violation at once
_MAX_UNREPAIRED = 100  # violations, after which the rest are not looked at


class Checker:
    """Raises `ValueError` if the schema is invalid or refers to another document."""

    def __init__(self, schema: Schema) -> None:
        self.schema = with_nullable_types(with_pointers(schema))
        self._validator = SchemaValidator(self.schema)

    def check(self, arguments: dict[str, Any], repairs: list[str]) -> None:
        """Repair `arguments` in place, noting how in `repairs`, or raise `ToolError` with one line a violation."""
        if self._validator.is_valid(arguments):
            return
        try:
            violations = self._repair_in_rounds(arguments, repairs)
            if violations is None:
                return
            lines = self._lines(violations)
        except RecursionError:  # references that lead on and on, without a step into the value
            lines = []
        raise ToolError("\n".join(f"- {line}" for line in lines) or "- arguments: they do not fit the schema")

    def _repair_in_rounds(self, arguments: dict[str, Any], repairs: list[str]) -> list[Violation] | None:
        """The violations that are left, or `None` once the arguments are valid."""
        for _ in range(_ROUNDS):
            self._refuse_if_huge(arguments)
            notes, violations = self._repair_all(arguments)
            if not notes or len(violations) >= _MAX_UNREPAIRED:
                return violations
            repairs += notes
            json_repair.check_depth(arguments)
            if self._validator.is_valid(arguments):
                return None
        self._refuse_if_huge(arguments)
        return list(islice(self._validator.violations(arguments), _SHOWN))

    def _refuse_if_huge(self, arguments: dict[str, Any]) -> None:
        """Only the start of each list is then looked into."""
        if not _is_huge(arguments):
            return
        sample = _shortened(arguments)
        found = () if _is_huge(sample) else self._validator.violations(sample)
        lines = self._lines(each for each in found if not isinstance(each.value, list))
        lines.append(f"arguments: with over {_MAX_VALUES:,} values, not all faults can be named. Send fewer at a time")
        raise ToolError("\n".join(f"- {line}" for line in lines))

    def _lines(self, violations: Iterable[Violation]) -> list[str]:
        return list(islice((line for violation in violations for line in self._explain(violation)), _SHOWN))

    def _repair_all(self, arguments: dict[str, Any]) -> tuple[list[str], list[Violation]]:
        notes, left = list[str](), list[Violation]()
        for violation in self._validator.violations(arguments):
            if not (note := self._repair(arguments, violation)):
                left.append(violation)
            elif len(notes) < _SHOWN:
                notes.append(f"{_path(violation)}: {note}")
            if len(left) == _MAX_UNREPAIRED:
                break
        return notes, left

    def _repair(self, arguments: dict[str, Any], violation: Violation) -> str | None:
        if not violation.path or not violation.is_wrong_type:
            return None
        *steps, last = violation.path
        try:
            parent: Any = arguments
            for step in steps:
                parent = parent[_key(parent, step)]
            key = _key(parent, last)
            value = parent[key]
        except (KeyError, IndexError, TypeError):
            return None  # another repair of this round has changed the place
        if value is None and isinstance(parent, dict) and self._is_optional(violation, key):
            del parent[key]
            return "took null as not given"
        if isinstance(value, str) and (decoded := _decoded(value, violation.expected)):
            parent[key] = decoded[0]
            return f"read the string as {json_repair.kind(decoded[0])}"
        return None

    def _is_optional(self, violation: Violation, key: str) -> bool:
        """Only a declared property may be left out: a null in a free-form mapping is data."""
        route = violation.route
        for index in range(len(route) - 2, -1, -1):
            if route[index] == "properties" and str(route[index + 1]) == key:
                return key not in self._follow(route[:index]).get("required", ())
        return False

    def _follow(self, route: Iterable[Any]) -> Schema:
        """The schema at the end of a route."""
        node: Any = self.schema
        try:
            for step in route:
                node = node[_key(node, step)]
                if step == "$ref" and isinstance(node, str):
                    node = pointed_to(node, self.schema)
        except (KeyError, IndexError, TypeError, ValueError):
            return {}
        return node if isinstance(node, dict) else {}

    def _explain(self, violation: Violation) -> Iterator[str]:
        path, value = _path(violation), violation.value
        inside = f"{path}." if path else ""
        place = path or "arguments"
        if violation.keyword == "required":
            name = violation.details["property"]
            declared = self._properties(violation).get(name)
            expected = declared.get("type") if isinstance(declared, dict) else None
            hint = f"; expected {expected}" if expected else ""
            yield f"{inside}{name}: required, but missing{hint}"
        elif violation.keyword == "additionalProperties":
            known = list(self._properties(violation))
            for name in violation.details["unexpected"]:
                hint = "".join(f" (did you mean {near}?)" for near in close_matches(name[:80], known, 1))
                yield f"{inside}{clip(name, 80)}: no such field{hint}; the fields are: {clip(', '.join(known), 400)}"
        elif violation.keyword == "falseSchema" and isinstance(value, dict | list):
            yield f"{place}: nothing is allowed here, got {show(value)}"
        elif expected := violation.expected:
            got = "null" if value is None else f"{json_repair.kind(value)} {show(value)}"
            yield f"{place}: expected {clip(' or '.join(expected), 600)}, got {got}"
        else:
            reasons = [violation, *(branch[0] for branch in violation.branches if branch)]
            yield f"{place}: " + "; ".join(map(_reason, reasons[:5]))

    def _properties(self, violation: Violation) -> Schema:
        """Those of the object whose rule is broken."""
        properties: Schema = self._follow(violation.route[:-1]).get("properties", {})
        return properties


def _is_huge(arguments: dict[str, Any]) -> bool:
    count, containers = 0, list[Any]([arguments])
    for container in containers:
        count += len(container)
        if count > _MAX_VALUES:
            return True
        values = container.values() if isinstance(container, dict) else container
        containers += [value for value in values if isinstance(value, dict | list)]
    return False


def _shortened(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _shortened(each) for key, each in value.items()}
    return [_shortened(each) for each in value[:20]] if isinstance(value, list) else value


def _reason(violation: Violation) -> str:
    return f"{_path(violation)} is not valid" if violation.reference else shorten(violation.message)


def _decoded(text: str, expected: list[str]) -> tuple[Any] | None:
    """The value that a string spells, if it is one of those expected."""
    try:
        value = json_repair.read_value(text, [])
    except json_repair.Unreadable:
        return None
    names = {json_repair.kind(value), show(value)}
    if type(value) is int or (type(value) is float and value.is_integer() and abs(value) < 2**53):
        names |= {"integer", "number"}
    return (value,) if not isinstance(value, str) and not names.isdisjoint(expected) else None


def _key(parent: Any, step: Any) -> Any:
    """Paths give a key that looks like a number as a number."""
    return int(step) if isinstance(parent, list) else str(step)


def _path(violation: Violation) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in violation.path)
    path = "".join(steps).removeprefix(".")
    return path if len(path) <= 200 else f"{path[:60]} … {path[-130:]}"
