"""Google's Gemini API: generateContent."""

from typing import Any, get_args
from urllib.parse import quote

from msgspec import Raw

from ferrule.core.messages import Assistant, Call, Media, Native, Text, ToolResult, User
from ferrule.core.protocols import Request
from ferrule.core.schemas import Schema
from ferrule.core.text import legal_name
from ferrule.models import capabilities
from ferrule.models.codecs import schemas
from ferrule.models.codecs.base import (
    EMPTY_REPLY,
    Codec,
    EncodedRequest,
    InputTurn,
    Json,
    instructions_with_output,
    media_after,
    replayable,
    without_none,
)
from ferrule.models.codecs.gemini_reader import GeminiReader
from ferrule.models.codecs.reader import Emit, Reader
from ferrule.models.providers import PDF, Provider
from ferrule.models.settings import Effort, ModelSettings

_FOREIGN_SIGNATURE = "skip_thought_signature_validator"
_BUDGETS = {"none": 0, "minimal": 512, "low": 2048, "medium": 8192}
_LEAST_FOR_PRO = 128  # tokens; it cannot stop thinking
_IN_RESULTS = ("image/png", "image/jpeg", "image/webp", PDF)  # other media follow in a turn of their own


class GeminiCodec(Codec):
    history_field = "contents"
    user_begins = True

    def __init__(self, model: str, provider: Provider, settings: ModelSettings, server: str = "") -> None:
        super().__init__(model.removeprefix("models/"), provider, settings, server)
        self._before_3 = capabilities.before_gemini_3(model)

    def path(self, stream: bool) -> str:
        method = "streamGenerateContent?alt=sse" if stream else "generateContent"
        return f"/models/{quote(self.model, safe='')}:{method}"

    def reader(self, request: Request, emit: Emit | None) -> Reader:
        return GeminiReader(self, request, emit, shows_searches=self._shows_hosted_calls(request))

    def _shows_hosted_calls(self, request: Request) -> bool:
        """Whether to ask for them as parts of the message, without which functions may not be declared beside them."""
        if self._before_3 or self.provider.name == "vertex":
            return False
        return bool(self.hosted(request) or self.extra_body(request).get("tools"))

    def _is_held(self, media: Media) -> bool:
        return not (self._before_3 or media.url) and media.media_type.startswith(_IN_RESULTS)

    def head(self, request: Request, tools: list[Any], choice: str | None, stream: bool) -> tuple[Json, list[Any]]:
        declared = [*self.hosted(request), *([{"functionDeclarations": tools}] if tools else [])]
        forced = choice not in (None, "auto", "none")
        excludes_schema = forced or (self._before_3 and declared)
        native = request.output and not excludes_schema and schemas.fits_gemini(request.output)
        instructions = request.instructions if native else instructions_with_output(request)
        mode = choice and {"auto": "AUTO", "none": "NONE", "required": "ANY"}.get(choice)
        calling = {"mode": mode} if mode else {"mode": "ANY", "allowedFunctionNames": [choice]}
        head = {
            "generationConfig": without_none(
                maxOutputTokens=self.settings.max_tokens,
                temperature=self.settings.temperature,
                thinkingConfig=self._thinking(),
                responseMimeType="application/json" if native else None,
                responseJsonSchema=request.output if native else None,
            ),
            "tools": declared or None,
            "toolConfig": without_none(
                functionCallingConfig=calling if choice and tools else None,
                includeServerSideToolInvocations=self._shows_hosted_calls(request) or None,
            ),
            "systemInstruction": {"parts": [{"text": instructions}]} if instructions else None,
        }
        return head, []

    def tool(self, name: str, description: str, parameters: Schema) -> Json:
        return {"name": name, "description": description, "parametersJsonSchema": parameters}

    def input_turn(self, turn: InputTurn, encoded: EncodedRequest) -> list[Any]:
        after = turn.after
        # A result is matched by its call's name, which the tool's own name need not be.
        calls = {call.id: (self._id(call, after), call.name) for call in after.calls} if after else {}
        results = []
        for result in turn.results:
            id, name = calls.get(result.call_id, (None, result.name))
            results.append(self._result(id, name, result))
        items = [{"role": "user", "parts": results}] if results else []
        for message in (*media_after(turn.results, self._is_held), *turn.messages):
            if isinstance(message, User) and message.parts:
                items.append({"role": "user", "parts": [_input(part) for part in message.parts]})
        return items

    def assistant(self, message: Assistant, encoded: EncodedRequest) -> list[Any]:
        own = message.origin == self.origin
        unsigned = not (own or self._before_3)
        parts: list[Any] = []
        for part in message.parts:
            native = part.native if own and part.native else {}
            if isinstance(part, Call):
                signature = _FOREIGN_SIGNATURE if unsigned else native.get("thoughtSignature")
                parts.append(without_none(functionCall=self._call(part, message), thoughtSignature=signature))
                unsigned = False  # only a turn's first call has one
            elif isinstance(part, Native):
                if native:
                    parts.append(native)
            elif native or (part.text and isinstance(part, Text)):
                parts.append({"text": part.text, **native})
        if all(part.get("thought") or part.get("text") == "" for part in parts):
            parts.append({"text": EMPTY_REPLY})
        return [{"role": "model", "parts": parts}]

    def _thinking(self) -> Json | None:
        effort = self.settings.reasoning_effort
        thinks = effort != "none" if effort else capabilities.gemini_thinks_unasked(self.model)
        shown = (thinks and self.provider.shows_reasoning) or None
        if not effort:
            return without_none(includeThoughts=shown)
        if self._before_3:
            budget = max(_BUDGETS.get(effort, 24_576), _LEAST_FOR_PRO if "-pro" in self.model else 0)
            return without_none(thinkingBudget=budget, includeThoughts=shown)
        levels, efforts = capabilities.gemini_levels(self.model), get_args(Effort)
        level = next((level for level in levels if efforts.index(level) >= efforts.index(effort)), levels[-1])
        return without_none(thinkingLevel=level.upper(), includeThoughts=shown)

    def _id(self, call: Call, message: Assistant) -> str | None:
        """A call that came with no id goes back with none."""
        if message.origin == self.origin and not (call.native and call.native.get("has_id")):
            return None
        return self.call_id(call.id, message)

    def _call(self, call: Call, message: Assistant) -> Json | None:
        return without_none(id=self._id(call, message), name=legal_name(call.name), args=Raw(replayable(call).encode()))

    def _result(self, id: str | None, name: str, result: ToolResult) -> Json:
        response = {"output" if result.status == "ok" else "error": result.text}
        media = [_input(media) for media in result.media if self._is_held(media)] or None
        return {"functionResponse": without_none(id=id, name=legal_name(name), response=response, parts=media)}


def _input(part: Text | Media) -> Json:
    if isinstance(part, Text):
        return {"text": part.text}
    if part.url:
        return {"fileData": {"mimeType": part.media_type, "fileUri": part.url}}
    return {"inlineData": {"mimeType": part.media_type, "data": part.data}}
