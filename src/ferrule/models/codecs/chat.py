"""OpenAI's Chat Completions, which most other servers speak too."""

import re
from typing import Any

import msgspec
from msgspec import Struct

from ferrule.core.events import TextDelta, ThinkingDelta
from ferrule.core.messages import Assistant, Call, Media, Part, Stop, Text, Thinking, User
from ferrule.core.protocols import Request
from ferrule.core.schemas import Schema
from ferrule.core.text import legal_name
from ferrule.models import errors
from ferrule.models.codecs import schemas
from ferrule.models.codecs.base import (
    NO_WORDS,
    Codec,
    Inputs,
    Json,
    Transcript,
    data_url,
    given,
    media_after,
    replayable,
    short_id,
)
from ferrule.models.codecs.reader import CacheCounts, Emit, Reader, as_text

_STOPS: dict[str, Stop] = {
    "length": "cut",
    "max_tokens": "cut",
    "model_length": "cut",
    "model_context_window_exceeded": "cut",
    "content_filter": "refused",
    "sensitive": "refused",
    "refusal": "refused",
    "function_call_filter": "invalid",
    "malformed_function_call": "invalid",
}
_FAILED = ("error", "abort", "network_error", "insufficient_system_resource")


class ChatCodec(Codec):
    def path(self, stream: bool) -> str:
        return "/chat/completions"

    def reader(self, request: Request, emit: Emit | None) -> Reader:
        return _Reader(self, emit)

    def head(self, request: Request, tools: list[Any], choice: str | None, stream: bool) -> tuple[Json, list[Any]]:
        host, settings = self.host, self.settings
        effort = settings.reasoning_effort
        named = choice and self.settings.forces_call and choice != "required"
        head: Json = {
            "model": self.model,
            host.cap_field: settings.max_tokens,
            "temperature": settings.temperature,
            **({"reasoning": given(effort=effort)} if host.nested_effort else {"reasoning_effort": effort}),
            "stream": stream or None,
            "stream_options": {"include_usage": True} if stream and host.stream_options else None,
            "tools": tools or None,
            "tool_choice": {"type": "function", "function": {"name": choice}} if named else choice,
        }
        if settings.cache and self.model.startswith(host.asks_for_cache):
            head["cache_control"] = {"type": "ephemeral"}
        instructions = self.instructions(request)
        if request.output and self.enforces_output(request):
            wanted = given(name="answer", schema=request.output, strict=schemas.fits_openai(request.output) or None)
            head["response_format"] = {"type": "json_schema", "json_schema": wanted}
        return head, [{"role": "system", "content": instructions}] if instructions else []

    def tool(self, name: str, description: str, parameters: Schema) -> Json:
        strict = (self.host.strict_tools and schemas.fits_openai(parameters)) or None
        function = given(name=name, description=description, parameters=parameters, strict=strict)
        return {"type": "function", "function": function}

    def call_id(self, id: str, message: Assistant | None) -> str:
        if self.host.call_ids:
            return id if re.fullmatch(self.host.call_ids, id) else short_id(id)
        return super().call_id(id, message)

    def inputs(self, inputs: Inputs, transcript: Transcript) -> list[Any]:
        items: list[Json] = [
            {"role": "tool", "tool_call_id": self.call_id(result.call_id, inputs.after), "content": result.text}
            for result in inputs.results
        ]
        later = [self._user(user) for user in (*media_after(inputs.results), *inputs.later) if isinstance(user, User)]
        if items and later and not self.host.user_after_tool:
            items.append({"role": "assistant", "content": NO_WORDS})
        return items + later

    def assistant(self, message: Assistant, transcript: Transcript) -> list[Any]:
        own = message.origin == self.origin
        calls = [self._call(call, message, own) for call in message.calls]
        item: Json = {"role": "assistant", "content": message.text or (None if calls else NO_WORDS)}
        if calls:
            item["tool_calls"] = calls
            if self.host.needs_reasoning:
                item["reasoning_content"] = ""
        if own:
            _add_reasoning(item, message)
        return [item]

    def _call(self, call: Call, message: Assistant, own: bool) -> Json:
        function = {"name": legal_name(call.name), "arguments": replayable(call)}
        item = {"id": self.call_id(call.id, message), "type": "function", "function": function}
        return item | call.native if own and call.native else item

    def _user(self, user: User) -> Json:
        if len(user.parts) == 1 and isinstance(user.parts[0], Text):
            return {"role": "user", "content": user.parts[0].text}
        return {"role": "user", "content": [self._content(part) for part in user.parts]}

    def _content(self, part: Text | Media) -> Json:
        if isinstance(part, Text):
            return {"type": "text", "text": part.text}
        if part.media_type.startswith("image/"):
            return {"type": "image_url", "image_url": {"url": data_url(part)}}
        if self.host.pdf_as_url:
            return {"type": "document_url", "document_url": data_url(part)}
        return {"type": "file", "file": {"filename": part.name or "file.pdf", "file_data": data_url(part)}}


def _add_reasoning(item: Json, message: Assistant) -> None:
    """It goes back in the field that it came in, which a `Thinking` names in `native`."""
    if message.native:
        item |= message.native
    for part in message.parts:
        if type(part) is not Thinking or not part.native:
            continue
        if part.native != "content":
            item[part.native] = part.text
        else:
            thought = {"type": "thinking", "thinking": [{"type": "text", "text": part.text}]}
            item["content"] = [thought, {"type": "text", "text": item["content"]}] if item["content"] else [thought]


class _Function(Struct, gc=False):
    name: str | None = None
    arguments: Any = None


class _CallPiece(Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    extra_content: Any = None


class _Content(Struct, gc=False):
    text: str | None = None
    thinking: "str | list[_Content] | None" = None


class _Delta(Struct, gc=False):
    content: str | list[_Content] | None = None
    refusal: str | None = None
    tool_calls: list[_CallPiece] | None = None
    reasoning: Any = None
    reasoning_content: str | None = None
    reasoning_details: list[Json] | None = None
    extra_content: Any = None


class _Choice(Struct, gc=False):
    delta: _Delta | None = None
    message: _Delta | None = None
    finish_reason: str | None = None
    error: Any = None


class _Usage(Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: CacheCounts | None = None
    prompt_cache_hit_tokens: int | None = None  # DeepSeek
    num_cached_tokens: int | None = None  # Mistral
    cached_tokens: int | None = None  # Together
    cost: Any = None


class _Chunk(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    x_groq: "_Chunk | None" = None
    error: Any = None


class _OpenCall(Struct):
    id: str
    name: str = ""
    arguments: list[str] = []
    native: Json | None = None


_decode = msgspec.json.Decoder(_Chunk, strict=False).decode


class _Reader(Reader):
    """A plain response is read as a stream of one chunk."""

    def __init__(self, codec: Codec, emit: Emit | None) -> None:
        super().__init__(codec, emit)
        self.text: list[str] = []
        self.thinking: list[str] = []
        self.thinking_field = self.refusal = self.finish_reason = ""
        self.details: list[Json] = []
        self.extra_content = None
        self.calls: list[_OpenCall] = []
        self.by_index: dict[int | None, _OpenCall] = {}
        self.usage = _Usage()
        self.answered = self.has_deltas = False

    def _whole(self, body: bytes) -> None:
        self._event(body)
        self.ended = True

    def _event(self, data: bytes) -> None:
        if data == b"[DONE]":
            self.ended = True
            return
        chunk = _decode(data)
        if chunk.error:
            raise errors.classify(None, data)
        if chunk.usage or chunk.x_groq:
            if chunk.x_groq and chunk.x_groq.error:
                raise errors.broken(f"the server gave up ({chunk.x_groq.error})")
            self.usage = chunk.usage or (chunk.x_groq and chunk.x_groq.usage) or self.usage
        if chunk.choices:
            choice = chunk.choices[0]
            if choice.error:
                raise errors.nested(choice.error)
            if choice.finish_reason:
                self.finish_reason = choice.finish_reason
            # Some servers put an empty delta beside a plain message, or end a stream by repeating it whole.
            if choice.delta and (self.streamed or not choice.message):
                self.has_deltas = self.has_deltas or bool(choice.delta.content or choice.delta.tool_calls)
                self._add(choice.delta, whole=not self.streamed)
            if choice.message and not self.has_deltas:
                self._add(choice.message, whole=True)

    def _add(self, delta: _Delta, whole: bool) -> None:
        self.answered = True
        if delta.reasoning_content:
            self._think(delta.reasoning_content, "reasoning_content")
        elif delta.reasoning and isinstance(delta.reasoning, str):
            self._think(delta.reasoning, "reasoning")
        if content := delta.content:
            if isinstance(content, str):
                self.text.append(content)
                self.emit(TextDelta(content))
            else:
                self._add_blocks(content)
        if delta.refusal:
            self.refusal += delta.refusal
        if delta.reasoning_details:
            self.details += delta.reasoning_details
        if delta.extra_content:
            self.extra_content = delta.extra_content
        for piece in delta.tool_calls or ():
            self._add_call(piece, whole)

    def _think(self, text: str, field: str) -> None:
        self.thinking.append(text)
        self.thinking_field = field
        self.emit(ThinkingDelta(text))

    def _add_blocks(self, blocks: list[_Content]) -> None:
        for block in blocks:
            if thought := block.thinking:
                text = thought if isinstance(thought, str) else "".join(piece.text or "" for piece in thought)
                self._think(text, "content")
            elif block.text:
                self.text.append(block.text)
                self.emit(TextDelta(block.text))

    def _add_call(self, piece: _CallPiece, whole: bool) -> None:
        function = piece.function or _Function()
        call = self.by_index.get(piece.index)
        if whole or not call or _begins_another(call, piece.id, function):
            call = self.by_index[piece.index] = _OpenCall(piece.id or "")
            self.calls.append(call)
        call.id, call.name = call.id or piece.id or "", call.name or function.name or ""
        if function.arguments is not None:
            call.arguments.append(as_text(function.arguments))
        if piece.extra_content:
            call.native = {"extra_content": piece.extra_content}

    def _message(self) -> Assistant:
        if not (self.finish_reason or (self.ended and self.answered)):
            raise errors.broken("it holds no message" if self.ended else "the stream ended early")
        if self.finish_reason in _FAILED:
            raise errors.broken(f"the server gave up ({self.finish_reason})")
        parts: list[Part] = []
        if self.thinking:  # the details hold the same words, so only they go back
            parts.append(Thinking("".join(self.thinking), None if self.details else self.thinking_field))
        if self.text:
            parts.append(Text("".join(self.text)))
        parts += [Call(call.id, call.name, "".join(call.arguments), call.native) for call in self.calls]
        native = None
        if self.details or self.extra_content:
            details = (_joined(self.details) if self.streamed else self.details) or None
            native = given(reasoning_details=details, extra_content=self.extra_content)
        reason = self.finish_reason.partition(":")[0].lower()  # Gemini's is such as "content_filter: RECITATION"
        stop = "refused" if self.refusal else _STOPS.get(reason, "end")
        usage, cache = self.usage, self.usage.prompt_tokens_details or CacheCounts()
        read = cache.cached_tokens or usage.prompt_cache_hit_tokens or usage.num_cached_tokens or usage.cached_tokens
        cost = usage.cost if self.codec.host.reports_cost and isinstance(usage.cost, int | float) else None
        counted = self._usage(usage.prompt_tokens, usage.completion_tokens, read, cache.cache_write_tokens, cost)
        return self._made(parts, stop, self.refusal or self.finish_reason, counted, native)


def _begins_another(call: _OpenCall, id: str | None, function: _Function) -> bool:
    """Some servers give every call the same index, or none; some repeat the id and name in every piece."""
    if not (function.name and call.name):
        return False
    if id and call.id and id != call.id:
        return True
    if function.name != call.name:
        return True
    if not (function.arguments or not id) or not call.arguments or not call.arguments[-1].rstrip().endswith("}"):
        return False
    try:
        return isinstance(msgspec.json.decode("".join(call.arguments)), dict)
    except (msgspec.MsgspecError, RecursionError):
        return False


def _joined(pieces: list[Json]) -> list[Json]:
    """OpenRouter streams each block of reasoning in pieces, the last with its signature, and wants it back whole."""
    blocks: list[tuple[Json, str, list[str]]] = []
    for piece in pieces:
        field = "summary" if piece.get("type") == "reasoning.summary" else "text"
        last = blocks[-1][0] if blocks else {}
        same = all(last.get(key) == piece.get(key) for key in ("type", "index"))
        if blocks and same and "data" not in piece and not last.get("signature"):
            last |= {key: value for key, value in piece.items() if value}
        else:
            blocks.append((dict(piece), field, []))
        if isinstance(piece.get(field), str):
            blocks[-1][2].append(piece[field])
    return [block | {field: "".join(words)} if words else block for block, field, words in blocks]
