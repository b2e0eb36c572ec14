"""A typed answer: its schema for the model, and the way from the model's text to the value."""

from typing import Any

from ferrule.core import json_repair
from ferrule.core.errors import ConfigError, ToolError
from ferrule.core.partial_json import NOTHING, PartialJson
from ferrule.tools.schema.fields import convert, object_schema
from ferrule.tools.schema.shapes import shape_of
from ferrule.tools.validation import Checker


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
    """The APIs want an object at the root, so any other type is asked for as `{"value": …}`."""

    def __init__(self, annotation: Any) -> None:
        try:
            self._shapes = {"value": shape_of(annotation)}
        except (TypeError, NameError) as error:
            raise ConfigError(f"output={annotation!r} cannot be asked of a model: {error}") from None
        wrapper = object_schema(self._shapes)
        inner = wrapper["properties"]["value"]
        definitions = {key: wrapper[key] for key in ("$defs",) if key in wrapper}
        self._wrapped = "properties" not in inner
        self.schema: dict[str, Any] = wrapper if self._wrapped else inner | definitions
        self._checker = Checker(self.schema)

    def partial(self) -> PartialAnswer:
        """A reader for one streamed message, to be fed each piece of its text. It never raises.

            reader = output.partial()
            for delta in deltas:
                if (value := reader.feed(delta)) is not NOTHING:  # from core.partial_json
                    emit(PartialOutput(value))

        Each value is a new object. A long answer gives them less often, so that the whole costs linear time.
        """
        return PartialAnswer(self._wrapped)

    def read(self, text: str) -> Any:
        """Raises `ToolError` with what is wrong, in words for the model."""
        if text.lstrip().startswith("<think>"):  # some servers leave a model's reasoning in its words
            text = text.partition("</think>")[2]
        try:
            if self._wrapped:
                value = json_repair.read_value(text, [])
                answer = value if isinstance(value, dict) and value.keys() == {"value"} else {"value": value}
            elif not text.strip():
                raise ToolError("- the answer is empty")
            else:
                answer = json_repair.read_object(text)[0]
            self._checker.check(answer, [])
        except json_repair.Unreadable as error:
            raise ToolError(f"- {error}") from None
        return convert(self._shapes, answer if self._wrapped else {"value": answer})["value"]
