"""Joining named shapes into one object schema, as lean as it can be, and converting JSON that fits it."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

import msgspec

from ferrule.core.errors import ToolError
from ferrule.core.schemas import Schema, walk
from ferrule.core.secrets import is_secret_default
from ferrule.core.text import clip
from ferrule.tools.schema.shapes import NO_DEFAULT, Shape

_DEFS = "#/$defs/"


def object_schema(shapes: Mapping[str, Shape]) -> Schema:
    properties, definitions = {}, dict[str, Schema]()
    for name, shape in shapes.items():
        schema = properties[shape.alias or name] = shape.schema
        if len(schema) > 1 or "type" not in schema:
            _tidy(schema)
            _move_definitions(schema, definitions, name)
        has_default = shape.default is not NO_DEFAULT and shape.default is not None
        if has_default and not is_secret_default(name, shape.default):
            _show_default(schema, shape.default)
    root: Schema = {"type": "object", "properties": properties}
    if required := [shape.alias or name for name, shape in shapes.items() if shape.required]:
        root["required"] = required
    root["additionalProperties"] = False
    if definitions:
        _inline_single_uses(root, definitions)
    return root


def convert(shapes: Mapping[str, Shape], arguments: dict[str, Any]) -> dict[str, Any]:
    """Turn checked JSON into Python values by parameter name. Raises `ToolError` if a type refuses one."""
    values = {}
    for name, shape in shapes.items():
        key = shape.alias or name
        try:
            if key in arguments:
                values[name] = shape.convert(arguments[key]) if shape.convert else arguments[key]
            elif shape.make_default:
                values[name] = shape.make_default()
        except (Exception, SystemExit) as error:  # a validator is the user's code and may raise anything
            raise ToolError(_explain(key, arguments.get(key), error)) from None
    return values


def _explain(key: str, value: Any, error: BaseException) -> str:
    if type(error).__module__.startswith("pydantic") and hasattr(error, "errors"):
        problems = [(".".join(map(str, (key, *e["loc"]))), e["msg"], e["input"]) for e in error.errors()[:8]]
    else:
        problems = [(key, str(error).replace("`$", f"`{key}"), value)]
    return "\n".join(f"- {path}: {why}; got {clip(repr(got), 80)}" for path, why, got in problems)


def _tidy(schema: Schema) -> None:
    for node in walk(schema):
        # Titles repeat names, and OpenAPI's discriminator repeats each branch's constant.
        node.pop("title", None)
        node.pop("discriminator", None)
        if "properties" in node:  # the converters would drop an undeclared field in silence
            node.setdefault("additionalProperties", False)
            for name, field in node["properties"].items():
                if isinstance(field, dict) and is_secret_default(name, field.get("default")):
                    del field["default"]
        if "enum" in node and all(isinstance(option, str) for option in node["enum"]):
            node.setdefault("type", "string")


def _move_definitions(schema: Schema, definitions: dict[str, Schema], owner: str) -> None:
    own = schema.get("$defs", {})
    if any(definitions.get(name, body) != body for name, body in own.items()):  # two classes of one name
        for node in walk(schema):
            if "$ref" in node:
                node["$ref"] += f"_{owner}"
        own = {f"{name}_{owner}": body for name, body in own.items()}
    schema.pop("$defs", None)
    definitions |= own


def _encode_default(default: Any) -> bytes:
    """A set is sorted where it can be, so that every process sends the same schema."""
    if isinstance(default, set | frozenset):
        return msgspec.json.encode(sorted(default, key=msgspec.json.encode))
    return msgspec.json.encode(default)


def _show_default(schema: Schema, default: Any) -> None:
    if isinstance(default, float) and not math.isfinite(default):
        return
    try:
        schema["default"] = msgspec.json.decode(_encode_default(default))
    except (TypeError, ValueError):
        return  # a sentinel or a live object, which means nothing to the model


def _inline_single_uses(root: Schema, definitions: dict[str, Schema]) -> None:
    """Small models follow a `$ref` badly, so keep one only for a type that recurs."""
    root["$defs"] = definitions
    references = [node for node in walk(root) if node.get("$ref", "").startswith(_DEFS)]
    uses = Counter(node["$ref"] for node in references)
    for node in references:
        if uses[node["$ref"]] == 1:
            for keyword, value in definitions.pop(node.pop("$ref").removeprefix(_DEFS)).items():
                node.setdefault(keyword, value)
    if not definitions:
        del root["$defs"]
