"""Walking a JSON Schema without taking a property's name, or a default's content, for a keyword."""

from collections.abc import Iterator
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from typing import Any
from urllib.parse import unquote

import msgspec

Schema = dict[str, Any]

_MAPS = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")
_ONE_OR_MANY = (
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("anyOf", "oneOf", "allOf", "not", "if", "then", "else"),
)
_TYPE_SPELLINGS = {
    **dict.fromkeys(("int", "long", "int32", "int64"), "integer"),
    **dict.fromkeys(("float", "double", "decimal"), "number"),
    **dict.fromkeys(("dict", "map"), "object"),
    **dict.fromkeys(("list", "tuple"), "array"),
    "str": "string",
    "text": "string",
    "bool": "boolean",
    "none": "null",
}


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
        stack += children(node)


def repair_schema(schema: Schema) -> Schema:
    """Mend in place what is not JSON Schema but has one meaning, such as `"type": "int"`. Returns the schema."""
    for node in walk(schema):  # a parent comes before its properties
        declared = node.get("type")
        given: list[Any] = declared if isinstance(declared, list) else [declared]
        if all(isinstance(name, str) for name in given):
            names = [_TYPE_SPELLINGS.get(name.lower(), name.lower()) for name in given]
            if "any" in names:
                del node["type"]
            elif names != given:
                node["type"] = list(dict.fromkeys(names)) if declared is given else names[0]
        for keyword in ("required", "properties", "description"):
            if keyword in node and (node[keyword] is None or isinstance(node[keyword], bool)):
                del node[keyword]
        fields, required = node.get("properties"), node.get("required", [])
        if isinstance(fields, dict) and isinstance(required, list):
            marked = [name for name, each in fields.items() if isinstance(each, dict) and each.get("required") is True]
            if marked:
                node["required"] = required + [name for name in marked if name not in required]
    return schema


def pointed_to(reference: str, root: Schema) -> Any:
    """The target of a `$ref` such as "#/$defs/Item", or `None`."""
    if reference.startswith("#") and reference[1:2] not in ("", "/"):
        return next((node for node in walk(root) if node.get("$anchor") == reference[1:]), None)
    node: Any = root
    for step in unquote(reference).split("/")[1:]:
        members = {str(index): item for index, item in enumerate(node)} if isinstance(node, list) else node
        node = members.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(members, dict) else None
    return node


def recursive_references(root: Schema) -> list[Schema]:
    """The schemas whose `$ref`, within this document, leads into a cycle."""
    holders: dict[int, Schema] = {}
    leads_to: dict[str, set[str]] = {}
    todo = ["#"]
    while todo:
        reference = todo.pop()
        target = pointed_to(reference, root)
        if reference in leads_to or not isinstance(target, dict):
            continue
        inner = [node for node in walk(target) if str(node.get("$ref")).startswith("#")]
        holders |= {id(node): node for node in inner}
        leads_to[reference] = {node["$ref"] for node in inner}
        todo += leads_to[reference]
    sorter = TopologicalSorter(leads_to)
    with suppress(CycleError):  # it still sorts all that no cycle holds up
        sorter.prepare()
    finite: set[str] = set()
    while ready := sorter.get_ready():
        finite.update(ready)
        sorter.done(*ready)
    return [node for node in holders.values() if node["$ref"] not in finite]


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
