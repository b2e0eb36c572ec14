"""Tools as Python functions: their names, the signatures that a model reads, and how arguments bind."""

import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from difflib import get_close_matches
from functools import cached_property
from keyword import iskeyword
from textwrap import indent
from typing import Any

from ferrule.core.schemas import Schema, alternatives, pointed_to
from ferrule.core.text import clip, count
from ferrule.tools.tool import Tool

_SCALARS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
_CONSTRAINTS = ("format", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "pattern", "maxItems")
_MOST_FIELDS = 150  # that are spelt out for one function's parameters, and for its value
_DEEPEST = 8
# Names that programs use without a thought. A tool called `print` must not get what a program prints.
_PYTHONS_OWN = (
    "abs all any asyncio bool bytes chr dict divmod enumerate filter float format getattr hasattr hash int isinstance "
    "iter len list map max min next object ord pow print range repr reversed round set sorted str sum tuple type zip"
)
RESERVED = frozenset(_PYTHONS_OWN.split())


class Function:
    def __init__(self, name: str, tool: Tool) -> None:
        self.name, self.tool = name, tool

    @cached_property
    def _fields(self) -> dict[str, Any]:
        return _properties(self.tool.parameters, self.tool.parameters)

    @cached_property
    def parameters(self) -> dict[str, str]:
        """The tool's name for each, by its name in Python."""
        return python_names(self._fields)

    @cached_property
    def _takes_others(self) -> bool:
        schema = self.tool.parameters
        return bool(schema.get("additionalProperties", not self._fields) or schema.get("patternProperties"))

    def bind(self, positional: Sequence[Any], keywords: Mapping[str, Any], *, partly: bool = False) -> dict[str, Any]:
        """The tool's arguments. Raises `TypeError`. With `partly`, more of them may be still to come."""
        if len(positional) == 1 and not keywords and self._is_all_arguments(positional[0]):
            return self.bind((), positional[0], partly=partly)
        if len(positional) > len(self.parameters):
            raise self._misuse(f"takes {count(len(self.parameters), 'argument')}, and was given {len(positional)}")
        arguments = dict(zip(self.parameters.values(), positional, strict=False))
        for keyword, value in keywords.items():
            field = self.parameters.get(keyword, keyword)
            if field not in self._fields and not self._takes_others:
                raise self._misuse(f"has no parameter {clip(keyword, 80)!r}{suggestion(keyword, self.parameters)}")
            if field in arguments:
                raise self._misuse(f"was given {keyword!r} twice")
            arguments[field] = value
        required = () if partly else _required(self.tool.parameters)
        if missing := [name for name, field in self.parameters.items() if field in required and field not in arguments]:
            raise self._misuse(f"needs {' and '.join(map(repr, missing))}")
        return arguments

    def _is_all_arguments(self, value: Any) -> bool:
        """As in `refund({"id": 1})`, where the first parameter takes no dict."""
        if not isinstance(value, dict):
            return False
        first = next(iter(self._fields.values()), {"type": "null"})
        kinds = [option["type"] for option in alternatives(first, self.tool.parameters) if "type" in option]
        return bool(kinds) and "object" not in str(kinds)

    def _misuse(self, problem: str) -> TypeError:
        return TypeError(f"{self.name}() {problem}. It is:\n{self.signature}")

    @cached_property
    def signature(self) -> str:
        schema, returns = self.tool.parameters, self.tool.returns
        taken, given = _Annotations(schema), _Annotations(returns or {}, is_output=True)
        parameters = []
        for name, field in self.parameters.items():
            annotation = taken.of(self._fields[field], name)
            default = "" if field in _required(schema) else f" = {_default(self._fields[field], annotation)}"
            parameters.append(f"{name}: {annotation}{default}")
        if parameters:
            parameters.insert(0, "*")
        if schema.get("additionalProperties") or schema.get("patternProperties"):
            parameters.append("**others")
        head = f"async def {self.name}({', '.join(parameters)}) -> {given.of_value()}:"
        text = "\n".join(filter(None, [self.tool.description.strip(), *taken.notes, *given.notes]))
        return f"{head}\n{indent(_docstring(text), '    ')}" if text else f"{head} ..."


class _Annotations:
    """Writes one schema's types. An object is spelt out in place, as the dict that it is in a program."""

    def __init__(self, root: Schema, is_output: bool = False) -> None:
        self._root, self._is_output = root, is_output
        self._fields_left = _MOST_FIELDS
        self._above: list[int] = []
        self.notes: dict[str, None] = {}  # what the types cannot say, in order

    def of_value(self) -> str:
        return self.of(self._root | {"description": ""}, "returns")

    def of(self, schema: Any, path: str) -> str:
        if not isinstance(schema, dict) or self._fields_left <= 0:
            return "Any"
        if id(schema) in self._above or len(self._above) > _DEEPEST:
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
        if not (fields := _properties(schema, self._root)):
            return f"dict[str, {self.of(schema.get('additionalProperties'), f'{path}[]')}]"
        self._fields_left -= len(fields)
        required = {name for part in alternatives(schema, self._root) for name in _required(part)}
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
        if note := " ".join(filter(None, [words, constraints and f"({constraints})"])):
            self.notes[f"{path}: {note}"] = None


def python_names(names: Iterable[str], reserved: Collection[str] = ()) -> dict[str, str]:
    """Each name by an identifier for it. One that is a free identifier already keeps its spelling."""
    names = list(names)
    kept = {name for name in names if name.isidentifier() and not iskeyword(name) and name not in reserved}
    found: dict[str, str] = {}
    for name in names:
        spelt = name
        if name not in kept:
            spelt = re.sub(r"\W+|^(?=\d)|^$", "_", name, flags=re.ASCII)
            while iskeyword(spelt) or spelt in reserved or spelt in kept or spelt in found:
                spelt += "_"
        found[spelt] = name
    return found


def suggestion(name: str, known: Iterable[str]) -> str:
    near = get_close_matches(name[:128], list(known), 3)
    return f" (did you mean {' or '.join(map(repr, near))}?)" if near else ""


def _properties(schema: Schema, root: Schema) -> dict[str, Any]:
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


def _required(schema: Schema) -> list[str]:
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
