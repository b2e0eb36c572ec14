"""The value that a finished run answers with."""

from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.json import encode

from ferrule.core.canonical import value_of
from ferrule.core.errors import ToolError
from ferrule.core.messages import Assistant, ToolResult
from ferrule.core.state import State

if TYPE_CHECKING:
    from ferrule.tools.output import Output


class Answer(Struct):
    """A model's last message, or the result of a tool that returned `Final`."""

    source: Assistant | ToolResult
    output: "Output | None"
    live: Mapping[str, Any]  # the values of `Final`s, if they were returned in this process

    @property
    def text(self) -> str:
        return self.source.text if isinstance(self.source, Assistant) else self.source.final or ""

    def value(self) -> Any:
        if isinstance(self.source, Assistant):
            return self.output.read(self.text) if self.output else self.text
        if self.source.call_id in self.live:
            return self.live[self.source.call_id]
        plain = value_of(self.text, self.source.is_json)
        if self.output:
            with suppress(ToolError):
                return self.output.read(encode(plain).decode())
        return plain


def answer_of(state: State, output: "Output | None", live: Mapping[str, Any]) -> Answer | None:
    source = state.final or state.last
    return Answer(source, output, live) if source else None
