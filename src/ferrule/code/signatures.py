"""Writing a tool's schemas as the Python signature that a model reads."""

import json
from collections.abc import Mapping
from textwrap import indent
from typing import Any

from ferrule.core.schemas import Schema, alternatives, pointed_to
from ferrule.tools.tool import Tool

_SCALARS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
_CONSTRAINTS = ("format", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "pattern", "maxItems")
_MAX_FIELDS = 150  # that are spelt out for one function's parameters, and for its value
_MAX_DEPTH = 8


def write_signature(name: str, tool: Tool, parameters: Mapping[str, str]) -> str:
    """`parameters` has the tool's name for each, by its name in Python."""
    schema, returns = tool.parameters, tool.returns or {}
    fields, required = fields_of(schema, schema), required_of(schema)
    inputs, output = _Annotations(schema), _Annotations(returns, is_output=True)
    written = ["*"] if parameters else []
    for parameter, field in parameters.items():
        annotation = inputs.of(fields[field], parameter)
        default = "" if field in required else f" = {_default(fields[field], annotation)}"
        written.append(f"{parameter}: {annotation}{default}")
    if schema.get("additionalProperties") or schema.get("patternProperties"):
        written.append("**others")
    return_type = output.of(returns | {"description": ""}, "returns")
    head = f"async def {name}({', '.join(written)}) -> {return_type}:"
    text = "\n".join(filter(None, [tool.description.strip(), *inputs.notes, *output.notes]))
    return f"{head}\n{indent(_docstring(text), '    ')}" if text else f"{head} ..."


class _Annotations:
    """Writes one schema's types. An object is spelt out in place, as the dict that it is in a program."""

    def __init__(self, root: Schema, is_output: bool = False) -> None:
        self._root, self._is_output = root, is_output
        self._fields_left = _MAX_FIELDS
        self._above: list[int] = []  # the ids of the schemas that are being written, since one may hold itself
        self.notes: dict[str, None] = {}  # what the types cannot say, in order

    def of(self, schema: Any, path: str) -> str:
        if not isinstance(schema, dict) or self._fields_left <= 0:
            return "Any"
        if id(schema) in self._above or len(self._above) > _MAX_DEPTH:
            return "dict" if "properties" in schema else "Any"
        self._note(schema, path)
        self._above.append(id(schema))
        options = dict.fromkeys(self._options(schema, path))
        self._above.pop()
        return "Any" if not options or "Any" in options else " | ".join(options)

    def _options(self, schema: Schema, path: str) -> list[str]:
        if "const" in schema or isinstance(schema.get("enum"), list):
            values = [schema["const"]] if "const" in schema else schema["enum"]
            return [f"Literal[{', '.join(map(repr, values))}]"]
        if isinstance(reference := schema.get("$ref"), str):
            return [self.of(pointed_to(reference, self._root), path)]
        if "properties" not in schema and isinstance(branches := schema.get("anyOf") or schema.get("oneOf"), list):
            self._fields_left -= 1
            return [self.of(branch, path) for branch in branches]
        if isinstance(parts := schema.get("allOf"), list) and len(parts) == 1 and "properties" not in schema:
            return [self.of(parts[0], path)]
        kinds = schema.get("type") or ("object" if "properties" in schema or "allOf" in schema else [])
        return [self._of_kind(str(kind), schema, path) for kind in (kinds if isinstance(kinds, list) else [kinds])]

    def _of_kind(self, kind: str, schema: Schema, path: str) -> str:
        if kind == "array" and isinstance(places := schema.get("prefixItems"), list):
            return f"[{', '.join(self.of(place, f'{path}[{index}]') for index, place in enumerate(places))}]"
        if kind == "array":
            return f"list[{self.of(schema.get('items'), f'{path}[]')}]"
        if kind != "object":
            return _SCALARS.get(kind, "Any")
        if not (fields := fields_of(schema, self._root)):
            return f"dict[str, {self.of(schema.get('additionalProperties'), f'{path}[]')}]"
        self._fields_left -= len(fields)
        required = {name for part in alternatives(schema, self._root) for name in required_of(part)}
        spelt = []
        for name, field in fields.items():
            annotation = self.of(field, f"{path}.{name}")
            is_filled_in = self._is_output and isinstance(field, dict) and "default" in field
            if name not in required and not is_filled_in:
                annotation = f"NotRequired[{annotation}]"
            spelt.append(f"{json.dumps(name, ensure_ascii=False)}: {annotation}")
        return f"{{{', '.join(spelt)}}}"

    def _note(self, schema: Schema, path: str) -> None:
        constraints = ", ".join(f"{keyword} {schema[keyword]}" for keyword in _CONSTRAINTS if keyword in schema)
        words = " ".join(str(schema.get("description") or "").split())
        if note := f"{words} ({constraints})".lstrip() if constraints else words:
            self.notes[f"{path}: {note}"] = None


def fields_of(schema: Schema, root: Schema) -> dict[str, Any]:
    """A field is as the schema itself describes it, or else as any of its branches does."""
    variants: dict[str, list[Any]] = {}
    for part in alternatives(schema, root):
        for name, field in _own_properties(part).items():
            known = variants.setdefault(name, [])
            if field and field not in known:
                known.append(field)
    own = _own_properties(schema)
    return {
        name: own.get(name) or (fields[0] if len(fields) == 1 else {"anyOf": fields[::-1]})
        for name, fields in variants.items()
    }


def _own_properties(schema: Schema) -> dict[str, Any]:
    properties = schema.get("properties")
    return properties if isinstance(properties, dict) else {}


def required_of(schema: Schema) -> list[str]:
    required = schema.get("required")
    return required if isinstance(required, list) else []


def _default(field: Any, annotation: str) -> str:
    if isinstance(field, dict) and "default" in field:
        return repr(field["default"])
    return "None" if annotation.endswith("None") else "..."


def _docstring(text: str) -> str:
    text = text.replace('"""', "'''")
    prefix = "r" if "\\" in text else ""
    padding = " " if text.endswith(('"', "\\")) else ""
    return f'{prefix}"""{text}{padding}"""'
