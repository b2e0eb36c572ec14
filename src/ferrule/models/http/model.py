"""A model behind an HTTP API: a codec joined to an endpoint."""

import asyncio
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ferrule.core.errors import ConfigError
from ferrule.core.events import CallDelta, TextDelta, ThinkingDelta
from ferrule.core.messages import Assistant, Call, Text, Thinking, Usage
from ferrule.core.protocols import Model, Request, Sink
from ferrule.models import capabilities, errors
from ferrule.models.http.endpoint import ProviderEndpoint, check_size, read_plain
from ferrule.models.http.sse import EventParser
from ferrule.models.providers import Api

if TYPE_CHECKING:
    from aiohttp import ClientResponse

    from ferrule.models.codecs.base import Codec
    from ferrule.models.codecs.reader import Reader
    from ferrule.models.http.idle_timeout import IdleTimer

_STRIDE = 8192  # bytes of a stream between looks at its size and at its listener
LINGER = 1.0  # seconds for a server to close a stream that has ended, so that its connection can be used again


class HttpModel(Model):
    _text_calls: Model | None = None  # answers in its place, once the server is known to have no tools

    def __init__(self, name: str, endpoint: ProviderEndpoint, api: Api | None = None) -> None:
        if not isinstance(name, str) or not name.strip() or not name.isprintable():
            raise ConfigError(f"{name!r} is not a model's name.")
        provider, settings, api = endpoint.provider, endpoint.settings, api or endpoint.provider.api
        codec_type = getattr(import_module(f"ferrule.models.codecs.{api}"), f"{api.title()}Codec")
        self.codec: Codec = codec_type(
            name, provider if settings.media else replace(provider, media=()), settings, endpoint.server
        )
        self.endpoint, self._api = endpoint, api
        self.base_url = endpoint.url  # telemetry takes the host and the port from it
        self.name, self.provider, self.secrets = self.codec.model, provider.name, endpoint.secrets
        self.max_tools, self.adds_tools = provider.max_tools, self.codec.adds_tools
        # On a server that the user runs, the window is a setting, whatever the model could take.
        self_hosted = provider.url and not provider.needs_key
        self.context_window = settings.context_window or (None if self_hosted else capabilities.window(name))
        self._paths = self.codec.path(False), self.codec.path(True)

    async def generate(self, request: Request, sink: Sink | None) -> Assistant:
        if self._text_calls:
            return await self._text_calls.generate(request, sink)
        try:
            return await self.endpoint.retrying(self.name, lambda: self._exchange(request, sink), sink)
        except errors.NoToolCalling as error:
            if not request.tools or self.adds_tools:
                raise
            return await self.use_text_calls(str(error)).generate(request, sink)
        except errors.GenerationStopped as stopped:
            usage = Usage(model=self.name, provider=self.provider)
            return Assistant((), stopped.stop, self.endpoint.sanitize(stopped.detail), self.codec.origin, usage)

    def use_text_calls(self, why: str) -> Model:
        from ferrule.models.text_calls.model import change_to_text_calls

        if not self._text_calls:
            plain = HttpModel(self.name, self.endpoint, self._api)
            self._text_calls = change_to_text_calls(plain, self.endpoint.settings.tool_choice, why)
        return self._text_calls

    async def _exchange(self, request: Request, sink: Sink | None) -> Assistant:
        stream, codec = sink is not None, self.codec
        first = codec.encode(request, stream)
        reader = codec.reader(request, sink.emit if sink else None)
        route = self.endpoint.route(self._paths[stream], codec.headers_for(request))
        body: bytes | None = first
        while body:
            await route.fetch(body, partial(_read, reader, sink))
            body = reader.continuation(first)
        message = reader.finish()
        if sink and not reader.streamed:  # the server ignored the request to stream
            for part in message.parts:
                if isinstance(part, Text | Thinking) and part.text:
                    sink.emit(TextDelta(part.text) if isinstance(part, Text) else ThinkingDelta(part.text))
                elif isinstance(part, Call):
                    sink.emit(CallDelta(part.id, part.name, part.arguments))
        return message

    def __repr__(self) -> str:
        return f"HttpModel({self.name!r})"


async def _read(reader: "Reader", sink: Sink | None, response: "ClientResponse", timer: "IdleTimer") -> None:
    if response.status != 200 or "text/event-stream" not in response.headers.get("Content-Type", ""):
        return reader.read(await read_plain(response))
    parser, content, checked = EventParser(), response.content, 0
    while not reader.ended and (chunk := await content.readany()):
        reader.feed(parser.feed(chunk))
        if content.total_bytes - checked > _STRIDE:
            check_size(checked := content.total_bytes)
            if sink:
                timer.paused = True
                await sink.drain()
                timer.paused = False
    reader.feed(parser.finish())
    if not content.is_eof():
        timer.paused = True
        with suppress(Exception):  # the message is whole, whatever becomes of the connection
            async with asyncio.timeout(LINGER):
                await content.wait_eof()
