"""Unless it is told not to, Ollama drops what does not fit and says nothing. So its window is asked for and kept to."""

import re
from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec

from ferrule.core.errors import ContextOverflow, ProviderError
from ferrule.core.events import Reset
from ferrule.core.messages import Assistant
from ferrule.core.protocols import Request, Sink
from ferrule.models.codecs.base import Codec
from ferrule.models.codecs.ollama import NotOllama, OllamaCodec
from ferrule.models.http.endpoint import ProviderEndpoint, read_plain
from ferrule.models.http.model import HttpModel
from ferrule.models.http.sse import LineParser, StreamParser
from ferrule.models.providers import Api

if TYPE_CHECKING:
    from ferrule.models.http.transport import Route

SMALLEST_DEFAULT = 4096
_MEDIA = re.compile(rb';base64,[A-Za-z0-9+/]+|"images":\[[^]]*')
_OWN_FIELDS = {"format", "keep_alive", "options", "shift", "think", "truncate"}  # of a body, which Chat has not


class _LoadedModel(msgspec.Struct):
    name: str = ""
    context_length: int = 0


class _RunningModels(msgspec.Struct):
    models: list[_LoadedModel] = []


class OllamaModel(HttpModel):
    """Uses Ollama's own API, unless the config is written for Chat or the server has only that."""

    def __init__(self, name: str, endpoint: ProviderEndpoint, api: Api | None = None) -> None:
        if api is None and endpoint.settings.extra_body.keys() <= _OWN_FIELDS:
            self.codec_type = OllamaCodec
        super().__init__(name, endpoint, api)

    async def generate(self, request: Request, sink: Sink | None) -> Assistant:
        if self.endpoint.settings.context_window or self._text_calls:
            return await super().generate(request, sink)
        tokens = len(_MEDIA.sub(b"", self.codec.encode(request, sink is not None))) // 4
        self._check(tokens)
        try:
            message = await super().generate(request, sink)
        except ContextOverflow as error:
            self.context_window = self.context_window or await self._ask_window()
            raise self._overflow(f"{error} Ollama's window is {self.context_window:,} tokens.") from None
        # Only a loaded model has a window, so the first request is checked after the fact.
        self.context_window = self.context_window or await self._ask_window()
        if sink and tokens > self.context_window:
            sink.emit(Reset("The model saw only a part of the request."))
        self._check(tokens)
        return message

    def stream_parser(self, content_type: str) -> StreamParser | None:
        return LineParser() if "ndjson" in content_type else super().stream_parser(content_type)

    def route(self, codec: Codec, request: Request, stream: bool) -> "Route":
        if isinstance(codec, OllamaCodec):
            return self.endpoint.route_beside(codec.path(stream), self.endpoint.settings.timeout)
        return super().route(codec, request, stream)

    async def _attempt(self, request: Request, sink: Sink | None) -> Assistant:
        if self.codec_type:
            try:
                return await super()._attempt(request, sink)
            except ProviderError as error:
                has_no_such_path = type(error) is ProviderError and error.status in (404, 405)
                if not (has_no_such_path or isinstance(error, NotOllama)):
                    raise
            self.codec_type = None  # a proxy may pass on only /v1
            self.codec = self._codec(self.name, self._rules)
        return await super()._attempt(request, sink)

    def _check(self, tokens: int) -> None:
        """Over Chat, and in its older versions, Ollama itself reports no overflow."""
        if self.context_window and tokens > self.context_window:
            raise self._overflow(
                f"{self.name}: the request has about {tokens:,} tokens, and Ollama would cut it to "
                f"{self.context_window:,}."
            )

    def _overflow(self, cause: str) -> ContextOverflow:
        error = ContextOverflow(f"{cause} Raise the config's context_window or OLLAMA_CONTEXT_LENGTH, or send less.")
        error.window = self.context_window
        return error

    async def _ask_window(self) -> int:
        route = self.endpoint.route_beside("/api/ps", timeout=10)
        with suppress(ProviderError, msgspec.MsgspecError):
            for loaded in msgspec.json.decode(await route.fetch(None, read_plain), type=_RunningModels).models:
                if loaded.name.lower() in (self.name.lower(), f"{self.name.lower()}:latest"):
                    return loaded.context_length or SMALLEST_DEFAULT
        return SMALLEST_DEFAULT
