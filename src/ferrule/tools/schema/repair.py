"""Repairing a schema that was written by hand or by a server. Only a fault with one possible meaning is repaired."""

import re
from contextlib import suppress
from typing import Any

import jsonschema_rs
import msgspec

from ferrule.core.schemas import Schema, copy_schema, walk

_SPELLINGS = {
    "string": ("str", "text", "char", "date", "datetime", "date-time", "uuid"),
    "integer": ("int", "long", "short", "bigint", "int32", "int64", "uint", "uint32", "uint64"),
    "number": ("float", "double", "decimal", "numeric", "float32", "float64"),
    "boolean": ("bool",),
    "array": ("list", "tuple", "set", "sequence", "arraylist"),
    "object": ("dict", "dictionary", "map", "mapping", "hashmap", "record"),
    "null": ("none", "nonetype", "nil"),
}
_TYPES = {spelling: name for name, others in _SPELLINGS.items() for spelling in (name, *others)}
_ANY = ("any", "unknown", "mixed", "")
_NUMBERS = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"),
)
_FLAGS = ("required", "additionalProperties", "uniqueItems", "readOnly", "writeOnly", "deprecated")
_OBJECTS = ("properties", "patternProperties", "$defs", "definitions", "items", "additionalProperties")


def repair_schema(schema: Schema) -> Schema:
    """The same object if it is valid, else a copy with what can be repaired."""
    try:
        if jsonschema_rs.meta.is_valid({keyword: value for keyword, value in schema.items() if keyword != "$schema"}):
            return schema
        repaired = copy_schema(schema)
    except (TypeError, ValueError, RecursionError):
        return schema  # it is not JSON, which is reported elsewhere
    for node in walk(repaired):
        _repair_values(node)
        _repair_type(node)
        _repair_required(node)
    return repaired


def with_nullable_types(schema: Schema) -> Schema:
    """The schema with OpenAPI's `"nullable": true` in words that a validator knows."""
    if not any(node.get("nullable") is True for node in walk(schema)):
        return schema
    schema = copy_schema(schema)
    for node in walk(schema):
        if node.get("nullable") is not True:
            continue
        if isinstance(node.get("type"), str) and node["type"] != "null":
            node["type"] = [node["type"], "null"]
        if isinstance(node.get("enum"), list) and None not in node["enum"]:
            node["enum"].append(None)
    return schema


def _repair_values(node: Schema) -> None:
    for keyword, value in list(node.items()):
        if value is None and keyword not in ("default", "const"):
            del node[keyword]
        elif value == [] and keyword in _OBJECTS:  # PHP and Lua write an empty object so
            node[keyword] = {}
        elif isinstance(value, str) and keyword in _NUMBERS:
            with suppress(msgspec.MsgspecError):
                node[keyword] = msgspec.json.decode(value, type=int | float)
        elif isinstance(value, str) and keyword in _FLAGS and value.lower() in ("true", "false"):
            node[keyword] = value.lower() == "true"
        elif keyword == "examples" and not isinstance(value, list):
            node[keyword] = [value]
        elif keyword in ("items", "additionalProperties"):
            node[keyword] = _as_schema(value)


def _as_schema(value: Any) -> Any:
    """A type's bare name stands for its schema."""
    if isinstance(value, str) and _type_names(value) is not None:
        return {"type": value}
    return {} if value is None or value == [] else value


def _repair_type(node: Schema) -> None:
    if "type" not in node:
        return
    given = node["type"] if isinstance(node["type"], list) else [node["type"]]
    found = [_type_names(str(each)) for each in given]
    if None in found:
        return
    names = list(dict.fromkeys(name for each in found for name in each or ()))
    if not found or [] in found:
        del node["type"]
    elif names != given:
        node["type"] = names if len(names) > 1 else names[0]


def _type_names(text: str) -> list[str] | None:
    """JSON Schema's names for a type such as "int", "List[str]" or "str | None": none for any, `None` if unknown."""
    text = text.strip().lower().removesuffix(", optional")
    if optional := re.fullmatch(r"optional\[(.*)\]", text):
        text = f"{optional[1]} | null"
    text = re.sub(r"\w{1,20}\[\]", "array", text)
    text = re.sub(r"\[[^|]{1,200}\]|<[^|]{1,200}>", "", text)  # the type of the items is left to the tool
    words = [word.strip() for word in text.split("|")]
    if any(word in _ANY for word in words):
        return []
    return [_TYPES[word] for word in words] if all(word in _TYPES for word in words) else None


def _repair_required(node: Schema) -> None:
    """Draft 3 put `"required": true` in the property. This runs on an object before it runs on its properties."""
    given = node.get("required")
    names = list(given) if isinstance(given, list) else []
    if isinstance(given, str):
        names = [given]
    properties = node["properties"] if isinstance(node.get("properties"), dict) else {}
    if isinstance(properties.get("required"), list) and properties["required"]:  # put one level too deep
        names += properties.pop("required")
    for name in properties:
        field = properties[name] = _as_schema(properties[name])
        if isinstance(field, dict) and field.get("required") in (True, "true", "True"):
            names.append(name)
    if names and all(isinstance(name, str) for name in names):
        node["required"] = list(dict.fromkeys(names))
    elif isinstance(given, bool) or given == {}:
        del node["required"]
