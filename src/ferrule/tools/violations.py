"""Finding where a value breaks a JSON Schema, in time that follows the value's size.

jsonschema-rs says quickly whether a value is valid. But to list the errors it tries every branch of every union
to the bottom, which is exponential where references lead to references. So errors are listed against a copy in
which each such `$ref` only says yes or no, and one is followed only in the branch that was meant.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any

import jsonschema_rs
import msgspec
from jsonschema_rs import ValidationError

from ferrule.core import json_repair
from ferrule.core.schemas import Schema, copy_schema, references, walk
from ferrule.core.text import clip

Path = tuple[str | int, ...]

_DATES = ("date", "date-time")
_UNIONS = ("anyOf", "oneOf")
_DOCUMENT = "urn:ferrule:schema"
_REFERENCE = "x-ferrule-reference"  # marks what stands for a `$ref` in the copy
_MASK = "the value"  # in messages, which would else spell it all out at every level above a fault
# Tuple `items` and a boolean `exclusiveMinimum` are valid only in the older drafts.
_DRAFTS: dict[int, Any] = {
    jsonschema_rs.Draft202012: jsonschema_rs.Draft202012Validator,
    jsonschema_rs.Draft7: jsonschema_rs.Draft7Validator,
    jsonschema_rs.Draft4: jsonschema_rs.Draft4Validator,
}


class Violation:
    """One of the library's errors. `path` leads to it through the value, and `route` through the schema."""

    def __init__(self, search: "_Search", error: ValidationError, path: Path, route: Path) -> None:
        self._search = search
        self._error = error
        self._start = (path, route)
        self.path: Path = (*path, *error.instance_path)
        self.value: Any = error.instance
        self.keyword: str = error.kind.name

    @property
    def route(self) -> Path:
        return (*self._start[1], *self._error.evaluation_path)

    @property
    def message(self) -> str:
        return self._error.message

    @cached_property
    def details(self) -> Any:
        return self._error.kind.as_dict()

    @property
    def options(self) -> list[Any]:
        """The very values that would fit, if it names any."""
        if self.keyword == "const":
            return [self.details["expected_value"]]
        return list(self.details["options"]) if self.keyword == "enum" else []

    @property
    def reference(self) -> str | None:
        """The `$ref` that the value does not fit, if that is all that is known so far."""
        if self.keyword != "not" or not isinstance(schema := self.details["schema"], dict):
            return None
        reference: str | None = schema.get(_REFERENCE)
        return reference

    @cached_property
    def branches(self) -> list[list["Violation"]]:
        """For a union, what is wrong in each branch."""
        return [list(self._branch(errors)) for errors in getattr(self._error.kind, "context", ())]

    @cached_property
    def is_wrong_type(self) -> bool:
        """No value of this JSON type could fit here."""
        if self.keyword == "type":
            return True
        if self.branches:
            return all(map(self._wants_other_type, self.branches))
        return bool(self.options) and json_repair.kind(self.value) not in map(json_repair.kind, self.options)

    @cached_property
    def expected(self) -> list[str]:
        """The types, or the very values, that would fit; none if the violation is of another sort."""
        if self.keyword == "type":
            return list(self.details["types"])
        if self.branches and self.is_wrong_type:
            return list(dict.fromkeys(name for branch in self.branches for each in branch for name in each.expected))
        return [show(option) for option in self.options]

    def follow(self) -> list["Violation"]:
        """What is wrong behind `reference`."""
        route = self.route[:-3]  # without the "allOf", its index and the "not" of the copy
        return self._search.behind(self.reference or "", self.value, self.path, route)

    def _wants_other_type(self, branch: list["Violation"]) -> bool:
        return any(each.path == self.path and each.is_wrong_type for each in branch)

    def _branch(self, errors: Iterable[ValidationError]) -> Iterator["Violation"]:
        """A branch is judged by what it says of the union's own value, so references for that are followed."""
        stack = [Violation(self._search, error, *self._start) for error in errors][::-1]
        followed = set()
        while stack:
            violation = stack.pop()
            if violation.path != self.path or not (reference := violation.reference):
                yield violation
            elif reference not in followed:
                followed.add(reference)
                stack += reversed(violation.follow())


class _Search:
    """The violations of one value. Each reference is followed once at each place, however many ways lead there."""

    def __init__(self, validator_for: Callable[[str], Any]) -> None:
        self._validator_for = validator_for
        self._found: dict[tuple[str, Path], list[Violation]] = {}
        self._reported: set[tuple[str, Path]] = set()

    def behind(self, reference: str, value: Any, path: Path, route: Path) -> list[Violation]:
        if (reference, path) not in self._found:
            errors = self._validator_for(reference).iter_errors(value)
            self._found[reference, path] = [Violation(self, error, path, route) for error in errors]
        return self._found[reference, path]

    def causes(self, violations: Iterable[Violation]) -> Iterator[Violation]:
        """Where only one branch of a union can be meant, its violations say more than "no branch fits"."""
        stack = [iter(violations)]
        while stack:
            if (violation := next(stack[-1], None)) is None:
                stack.pop()
            elif reference := violation.reference:
                if (reference, violation.path) not in self._reported:
                    self._reported.add((reference, violation.path))
                    stack.append(iter(violation.follow()))
            elif violation.keyword in _UNIONS and len(meant := _meant(violation)) == 1:
                stack.append(iter(meant[0]))
            else:
                yield violation


class SchemaValidator:
    """Raises `ValueError` if the schema is invalid or refers to another document."""

    def __init__(self, schema: Schema) -> None:
        # The dialect is ignored: servers name ones that do not exist, or that their schema does not follow.
        self._schema = {keyword: value for keyword, value in schema.items() if keyword != "$schema"}
        self._by_reference: dict[str, Any] = {}
        errors = []
        for draft in _DRAFTS:
            self._draft = draft
            try:
                self._whole = self._compile(self._schema)
                break
            except ValueError as error:
                errors.append(getattr(error, "message", str(error)))
        else:
            raise ValueError(shorten(errors[0]))
        self.is_valid = self._whole.is_valid

    def violations(self, value: Any) -> Iterator[Violation]:
        search = _Search(self._validator_for)
        return search.causes(Violation(search, error, (), ()) for error in self._root.iter_errors(value))

    def _validator_for(self, reference: str) -> Any:
        if reference not in self._by_reference:
            target = {"$ref": _DOCUMENT + reference}
            self._by_reference[reference] = self._compile(target, registry=self._registry, mask=_MASK)
        return self._by_reference[reference]

    @cached_property
    def _registry(self) -> jsonschema_rs.Registry:
        return jsonschema_rs.Registry([(_DOCUMENT, self._copy)], draft=self._draft)

    @cached_property
    def _root(self) -> Any:
        return self._compile(self._copy, mask=_MASK) if self._copy else self._whole

    @cached_property
    def _copy(self) -> Schema | None:
        """The schema with the references that lead to others made opaque, or `None` if it has none."""
        schema = copy_schema(self._schema)
        holders, leads_to = references(schema)
        nodes = [node for node in holders if leads_to.get(node["$ref"])]
        for node in nodes:
            reference = node.pop("$ref")
            node.setdefault("allOf", []).append({"not": {"not": {"$ref": reference}, _REFERENCE: reference}})
        return schema if nodes else None

    def _compile(self, schema: Schema, **options: Any) -> Any:
        if self._draft != jsonschema_rs.Draft202012:
            return _DRAFTS[self._draft](schema, offline=True, validate_formats=False, **options)
        named = (node["format"] for node in walk(self._schema) if isinstance(node.get("format"), str))
        formats = {name: _is_not_a_number if name in _DATES else lambda _: True for name in named}
        return _DRAFTS[self._draft](schema, offline=True, formats=formats, validate_formats=True, **options)


def shorten(message: str) -> str:
    """The library's messages start with the whole value and end with the rule."""
    return message if len(message) <= 240 else f"{message[:80]} … {message[-150:]}"


def show(value: Any) -> str:
    return clip(msgspec.json.encode(value).decode(), 80)


def _meant(union: Violation) -> list[list[Violation]]:
    """The branches that the value's type, its tag and then its fields leave."""
    meant = [branch for branch in union.branches if not any(_rules_out(each, union) for each in branch)]
    return [branch for branch in meant if not any(_has_other_fields(each, union) for each in branch)] or meant


def _rules_out(violation: Violation, union: Violation) -> bool:
    """The value has another type than the branch, or another tag."""
    if violation.path == union.path:
        return violation.is_wrong_type
    return len(violation.path) == len(union.path) + 1 and len(violation.options) == 1


def _has_other_fields(violation: Violation, union: Violation) -> bool:
    if violation.path == union.path:
        return violation.keyword in ("required", "additionalProperties")
    return len(violation.path) == len(union.path) + 1 and violation.keyword == "enum"


def _is_not_a_number(text: str) -> bool:
    """Formats are left to the tool, except that pydantic would read "20270115" as seconds since 1970."""
    return not text.strip().lstrip("+-").replace(".", "", 1).isdigit()
