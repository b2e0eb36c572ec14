"""Reading a response of Gemini, plain or streamed."""

import re
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.json import encode

from ferrule.core import json_repair
from ferrule.core.events import CallDelta, TextDelta, ThinkingDelta
from ferrule.core.messages import Assistant, Call, HostedCall, Native, Part, Stop, Text, Thinking
from ferrule.core.protocols import Request
from ferrule.models import errors
from ferrule.models.codecs.base import Json, without_none
from ferrule.models.codecs.reader import Emit, MessageSource, Reader, as_text, citations_in

MAX_CONTINUATIONS = 32
# Every other reason is a filter of some kind.
_STOPS: dict[str, Stop] = {
    "STOP": "end",
    "MAX_TOKENS": "cut",
    "CONTINUATION": "cut",
    "MALFORMED_FUNCTION_CALL": "invalid",
    "MALFORMED_RESPONSE": "invalid",
    "UNEXPECTED_TOOL_CALL": "invalid",
    "TOO_MANY_TOOL_CALLS": "invalid",
    "MISSING_THOUGHT_SIGNATURE": "invalid",
}
_PATH_STEP = re.compile(r"""\.([^.\[]+)|\[(\d+)\]|\[['"](.*?)['"]\]""")


class _GeminiWire(Struct, gc=False, rename="camel"):
    pass


class _GeminiPartialArg(_GeminiWire):
    json_path: str = ""
    string_value: str | None = None
    number_value: int | float | None = None
    bool_value: bool | None = None


class _GeminiFunctionCall(_GeminiWire):
    id: str | None = None
    name: str | None = None
    args: Any = None
    partial_args: list[_GeminiPartialArg] | None = None
    will_continue: bool | None = None


class _GeminiPart(_GeminiWire):
    text: str | None = None
    thought: bool | None = None
    thought_signature: str | None = None
    function_call: _GeminiFunctionCall | None = None


class _GeminiContent(_GeminiWire):
    parts: list[Json] | None = None


class _Grounding(_GeminiWire):
    web_search_queries: list[str] | None = None
    grounding_chunks: list[Json] | None = None


class _GeminiCandidate(_GeminiWire):
    grounding_metadata: _Grounding | None = None
    content: _GeminiContent | None = None
    finish_reason: str | None = None
    finish_message: str | None = None
    continuation_token: str | None = None


class _GeminiUsage(_GeminiWire):
    prompt_token_count: int | None = None
    candidates_token_count: int | None = None
    thoughts_token_count: int | None = None
    tool_use_prompt_token_count: int | None = None
    cached_content_token_count: int | None = None


class _GeminiFeedback(_GeminiWire):
    block_reason: str | None = None
    block_reason_message: str | None = None


class _GeminiResponse(_GeminiWire):
    response_id: Any = None
    model_version: Any = None
    candidates: list[_GeminiCandidate] | None = None
    usage_metadata: _GeminiUsage | None = None
    prompt_feedback: _GeminiFeedback | None = None
    error: Any = None


class _GeminiText(Struct):
    thought: bool
    signature: str | None
    pieces: list[str]

    def part(self) -> Part:
        native = without_none(thought=self.thought or None, thoughtSignature=self.signature)
        return (Thinking if self.thought else Text)("".join(self.pieces), native)


class _GeminiOpenCall(Struct):
    id: str
    name: str
    signature: str | None
    arguments: Any

    def part(self) -> Part:
        native = without_none(has_id=bool(self.id) or None, thoughtSignature=self.signature)
        return Call(self.id, self.name, as_text(self.arguments), native)


_NO_USAGE = _GeminiUsage()  # Vertex sends this until the last event
_decode = msgspec.json.Decoder(_GeminiResponse, strict=False).decode


class GeminiReader(Reader):
    """Every event has the shape of a plain response, and the last has the reason for stopping."""

    def __init__(self, codec: MessageSource, request: Request, emit: Emit | None, shows_searches: bool) -> None:
        super().__init__(codec, request, emit)
        self.shows_searches = shows_searches  # as parts of the message
        self.queries: list[str] = []
        self.sources: list[Any] = []
        self.parts: list[_GeminiText | _GeminiOpenCall | Native] = []
        self.continuing: _GeminiOpenCall | None = None
        self.reason = self.detail = self.token = ""
        self.usages = [_GeminiUsage()]  # one for each request that the message took

    def _whole(self, body: bytes) -> None:
        self._event(body)

    def _event(self, data: bytes) -> None:
        response = _decode(data)
        if response.error:
            raise errors.classify(None, data)
        if not self.response_id:
            self._note_response(response.response_id, response.model_version)
        if response.usage_metadata and response.usage_metadata != _NO_USAGE:
            self.usages[-1] = response.usage_metadata
        if (feedback := response.prompt_feedback) and feedback.block_reason:
            self.reason, self.detail = feedback.block_reason, feedback.block_reason_message or ""
        if response.candidates:
            candidate = response.candidates[0]
            for part in (candidate.content and candidate.content.parts) or ():
                self._add(part)
            if grounding := candidate.grounding_metadata:
                self.queries = grounding.web_search_queries or self.queries
                self.sources += [chunk.get("web") for chunk in grounding.grounding_chunks or ()]
            self.token = candidate.continuation_token or self.token
            if candidate.finish_reason and candidate.finish_reason != "FINISH_REASON_UNSPECIFIED":
                self.reason, self.detail = candidate.finish_reason, candidate.finish_message or ""

    def _add(self, native: Json) -> None:
        part = msgspec.convert(native, _GeminiPart)
        if part.function_call:
            self._add_call(part.function_call, part.thought_signature)
        elif part.text is None:
            if native:
                self.progress += 1
                self.parts.append(Native(native, self._hosted_call(native)))
        elif part.text or part.thought_signature:
            self._add_text(part.text, bool(part.thought), part.thought_signature)

    def _hosted_call(self, native: Json) -> HostedCall | None:
        """The call that this part is the result of."""
        if "codeExecutionResult" in native:
            return HostedCall("code_execution", self._latest("executableCode", None), native["codeExecutionResult"])
        if isinstance(result := native.get("toolResponse"), dict):
            kind = str(result.get("toolType")).lower()
            name = "web_search" if kind.startswith("google_search") else kind
            return HostedCall(name, self._latest("toolCall", result.get("id")).get("args"), result.get("response"))
        return None

    def _latest(self, field: str, id: object) -> Json:
        found = (part.native.get(field) for part in reversed(self.parts) if isinstance(part, Native))
        return next((each for each in found if isinstance(each, dict) and id in (None, each.get("id"))), {})

    def _add_text(self, text: str, thought: bool, signature: str | None) -> None:
        """A signature must stay on the very part that carried it, so only unsigned pieces are joined."""
        self.progress += 1
        last = self.parts[-1] if self.parts else None
        if isinstance(last, _GeminiText) and last.thought == thought and not (signature or last.signature):
            last.pieces.append(text)
        else:
            self.parts.append(_GeminiText(thought, signature, [text]))
        if text:
            self.emit(ThinkingDelta(text) if thought else TextDelta(text))

    def _add_call(self, piece: _GeminiFunctionCall, signature: str | None) -> None:
        call = self.continuing
        if piece.name is not None or not call:
            if not (piece.name or piece.args or piece.partial_args):
                return
            call = _GeminiOpenCall(piece.id or "", piece.name or "", signature, piece.args or {})
            self.parts.append(call)
        for argument in piece.partial_args or ():
            _set_argument(call.arguments, argument)
        self.progress += 1
        self.continuing = call if piece.will_continue else None
        if not self.continuing:  # values at paths make no text until all have come
            self.emit(CallDelta(call.id, call.name, as_text(call.arguments)))

    def continuation(self, body: bytes) -> bytes | None:
        if self.reason != "CONTINUATION" or not self.token or len(self.usages) > MAX_CONTINUATIONS:
            return None
        token, self.reason, self.token = self.token, "", ""
        self.usages.append(_GeminiUsage())
        return b'%b,"continuationToken":%b}' % (body[:-1], encode(token))

    def _message(self) -> Assistant:
        if not self.reason:
            raise errors.broken("the stream ended early" if self.streamed else "it holds no finished message")
        stop = _STOPS.get(self.reason, "refused")
        if self.continuing and stop == "end":
            raise errors.broken("it ended in the middle of a call")
        hosted_tokens = sum(usage.tool_use_prompt_token_count or 0 for usage in self.usages)
        counted = self._usage(
            sum(usage.prompt_token_count or 0 for usage in self.usages) + hosted_tokens,
            sum((usage.candidates_token_count or 0) + (usage.thoughts_token_count or 0) for usage in self.usages),
            sum(usage.cached_content_token_count or 0 for usage in self.usages),
            0,
            hosted_tokens=hosted_tokens,
        )
        detail = f"{self.reason}: {self.detail}" if self.detail else self.reason
        return self._assistant(self._parts(), stop, detail, counted)

    def _parts(self) -> list[Part]:
        parts = [part if isinstance(part, Native) else part.part() for part in self.parts]
        if citations := citations_in(self.sources, "uri"):  # they come for the whole message, and go on its first text
            for position, part in enumerate(parts):
                if type(part) is Text:
                    parts[position] = Text(part.text, part.native, citations)
                    break
        searched = any(type(part) is Native and part.hosted and part.hosted.name == "web_search" for part in parts)
        if self.queries and not (searched or self.shows_searches):
            parts.insert(0, Native(None, HostedCall("web_search", {"queries": self.queries})))
        return parts


def _set_argument(arguments: Any, argument: _GeminiPartialArg) -> None:
    """Vertex can stream a call as values at JSON paths, and a string in pieces."""
    steps = [
        int(index[:9]) if index else name or quoted for name, index, quoted in _PATH_STEP.findall(argument.json_path)
    ]
    values = argument.string_value, argument.number_value, argument.bool_value
    value = next((value for value in values if value is not None), None)
    if not 0 < len(steps) <= json_repair.MAX_DEPTH:
        raise errors.broken("an argument has no usable path")
    parent = arguments
    for step, following in zip(steps, [*steps[1:], None], strict=True):
        if isinstance(parent, list) and step == len(parent):
            parent.append(None)
        elif isinstance(parent, dict) and isinstance(step, str):
            parent.setdefault(step, None)
        elif not (isinstance(parent, list) and isinstance(step, int) and step < len(parent)):
            raise errors.broken("an argument's path does not fit the earlier ones")
        node: Any = parent
        if following is None:
            node[step] = node[step] + value if isinstance(node[step], str) and isinstance(value, str) else value
        elif node[step] is None:
            node[step] = [] if isinstance(following, int) else {}
        parent = node[step]
