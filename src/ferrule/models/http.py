"""A model behind an HTTP API: a codec, the transport, and retries."""

import asyncio
import logging
import random
from collections.abc import Mapping
from typing import TYPE_CHECKING

from ferrule.core.errors import ProviderError
from ferrule.core.events import Reset, TextDelta
from ferrule.core.messages import Assistant
from ferrule.core.protocols import Model, Request, Sink
from ferrule.core.text import clip, redact
from ferrule.models import failures
from ferrule.models.codec import Codec
from ferrule.models.sse import EventParser

if TYPE_CHECKING:
    from aiohttp import ClientResponse

    from ferrule.models.transport import Route

log = logging.getLogger("ferrule")

MAX_RESPONSE = 128 << 20  # bytes
MAX_WAIT = 120.0  # a longer Retry-After is reported rather than waited out
FIRST_WAIT = 0.5


class HttpModel(Model):
    def __init__(
        self, codec: Codec, base_url: str, headers: Mapping[str, str], *, timeout: float | None, retries: int
    ) -> None:
        self.codec = codec
        self.base_url = base_url.rstrip("/")
        self.timeout = timeout
        self.retries = retries
        self._headers = headers
        self._routes: dict[bool, Route] = {}

    async def generate(self, request: Request, sink: Sink | None) -> Assistant:
        body = self.codec.encode(request, sink is not None)
        attempt = 0
        while True:
            try:
                return await self._exchange(body, sink)
            except ProviderError as error:
                error.args = (clip(redact(f"{self.name}: {error}", self.secrets), 1500),)
                wait = self._wait_after(error, attempt)
                if wait is None:
                    raise
                log.info("Trying again in %.1f s. %s", wait, error)
                if sink:
                    sink.emit(Reset(str(error)))
            await asyncio.sleep(wait)
            attempt += 1

    def _wait_after(self, error: ProviderError, attempt: int) -> float | None:
        if not error.retry or attempt >= self.retries:
            return None
        if error.retry_after is not None and error.retry_after > 0:
            return error.retry_after if error.retry_after <= MAX_WAIT else None
        return min(FIRST_WAIT * 2.0**attempt, 16) * random.uniform(0.75, 1.25)

    async def _exchange(self, body: bytes, sink: Sink | None) -> Assistant:
        route = self._routes.get(sink is not None) or self._route(sink is not None)
        try:
            async with await route.post(body) as response:
                if response.status != 200:
                    raise failures.from_response(response.status, response.headers, await _read(response))
                if "text/event-stream" in response.headers.get("Content-Type", ""):
                    return await self._read_stream(response, sink)
                message = self.codec.decode(await _read(response))
        except route.FAILURES as error:
            raise route.explain(error) from None
        if sink and message.text:  # the server ignored the request to stream
            sink.emit(TextDelta(message.text))
        return message

    async def _read_stream(self, response: "ClientResponse", sink: Sink | None) -> Assistant:
        parser, reader = EventParser(), self.codec.reader(sink.emit if sink else lambda _: None)
        content = response.content
        while chunk := await content.readany():
            _check_size(content.total_bytes)
            for data in parser.feed(chunk):
                reader.feed(data)
            if sink:
                await sink.drain()
        for data in parser.finish():
            reader.feed(data)
        return reader.finish()

    def _route(self, stream: bool) -> "Route":
        from ferrule.models.transport import Route  # aiohttp takes longer to import than all the rest

        self._routes[stream] = Route(self.base_url + self.codec.path(stream), self._headers, self.timeout)
        return self._routes[stream]

    def __repr__(self) -> str:
        return f"HttpModel({self.name!r})"


async def _read(response: "ClientResponse") -> bytes:
    content, chunks = response.content, []
    while not content.at_eof():
        chunks.append(await content.readany())
        _check_size(content.total_bytes)
    return b"".join(chunks)


def _check_size(size: int) -> None:
    if size > MAX_RESPONSE:
        raise ProviderError(f"The response is larger than {MAX_RESPONSE >> 20} MB.")
