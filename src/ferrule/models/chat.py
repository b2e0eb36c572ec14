"""OpenAI's Chat Completions, which most other servers speak too."""

from base64 import b64encode
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.json import encode

from ferrule.core.events import TextDelta
from ferrule.core.messages import (
    Assistant,
    Call,
    Media,
    Message,
    Part,
    Stop,
    Text,
    ToolResult,
    ToolsLoaded,
    ToolSpec,
    Usage,
)
from ferrule.core.protocols import Request
from ferrule.core.text import legal_name
from ferrule.models import failures
from ferrule.models.codec import Codec, Emit, Reader, as_note, instructions_with_output, replayable

_STOPS: dict[str | None, Stop] = {"length": "cut", "content_filter": "refused"}


class ChatCodec(Codec):
    def __init__(self, model: str, provider: str = "", settings: dict[str, Any] | None = None) -> None:
        self.model, self.provider = model, provider
        self._head = encode({"model": model, **(settings or {})})[:-1]

    def path(self, stream: bool) -> str:
        return "/chat/completions"

    def encode(self, request: Request, stream: bool) -> bytes:
        head = [self._head]
        if stream:
            head.append(b',"stream":true,"stream_options":{"include_usage":true}')
        if request.tools:
            head += b',"tools":[', self.tools(request), b"]"
        history = self.history(request)
        if instructions := instructions_with_output(request):
            history = [b"," + encode({"role": "system", "content": instructions}), *history]
        return b"".join([*head, b',"messages":[', history[0][1:], *history[1:], b"]}"])

    def tool(self, spec: ToolSpec) -> Any:
        function = {"name": spec.name, "description": spec.description, "parameters": spec.parameters}
        return {"type": "function", "function": function}

    def items(self, turn: Message | list[ToolResult]) -> list[Any]:
        if isinstance(turn, list):
            return _results(turn)
        if isinstance(turn, Assistant):
            return [_assistant(turn)]
        return (
            [_user((as_note(turn) if isinstance(turn, ToolsLoaded) else turn).parts)]
            if not isinstance(turn, ToolResult)
            else []
        )

    def decode(self, body: bytes) -> Assistant:
        reader = _Reader(self, None)
        reader.feed(body)
        if not reader.answered:
            raise failures.broken("it holds no message")
        return reader.message()

    def reader(self, emit: Emit) -> Reader:
        return _Reader(self, emit)


def _user(parts: tuple[Text | Media, ...]) -> dict[str, Any]:
    if len(parts) == 1 and isinstance(parts[0], Text):
        return {"role": "user", "content": parts[0].text}
    return {"role": "user", "content": [_content(part) for part in parts]}


def _content(part: Text | Media) -> dict[str, Any]:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    url = f"data:{part.media_type};base64,{b64encode(part.data).decode()}"
    if part.media_type.startswith("image/"):
        return {"type": "image_url", "image_url": {"url": url}}
    return {"type": "file", "file": {"filename": part.name or "file.pdf", "file_data": url}}


def _assistant(message: Assistant) -> dict[str, Any]:
    calls = [
        {"id": call.id, "type": "function", "function": {"name": legal_name(call.name), "arguments": replayable(call)}}
        for call in message.calls
    ]
    if calls:
        return {"role": "assistant", "content": message.text or None, "tool_calls": calls}
    return {"role": "assistant", "content": message.text}


def _results(results: list[ToolResult]) -> list[Any]:
    """A tool message holds only text, so media follow in a user message."""
    items = [{"role": "tool", "tool_call_id": result.call_id, "content": result.text} for result in results]
    attached: list[Text | Media] = []
    for result in results:
        if result.media:
            attached += Text(f"From the result of call {result.call_id}:"), *result.media
    return [*items, _user(tuple(attached))] if attached else items


class _Function(Struct, gc=False):
    name: str | None = None
    arguments: Any = None


class _CallPiece(Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None


class _Delta(Struct, gc=False):
    content: str | None = None
    refusal: str | None = None
    tool_calls: list[_CallPiece] | None = None


class _Choice(Struct, gc=False):
    delta: _Delta | None = None
    message: _Delta | None = None
    finish_reason: str | None = None


class _Chunk(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: dict[str, Any] | None = None
    error: Any = None


class _OpenCall(Struct):
    id: str
    name: str = ""
    arguments: list[str] = []


_decode = msgspec.json.Decoder(_Chunk).decode


class _Reader(Reader):
    """A plain response is read as a stream of one chunk."""

    def __init__(self, codec: ChatCodec, emit: Emit | None) -> None:
        self.codec, self.emit = codec, emit
        self.text: list[str] = []
        self.refusal = ""
        self.calls: list[_OpenCall] = []
        self.by_index: dict[int | None, _OpenCall] = {}
        self.finish_reason: str | None = None
        self.usage: dict[str, Any] = {}
        self.answered = self.ended = False

    def feed(self, data: bytes) -> None:
        if data == b"[DONE]":
            self.ended = True
            return
        try:
            chunk = _decode(data)
        except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
            raise failures.broken(f"it is not a chat completion ({error})") from None
        if chunk.error:
            raise failures.classify(None, data)
        self.usage = chunk.usage or self.usage
        if chunk.choices:
            choice = chunk.choices[0]
            self.finish_reason = choice.finish_reason or self.finish_reason
            if delta := choice.delta or choice.message:
                self._add(delta, whole=not choice.delta)

    def _add(self, delta: _Delta, whole: bool) -> None:
        self.answered = True
        if delta.content:
            self.text.append(delta.content)
            if self.emit:
                self.emit(TextDelta(delta.content))
        if delta.refusal:
            self.refusal += delta.refusal
        for piece in delta.tool_calls or ():
            self._add_call(piece, whole)

    def _add_call(self, piece: _CallPiece, whole: bool) -> None:
        function = piece.function or _Function()
        call = self.by_index.get(piece.index)
        if whole or not call or _begins_another(call, piece.id, function):
            call = self.by_index[piece.index] = _OpenCall(piece.id or "")
            self.calls.append(call)
        call.id, call.name = call.id or piece.id or "", call.name or function.name or ""
        if (arguments := function.arguments) is not None:
            call.arguments.append(arguments if isinstance(arguments, str) else encode(arguments).decode())

    def finish(self) -> Assistant:
        if not (self.finish_reason or (self.ended and self.answered)):
            raise failures.broken("the stream ended early")
        return self.message()

    def message(self) -> Assistant:
        parts: list[Part] = [Text("".join(self.text))] if self.text else []
        parts += [Call(call.id, call.name, "".join(call.arguments)) for call in self.calls]
        stop = "refused" if self.refusal else _STOPS.get(self.finish_reason, "end")
        cached = self.usage.get("prompt_tokens_details") or {}
        usage = Usage(
            self.usage.get("prompt_tokens") or 0,
            self.usage.get("completion_tokens") or 0,
            cached.get("cached_tokens") or 0,
            cached.get("cache_write_tokens") or 0,
            self.codec.model,
            self.codec.provider,
        )
        detail = "" if stop == "end" else self.refusal or self.finish_reason or ""
        return Assistant(tuple(parts), stop, detail, f"chat:{self.codec.provider}", usage)


def _begins_another(call: _OpenCall, id: str | None, function: _Function) -> bool:
    """Some servers give every call the same index, or none; some repeat the id and name in every piece."""
    if not (function.name and call.name):
        return False
    if id and call.id and id != call.id:
        return True
    if function.name != call.name:
        return True
    try:
        return bool(function.arguments or not id) and isinstance(msgspec.json.decode("".join(call.arguments)), dict)
    except (msgspec.MsgspecError, RecursionError):
        return False
