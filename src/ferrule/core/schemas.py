"""Walking a JSON Schema without taking a property's name, or a default's content, for a keyword."""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any
from urllib.parse import unquote

import msgspec

Schema = dict[str, Any]

_MAPS = {"properties", "patternProperties", "$defs", "definitions", "dependentSchemas"}
_ONE_OR_MANY = {
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("anyOf", "oneOf", "allOf", "not", "if", "then", "else"),
}
_HOLDERS = _MAPS | _ONE_OR_MANY


def copy_schema(schema: Schema) -> Schema:
    """One that may be edited, and in which no two places share an object."""
    return msgspec.json.decode(msgspec.json.encode(schema), type=Schema)


def children(schema: Schema) -> list[Schema]:
    """The schemas directly inside this one."""
    found: list[Any] = []
    for keyword, value in schema.items():
        if keyword in _MAPS and isinstance(value, dict):
            found += value.values()
        elif keyword in _ONE_OR_MANY:
            found += value if isinstance(value, list) else [value]
    return [child for child in found if isinstance(child, dict)]


def walk(schema: Schema) -> Iterator[Schema]:
    """This schema and all inside it. Each may be edited in place when it is yielded."""
    stack = [schema]
    while stack:
        node = stack.pop()
        yield node
        if not _HOLDERS.isdisjoint(node):
            stack += children(node)


def pointed_to(reference: str, root: Schema) -> Any:
    """The target of a `$ref` such as "#/$defs/Item", or `None`."""
    if reference.startswith("#") and reference[1:2] not in ("", "/"):
        return next((node for node in walk(root) if node.get("$anchor") == reference[1:]), None)
    node: Any = root
    for step in unquote(reference).split("/")[1:]:
        members = {str(index): item for index, item in enumerate(node)} if isinstance(node, list) else node
        node = members.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(members, dict) else None
    return node


def references(root: Schema) -> tuple[list[Schema], dict[str, set[str]]]:
    """The schemas that have a `$ref` within this document, and for each reference, those that its target has."""
    holders: dict[int, Schema] = {}
    leads_to: dict[str, set[str]] = {}
    todo = ["#"]
    while todo:
        reference = todo.pop()
        if reference in leads_to or not isinstance(target := pointed_to(reference, root), dict):
            continue
        inner = [node for node in walk(target) if str(node.get("$ref")).startswith("#")]
        holders |= {id(node): node for node in inner}
        leads_to[reference] = {node["$ref"] for node in inner}
        todo += leads_to[reference]
    return list(holders.values()), leads_to


def is_recursive(root: Schema) -> bool:
    try:
        TopologicalSorter(references(root)[1]).prepare()
    except CycleError:
        return True
    return False


def alternatives(schema: Any, root: Schema) -> list[Schema]:
    """Every schema that may describe the same value: this one, its `$ref` and its branches."""
    found: dict[int, Schema] = {}
    stack = [schema]
    while stack:
        node = stack.pop()
        if isinstance(node, dict) and id(node) not in found:
            found[id(node)] = node
            stack += [branch for keyword in ("anyOf", "oneOf", "allOf") for branch in node.get(keyword, ())]
            if isinstance(node.get("$ref"), str):
                stack.append(pointed_to(node["$ref"], root))
    return list(found.values())
