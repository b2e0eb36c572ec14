"""Ollama drops what does not fit its context and says nothing, so its window is asked for and kept to."""

import re
from contextlib import suppress

import msgspec

from ferrule.core.errors import ContextOverflow, ProviderError
from ferrule.core.events import Reset
from ferrule.core.messages import Assistant
from ferrule.core.protocols import Request, Sink
from ferrule.models.http.endpoint import read_plain
from ferrule.models.http.model import HttpModel

SMALLEST_DEFAULT = 4096
_MEDIA = re.compile(rb";base64,[A-Za-z0-9+/]+")


class _LoadedModel(msgspec.Struct):
    name: str = ""
    context_length: int = 0


class _RunningModels(msgspec.Struct):
    models: list[_LoadedModel] = []


class OllamaModel(HttpModel):
    async def generate(self, request: Request, sink: Sink | None) -> Assistant:
        tokens = len(_MEDIA.sub(b"", self.codec.encode(request, sink is not None))) // 4
        self._check(tokens)
        message = await super().generate(request, sink)
        # Only a loaded model has a window, so the first request is checked after the fact.
        self.context_window = self.context_window or await self._ask_window()
        if sink and tokens > self.context_window:
            sink.emit(Reset("The model saw only a part of the request."))
        self._check(tokens)
        return message

    def _check(self, tokens: int) -> None:
        if self.context_window and tokens > self.context_window:
            error = ContextOverflow(
                f"{self.name}: the request has about {tokens:,} tokens, and Ollama would cut it to "
                f"{self.context_window:,}. Start Ollama with a larger OLLAMA_CONTEXT_LENGTH, or send less."
            )
            error.window = self.context_window
            raise error

    async def _ask_window(self) -> int:
        route = self.endpoint.route_beside("/api/ps", timeout=10)
        with suppress(ProviderError, msgspec.MsgspecError):
            for loaded in msgspec.json.decode(await route.fetch(None, read_plain), type=_RunningModels).models:
                if loaded.name.lower() in (self.name.lower(), f"{self.name.lower()}:latest"):
                    return loaded.context_length or SMALLEST_DEFAULT
        return SMALLEST_DEFAULT
