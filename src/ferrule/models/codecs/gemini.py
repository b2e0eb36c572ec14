"""Google's Gemini API: generateContent."""

import re
from typing import Any
from urllib.parse import quote

import msgspec
from msgspec import Raw, Struct
from msgspec.json import encode

from ferrule.core import json_repair
from ferrule.core.events import TextDelta, ThinkingDelta
from ferrule.core.messages import Assistant, Call, Media, Native, Part, Stop, Text, Thinking, ToolResult, User
from ferrule.core.protocols import Request
from ferrule.core.schemas import Schema
from ferrule.core.text import legal_name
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
    media_after,
    replayable,
)
from ferrule.models.codecs.reader import Emit, Reader, as_text
from ferrule.models.providers import PDF, Host
from ferrule.models.settings import Settings

MAX_CONTINUATIONS = 32
_FOREIGN_SIGNATURE = "skip_thought_signature_validator"
_BUDGETS = {"none": 0, "minimal": 512, "low": 2048, "medium": 8192}
_LEVELS = {"none": "MINIMAL", "max": "XHIGH"}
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
_IN_RESULTS = ("image/png", "image/jpeg", "image/webp", PDF)  # other media follow in a turn of their own
_PATH_STEP = re.compile(r"""\.([^.\[]+)|\[(\d+)\]|\[['"](.*?)['"]\]""")


class GeminiCodec(Codec):
    history_field = "contents"

    def __init__(self, model: str, host: Host, settings: Settings, server: str = "") -> None:
        super().__init__(model.removeprefix("models/"), host, settings, server)
        self._early = capabilities.early_gemini(model)
        self._held = () if self._early else _IN_RESULTS

    def path(self, stream: bool) -> str:
        method = "streamGenerateContent?alt=sse" if stream else "generateContent"
        return f"/models/{quote(self.model, safe='')}:{method}"

    def reader(self, request: Request, emit: Emit | None) -> Reader:
        return _Reader(self, emit)

    def head(self, request: Request, tools: list[Any], choice: str | None, stream: bool) -> tuple[Json, list[Any]]:
        native = request.output and not (self._early and tools) and schemas.fits_gemini(request.output)
        instructions = request.instructions if native else instructions_with_output(request)
        mode = choice and {"auto": "AUTO", "none": "NONE", "required": "ANY"}.get(choice)
        calling = {"mode": mode} if mode else {"mode": "ANY", "allowedFunctionNames": [choice]}
        head = {
            "generationConfig": given(
                maxOutputTokens=self.settings.max_tokens,
                temperature=self.settings.temperature,
                thinkingConfig=self._thinking(),
                responseMimeType="application/json" if native else None,
                responseJsonSchema=request.output if native else None,
            ),
            "tools": [{"functionDeclarations": tools}] if tools else None,
            "toolConfig": {"functionCallingConfig": calling} if choice else None,
            "systemInstruction": {"parts": [{"text": instructions}]} if instructions else None,
        }
        return head, []

    def tool(self, name: str, description: str, parameters: Schema) -> Json:
        return {"name": name, "description": description, "parametersJsonSchema": parameters}

    def inputs(self, inputs: Inputs, transcript: Transcript) -> list[Any]:
        after = inputs.after
        # A result is matched by its call's name, which the tool's own name need not be.
        calls = {call.id: (self._id(call, after), call.name) for call in after.calls} if after else {}
        results = [self._result(*calls.get(result.call_id, (None, result.name)), result) for result in inputs.results]
        later = [*media_after(inputs.results, self._held), *inputs.later]
        turns = [results, *([_input(part) for part in user.parts] for user in later if isinstance(user, User))]
        return [{"role": "user", "parts": parts} for parts in turns if parts]

    def assistant(self, message: Assistant, transcript: Transcript) -> list[Any]:
        own = message.origin == self.origin
        unsigned = not (own or self._early)
        parts: list[Any] = []
        for part in message.parts:
            native = part.native if own and part.native else {}
            if isinstance(part, Call):
                signature = _FOREIGN_SIGNATURE if unsigned else native.get("thoughtSignature")
                parts.append(given(functionCall=self._call(part, message), thoughtSignature=signature))
                unsigned = False  # only a turn's first call has one
            elif isinstance(part, Native):
                parts += [native] if native else []
            elif native or (part.text and isinstance(part, Text)):
                parts.append({"text": part.text, **native})
        if all(part.get("thought") or part.get("text") == "" for part in parts):
            parts.append({"text": NO_WORDS})
        return [{"role": "model", "parts": parts}]

    def _thinking(self) -> Json | None:
        if not (effort := self.settings.reasoning_effort):
            return None
        if self._early:
            return {"thinkingBudget": _BUDGETS.get(effort, 24_576)}
        return {"thinkingLevel": _LEVELS.get(effort, effort.upper())}

    def _id(self, call: Call, message: Assistant) -> str | None:
        """A call that came with no id goes back with none."""
        if message.origin == self.origin and not (call.native and call.native.get("has_id")):
            return None
        return self.call_id(call.id, message)

    def _call(self, call: Call, message: Assistant) -> Json | None:
        return given(id=self._id(call, message), name=legal_name(call.name), args=Raw(replayable(call).encode()))

    def _result(self, id: str | None, name: str, result: ToolResult) -> Json:
        response = {"output" if result.status == "ok" else "error": result.text}
        media = [_input(media) for media in result.media if media.media_type.startswith(self._held)] or None
        return {"functionResponse": given(id=id, name=legal_name(name), response=response, parts=media)}


def _input(part: Text | Media) -> Json:
    if isinstance(part, Text):
        return {"text": part.text}
    return {"inlineData": {"mimeType": part.media_type, "data": part.data}}


class _Wire(Struct, gc=False, rename="camel"):
    pass


class _PartialArg(_Wire):
    json_path: str = ""
    string_value: str | None = None
    number_value: int | float | None = None
    bool_value: bool | None = None


class _FunctionCall(_Wire):
    id: str | None = None
    name: str | None = None
    args: Any = None
    partial_args: list[_PartialArg] | None = None
    will_continue: bool | None = None


class _Part(_Wire):
    text: str | None = None
    thought: bool | None = None
    thought_signature: str | None = None
    function_call: _FunctionCall | None = None


class _Content(_Wire):
    parts: list[Json] | None = None


class _Candidate(_Wire):
    content: _Content | None = None
    finish_reason: str | None = None
    finish_message: str | None = None
    continuation_token: str | None = None


class _Usage(_Wire):
    prompt_token_count: int | None = None
    candidates_token_count: int | None = None
    thoughts_token_count: int | None = None
    cached_content_token_count: int | None = None


class _Feedback(_Wire):
    block_reason: str | None = None
    block_reason_message: str | None = None


class _Response(_Wire):
    candidates: list[_Candidate] | None = None
    usage_metadata: _Usage | None = None
    prompt_feedback: _Feedback | None = None
    error: Any = None


class _Words(Struct):
    thought: bool
    signature: str | None
    pieces: list[str]

    def part(self) -> Part:
        native = given(thought=self.thought or None, thoughtSignature=self.signature)
        return (Thinking if self.thought else Text)("".join(self.pieces), native)


class _OpenCall(Struct):
    id: str
    name: str
    signature: str | None
    arguments: Any

    def part(self) -> Part:
        native = given(has_id=bool(self.id) or None, thoughtSignature=self.signature)
        return Call(self.id, self.name, as_text(self.arguments), native)


_NO_USAGE = _Usage()  # Vertex sends this until the last event
_decode = msgspec.json.Decoder(_Response, strict=False).decode


class _Reader(Reader):
    """Every event has the shape of a plain response, and the last has the reason for stopping."""

    def __init__(self, codec: Codec, emit: Emit | None) -> None:
        super().__init__(codec, emit)
        self.parts: list[_Words | _OpenCall | Native] = []
        self.continuing: _OpenCall | None = None
        self.reason = self.detail = self.token = ""
        self.usages = [_Usage()]  # one for each request that the message took

    def _whole(self, body: bytes) -> None:
        self._event(body)

    def _event(self, data: bytes) -> None:
        response = _decode(data)
        if response.error:
            raise errors.classify(None, data)
        if response.usage_metadata and response.usage_metadata != _NO_USAGE:
            self.usages[-1] = response.usage_metadata
        if (feedback := response.prompt_feedback) and feedback.block_reason:
            self.reason, self.detail = feedback.block_reason, feedback.block_reason_message or ""
        if response.candidates:
            candidate = response.candidates[0]
            for part in (candidate.content and candidate.content.parts) or ():
                self._add(part)
            self.token = candidate.continuation_token or self.token
            if candidate.finish_reason and candidate.finish_reason != "FINISH_REASON_UNSPECIFIED":
                self.reason, self.detail = candidate.finish_reason, candidate.finish_message or ""

    def _add(self, native: Json) -> None:
        part = msgspec.convert(native, _Part)
        if part.function_call:
            self._add_call(part.function_call, part.thought_signature)
        elif part.text is None:
            self.parts += [Native(native)] if native else []
        elif part.text or part.thought_signature:
            self._add_words(part.text, bool(part.thought), part.thought_signature)

    def _add_words(self, text: str, thought: bool, signature: str | None) -> None:
        """A signature must stay on the very part that carried it, so only unsigned pieces are joined."""
        last = self.parts[-1] if self.parts else None
        if isinstance(last, _Words) and last.thought == thought and not (signature or last.signature):
            last.pieces.append(text)
        else:
            self.parts.append(_Words(thought, signature, [text]))
        if text:
            self.emit(ThinkingDelta(text) if thought else TextDelta(text))

    def _add_call(self, piece: _FunctionCall, signature: str | None) -> None:
        call = self.continuing
        if piece.name is not None or not call:
            if not (piece.name or piece.args or piece.partial_args):
                return
            call = _OpenCall(piece.id or "", piece.name or "", signature, piece.args or {})
            self.parts.append(call)
        for argument in piece.partial_args or ():
            _set_argument(call.arguments, argument)
        self.continuing = call if piece.will_continue else None

    def sequel(self, body: bytes) -> bytes | None:
        if self.reason != "CONTINUATION" or not self.token or len(self.usages) > MAX_CONTINUATIONS:
            return None
        token, self.reason, self.token = self.token, "", ""
        self.usages.append(_Usage())
        return b'%b,"continuationToken":%b}' % (body[:-1], encode(token))

    def _message(self) -> Assistant:
        if not self.reason:
            raise errors.broken("the stream ended early" if self.streamed else "it holds no finished message")
        stop = _STOPS.get(self.reason, "refused")
        if self.continuing and stop == "end":
            raise errors.broken("it ended in the middle of a call")
        counted = self._usage(
            sum(usage.prompt_token_count or 0 for usage in self.usages),
            sum((usage.candidates_token_count or 0) + (usage.thoughts_token_count or 0) for usage in self.usages),
            sum(usage.cached_content_token_count or 0 for usage in self.usages),
            0,
        )
        parts = [part if isinstance(part, Native) else part.part() for part in self.parts]
        return self._made(parts, stop, f"{self.reason}: {self.detail}" if self.detail else self.reason, counted)


def _set_argument(arguments: Any, argument: _PartialArg) -> None:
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
