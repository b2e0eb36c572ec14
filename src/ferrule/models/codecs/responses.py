"""OpenAI's Responses API. The whole history is sent each time, so nothing depends on what the server keeps."""

from typing import Any

from ferrule.core.messages import Assistant, Call, Media, Part, Text, Thinking, ToolResult, User
from ferrule.core.protocols import Request
from ferrule.core.schemas import Schema
from ferrule.core.text import legal_name
from ferrule.models import capabilities
from ferrule.models.codecs import schemas
from ferrule.models.codecs.base import Codec, EncodedRequest, InputTurn, Json, media_url, replayable, without_none
from ferrule.models.codecs.reader import Emit, Reader
from ferrule.models.codecs.responses_reader import ResponsesReader, message_text


class ResponsesCodec(Codec):
    history_field = "input"

    @property
    def adds_tools(self) -> bool:
        return self.provider.adds_tools and capabilities.gpt_adds_tools(self.model)

    def path(self, stream: bool) -> str:
        return "/responses"

    def reader(self, request: Request, emit: Emit | None) -> Reader:
        return ResponsesReader(self, request, emit)

    def head(self, request: Request, tools: list[Any], choice: str | None, stream: bool) -> tuple[Json, list[Any]]:
        settings = self.settings
        named = choice and settings.forces_call and choice != "required"
        hosted = self.hosted(request)
        head: Json = {
            "model": self.model,
            "max_output_tokens": settings.max_tokens,
            "temperature": settings.temperature,
            "reasoning": without_none(effort=settings.reasoning_effort, summary=self._summary()),
            "stream": stream or None,
            "tools": [*hosted, *tools] or None,
            "tool_choice": {"type": "function", "name": choice} if named else choice,
        }
        if any(tool.get("type") == "code_interpreter" for tool in hosted):
            head["include"] = ["code_interpreter_call.outputs"]
        if request.output and self.enforces_output(request):
            strict = schemas.fits_openai(request.output)
            schema = schemas.for_openai(request.output)
            head["text"] = {"format": {"type": "json_schema", "name": "answer", "schema": schema, "strict": strict}}
        instructions = self.instructions(request)
        # Not the field `instructions`, which some models never cache.
        return head, [{"role": "system", "content": instructions}] if instructions else []

    def _summary(self) -> str | None:
        """The API shows nothing of a model's reasoning unless it is asked to."""
        effort = self.settings.reasoning_effort
        reasons = effort != "none" if effort else capabilities.gpt_reasons(self.model)
        return "auto" if reasons and self.provider.shows_reasoning else None

    def tool(self, name: str, description: str, parameters: Schema) -> Json:
        # Left out, `strict` would let the server make optional parameters required.
        strict = self.provider.strict_tools and schemas.fits_openai(parameters)
        return {
            "type": "function",
            "name": name,
            "description": description,
            "parameters": schemas.for_openai(parameters),
            "strict": strict,
        }

    def input_turn(self, turn: InputTurn, encoded: EncodedRequest) -> list[Any]:
        items = [_output(self.call_id(result.call_id, turn.after), result) for result in turn.results]
        for message in turn.messages:
            if isinstance(message, User):
                items.append({"role": "user", "content": _content(message.parts)})
            elif tools := self.tools(message.tools):
                items.append({"type": "additional_tools", "role": "developer", "tools": tools})
                encoded.added.update(spec.name for spec in message.tools)
        return items

    def assistant(self, message: Assistant, encoded: EncodedRequest) -> list[Any]:
        if message.origin != self.origin:
            texts = [_assistant_text(message.text)] if message.text else []
            # An added tool has a namespace of its own name, without which a call to it is refused.
            spaces = {call.name: {"namespace": call.name} for call in message.calls if call.name in encoded.added}
            return texts + [self._call(call, message) | spaces.get(call.name, {}) for call in message.calls]
        parts = list(message.parts)
        while parts and type(parts[-1]) is Thinking:  # reasoning with no item after it is refused
            parts.pop()
        items = [self._own(part, message) for part in parts]
        return [item for item in items if item]

    def _own(self, part: Part, message: Assistant) -> Any:
        if isinstance(part, Call):
            return (part.native or {}) | self._call(part, message)
        if isinstance(part, Text) and not (part.native and message_text(part.native) == part.text):
            content = [{"type": "output_text", "text": part.text, "annotations": []}]
            return part.native | {"content": content} if part.native else _assistant_text(part.text)
        return part.native

    def _call(self, call: Call, message: Assistant) -> Json:
        id = self.call_id(call.id, message)
        return {"type": "function_call", "call_id": id, "name": legal_name(call.name), "arguments": replayable(call)}


def _assistant_text(text: str) -> Json:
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
        return {"type": "input_image", "image_url": media_url(part), "detail": "auto"}
    if part.url:
        return {"type": "input_file", "file_url": part.url}
    return {"type": "input_file", "filename": part.name or "file.pdf", "file_data": media_url(part)}
