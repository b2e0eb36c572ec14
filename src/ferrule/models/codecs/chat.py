"""OpenAI's Chat Completions, which most other servers speak too."""

import re
from typing import Any

from msgspec.structs import replace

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
    media_after,
    media_url,
    replayable,
    short_id,
    without_none,
)
from ferrule.models.codecs.chat_reader import IN_TAGS, ChatReader
from ferrule.models.codecs.reader import Emit, Reader
from ferrule.models.providers import PDF, Provider
from ferrule.models.settings import ModelSettings


class ChatCodec(Codec):
    def __init__(self, model: str, provider: Provider, settings: ModelSettings, server: str = "") -> None:
        if provider.chat_pdfs == "never":
            provider = replace(provider, media=tuple(kind for kind in provider.media if kind != PDF))
        if provider.chat_pdfs == "data" and provider.fetches:
            provider = replace(provider, fetches=("image/",))
        super().__init__(model, provider, settings, server)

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
            "tools": [*self.hosted(request), *tools] or None,
            "tool_choice": {"type": "function", "function": {"name": choice}} if named else choice,
        }
        if settings.cache and self.model.startswith(provider.asks_for_cache):
            head["cache_control"] = settings.cache_control
        instructions = self.instructions(request)
        if request.output and self.enforces_output(request):
            strict = schemas.fits_openai(request.output) or None
            wanted = without_none(name="answer", schema=schemas.for_openai(request.output), strict=strict)
            head["response_format"] = {"type": "json_schema", "json_schema": wanted}
        return head, [{"role": "system", "content": instructions}] if instructions else []

    def tool(self, name: str, description: str, parameters: Schema) -> Json:
        strict = (self.provider.strict_tools and schemas.fits_openai(parameters)) or None
        parameters = schemas.for_openai(schemas.inlined(parameters) if self.provider.inline_refs else parameters)
        function = without_none(name=name, description=description, parameters=parameters, strict=strict)
        return {"type": "function", "function": function}

    def call_id(self, id: str, message: Assistant | None) -> str:
        if self.provider.call_ids:
            return id if re.fullmatch(self.provider.call_ids, id) else short_id(id)
        return super().call_id(id, message)

    def input_turn(self, turn: InputTurn, encoded: EncodedRequest) -> list[Any]:
        items: list[Json] = []
        has_more = bool(turn.messages)
        for result in turn.results:
            call_id = self.call_id(result.call_id, turn.after)
            items.append({"role": "tool", "tool_call_id": call_id, "content": result.text})
            has_more = has_more or bool(result.media)
        if not has_more:
            return items
        users = [user for user in (*media_after(turn.results), *turn.messages) if isinstance(user, User)]
        if self.provider.alternates and users:
            users = [_as_one(users)]
            if items:
                items.append({"role": "assistant", "content": EMPTY_REPLY})
        return items + [self._user(user) for user in users]

    def assistant(self, message: Assistant, encoded: EncodedRequest) -> list[Any]:
        own = message.origin == self.origin
        calls = [self._call(part, message, own) for part in message.parts if type(part) is Call]
        has_only_calls = len(calls) == len(message.parts)
        text = "" if has_only_calls else message.text
        item: Json = {"role": "assistant", "content": text or (None if calls else EMPTY_REPLY)}
        if calls:
            item["tool_calls"] = calls
        if self.provider.needs_reasoning:
            item["reasoning_content"] = ""
        if own and (message.native or not has_only_calls):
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
            return {"type": "image_url", "image_url": {"url": media_url(part)}}
        if self.provider.pdf_as_url:
            return {"type": "document_url", "document_url": media_url(part)}
        return {"type": "file", "file": {"filename": part.name or "file.pdf", "file_data": media_url(part)}}


def _as_one(users: list[User]) -> User:
    parts = [part for user in users for part in user.parts]
    if len(users) > 1 and all(isinstance(part, Text) for part in parts):
        return User((Text("\n\n".join(user.text for user in users)),))
    return User(tuple(parts))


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
