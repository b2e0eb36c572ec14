"""Reading a response of Chat Completions, plain or streamed."""

from typing import Any

import msgspec
from msgspec import Struct

from ferrule.core.events import TextDelta, ThinkingDelta
from ferrule.core.messages import Assistant, Call, Part, Stop, Text, Thinking
from ferrule.models import errors
from ferrule.models.codecs.base import (
    Json,
    without_none,
)
from ferrule.models.codecs.reader import CacheCounts, Emit, MessageSource, Reader, as_text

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


class _ChatFunction(Struct, gc=False):
    name: str | None = None
    arguments: Any = None


class _ChatCallPiece(Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: _ChatFunction | None = None
    extra_content: Any = None


class _ChatContent(Struct, gc=False):
    text: str | None = None
    thinking: "str | list[_ChatContent] | None" = None


class _ChatDelta(Struct, gc=False):
    content: str | list[_ChatContent] | None = None
    refusal: str | None = None
    tool_calls: list[_ChatCallPiece] | None = None
    reasoning: Any = None
    reasoning_content: str | None = None
    reasoning_details: list[Json] | None = None
    extra_content: Any = None


class _ChatChoice(Struct, gc=False):
    delta: _ChatDelta | None = None
    message: _ChatDelta | None = None
    finish_reason: str | None = None
    error: Any = None


class _ChatUsage(Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: CacheCounts | None = None
    prompt_cache_hit_tokens: int | None = None  # DeepSeek
    num_cached_tokens: int | None = None  # Mistral
    cached_tokens: int | None = None  # Together
    cost: Any = None


class _ChatChunk(Struct, gc=False):
    choices: list[_ChatChoice] | None = None
    usage: _ChatUsage | None = None
    x_groq: "_ChatChunk | None" = None
    error: Any = None


class _ChatOpenCall(Struct):
    id: str
    name: str = ""
    arguments: list[str] = []
    native: Json | None = None


_decode = msgspec.json.Decoder(_ChatChunk, strict=False).decode


class ChatReader(Reader):
    """A plain response is read as a stream of one chunk."""

    def __init__(self, codec: MessageSource, emit: Emit | None) -> None:
        super().__init__(codec, emit)
        self.text: list[str] = []
        self.thinking: list[str] = []
        self.thinking_field = self.refusal = self.finish_reason = ""
        self.details: list[Json] = []
        self.extra_content = None
        self.calls: list[_ChatOpenCall] = []
        self.by_index: dict[int | None, _ChatOpenCall] = {}
        self.usage = _ChatUsage()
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

    def _add(self, delta: _ChatDelta, whole: bool) -> None:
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

    def _add_blocks(self, blocks: list[_ChatContent]) -> None:
        for block in blocks:
            if thought := block.thinking:
                text = thought if isinstance(thought, str) else "".join(piece.text or "" for piece in thought)
                self._think(text, "content")
            elif block.text:
                self.text.append(block.text)
                self.emit(TextDelta(block.text))

    def _add_call(self, piece: _ChatCallPiece, whole: bool) -> None:
        function = piece.function or _ChatFunction()
        call = self.by_index.get(piece.index)
        if whole or not call or _begins_another(call, piece.id, function):
            call = self.by_index[piece.index] = _ChatOpenCall(piece.id or "")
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
            native = without_none(reasoning_details=details, extra_content=self.extra_content)
        reason = self.finish_reason.partition(":")[0].lower()  # Gemini's is such as "content_filter: RECITATION"
        stop = "refused" if self.refusal else _STOPS.get(reason, "end")
        usage, cache = self.usage, self.usage.prompt_tokens_details or CacheCounts()
        read = cache.cached_tokens or usage.prompt_cache_hit_tokens or usage.num_cached_tokens or usage.cached_tokens
        cost = usage.cost if self.codec.provider.reports_cost and isinstance(usage.cost, int | float) else None
        counted = self._usage(usage.prompt_tokens, usage.completion_tokens, read, cache.cache_write_tokens, cost)
        return self._assistant(parts, stop, self.refusal or self.finish_reason, counted, native)


def _begins_another(call: _ChatOpenCall, id: str | None, function: _ChatFunction) -> bool:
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
