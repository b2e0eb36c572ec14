"""Reading a response of Anthropic's Messages API, plain or streamed."""

import re
from typing import Any

import msgspec
from msgspec import Struct

from ferrule.core import json_repair
from ferrule.core.events import TextDelta, ThinkingDelta
from ferrule.core.messages import (
    Assistant,
    Call,
    HostedCall,
    Native,
    Part,
    Text,
    Thinking,
    ToolsLoaded,
    Usage,
)
from ferrule.core.protocols import Request
from ferrule.models import capabilities, errors
from ferrule.models.codecs import schemas
from ferrule.models.codecs.base import Json, without_none
from ferrule.models.codecs.reader import Emit, MessageSource, Reader, as_text, citations_in
from ferrule.models.codecs.stops import ending
from ferrule.models.codecs.streamed_calls import StreamedCall

_TAGGED_KEY = re.compile(r'_[0-9a-f]{8}"\s*:')


def _with_own_names(call: Call, request: Request) -> Call:
    """Undo `_rename_parameters` in a call."""
    loaded = [spec for message in request.messages if type(message) is ToolsLoaded for spec in message.tools]
    spec = next((spec for spec in (*request.tools, *loaded) if spec.name == call.name), None)
    try:
        declared = schemas.portable(spec.parameters)["properties"] if spec else ()
        arguments = json_repair.read_object(call.arguments)[0]
    except (ValueError, TypeError, AttributeError):
        return call
    names = {schemas.legal_key(key): key for key in declared if schemas.legal_key(key) != key}
    if not names.keys() & arguments.keys():
        return call
    restored = {names.get(key, key): value for key, value in arguments.items()}
    return Call(call.id, call.name, as_text(restored), (call.native or {}) | {"renamed": True})


class _AnthropicUsage(Struct, gc=False):
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    iterations: "list[_AnthropicUsage] | None" = None  # the passes that the server made
    type: str | None = None  # of one such pass

    @property
    def all_input(self) -> int:
        return (self.input_tokens or 0) + (self.cache_read_input_tokens or 0) + (self.cache_creation_input_tokens or 0)


class _AnthropicMessage(Struct, gc=False):
    id: Any = None
    container: Any = None
    model: str | None = None
    content: list[Json] | None = None
    stop_reason: str | None = None
    stop_details: Json | None = None
    usage: _AnthropicUsage | None = None
    error: Any = None


class _AnthropicDelta(Struct, gc=False):
    text: str | None = None
    thinking: str | None = None
    partial_json: str | None = None
    signature: str | None = None
    citation: Json | None = None
    content: Any = None
    encrypted_content: str | None = None
    container: Any = None
    stop_reason: str | None = None
    stop_details: Json | None = None


class _AnthropicEvent(Struct, gc=False):
    type: str = ""
    index: int = 0
    delta: _AnthropicDelta | None = None
    content_block: Json | None = None
    message: _AnthropicMessage | str | None = None
    usage: _AnthropicUsage | None = None
    error: Any = None


class _AnthropicBlock(Struct, gc=False):
    """The fields of text, thinking or a call that are read."""

    text: str | None = None
    thinking: str | None = None
    id: str | None = None
    name: str | None = None


class _AnthropicOpenBlock(Struct):
    block: Json
    pieces: list[str] = []  # of its text, its thinking or its input
    citations: list[Json] = []
    call: StreamedCall | None = None


_decode_event = msgspec.json.Decoder(_AnthropicEvent, strict=False).decode
_decode_message = msgspec.json.Decoder(_AnthropicMessage, strict=False).decode


class AnthropicReader(Reader):
    known = ("message_start", "message_delta", "message_stop", "content_block_start", "content_block_delta", "error")

    def __init__(self, codec: MessageSource, request: Request, emit: Emit | None, prefix: int) -> None:
        super().__init__(codec, request, emit)
        self.prefix = prefix  # the digest of all that the model was sent
        self.message = _AnthropicMessage()
        self.usage = _AnthropicUsage()
        self.blocks: list[_AnthropicOpenBlock] = []
        self.by_index: dict[int, _AnthropicOpenBlock] = {}

    def _whole(self, body: bytes) -> None:
        message = _decode_message(body)
        if message.error:
            raise errors.classify(None, body)
        if message.content is None:
            raise errors.broken("it holds no message")
        self._start(message)
        self.ended = True

    def _start(self, message: _AnthropicMessage) -> None:
        self.message, self.usage = message, message.usage or _AnthropicUsage()
        self._note_response(message.id, message.model)
        self.blocks = [_AnthropicOpenBlock(block) for block in message.content or ()]
        self.by_index = dict(enumerate(self.blocks))

    def _event(self, data: bytes) -> None:
        if data == b"[DONE]":
            return
        event = _decode_event(data)
        kind = event.type
        if kind == "content_block_delta" and event.delta:
            if event.index not in self.by_index:
                raise errors.broken("it adds to a block that never began")
            self._add(self.by_index[event.index], event.delta)
        elif kind == "content_block_start" and event.content_block:
            self._open(event.index, event.content_block)
        elif kind == "message_start" and isinstance(event.message, _AnthropicMessage):
            if self.blocks:
                raise errors.broken("a second message began inside the first")
            self._start(event.message)
        elif kind == "message_delta":
            self._update(event.delta or _AnthropicDelta(), event.usage or _AnthropicUsage())
        elif kind == "message_stop":
            self.ended = True
        elif kind == "error" or event.error:
            raise errors.classify(None, data)

    def _open(self, index: int, block: Json) -> None:
        self.progress += 1
        opened = _AnthropicOpenBlock(block)
        if block.get("type") == "tool_use":
            read = msgspec.convert(block, _AnthropicBlock)
            opened.call = StreamedCall(read.id or "", read.name or "", self.emit)
        elif (text := block.get("text")) and isinstance(text, str):
            self.emit(TextDelta(text))
        self.blocks.append(opened)
        self.by_index[index] = opened

    def _add(self, opened: _AnthropicOpenBlock, delta: _AnthropicDelta) -> None:
        self.progress += 1
        if delta.text:
            opened.pieces.append(delta.text)
            self.emit(TextDelta(delta.text))
        elif delta.thinking:
            opened.pieces.append(delta.thinking)
            self.emit(ThinkingDelta(delta.thinking))
        elif delta.partial_json and opened.call:
            opened.call.add(delta.partial_json)
        elif delta.partial_json:
            opened.pieces.append(delta.partial_json)
        elif delta.signature:
            opened.block["signature"] = delta.signature
        elif delta.citation:
            opened.citations.append(delta.citation)
        elif delta.content or delta.encrypted_content:
            opened.block |= without_none(content=delta.content, encrypted_content=delta.encrypted_content) or {}

    def _update(self, delta: _AnthropicDelta, usage: _AnthropicUsage) -> None:
        self.message.stop_reason = delta.stop_reason or self.message.stop_reason
        self.message.stop_details = delta.stop_details or self.message.stop_details
        self.message.container = delta.container or self.message.container
        for field in usage.__struct_fields__:  # each is a running total
            if getattr(usage, field) is not None:
                setattr(self.usage, field, getattr(usage, field))

    def _message(self) -> Assistant:
        message = self.message
        if not self.ended or (self.streamed and not message.stop_reason):
            raise errors.broken("the stream ended early")
        parts: list[Part] = []
        for opened in self._without_echoes():
            if opened.block.get("type") == "fallback":  # another model took over from one that was stopped
                parts = [part for part in parts if not isinstance(part, Call | Thinking)]
            if part := self._part(opened):
                parts.append(part)
        is_bound = any(type(part) is Thinking for part in parts) and self._binds_thinking()
        native = without_none(prefix=self.prefix if is_bound else None, container=message.container)
        stop, reason = ending(message.stop_reason or "", parts, self.request)
        details = message.stop_details or {}
        detail = str(details.get("explanation") or details.get("category") or reason)
        return self._assistant(() if stop == "invalid" else parts, stop, detail, self._counted(), native)

    def _without_echoes(self) -> list[_AnthropicOpenBlock]:
        """A gateway may announce a call twice and give the arguments once. The other must not run with none."""
        calls = [opened.call for opened in self.blocks if opened.call and opened.call.id]
        filled = {(call.id, call.name) for call in calls if call.pieces}
        echoes = {call for call in calls if not call.pieces and (call.id, call.name) in filled}
        return [opened for opened in self.blocks if opened.call not in echoes or opened.block.get("input")]

    def _counted(self) -> Usage:
        """The totals leave out some of the server's passes, such as a compaction or an advisor's."""
        passes = self.usage.iterations or [self.usage]
        last = next((each for each in reversed(passes) if each.type == "message"), passes[-1])
        input = sum(each.all_input for each in passes)
        return self._usage(
            input,
            sum(each.output_tokens or 0 for each in passes),
            sum(each.cache_read_input_tokens or 0 for each in passes),
            sum(each.cache_creation_input_tokens or 0 for each in passes),
            hosted_tokens=input - last.all_input,
        )

    def _binds_thinking(self) -> bool:
        """A gateway may know the model by an alias, so the name in the response counts too."""
        return capabilities.binds_thinking(self.codec.model) or capabilities.binds_thinking(self.message.model or "")

    def _part(self, opened: _AnthropicOpenBlock) -> Part | None:
        block, streamed = opened.block, "".join(opened.pieces)
        kind = block.get("type")
        if str(kind).endswith("_tool_result"):
            return Native(block, self._hosted_call(block))
        if kind not in ("text", "thinking", "tool_use"):
            return _opaque(block, streamed)
        read = msgspec.convert(block, _AnthropicBlock)
        if kind == "text":
            citations = opened.citations or block.get("citations")
            return Text(
                (read.text or "") + streamed, {"citations": citations} if citations else None, citations_in(citations)
            )
        if kind == "thinking":  # with no signature, as when it is cut off, it cannot go back
            signed = {"type": kind, "signature": block["signature"]} if block.get("signature") else None
            return Thinking((read.thinking or "") + streamed, signed)
        rest = {key: value for key, value in block.items() if key not in ("type", "id", "name", "input")}
        arguments = as_text(block.get("input") or {})
        if opened.call:
            if not opened.call.pieces:
                opened.call.add(arguments)
            arguments = opened.call.finish().arguments
        call = Call(read.id or "", read.name or "", arguments, rest or None)
        return _with_own_names(call, self.request) if _TAGGED_KEY.search(call.arguments) else call

    def _hosted_call(self, result: Json) -> HostedCall:
        """A result with the block that asked for it, which after a pause is in the message before."""
        id = result.get("tool_use_id")
        asking = [
            _opaque(opened.block, "".join(opened.pieces)) for opened in self.blocks if opened.block.get("id") == id
        ]
        if not asking:
            before = next((message for message in reversed(self.request.messages) if type(message) is Assistant), None)
            asking = list(before.parts) if before else []
        blocks = [part.native for part in asking if type(part) is Native and isinstance(part.native, dict)]
        use: Json = next((block for block in blocks if block.get("id") == id), {})
        name = str(use.get("name") or result["type"].removesuffix("_tool_result"))
        if name.endswith("code_execution"):  # it has a shell and an editor, each with a name of its own
            name = "code_execution"
        return HostedCall(name, use.get("input"), result.get("content"))


def _opaque(block: Json, streamed_input: str) -> Part | None:
    if block.get("type") == "redacted_thinking":
        return Thinking("", block)
    try:
        return Native(block | {"input": msgspec.json.decode(streamed_input)} if streamed_input else block)
    except msgspec.DecodeError:
        return None  # a hosted tool's call was cut off
