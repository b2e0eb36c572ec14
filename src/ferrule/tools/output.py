"""A typed answer: its schema for the model, and the way from the model's text to the value."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ferrule.core import json_repair
from ferrule.core.errors import ConfigError, ToolError
from ferrule.core.partial_json import NOTHING, PartialJson
from ferrule.core.reasoning import THINK_TAGS
from ferrule.core.schemas import Schema, copy_schema, walk
from ferrule.core.text import clip
from ferrule.tools.schema.fields import convert, object_schema
from ferrule.tools.schema.pointers import with_pointers
from ferrule.tools.schema.repair import repair_schema
from ferrule.tools.schema.shapes import Shape, shape_of
from ferrule.tools.validation import Checker

_DESCRIBING = {"type", "properties", "items", "enum", "const", "anyOf", "oneOf", "allOf", "$ref"}
_THINK_BLOCK = "|".join(rf"{re.escape(start)}.*?(?:{re.escape(end)}|\Z)" for start, end in THINK_TAGS.items())
_THINK_BLOCKS = re.compile(rf"\A(?:\s*+(?:{_THINK_BLOCK}))*+", re.DOTALL)


class PartialAnswer:
    """One message's typed answer while it streams. `Output.partial` makes it."""

    def __init__(self, wrapped: bool) -> None:
        self._wrapped = wrapped
        self._json = PartialJson("{[" if wrapped else "{")
        self._latest: Any = NOTHING

    def feed(self, delta: str) -> Any:
        """The answer so far as plain JSON values, unchecked, or `NOTHING` if this text has added nothing to it."""
        value = self._json.feed(delta)
        if self._wrapped and isinstance(value, dict) and value.keys() <= {"value"}:
            value = value.get("value", NOTHING)
        if value is NOTHING or value == self._latest:
            return NOTHING
        self._latest = value
        return value


class Output:
    """Of a type or a JSON Schema. The APIs want an object at the root, so any other is asked for as `{"value": …}`."""

    def __init__(self, annotation: Any) -> None:
        self._shapes: dict[str, Shape] | None = None  # None if the answer stays JSON
        try:
            if isinstance(annotation, Mapping):
                self.schema, self._wrapped = _from_schema(annotation)
            else:
                self._shapes = {"value": shape_of(annotation)}
                self.schema, self._wrapped = _from_shapes(self._shapes)
            self._checker = Checker(self.schema)
        except (TypeError, NameError, ValueError) as error:
            raise ConfigError(f"output={clip(repr(annotation), 200)} cannot be asked of a model: {error}") from None

    @property
    def value_schema(self) -> Schema:
        """Of the answer as its caller gets it, with no `{"value": …}` around it."""
        if not self._wrapped:
            return self.schema
        definitions = {key: self.schema[key] for key in ("$defs", "definitions") if key in self.schema}
        return {**self.schema["properties"]["value"], **definitions}

    def partial(self) -> PartialAnswer:
        """A reader for one streamed message, to be fed each piece of its text. It never raises.

        Each value is a new object. A long answer gives them less often, so that the whole costs linear time.
        """
        return PartialAnswer(self._wrapped)

    def read(self, text: str) -> Any:
        """Raises `ToolError` with what is wrong, in words for the model."""
        text = _without_reasoning(text)
        try:
            if self._wrapped:
                value = json_repair.read_among_words(text, [])
                answer = value if isinstance(value, dict) and value.keys() == {"value"} else {"value": value}
            elif not text.strip():
                raise ToolError("- the answer is empty")
            else:
                answer = json_repair.read_object(text)[0]
            self._checker.check(answer, [])
        except json_repair.Unreadable as error:
            raise ToolError(f"- {error}") from None
        values = answer if self._wrapped else {"value": answer}
        return (convert(self._shapes, values) if self._shapes else values)["value"]


def _from_shapes(shapes: dict[str, Shape]) -> tuple[Schema, bool]:
    """The schema to ask for, and whether it wraps the answer."""
    wrapper = object_schema(shapes)
    inner = wrapper["properties"]["value"]
    if "properties" not in inner:
        return wrapper, True
    if "$defs" in wrapper:
        inner = inner | {"$defs": wrapper["$defs"]}
    return inner, False


def _from_schema(given: Mapping[str, Any]) -> tuple[Schema, bool]:
    if isinstance(given.get("json_schema"), Mapping):  # OpenAI's `response_format`
        given = given["json_schema"]
    if isinstance(given.get("name"), str) and isinstance(given.get("schema"), Mapping):
        given = given["schema"]
    schema = repair_schema(copy_schema(dict(given)))
    if _DESCRIBING.isdisjoint(schema):  # any answer would pass
        raise ValueError('it is not a JSON Schema, such as {"type": "object", "properties": {…}}')
    if schema.get("type", "object" if "properties" in schema else None) == "object":
        return {"type": "object"} | schema, False
    schema = with_pointers(schema)
    for node in walk(schema):
        if _moves_with_root(node.get("$ref")):
            node["$ref"] = "#/properties/value" + node["$ref"][1:]
    at_root = {key: schema.pop(key) for key in ("$schema", "$id", "$defs", "definitions") if key in schema}
    wrapper = {"type": "object", "properties": {"value": schema}, "required": ["value"], "additionalProperties": False}
    return wrapper | at_root, True


def _moves_with_root(reference: Any) -> bool:
    if not isinstance(reference, str) or reference.startswith(("#/$defs/", "#/definitions/")):
        return False
    return reference == "#" or reference.startswith("#/")


def _without_reasoning(text: str) -> str:
    """Some servers leave it in the model's words, with no opening tag if the template wrote that."""
    if not text.lstrip().startswith(tuple(THINK_TAGS)):
        found = [tag for tag in THINK_TAGS.values() if tag in text]
        if not found:
            return text
        tag = min(found, key=text.find)
        with suppress(json_repair.Unreadable):
            if tag in str(json_repair.read_among_words(text, [])):
                return text  # it is in one of the answer's strings
        text = text.partition(tag)[2]
    return _THINK_BLOCKS.sub("", text)
