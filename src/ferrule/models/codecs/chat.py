"""OpenAI's Chat Completions, which most other servers speak too."""

import re
from typing import Any

from ferrule.core.messages import Assistant, Call, Media, Text, Thinking, User
from ferrule.core.protocols import Request
from ferrule.core.schemas import Schema
from ferrule.core.text import legal_name
from ferrule.models.codecs import schemas
from ferrule.models.codecs.base import (
    EMPTY_REPLY,
    Codec,
    EncodedRequest,
    InputTurn,
    Json,
    data_url,
    media_after,
    replayable,
    short_id,
    without_none,
)
from ferrule.models.codecs.chat_reader import IN_TAGS, ChatReader
from ferrule.models.codecs.reader import Emit, Reader


class ChatCodec(Codec):
    def path(self, stream: bool) -> str:
        return "/chat/completions"

    def reader(self, request: Request, emit: Emit | None) -> Reader:
        return ChatReader(self, request, emit)

    def head(self, request: Request, tools: list[Any], choice: str | None, stream: bool) -> tuple[Json, list[Any]]:
        provider, settings = self.provider, self.settings
        effort = settings.reasoning_effort
        named = choice and self.settings.forces_call and choice != "required"
        head: Json = {
            "model": self.model,
            provider.cap_field: settings.max_tokens,
            "temperature": settings.temperature,
            **({"reasoning": without_none(effort=effort)} if provider.nested_effort else {"reasoning_effort": effort}),
            "stream": stream or None,
            "stream_options": {"include_usage": True} if stream and provider.stream_options else None,
            "tools": tools or None,
            "tool_choice": {"type": "function", "function": {"name": choice}} if named else choice,
        }
        if settings.cache and self.model.startswith(provider.asks_for_cache):
            head["cache_control"] = {"type": "ephemeral"}
        instructions = self.instructions(request)
        if request.output and self.enforces_output(request):
            wanted = without_none(
                name="answer", schema=request.output, strict=schemas.fits_openai(request.output) or None
            )
            head["response_format"] = {"type": "json_schema", "json_schema": wanted}
        return head, [{"role": "system", "content": instructions}] if instructions else []

    def tool(self, name: str, description: str, parameters: Schema) -> Json:
        strict = (self.provider.strict_tools and schemas.fits_openai(parameters)) or None
        function = without_none(name=name, description=description, parameters=parameters, strict=strict)
        return {"type": "function", "function": function}

    def call_id(self, id: str, message: Assistant | None) -> str:
        if self.provider.call_ids:
            return id if re.fullmatch(self.provider.call_ids, id) else short_id(id)
        return super().call_id(id, message)

    def input_turn(self, turn: InputTurn, encoded: EncodedRequest) -> list[Any]:
        items: list[Json] = [
            {"role": "tool", "tool_call_id": self.call_id(result.call_id, turn.after), "content": result.text}
            for result in turn.results
        ]
        later = [self._user(user) for user in (*media_after(turn.results), *turn.messages) if isinstance(user, User)]
        if items and later and not self.provider.user_after_tool:
            items.append({"role": "assistant", "content": EMPTY_REPLY})
        return items + later

    def assistant(self, message: Assistant, encoded: EncodedRequest) -> list[Any]:
        own = message.origin == self.origin
        calls = [self._call(call, message, own) for call in message.calls]
        item: Json = {"role": "assistant", "content": message.text or (None if calls else EMPTY_REPLY)}
        if calls:
            item["tool_calls"] = calls
            if self.provider.needs_reasoning:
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
        if self.provider.pdf_as_url:
            return {"type": "document_url", "document_url": data_url(part)}
        return {"type": "file", "file": {"filename": part.name or "file.pdf", "file_data": data_url(part)}}


def _add_reasoning(item: Json, message: Assistant) -> None:
    """It goes back in the field that it came in, which a `Thinking` names in `native`."""
    if message.native:
        item |= message.native
    for part in message.parts:
        if type(part) is not Thinking or not part.native:
            continue
        if part.native == IN_TAGS:
            if message.calls:  # models want it back within a turn, and not after an answer
                item["content"] = f"<think>{part.text}</think>{item['content'] or ''}"
        elif part.native != "content":
            item[part.native] = part.text
        else:
            thought = {"type": "thinking", "thinking": [{"type": "text", "text": part.text}]}
            item["content"] = [thought, {"type": "text", "text": item["content"]}] if item["content"] else [thought]
