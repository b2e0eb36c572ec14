"""A model that says what a test tells it to."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import msgspec

from ferrule._runtime.futures import awaited
from ferrule.core.events import TextDelta
from ferrule.core.messages import Assistant, Call, Part, Text, Usage
from ferrule.core.protocols import Model, Request, Sink

FixedReply = str | Part | Sequence[str | Part] | Assistant | BaseException
ScriptedReply = FixedReply | Callable[[Request], FixedReply | Awaitable[FixedReply]]


def call(name: str, raw: str | None = None, /, **arguments: Any) -> Call:
    """A call for a script: `call("add", left=1, right=2)`, or with raw text, `call("add", '{"left": 1')`."""
    return Call("", name, msgspec.json.encode(arguments).decode() if raw is None else raw)


class ScriptedModel(Model):
    """Gives its replies in order, and keeps every request in `requests`.

    A reply is text, a `call(…)`, a list of those, a whole `Assistant`, an exception to raise, or a function
    from the `Request` to one of these. With `then`, that reply is given for ever once the script has run out.
    """

    name = "scripted"
    live = False  # so it may answer where live requests are forbidden

    def __init__(
        self, *replies: ScriptedReply, then: ScriptedReply | None = None, context_window: int | None = None
    ) -> None:
        self._replies = iter(replies)
        self._then = then
        self.context_window = context_window
        self.requests: list[Request] = []

    async def generate(self, request: Request, sink: Sink | None) -> Assistant:
        request = request.replace(messages=tuple(request.messages), memo={})
        self.requests.append(request)
        scripted = next(self._replies, self._then)
        if scripted is None:
            raise AssertionError(f"The script has no reply for request {len(self.requests)}.")
        reply: FixedReply = await awaited(scripted(request)) if callable(scripted) else scripted
        if isinstance(reply, BaseException):
            raise reply
        message = _message(reply)
        if sink and message.text:
            sink.emit(TextDelta(message.text))
        return message


def _message(reply: str | Part | Sequence[str | Part] | Assistant) -> Assistant:
    if isinstance(reply, Assistant):
        return reply
    parts = [reply] if isinstance(reply, str) or not isinstance(reply, Sequence) else reply
    usage = Usage(model="scripted", cost=0.0)
    return Assistant(tuple(Text(part) if isinstance(part, str) else part for part in parts), usage=usage)
