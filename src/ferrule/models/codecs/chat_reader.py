"""Reading a response of Chat Completions, plain or streamed."""

from typing import Any

import msgspec
from msgspec import Struct

from ferrule.core.events import ThinkingDelta
from ferrule.core.messages import Assistant, Call, HostedCall, Native, Part, Text, Thinking, Usage
from ferrule.core.protocols import Request
from ferrule.models import errors
from ferrule.models.codecs.base import Json, without_none
from ferrule.models.codecs.reader import CacheCounts, Emit, MessageSource, Reader, as_text, citations_in
from ferrule.models.codecs.stops import ending, stop_for
from ferrule.models.codecs.streamed_calls import ChatCalls
from ferrule.models.codecs.think_tags import ThinkTags

IN_TAGS = "tags"  # the `native` of reasoning that came between <think> tags
_GROQ_TOOLS = {"search": "web_search", "browser_search": "web_search", "python": "code_execution"}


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
    function_call: _ChatFunction | None = None  # the API's older form
    reasoning: Any = None
    reasoning_content: str | None = None
    reasoning_details: list[Json] | None = None
    annotations: Any = None
    executed_tools: list[Json] | None = None  # Groq
    extra_content: Any = None


class _ChatChoice(Struct, gc=False):
    delta: _ChatDelta | None = None
    message: _ChatDelta | None = None
    finish_reason: str | None = None
    native_finish_reason: Any = None  # OpenRouter's upstream
    error: Any = None


class _UpstreamCost(Struct, gc=False):
    upstream_inference_cost: float | None = None


class _ServerToolUse(Struct, gc=False):
    web_search_requests: int | None = None


class _ChatUsage(Struct, gc=False):
    total_tokens: int | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: CacheCounts | None = None
    prompt_cache_hit_tokens: int | None = None  # DeepSeek
    num_cached_tokens: int | None = None  # Mistral
    cached_tokens: int | None = None  # Together
    cost: Any = None  # this and the rest are OpenRouter's
    is_byok: bool | None = None
    cost_details: _UpstreamCost | None = None
    server_tool_use_details: _ServerToolUse | None = None


class _ChatChunk(Struct, gc=False):
    id: Any = None
    model: Any = None
    choices: list[_ChatChoice] | None = None
    usage: _ChatUsage | None = None
    x_groq: "_ChatChunk | None" = None
    error: Any = None


_decode = msgspec.json.Decoder(_ChatChunk, strict=False).decode


class ChatReader(Reader):
    """A plain response is read as a stream of one chunk."""

    thinking_field = refusal = finish_reason = ""
    extra_content = None
    usage = _ChatUsage()
    answered = has_deltas = False

    def __init__(self, codec: MessageSource, request: Request, emit: Emit | None) -> None:
        super().__init__(codec, request, emit)
        self.content = ThinkTags(self.emit)
        self.thinking: list[str] = []
        self.details: list[Json] = []
        self.calls = ChatCalls(self.emit, request.tools)
        self.plain_calls: list[Call] = []  # of a plain response, which need no putting together
        self.old_call: list[_ChatFunction] = []  # its pieces
        self.annotations: list[Any] = []
        self.executed_tools: dict[str, Json] = {}  # by index; a stream sends each again with its output

    def _whole(self, body: bytes) -> None:
        self.content.emit = self.emit
        self._event(body)
        self.ended = True

    def _event(self, data: bytes) -> None:
        if data == b"[DONE]":
            self.ended = True
            return
        chunk = _decode(data)
        if chunk.error:
            raise errors.classify(None, data)
        if not self.response_id:
            self._note_response(chunk.id, chunk.model)
        if chunk.usage or chunk.x_groq:
            if chunk.x_groq and chunk.x_groq.error:
                raise errors.broken(f"the server gave up ({chunk.x_groq.error})")
            self.usage = chunk.usage or (chunk.x_groq and chunk.x_groq.usage) or self.usage
        if chunk.choices:
            choice = chunk.choices[0]
            if choice.error:
                raise errors.nested(choice.error)
            if choice.finish_reason:
                self._note_reason(choice.finish_reason, choice.native_finish_reason)
            # Some servers put an empty delta beside a plain message, or end a stream by repeating it whole.
            if choice.delta and (self.streamed or not choice.message):
                self.has_deltas = self.has_deltas or bool(choice.delta.content or choice.delta.tool_calls)
                self._add(choice.delta, whole=not self.streamed)
            if choice.message and not self.has_deltas:
                self._add(choice.message, whole=True)
            elif choice.message:
                self._add_missing_calls(choice.message)
            for other in chunk.choices[1:]:  # some gateways give the text and the calls as two choices
                if other.message:
                    self._add_missing_calls(other.message)

    def _note_reason(self, reason: str, upstream: object) -> None:
        """A gateway may say "stop" beside, or after, the reason that tells of a fault."""
        if stop_for(reason) == "end" and isinstance(upstream, str) and stop_for(upstream) != "end":
            reason = upstream
        if stop_for(self.finish_reason) == "end":
            self.finish_reason = reason

    def _has_calls(self) -> bool:
        return bool(self.plain_calls) or self.calls.has_begun

    def _add_missing_calls(self, message: _ChatDelta) -> None:
        if not self._has_calls():
            for piece in message.tool_calls or ():
                self._add_call(piece, whole=True)

    def _add(self, delta: _ChatDelta, whole: bool) -> None:
        self.answered = True
        if delta.reasoning_content:
            self._think(delta.reasoning_content, "reasoning_content")
        elif delta.reasoning and isinstance(delta.reasoning, str):
            self._think(delta.reasoning, "reasoning")
        if content := delta.content:
            self.progress += 1
            if isinstance(content, str):
                self.content.add(content)
            else:
                self._add_blocks(content)
        if delta.refusal:
            self.refusal += delta.refusal
        if delta.reasoning_details:
            self.progress += 1
            self.details += delta.reasoning_details
        if isinstance(delta.annotations, list):
            self.annotations += [each.get("url_citation") for each in delta.annotations if isinstance(each, dict)]
        if delta.executed_tools:
            self.executed_tools |= {str(tool.get("index")): tool for tool in delta.executed_tools}
        if delta.extra_content:
            self.extra_content = delta.extra_content
        for piece in delta.tool_calls or ():
            self._add_call(piece, whole)
        if delta.function_call:
            self.progress += 1
            self.old_call.append(delta.function_call)

    def _think(self, text: str, field: str) -> None:
        self.progress += 1
        self.thinking.append(text)
        self.thinking_field = field
        self.emit(ThinkingDelta(text))

    def _add_blocks(self, blocks: list[_ChatContent]) -> None:
        for block in blocks:
            if thought := block.thinking:
                text = thought if isinstance(thought, str) else "".join(piece.text or "" for piece in thought)
                self._think(text, "content")
            elif block.text:
                self.content.add(block.text)

    def _add_call(self, piece: _ChatCallPiece, whole: bool) -> None:
        function = piece.function or _ChatFunction()
        id, name = piece.id or "", function.name or ""
        arguments = "" if function.arguments is None else as_text(function.arguments)
        self.progress += 1
        native = {"extra_content": piece.extra_content} if piece.extra_content else None
        if not self.streamed:
            if name or arguments:
                self.plain_calls.append(Call(id, name, arguments, native))
            return
        if whole:
            call = self.calls.begin(id, name)
            call.add(arguments)
        else:
            call = self.calls.add_piece(piece.index, id, name, arguments)
        call.native = native or call.native

    def _message(self) -> Assistant:
        if not (self.finish_reason or (self.ended and self.answered)):
            raise errors.broken("it holds no message" if self.ended else "the stream ended early")
        if self.old_call and not self._has_calls():  # some servers send both forms
            for function in self.old_call:
                self._add_call(_ChatCallPiece(0, function=function), whole=False)
        parts = self._parts()
        if self.streamed and not self.finish_reason and self._lacks_arguments(parts):
            raise errors.broken("the stream ended before a call's arguments")
        native = None
        if self.details or self.extra_content:
            details = (_joined(self.details) if self.streamed else self.details) or None
            native = without_none(reasoning_details=details, extra_content=self.extra_content)
        stop, detail = ending(self.finish_reason, parts, self.request)
        if self.refusal:
            stop, detail = "refused", self.refusal
        return self._assistant(parts, stop, detail, self._counted(), native)

    def _lacks_arguments(self, parts: list[Part]) -> bool:
        bare = {part.name for part in parts if type(part) is Call and not part.arguments}
        return any(spec.name in bare and spec.parameters.get("properties") for spec in self.request.tools)

    def _parts(self) -> list[Part]:
        content = self.content
        content.finish(template_may_open=not (self.thinking or self.codec.provider.strict_tools))
        parts: list[Part] = []
        if self.thinking:  # the details hold the same words, so only they go back
            parts.append(Thinking("".join(self.thinking), None if self.details else self.thinking_field))
        if content.thinking:
            parts.append(Thinking("".join(content.thinking), IN_TAGS))
        for tool in self.executed_tools.values():
            kind = str(tool.get("type"))
            parts.append(
                Native(None, HostedCall(_GROQ_TOOLS.get(kind, kind), tool.get("arguments"), tool.get("output")))
            )
        if content.text:
            parts.append(Text("".join(content.text), citations=citations_in(self.annotations)))
        return [*parts, *(self.calls.finish() if self.streamed else self.plain_calls)]

    def _counted(self) -> Usage:
        usage, cache = self.usage, self.usage.prompt_tokens_details or CacheCounts()
        read = cache.cached_tokens or usage.prompt_cache_hit_tokens or usage.num_cached_tokens or usage.cached_tokens
        output = usage.completion_tokens or 0
        if usage.total_tokens and usage.prompt_tokens:  # Gemini and xAI count reasoning only in the total
            output = max(output, usage.total_tokens - usage.prompt_tokens)
        cost = usage.cost if self.codec.provider.reports_cost and isinstance(usage.cost, int | float) else None
        if cost is not None and usage.is_byok and usage.cost_details:  # the user's own key pays the provider
            cost += usage.cost_details.upstream_inference_cost or 0
        searches = (usage.server_tool_use_details and usage.server_tool_use_details.web_search_requests) or 0
        return self._usage(
            usage.prompt_tokens, output, read, cache.cache_write_tokens, cost=cost, hosted_calls=searches
        )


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
