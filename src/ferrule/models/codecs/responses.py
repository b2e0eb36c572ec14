"""OpenAI's Responses API. The whole history is sent each time, so nothing depends on what the server keeps."""

from typing import Any

import msgspec
from msgspec import Struct

from ferrule.core.errors import ProviderError
from ferrule.core.events import TextDelta, ThinkingDelta
from ferrule.core.messages import Assistant, Call, Media, Native, Part, Stop, Text, Thinking, ToolResult, User
from ferrule.core.protocols import Request
from ferrule.core.schemas import Schema
from ferrule.core.text import legal_name
from ferrule.models import capabilities, errors
from ferrule.models.codecs import schemas
from ferrule.models.codecs.base import Codec, Inputs, Json, Transcript, data_url, given, replayable
from ferrule.models.codecs.reader import CacheCounts, Emit, Reader, as_text


class ResponsesCodec(Codec):
    history_field = "input"

    @property
    def adds_tools(self) -> bool:
        return self.host.adds_tools and capabilities.gpt_adds_tools(self.model)

    def path(self, stream: bool) -> str:
        return "/responses"

    def reader(self, request: Request, emit: Emit | None) -> Reader:
        return _Reader(self, emit)

    def head(self, request: Request, tools: list[Any], choice: str | None, stream: bool) -> tuple[Json, list[Any]]:
        settings = self.settings
        named = choice and settings.forces_call and choice != "required"
        head: Json = {
            "model": self.model,
            "max_output_tokens": settings.max_tokens,
            "temperature": settings.temperature,
            "reasoning": given(effort=settings.reasoning_effort),
            "stream": stream or None,
            "tools": tools or None,
            "tool_choice": {"type": "function", "name": choice} if named else choice,
        }
        if request.output and self.enforces_output(request):
            strict = schemas.fits_openai(request.output)
            head["text"] = {"format": given(type="json_schema", name="answer", schema=request.output, strict=strict)}
        instructions = self.instructions(request)
        # Not the field `instructions`, which some models never cache.
        return head, [{"role": "system", "content": instructions}] if instructions else []

    def tool(self, name: str, description: str, parameters: Schema) -> Json:
        # Left out, `strict` would let the server make optional parameters required.
        strict = self.host.strict_tools and schemas.fits_openai(parameters)
        return {
            "type": "function",
            "name": name,
            "description": description,
            "parameters": parameters,
            "strict": strict,
        }

    def inputs(self, inputs: Inputs, transcript: Transcript) -> list[Any]:
        items = [_output(self.call_id(result.call_id, inputs.after), result) for result in inputs.results]
        for message in inputs.later:
            if isinstance(message, User):
                items.append({"role": "user", "content": _content(message.parts)})
            elif tools := self.tools(message.tools):
                items.append({"type": "additional_tools", "role": "developer", "tools": tools})
                transcript.added.update(spec.name for spec in message.tools)
        return items

    def assistant(self, message: Assistant, transcript: Transcript) -> list[Any]:
        if message.origin != self.origin:
            words = [_words(message.text)] if message.text else []
            # An added tool has a namespace of its own name, without which a call to it is refused.
            spaces = {call.name: {"namespace": call.name} for call in message.calls if call.name in transcript.added}
            return words + [self._call(call, message) | spaces.get(call.name, {}) for call in message.calls]
        parts = list(message.parts)
        while parts and type(parts[-1]) is Thinking:  # reasoning with no item after it is refused
            parts.pop()
        items = [self._own(part, message) for part in parts]
        return [item for item in items if item]

    def _own(self, part: Part, message: Assistant) -> Any:
        if isinstance(part, Call):
            return (part.native or {}) | self._call(part, message)
        if isinstance(part, Text) and not (part.native and _text(part.native) == part.text):
            content = [{"type": "output_text", "text": part.text, "annotations": []}]
            return part.native | {"content": content} if part.native else _words(part.text)
        return part.native

    def _call(self, call: Call, message: Assistant) -> Json:
        id = self.call_id(call.id, message)
        return {"type": "function_call", "call_id": id, "name": legal_name(call.name), "arguments": replayable(call)}


def _words(text: str) -> Json:
    return {"type": "message", "role": "assistant", "content": text}


def _output(id: str, result: ToolResult) -> Json:
    output = _content((Text(result.text), *result.media)) if result.media else result.text
    return {"type": "function_call_output", "call_id": id, "output": output}


def _content(parts: tuple[Text | Media, ...]) -> str | list[Json]:
    return parts[0].text if len(parts) == 1 and isinstance(parts[0], Text) else [_input(part) for part in parts]


def _input(part: Text | Media) -> Json:
    if isinstance(part, Text):
        return {"type": "input_text", "text": part.text}
    if part.media_type.startswith("image/"):
        return {"type": "input_image", "image_url": data_url(part), "detail": "auto"}
    return {"type": "input_file", "filename": part.name or "file.pdf", "file_data": data_url(part)}


class _Content(Struct, gc=False):
    text: str | None = None
    refusal: str | None = None


class _Item(Struct, gc=False):
    """The fields of a message, a call or reasoning that are read. The item itself is kept as it came."""

    content: list[_Content] | None = None
    summary: list[_Content] | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: Any = None


class _Usage(Struct, gc=False):
    input_tokens: int | None = None
    output_tokens: int | None = None
    input_tokens_details: CacheCounts | None = None


class _Incomplete(Struct, gc=False):
    reason: str | None = None


class _Response(Struct, gc=False):
    status: str | None = None
    output: list[Json] | None = None
    usage: _Usage | None = None
    incomplete_details: _Incomplete | None = None
    error: Any = None


class _Event(Struct, gc=False):
    type: str = ""
    delta: Any = None
    item: Json | None = None
    response: _Response | None = None
    error: Any = None


_decode_event = msgspec.json.Decoder(_Event, strict=False).decode
_decode_response = msgspec.json.Decoder(_Response, strict=False).decode
_THINKING = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")


class _Reader(Reader):
    """Deltas only make events. The message is made of whole items, as only those have all their fields."""

    known = (*_ENDINGS, "response.output_item.done", "error")

    def __init__(self, codec: Codec, emit: Emit | None) -> None:
        super().__init__(codec, emit)
        self.items: list[Json] = []
        self.response = _Response()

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
        usage = response.usage or _Usage()
        cap = self.codec.settings.max_tokens
        if stop == "end" and cap and usage.output_tokens == cap and not self.codec.host.needs_key:
            stop, detail = "cut", "max_output_tokens"  # llama.cpp calls a cut-off response completed
        cache = usage.input_tokens_details or CacheCounts()
        counted = self._usage(usage.input_tokens, usage.output_tokens, cache.cached_tokens, cache.cache_write_tokens)
        return self._made(parts, stop, detail, counted)


def _part(item: Json) -> Part:
    kind = item.get("type")
    if kind == "message":
        return Text(_text(item), item)
    if kind == "reasoning":
        read = msgspec.convert(item, _Item)
        return Thinking("\n\n".join(piece.text or "" for piece in read.summary or read.content or ()), item)
    if kind == "function_call":
        read = msgspec.convert(item, _Item)
        rest = {key: value for key, value in item.items() if key not in ("type", "call_id", "name", "arguments")}
        return Call(read.call_id or "", read.name or "", as_text(read.arguments or ""), rest)
    return Native(item)


def _text(message: Json) -> str:
    return "".join([piece.text or "" for piece in msgspec.convert(message, _Item).content or ()])


def _stop(response: _Response, items: list[Json]) -> tuple[Stop, str]:
    for item in items:
        for piece in (item.get("content") or ()) if item.get("type") == "message" else ():
            if piece.get("type") == "refusal":
                return "refused", piece.get("refusal") or ""
    if response.status != "incomplete":
        return "end", ""
    reason = (response.incomplete_details and response.incomplete_details.reason) or ""
    return "refused" if reason == "content_filter" else "cut", reason
