"""Anthropic's Messages API."""

import re
from typing import Any
from zlib import crc32

import msgspec
from msgspec import Raw, Struct
from msgspec.json import encode

from ferrule.core import json_repair
from ferrule.core.errors import ConfigError
from ferrule.core.events import TextDelta, ThinkingDelta
from ferrule.core.messages import (
    Assistant,
    Call,
    Media,
    Native,
    Part,
    Stop,
    Text,
    Thinking,
    ToolResult,
    ToolsLoaded,
    User,
)
from ferrule.core.protocols import Request
from ferrule.core.schemas import Schema, walk
from ferrule.core.text import legal_name, tagged
from ferrule.models import capabilities, errors
from ferrule.models.codecs import schemas
from ferrule.models.codecs.base import (
    NO_WORDS,
    Codec,
    Inputs,
    Json,
    Transcript,
    given,
    instructions_with_output,
    replayable,
)
from ferrule.models.codecs.reader import Emit, Reader, as_text
from ferrule.models.providers import Host
from ferrule.models.settings import Settings

_CACHE = {"type": "ephemeral"}
_TOOL_BETAS = (("anthropic-beta", "mid-conversation-tool-changes-2026-07-01,inline-tools-2026-09-15"),)
_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16_000, "xhigh": 20_000, "max": 23_000}
LEGAL_KEY = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_TAGGED_KEY = re.compile(r'_[0-9a-f]{8}"\s*:')
_STOPS: dict[str, Stop] = {
    "max_tokens": "cut",
    "model_context_window_exceeded": "cut",
    "server_timeout": "cut",
    "refusal": "refused",
    "pause_turn": "pause",
    "compaction": "pause",
    "schema_enforcement_failed": "invalid",
}


class AnthropicCodec(Codec):
    headers = (("anthropic-version", "2023-06-01"),)  # the version that gateways know too

    def __init__(self, model: str, host: Host, settings: Settings, server: str = "") -> None:
        super().__init__(model, host, settings, server)
        self._version = capabilities.claude(model)[1]
        self._effort, self._thinking, self._cap = _reasoning(self._version, settings)
        budgeted = self._thinking and "budget_tokens" in self._thinking
        if settings.forces_call and (budgeted or capabilities.refuses_forcing(model)):
            raise ConfigError(f"{model} cannot be forced to call a tool while it thinks. Leave tool_choice out.")

    @property
    def adds_tools(self) -> bool:
        return self.host.adds_tools and capabilities.claude_adds_tools(self.model)

    def path(self, stream: bool) -> str:
        return "/messages"

    def reader(self, request: Request, emit: Emit | None) -> Reader:
        return _Reader(self, emit, request)

    def head(self, request: Request, tools: list[Any], choice: str | None, stream: bool) -> tuple[Json, list[Any]]:
        native, cache = self.enforces_output(request), _CACHE if self.settings.cache else None
        instructions = self.instructions(request)
        # One mark follows the conversation as it grows. The other lets a new one reuse the tools and instructions.
        system = [given(type="text", text=instructions, cache_control=cache)] if instructions.strip() else None
        if cache and tools and not system:
            tools = [*tools[:-1], Raw(b'%b,"cache_control":%b}' % (bytes(tools[-1])[:-1], encode(cache)))]
        wanted = {"type": "json_schema", "schema": request.output} if native else None
        kind = choice and {"auto": "auto", "none": "none", "required": "any"}.get(choice)
        head = {
            "model": self.model,
            "max_tokens": self._cap,
            "temperature": self.settings.temperature,
            "thinking": self._thinking,
            "output_config": given(effort=self._effort, format=wanted),
            "cache_control": cache,
            "stream": stream or None,
            "tools": tools or None,
            "tool_choice": choice and ({"type": kind} if kind else {"type": "tool", "name": choice}),
            "system": system,
        }
        return head, []

    def begin(self, request: Request, key: object, choice: str | None, stream: bool) -> Transcript:
        transcript = super().begin(request, key, choice, stream)
        extra = [self.extra_body(request).get(field) for field in ("system", "tools")]
        transcript.digest = crc32(encode([self.instructions(request), self.tools(request.tools), extra]))
        return transcript

    def settle(self, transcript: Transcript, items: list[Any]) -> None:
        transcript.add(items)
        transcript.digest = _digest(transcript)
        super().settle(transcript, [])

    def enforces_output(self, request: Request) -> bool:
        return bool(request.output and self._version >= (4, 5) and schemas.fits_anthropic(request.output))

    def instructions(self, request: Request) -> str:
        return request.instructions if self.enforces_output(request) else instructions_with_output(request)

    def tool(self, name: str, description: str, parameters: Schema) -> Json:
        if not all(map(LEGAL_KEY.fullmatch, parameters["properties"])):
            _rename_parameters(parameters)
        return given(name=name, description=description or None, input_schema=parameters) or {}

    def inputs(self, inputs: Inputs, transcript: Transcript) -> list[Any]:
        """The API joins consecutive user messages itself. Added tools must come after them all."""
        results = [_result(self.call_id(result.call_id, inputs.after), result) for result in inputs.results]
        items = [{"role": "user", "content": results}] if results else []
        added = []
        for message in inputs.later:
            if isinstance(message, User):
                items.append({"role": "user", "content": _blocks(message.parts)})
            else:
                added += [{"type": "tool_definition", "definition": tool} for tool in self.tools(message.tools)]
        if added:
            transcript.headers = self.headers + _TOOL_BETAS
            items.append({"role": "system", "content": [{"type": "tool_addition", "tool": tool} for tool in added]})
        return items

    def assistant(self, message: Assistant, transcript: Transcript) -> list[Any]:
        own = message.origin == self.origin
        # The prefix's digest is kept with the message. Once it differs, the API would refuse this thinking.
        stale = own and message.native and message.native["prefix"] != _digest(transcript)
        blocks = []
        for part in message.parts:
            native = part.native if own else None
            if isinstance(part, Call):
                blocks.append(self._call(part, message, native))
            elif isinstance(part, Text):
                if part.text.strip():
                    blocks.append({"type": "text", "text": part.text, **(native or {})})
            elif native and isinstance(part, Native):
                blocks.append(native)
            elif native and not stale:
                blocks.append(native | {"thinking": part.text} if native["type"] == "thinking" else native)  # type: ignore[union-attr]
        if not blocks or blocks[-1].get("type") in ("thinking", "redacted_thinking"):
            blocks.append({"type": "text", "text": NO_WORDS})
        return [{"role": "assistant", "content": blocks}]

    def _call(self, call: Call, message: Assistant, native: Json | None) -> Json:
        arguments: Any = Raw(replayable(call).encode())
        rest = dict(native or ())
        if rest.pop("renamed", False):
            arguments = {_wire_key(key): value for key, value in msgspec.json.decode(arguments).items()}
        id = self.call_id(call.id, message)
        return {"type": "tool_use", "id": id, "name": legal_name(call.name), "input": arguments, **rest}


def _reasoning(version: capabilities.Version, settings: Settings) -> tuple[str | None, Json | None, int]:
    """The effort, the thinking, and the cap on tokens, without which the API takes no request."""
    effort = settings.reasoning_effort
    cap = settings.max_tokens or (20_000 if version >= (3, 7) else 4096 if version == (3, 0) else 8192)
    if effort in (None, "none"):
        return None, {"type": "disabled"} if effort else None, cap
    if version >= (4, 6) or version == (0, 0):
        return "low" if effort == "minimal" else effort, {"type": "adaptive"}, cap
    budget = _BUDGETS[effort]
    if settings.max_tokens:
        budget = max(min(budget, settings.max_tokens // 2), 1024)
    return None, {"type": "enabled", "budget_tokens": budget}, settings.max_tokens or max(cap, budget + 8192)


def _digest(transcript: Transcript) -> int:
    """Of the instructions, the tools and every item so far."""
    return crc32(transcript.items[transcript.settled_size :], transcript.digest)


def _result(id: str, result: ToolResult) -> Json:
    content = _blocks((Text(result.text), *result.media)) if result.media else result.text
    block: Json = {"type": "tool_result", "tool_use_id": id, "content": content}
    return block if result.status == "ok" else block | {"is_error": True}


def _blocks(parts: tuple[Text | Media, ...]) -> list[Json]:
    return [_block(part) for part in parts if isinstance(part, Media) or part.text.strip()]


def _block(part: Text | Media) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    source = {"type": "base64", "media_type": part.media_type, "data": part.data}
    return {"type": "image" if part.media_type.startswith("image/") else "document", "source": source}


def _wire_key(key: str) -> str:
    """The API refuses a parameter with a name such as `$filter` or `ids[]`."""
    return key if LEGAL_KEY.fullmatch(key) else tagged(legal_name(key), key)


def _rename_parameters(parameters: Schema) -> None:
    pointers = {f"#/properties/{key}/": f"#/properties/{_wire_key(key)}/" for key in parameters["properties"]}
    for node in walk(parameters):
        for old, new in pointers.items() if "$ref" in node else ():
            if f"{node['$ref']}/".startswith(old):
                node["$ref"] = f"{node['$ref']}/".replace(old, new, 1)[:-1]
    parameters["properties"] = {_wire_key(key): value for key, value in parameters["properties"].items()}
    if "required" in parameters:
        parameters["required"] = [_wire_key(key) for key in parameters["required"]]


def _with_own_names(call: Call, request: Request) -> Call:
    """Undo `_rename_parameters` in a call."""
    loaded = [spec for message in request.messages if type(message) is ToolsLoaded for spec in message.tools]
    spec = next((spec for spec in (*request.tools, *loaded) if spec.name == call.name), None)
    try:
        declared = schemas.portable(spec.parameters)["properties"] if spec else ()
        arguments = json_repair.read_object(call.arguments)[0]
    except (ValueError, TypeError, AttributeError):
        return call
    names = {_wire_key(key): key for key in declared if _wire_key(key) != key}
    if not names.keys() & arguments.keys():
        return call
    restored = {names.get(key, key): value for key, value in arguments.items()}
    return Call(call.id, call.name, as_text(restored), (call.native or {}) | {"renamed": True})


class _Usage(Struct, gc=False):
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None


class _Message(Struct, gc=False):
    model: str | None = None
    content: list[Json] | None = None
    stop_reason: str | None = None
    stop_details: Json | None = None
    usage: _Usage | None = None
    error: Any = None


class _Delta(Struct, gc=False):
    text: str | None = None
    thinking: str | None = None
    partial_json: str | None = None
    signature: str | None = None
    citation: Json | None = None
    content: Any = None
    encrypted_content: str | None = None
    stop_reason: str | None = None
    stop_details: Json | None = None


class _Event(Struct, gc=False):
    type: str = ""
    index: int = 0
    delta: _Delta | None = None
    content_block: Json | None = None
    message: _Message | str | None = None
    usage: _Usage | None = None
    error: Any = None


class _Block(Struct, gc=False):
    """The fields of text, thinking or a call that are read."""

    text: str | None = None
    thinking: str | None = None
    id: str | None = None
    name: str | None = None


class _OpenBlock(Struct):
    block: Json
    pieces: list[str] = []  # of its text, its thinking or its input
    citations: list[Json] = []


_decode_event = msgspec.json.Decoder(_Event, strict=False).decode
_decode_message = msgspec.json.Decoder(_Message, strict=False).decode


class _Reader(Reader):
    known = ("message_start", "message_delta", "message_stop", "content_block_start", "content_block_delta", "error")

    def __init__(self, codec: Codec, emit: Emit | None, request: Request) -> None:
        super().__init__(codec, emit)
        self.request = request
        self.prefix = _digest(request.memo[codec]) if codec in request.memo else 0
        self.message = _Message()
        self.usage = _Usage()
        self.blocks: list[_OpenBlock] = []
        self.by_index: dict[int, _OpenBlock] = {}

    def _whole(self, body: bytes) -> None:
        message = _decode_message(body)
        if message.error:
            raise errors.classify(None, body)
        if message.content is None:
            raise errors.broken("it holds no message")
        self._start(message)
        self.ended = True

    def _start(self, message: _Message) -> None:
        self.message, self.usage = message, message.usage or _Usage()
        self.blocks = [_OpenBlock(block) for block in message.content or ()]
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
            self.blocks.append(_OpenBlock(event.content_block))
            self.by_index[event.index] = self.blocks[-1]
            if (text := event.content_block.get("text")) and isinstance(text, str):
                self.emit(TextDelta(text))
        elif kind == "message_start" and isinstance(event.message, _Message):
            if self.blocks:
                raise errors.broken("a second message began inside the first")
            self._start(event.message)
        elif kind == "message_delta":
            self._update(event.delta or _Delta(), event.usage or _Usage())
        elif kind == "message_stop":
            self.ended = True
        elif kind == "error" or event.error:
            raise errors.classify(None, data)

    def _add(self, opened: _OpenBlock, delta: _Delta) -> None:
        if delta.text:
            opened.pieces.append(delta.text)
            self.emit(TextDelta(delta.text))
        elif delta.thinking:
            opened.pieces.append(delta.thinking)
            self.emit(ThinkingDelta(delta.thinking))
        elif delta.partial_json:
            opened.pieces.append(delta.partial_json)
        elif delta.signature:
            opened.block["signature"] = delta.signature
        elif delta.citation:
            opened.citations.append(delta.citation)
        elif delta.content or delta.encrypted_content:
            opened.block |= given(content=delta.content, encrypted_content=delta.encrypted_content) or {}

    def _update(self, delta: _Delta, usage: _Usage) -> None:
        self.message.stop_reason = delta.stop_reason or self.message.stop_reason
        self.message.stop_details = delta.stop_details or self.message.stop_details
        for field in usage.__struct_fields__:  # each is a running total
            if getattr(usage, field) is not None:
                setattr(self.usage, field, getattr(usage, field))

    def _message(self) -> Assistant:
        message, usage = self.message, self.usage
        if not self.ended or (self.streamed and not message.stop_reason):
            raise errors.broken("the stream ended early")
        parts: list[Part] = []
        for opened in self.blocks:
            if opened.block.get("type") == "fallback":  # another model took over from one that was stopped
                parts = [part for part in parts if not isinstance(part, Call | Thinking)]
            if part := self._part(opened):
                parts.append(part)
        native = None
        if any(type(part) is Thinking for part in parts) and self._binds_thinking():
            native = {"prefix": self.prefix}
        read, written = usage.cache_read_input_tokens or 0, usage.cache_creation_input_tokens or 0
        counted = self._usage((usage.input_tokens or 0) + read + written, usage.output_tokens, read, written)
        reason, details = message.stop_reason or "", message.stop_details or {}
        detail = str(details.get("explanation") or details.get("category") or reason)
        stop = _STOPS.get(reason, "end")
        return self._made(() if stop == "invalid" else parts, stop, detail, counted, native)

    def _binds_thinking(self) -> bool:
        """A gateway may know the model by an alias, so the name in the response counts too."""
        return capabilities.binds_thinking(self.codec.model) or capabilities.binds_thinking(self.message.model or "")

    def _part(self, opened: _OpenBlock) -> Part | None:
        block, streamed = opened.block, "".join(opened.pieces)
        kind = block.get("type")
        if kind not in ("text", "thinking", "tool_use"):
            return _opaque(block, streamed)
        read = msgspec.convert(block, _Block)
        if kind == "text":
            citations = opened.citations or block.get("citations")
            return Text((read.text or "") + streamed, {"citations": citations} if citations else None)
        if kind == "thinking":  # with no signature, as when it is cut off, it cannot go back
            signed = {"type": kind, "signature": block["signature"]} if block.get("signature") else None
            return Thinking((read.thinking or "") + streamed, signed)
        rest = {key: value for key, value in block.items() if key not in ("type", "id", "name", "input")}
        call = Call(read.id or "", read.name or "", streamed or as_text(block.get("input") or {}), rest or None)
        return _with_own_names(call, self.request) if _TAGGED_KEY.search(call.arguments) else call


def _opaque(block: Json, streamed_input: str) -> Part | None:
    if block.get("type") == "redacted_thinking":
        return Thinking("", block)
    try:
        return Native(block | {"input": msgspec.json.decode(streamed_input)} if streamed_input else block)
    except msgspec.DecodeError:
        return None  # a hosted tool's call was cut off
