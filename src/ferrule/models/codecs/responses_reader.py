"""Reading a response of OpenAI's Responses API, plain or streamed."""

from typing import Any

import msgspec
from msgspec import Struct

from ferrule.core.errors import ProviderError
from ferrule.core.events import TextDelta, ThinkingDelta
from ferrule.core.messages import Assistant, Call, HostedCall, Native, Part, Stop, Text, Thinking
from ferrule.core.protocols import Request
from ferrule.models import errors
from ferrule.models.codecs.base import Json
from ferrule.models.codecs.reader import CacheCounts, Emit, MessageSource, Reader, as_text, citations_in
from ferrule.models.codecs.streamed_calls import StreamedCall


class _ResponsesContent(Struct, gc=False):
    text: str | None = None
    refusal: str | None = None
    annotations: Any = None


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
    id: Any = None
    model: Any = None
    status: str | None = None
    output: list[Json] | None = None
    usage: _ResponsesUsage | None = None
    incomplete_details: _ResponsesIncomplete | None = None
    error: Any = None


class _ResponsesEvent(Struct, gc=False):
    type: str = ""
    delta: Any = None
    output_index: int | None = None
    item: Json | None = None
    response: _ResponsesResponse | None = None
    error: Any = None


_decode_event = msgspec.json.Decoder(_ResponsesEvent, strict=False).decode
_decode_response = msgspec.json.Decoder(_ResponsesResponse, strict=False).decode
_THINKING = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
_KEEP_ALIVES = ("keepalive", "ping", "response.in_progress", "response.queued", "")
_ONLY_COMMENTARY = "It held only commentary. Go on with the work, and end with a final answer."
# The name of a hosted tool, and the fields of its item that hold its input and its output.
_HOSTED = {
    "web_search_call": ("web_search", "action", "results"),
    "code_interpreter_call": ("code_execution", "code", "outputs"),
    "file_search_call": ("file_search", "queries", "results"),
    "image_generation_call": ("image_generation", "revised_prompt", "result"),
}


class ResponsesReader(Reader):
    """Deltas only make events. The message is made of whole items, as only those have all their fields."""

    known = (*_ENDINGS, "response.output_item.done", "error")

    def __init__(self, codec: MessageSource, request: Request, emit: Emit | None) -> None:
        super().__init__(codec, request, emit)
        self.calls: dict[str, StreamedCall] = {}  # by their ids
        self.by_index: dict[int | None, StreamedCall] = {}
        self.in_commentary = False
        self.commentary: list[str] = []  # held until the next item shows what it is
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
        if kind not in _KEEP_ALIVES:
            self.progress += 1
        if kind == "response.output_text.delta":
            if event.delta and type(event.delta) is str:
                if self.in_commentary:
                    self.commentary.append(event.delta)
                else:
                    self.emit(TextDelta(event.delta))
        elif kind == "response.function_call_arguments.delta":
            if type(event.delta) is str and (call := self.by_index.get(event.output_index)):
                call.add(event.delta)
        elif kind == "response.output_item.added" and event.item:
            self._begin_item(event.item, event.output_index)
        elif kind in _THINKING:
            if event.delta and type(event.delta) is str:
                self.emit(ThinkingDelta(event.delta))
        elif kind == "response.output_item.done" and event.item:
            sent_again = event.item.get("id") and self.items and event.item == self.items[-1]
            if not sent_again:
                self.items.append(event.item)
        elif kind in _ENDINGS and event.response:
            self.response, self.ended = event.response, True
            self.response.status = self.response.status or kind.removeprefix("response.")
        elif kind == "error" or event.error:
            raise errors.classify(None, data)

    def _begin_item(self, item: Json, index: int | None) -> None:
        self.in_commentary = _is_commentary(item)
        if not _is_aside(item):
            self._release_commentary(TextDelta if item.get("type") == "function_call" else ThinkingDelta)
        if item.get("type") == "function_call":
            read = msgspec.convert(item, _ResponsesItem)
            id = read.call_id or ""
            self.by_index[index] = self.calls.setdefault(id, StreamedCall(id, read.name or "", self.emit))

    def _release_commentary(self, delta: type[TextDelta | ThinkingDelta]) -> None:
        if self.commentary:
            self.emit(delta("".join(self.commentary)))
            self.commentary.clear()

    def _parts(self, items: list[Json]) -> list[Part]:
        """Commentary that leads to a call is the model's words. Before an answer it counts as reasoning."""
        parts: list[Part] = []
        before_answer = False
        for item in reversed(items):
            if not _is_aside(item):
                before_answer = item.get("type") != "function_call"
            parts.append(Thinking(message_text(item), item) if before_answer and _is_commentary(item) else _part(item))
        self._release_commentary(TextDelta)
        return [self._whole_call(part) if type(part) is Call else part for part in reversed(parts)]

    def _whole_call(self, call: Call) -> Call:
        """Some gateways give the arguments only in the deltas, and some only in the item."""
        streamed = self.calls.pop(call.id, None) or StreamedCall(call.id, call.name, self.emit)
        if not streamed.pieces:
            streamed.add(call.arguments)
        arguments = streamed.finish().arguments
        return msgspec.structs.replace(call, arguments=arguments) if call.arguments in ("", "{}") else call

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
        parts = self._parts(items)
        self._note_response(response.id, response.model)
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
        content = msgspec.convert(item, _ResponsesItem).content or ()
        citations = tuple(citation for piece in content for citation in citations_in(piece.annotations))
        return Text("".join([piece.text or "" for piece in content]), item, citations)
    if kind == "reasoning":
        read = msgspec.convert(item, _ResponsesItem)
        return Thinking("\n\n".join(piece.text or "" for piece in read.summary or read.content or ()), item)
    if kind == "function_call":
        read = msgspec.convert(item, _ResponsesItem)
        rest = {key: value for key, value in item.items() if key not in ("type", "call_id", "name", "arguments")}
        return Call(read.call_id or "", read.name or "", as_text(read.arguments or ""), rest)
    return Native(item, _hosted_call(item))


def _hosted_call(item: Json) -> HostedCall | None:
    kind = str(item.get("type"))
    if kind in _HOSTED:
        name, input, output = _HOSTED[kind]
        return HostedCall(name, item.get(input), item.get(output))
    if kind.endswith("_call") and item.get("execution") != "client":
        return HostedCall(
            str(item.get("name") or kind.removesuffix("_call")), item.get("arguments"), item.get("output")
        )
    return None


def _is_commentary(item: Json) -> bool:
    return item.get("type") == "message" and item.get("phase") not in (None, "", "final_answer")


def _is_aside(item: Json) -> bool:
    return item.get("type") == "reasoning" or _is_commentary(item)


def message_text(message: Json) -> str:
    return "".join([piece.text or "" for piece in msgspec.convert(message, _ResponsesItem).content or ()])


def _stop(response: _ResponsesResponse, items: list[Json]) -> tuple[Stop, str]:
    messages = [item for item in items if item.get("type") == "message"]
    for message in messages:
        for piece in message.get("content") or ():
            if piece.get("type") == "refusal":
                return "refused", piece.get("refusal") or ""
    if response.status != "incomplete":
        if items and items[-1].get("type") == "message" and items[-1].get("status") == "incomplete":
            return "cut", "incomplete"
        answered = any(item.get("type") in ("message", "function_call") and not _is_aside(item) for item in items)
        return ("invalid", _ONLY_COMMENTARY) if any(map(_is_commentary, items)) and not answered else ("end", "")
    reason = (response.incomplete_details and response.incomplete_details.reason) or ""
    return "refused" if reason == "content_filter" else "cut", reason
