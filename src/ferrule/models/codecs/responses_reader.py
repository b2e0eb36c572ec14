"""Reading a response of OpenAI's Responses API, plain or streamed."""

from typing import Any

import msgspec
from msgspec import Struct

from ferrule.core.errors import ProviderError
from ferrule.core.events import TextDelta, ThinkingDelta
from ferrule.core.messages import Assistant, Call, Native, Part, Stop, Text, Thinking
from ferrule.models import errors
from ferrule.models.codecs.base import Json
from ferrule.models.codecs.reader import CacheCounts, Emit, MessageSource, Reader, as_text


class _ResponsesContent(Struct, gc=False):
    text: str | None = None
    refusal: str | None = None


class _ResponsesItem(Struct, gc=False):
    """The fields of a message, a call or reasoning that are read. The item itself is kept as it came."""

    content: list[_ResponsesContent] | None = None
    summary: list[_ResponsesContent] | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: Any = None


class _ResponsesUsage(Struct, gc=False):
    input_tokens: int | None = None
    output_tokens: int | None = None
    input_tokens_details: CacheCounts | None = None


class _ResponsesIncomplete(Struct, gc=False):
    reason: str | None = None


class _ResponsesResponse(Struct, gc=False):
    status: str | None = None
    output: list[Json] | None = None
    usage: _ResponsesUsage | None = None
    incomplete_details: _ResponsesIncomplete | None = None
    error: Any = None


class _ResponsesEvent(Struct, gc=False):
    type: str = ""
    delta: Any = None
    item: Json | None = None
    response: _ResponsesResponse | None = None
    error: Any = None


_decode_event = msgspec.json.Decoder(_ResponsesEvent, strict=False).decode
_decode_response = msgspec.json.Decoder(_ResponsesResponse, strict=False).decode
_THINKING = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")


class ResponsesReader(Reader):
    """Deltas only make events. The message is made of whole items, as only those have all their fields."""

    known = (*_ENDINGS, "response.output_item.done", "error")

    def __init__(self, codec: MessageSource, emit: Emit | None) -> None:
        super().__init__(codec, emit)
        self.items: list[Json] = []
        self.response = _ResponsesResponse()

    def _whole(self, body: bytes) -> None:
        self.response, self.ended = _decode_response(body), True
        if self.response.output is None and not self.response.error:
            raise errors.broken("it holds no message")

    def _event(self, data: bytes) -> None:
        if data == b"[DONE]":
            return
        event = _decode_event(data)
        kind = event.type
        if kind == "response.output_text.delta":
            if event.delta and type(event.delta) is str:
                self.emit(TextDelta(event.delta))
        elif kind in _THINKING:
            if event.delta and type(event.delta) is str:
                self.emit(ThinkingDelta(event.delta))
        elif kind == "response.output_item.done" and event.item:
            self.items.append(event.item)
        elif kind in _ENDINGS and event.response:
            self.response, self.ended = event.response, True
            self.response.status = self.response.status or kind.removeprefix("response.")
        elif kind == "error" or event.error:
            raise errors.classify(None, data)

    def _message(self) -> Assistant:
        response = self.response
        if response.error:
            raise errors.nested(response.error)
        if not self.ended:
            raise errors.broken("the stream ended early")
        if response.status in ("queued", "in_progress"):  # another try would start the same work again
            raise ProviderError("The response is still running in the background. Leave `background` out.")
        if response.status not in (None, "completed", "incomplete"):
            raise errors.broken(f"its status is {response.status}")
        # The ending repeats the items, but some servers leave them out of it, and some send them only there.
        items = max(self.items, response.output or [], key=len)
        parts = [_part(item) for item in items]
        stop, detail = _stop(response, items)
        usage = response.usage or _ResponsesUsage()
        cap = self.codec.settings.max_tokens
        if stop == "end" and cap and usage.output_tokens == cap and not self.codec.provider.needs_key:
            stop, detail = "cut", "max_output_tokens"  # llama.cpp calls a cut-off response completed
        cache = usage.input_tokens_details or CacheCounts()
        counted = self._usage(usage.input_tokens, usage.output_tokens, cache.cached_tokens, cache.cache_write_tokens)
        return self._assistant(parts, stop, detail, counted)


def _part(item: Json) -> Part:
    kind = item.get("type")
    if kind == "message":
        return Text(message_text(item), item)
    if kind == "reasoning":
        read = msgspec.convert(item, _ResponsesItem)
        return Thinking("\n\n".join(piece.text or "" for piece in read.summary or read.content or ()), item)
    if kind == "function_call":
        read = msgspec.convert(item, _ResponsesItem)
        rest = {key: value for key, value in item.items() if key not in ("type", "call_id", "name", "arguments")}
        return Call(read.call_id or "", read.name or "", as_text(read.arguments or ""), rest)
    return Native(item)


def message_text(message: Json) -> str:
    return "".join([piece.text or "" for piece in msgspec.convert(message, _ResponsesItem).content or ()])


def _stop(response: _ResponsesResponse, items: list[Json]) -> tuple[Stop, str]:
    for item in items:
        for piece in (item.get("content") or ()) if item.get("type") == "message" else ():
            if piece.get("type") == "refusal":
                return "refused", piece.get("refusal") or ""
    if response.status != "incomplete":
        return "end", ""
    reason = (response.incomplete_details and response.incomplete_details.reason) or ""
    return "refused" if reason == "content_filter" else "cut", reason
