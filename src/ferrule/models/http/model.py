"""A model behind an HTTP API: a codec joined to an endpoint."""

import asyncio
from contextlib import suppress
from copy import copy
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ferrule._runtime.logs import log
from ferrule.core.errors import ConfigError, ProviderError
from ferrule.core.events import Reset
from ferrule.core.lasting_events import pieces_of
from ferrule.core.messages import Assistant, Usage
from ferrule.core.protocols import Model, Request, Sink
from ferrule.models import capabilities, errors
from ferrule.models.http.endpoint import ProviderEndpoint, check_size, read_plain
from ferrule.models.http.sse import EventParser, StreamParser
from ferrule.models.providers import Api, Provider
from ferrule.models.typed_answers import corrects_shape

if TYPE_CHECKING:
    from aiohttp import ClientResponse, StreamReader

    from ferrule.models.codecs.base import Codec
    from ferrule.models.codecs.reader import Reader
    from ferrule.models.http.idle_timeout import IdleTimer
    from ferrule.models.http.transport import Route

_TOKENS_A_SECOND = 35  # as slowly as a large model writes
_STRIDE = 8192  # bytes of a stream between looks at its size and at its listener
LINGER = 1.0  # seconds for a server to close a stream that has ended, so that its connection can be used again


class HttpModel(Model):
    codec_type: "type[Codec] | None" = None  # if it is not the API's own
    _text_calls: Model | None = None  # answers in its place, once the server is known to have no tools

    def __init__(self, name: str, endpoint: ProviderEndpoint, api: Api | None = None) -> None:
        if not isinstance(name, str) or not name.strip() or not name.isprintable():
            raise ConfigError(f"{name!r} is not a model's name.")
        provider, settings = endpoint.provider, endpoint.settings
        self.endpoint = endpoint
        self._api_is_fixed = api is not None
        self.codec = self._codec(name, replace(provider, api=api or provider.api))
        self.base_url = endpoint.url  # telemetry takes the host and the port from it
        self.name, self.provider = self.codec.model, provider.name
        self.max_tools, self.adds_tools = provider.max_tools, self.codec.adds_tools
        # On a server that the user runs, the window is a setting, whatever the model could take.
        self_hosted = provider.url and not provider.needs_key
        self.context_window = settings.context_window or (None if self_hosted else capabilities.window(name))
        # A plain response is silent until it is whole, so one that may take long is fetched as a stream.
        may_outlast_timeout = settings.timeout and (settings.max_tokens or 0) > settings.timeout * _TOKENS_A_SECOND
        self._always_streams = bool(may_outlast_timeout) or settings.reasoning_effort in ("xhigh", "max")

    @property
    def secrets(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.endpoint.secrets

    def stream_parser(self, content_type: str) -> StreamParser | None:
        """`None` for a plain response."""
        return EventParser() if "text/event-stream" in content_type else None

    def route(self, codec: "Codec", request: Request, stream: bool) -> "Route":
        return self.endpoint.route(codec.path(stream), codec.headers_for(request))

    def _codec(self, name: str, provider: Provider) -> "Codec":
        settings = self.endpoint.settings
        codec_type = self.codec_type or _codec_type(provider.api)
        self._rules = provider
        if not settings.media:
            provider = replace(provider, media=())
        return codec_type(name, provider, settings, self.endpoint.server)

    async def generate(self, request: Request, sink: Sink | None) -> Assistant:
        if self._text_calls:
            return await self._text_calls.generate(request, sink)
        if request.output and self._enforces_only_without_tools() and corrects_shape(request):
            request = request.replace(tools=())
        try:
            return await self.endpoint.retrying(self.name, lambda: self._attempt(request, sink), sink)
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
            plain = copy(self)
            plain.codec = self._codec(self.name, self._rules)
            self._text_calls = change_to_text_calls(plain, self.endpoint.settings.tool_choice, why)
        return self._text_calls

    def _enforces_only_without_tools(self) -> bool:
        """Not an unknown server, which may refuse earlier calls in a request with no tools."""
        return self._rules.typed_answers == "no tools" and bool(self._rules.name)

    async def _attempt(self, request: Request, sink: Sink | None) -> Assistant:
        """One try, and at once another if the server's refusal shows a rule that the request broke."""
        tried: list[Provider] = []
        while True:
            codec, rules = self.codec, self._rules
            try:
                return await self._exchange(codec, request, sink)
            except errors.ServerTimeout:
                self._always_streams = True  # it may only have been a long answer
                raise
            except ProviderError as error:
                from ferrule.models.adaptations import adapted, refuses_own_blocks

                if refuses_own_blocks(error) and codec.disown(request):
                    better = rules
                else:
                    tried.append(rules)
                    better = adapted(rules, error, api_is_fixed=self._api_is_fixed)
                    if better in tried:
                        raise
                reason = self.endpoint.sanitize(f"{self.name}: {error}")
                log.info("Changing the request to suit the server. %s", reason)
                if sink:
                    sink.emit(Reset(reason))
                if better is not rules and self.codec is codec:  # else another run has already changed it
                    self.codec = self._codec(self.name, better)

    async def _exchange(self, codec: "Codec", request: Request, sink: Sink | None) -> Assistant:
        stream = sink is not None or self._always_streams
        first = codec.encode(request, stream)
        reader = codec.reader(request, sink.emit if sink else None)
        route = self.route(codec, request, stream)
        body: bytes | None = first
        while body:
            await route.fetch(body, partial(self._read, reader, sink))
            body = reader.continuation(first)
        message = reader.finish()
        if sink and not reader.streamed:  # the server ignored the request to stream
            for piece in pieces_of(message):
                sink.emit(piece)
        return message

    async def _read(self, reader: "Reader", sink: Sink | None, response: "ClientResponse", timer: "IdleTimer") -> None:
        if response.status == 200 and (parser := self.stream_parser(response.headers.get("Content-Type", ""))):
            await _read_stream(parser, reader, sink, response.content, timer)
        else:
            reader.read(await read_plain(response, timer))

    def __repr__(self) -> str:
        return f"HttpModel({self.name!r})"


def _codec_type(api: Api) -> "type[Codec]":
    """A program imports only the codecs that it uses."""
    if api == "anthropic":
        from ferrule.models.codecs.anthropic import AnthropicCodec

        return AnthropicCodec
    if api == "gemini":
        from ferrule.models.codecs.gemini import GeminiCodec

        return GeminiCodec
    if api == "responses":
        from ferrule.models.codecs.responses import ResponsesCodec

        return ResponsesCodec
    from ferrule.models.codecs.chat import ChatCodec

    return ChatCodec


async def _read_stream(
    parser: StreamParser, reader: "Reader", sink: Sink | None, content: "StreamReader", timer: "IdleTimer"
) -> None:
    checked = 0
    while not reader.ended and (chunk := await content.readany()):
        reader.feed(parser.feed(chunk))
        timer.progress = reader.progress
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
