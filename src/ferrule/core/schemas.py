"""Walking a JSON Schema without taking a property's name, or a default's content, for a keyword."""

from collections.abc import Iterator
from typing import Any

Schema = dict[str, Any]

_MAPS = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")
_ONE_OR_MANY = (
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("anyOf", "oneOf", "allOf", "not", "if", "then", "else"),
)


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
