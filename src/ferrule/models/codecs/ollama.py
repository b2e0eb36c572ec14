"""Ollama's own /api/chat. Unlike its copy of Chat, this takes a window, and leaves a model its own temperature."""

from typing import Any

import msgspec
from msgspec import Raw, Struct

from ferrule.core.errors import ProviderError
from ferrule.core.events import ThinkingDelta
from ferrule.core.messages import Assistant, Call, Media, Part, Text, Thinking, User
from ferrule.core.protocols import Request
from ferrule.core.text import legal_name
from ferrule.models import errors
from ferrule.models.codecs.base import EncodedRequest, InputTurn, Json, media_after, replayable, without_none
from ferrule.models.codecs.chat import ChatCodec
from ferrule.models.codecs.reader import Emit, MessageSource, Reader, as_text
from ferrule.models.codecs.stops import stop_for
from ferrule.models.codecs.streamed_calls import ChatCalls
from ferrule.models.codecs.think_tags import ThinkTags

_THINK = {"none": False, "minimal": "low", "xhigh": "high", "max": "high"}  # the other efforts keep their names


class NotOllama(ProviderError):
    """Something else answers at Ollama's path."""


class OllamaCodec(ChatCodec):
    def path(self, stream: bool) -> str:
        return "/api/chat"

    def reader(self, request: Request, emit: Emit | None) -> Reader:
        return OllamaReader(self, request, emit)

    def head(self, request: Request, tools: list[Any], choice: str | None, stream: bool) -> tuple[Json, list[Any]]:
        settings, effort = self.settings, self.settings.reasoning_effort
        head = {
            "model": self.model,
            "stream": stream,
            "truncate": False,  # the prompt's start, before it is read
            "shift": False,  # and while the answer is written
            "think": effort and _THINK.get(effort, effort),
            "options": without_none(
                num_ctx=settings.context_window, num_predict=settings.max_tokens, temperature=settings.temperature
            ),
            "format": request.output if self.enforces_output(request) else None,
            "tools": None if choice == "none" else [*self.hosted(request), *tools] or None,
        }
        instructions = self.instructions(request)
        return head, [{"role": "system", "content": instructions}] if instructions else []

    def input_turn(self, turn: InputTurn, encoded: EncodedRequest) -> list[Any]:
        items: list[Any] = [
            {"role": "tool", "tool_call_id": result.call_id, "tool_name": result.name, "content": result.text}
            for result in turn.results
        ]
        for user in (*media_after(turn.results), *turn.messages):
            if isinstance(user, User):
                images = [part.data for part in user.parts if isinstance(part, Media)]
                items.append(without_none(role="user", content=user.text, images=images or None))
        return items

    def assistant(self, message: Assistant, encoded: EncodedRequest) -> list[Any]:
        own = message.origin == self.origin
        thinking = "".join(part.text for part in message.parts if own and type(part) is Thinking)
        calls = [_call(call) for call in message.calls]
        return [
            without_none(role="assistant", content=message.text, thinking=thinking or None, tool_calls=calls or None)
        ]


def _call(call: Call) -> Json:
    return {"id": call.id, "function": {"name": legal_name(call.name), "arguments": Raw(replayable(call).encode())}}


class _OllamaFunction(Struct, gc=False):
    name: str = ""
    arguments: Any = None


class _OllamaCall(Struct, gc=False):
    function: _OllamaFunction
    id: str = ""


class _OllamaMessage(Struct, gc=False):
    content: str = ""
    thinking: str = ""
    tool_calls: list[_OllamaCall] | None = None


class _OllamaChunk(Struct, gc=False):
    model: str = ""
    message: _OllamaMessage | None = None
    done: bool | None = None
    done_reason: str = ""
    prompt_eval_count: int = 0
    prompt_eval_cached_count: int | None = None
    eval_count: int = 0
    error: Any = None


_decode = msgspec.json.Decoder(_OllamaChunk).decode


class OllamaReader(Reader):
    """A plain response is read as a stream of one chunk. Calls come whole."""

    def __init__(self, codec: MessageSource, request: Request, emit: Emit | None) -> None:
        super().__init__(codec, request, emit)
        self.content = ThinkTags(self.emit)
        self.thinking: list[str] = []
        self.calls = ChatCalls(self.emit)
        self.last = _OllamaChunk()

    def _whole(self, body: bytes) -> None:
        self.content.emit = self.calls.emit = self.emit
        self._event(body)

    def _event(self, data: bytes) -> None:
        self.last = chunk = _decode(data)
        if chunk.error:
            raise errors.classify(None, data)
        if chunk.done is None:
            raise NotOllama("The response is not Ollama's.")
        self.progress += 1
        self.ended = chunk.done
        message = chunk.message or _OllamaMessage()
        if message.thinking:
            self.thinking.append(message.thinking)
            self.emit(ThinkingDelta(message.thinking))
        if message.content:
            self.content.add(message.content)
        for call in message.tool_calls or ():
            self.calls.begin(call.id, call.function.name).add(as_text(call.function.arguments or {}))

    def _message(self) -> Assistant:
        if not self.ended:
            raise errors.broken("the stream ended early")
        last, content = self.last, self.content
        content.finish(template_may_open=not self.thinking)
        parts: list[Part] = []
        if thinking := "".join([*self.thinking, *content.thinking]):
            parts.append(Thinking(thinking, "reasoning"))  # its field in Ollama's Chat, should the thread go on there
        if content.text:
            parts.append(Text("".join(content.text)))
        self._note_response(None, last.model)
        usage = self._usage(last.prompt_eval_count, last.eval_count, last.prompt_eval_cached_count, 0)
        return self._assistant([*parts, *self.calls.finish()], stop_for(last.done_reason), last.done_reason, usage)
