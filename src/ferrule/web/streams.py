"""Sending a turn to a client as server-sent events: what is stored, and then what happens."""

import asyncio
import logging
from abc import ABC, abstractmethod
from asyncio import FIRST_COMPLETED
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from typing import Any, ClassVar

import msgspec
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from ferrule.core.entries import Entry, Withdrawn
from ferrule.core.events import CallDelta, Event, TextDelta, ThinkingDelta
from ferrule.core.positions import Numbered, TurnCursor, position_before
from ferrule.core.secrets import redact_error
from ferrule.tools.serialization import describe
from ferrule.web.service import Reading
from ferrule.web.transcript import Exchange, Observer

log = logging.getLogger("ferrule")

FAILED = "The server failed. Try again."
_PING_SECONDS = 15  # proxies close a connection that is silent for long
_GATHER_SECONDS = 0.05  # for more words: twenty writes a second read as smoothly as a write for each, and cost less
_encode = msgspec.json.Encoder().encode


class EventWriter(Observer, ABC):
    """Puts the changes to a turn in one protocol's words."""

    headers: ClassVar[dict[str, str]] = {}
    last_line: ClassVar[bytes] = b""

    def __init__(self) -> None:
        self._events: list[bytes] = []

    @abstractmethod
    def begin(self, reading: Reading) -> None:
        """Bring the client up to what is stored."""

    @abstractmethod
    def end(self, exchange: Exchange | None) -> None: ...

    @abstractmethod
    def fail(self, message: str) -> None: ...

    def send(self, type: str, **fields: Any) -> None:
        self._events.append(b"data: %b\n\n" % _encode({"type": type, **fields}))

    def mark(self, position: int) -> None:
        """A client that has the latest event has everything up to this position."""
        if self._events and self._events[-1].startswith(b"data"):
            self._events[-1] = b"id: %d\n%b" % (position, self._events[-1])

    def take(self) -> bytes:
        events, self._events = self._events, []
        return b"".join(events)


class _ExchangeCursor(TurnCursor):
    """Also tells the turn that its prompt was withdrawn, of which there is no event."""

    def __init__(self, exchange: Exchange) -> None:
        super().__init__(exchange.position, exchange.start)
        self._exchange = exchange

    def entry(self, index: int, entry: Entry, events: Sequence[Event]) -> list[Numbered]:
        if isinstance(entry, Withdrawn) and not self.is_over:
            self._exchange.was_withdrawn = True
        return super().entry(index, entry, events)


async def follow(reading: Reading, writer: EventWriter) -> AsyncGenerator[bytes, None]:
    exchange = reading.current
    try:
        writer.begin(reading)
        if exchange and not exchange.ending:
            writer.mark(exchange.position)
            yield writer.take()
            exchange.observer, cursor = writer, _ExchangeCursor(exchange)
            async with aclosing(reading.chat.watcher(cursor, deps=reading.deps).batches()) as batches:
                async for batch in batches:
                    for position, event in batch:
                        exchange.add(position, event)
                        writer.mark(position)
                    if events := writer.take():
                        yield events
                    if type(event) in (TextDelta, ThinkingDelta, CallDelta):
                        await asyncio.sleep(_GATHER_SECONDS)
            exchange.end(cursor.ending)
            exchange.position = position_before(cursor.ending_index + 1) if cursor.ending else cursor.position
        writer.end(exchange)
        if exchange:
            writer.mark(exchange.position)
    except Exception as error:
        log.error("Watching the thread %r failed. %s", reading.branch.name, redact_error(describe(error)))
        writer.fail(FAILED)
    yield writer.take() + writer.last_line


class EventResponse(Response):
    """Unlike Starlette's own stream, it notices at once that its reader has left, and keeps a silent line open."""

    media_type = "text/event-stream"

    def __init__(self, reading: Reading, writer: EventWriter) -> None:
        self._chunks = follow(reading, writer)
        self.status_code, self.background = 200, None
        self.init_headers({"cache-control": "no-store, no-transform", "x-accel-buffering": "no", **writer.headers})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write(chunk: bytes) -> None:
            await send({"type": "http.response.body", "body": chunk, "more_body": True})

        async def write_all() -> None:
            async with aclosing(self._chunks) as chunks:
                async for chunk in chunks:
                    await write(chunk)

        async def until_disconnected() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        writing, leaving = asyncio.create_task(write_all()), asyncio.create_task(until_disconnected())
        try:
            with suppress(OSError):  # which is how some servers say that the reader has left
                while True:
                    done, _ = await asyncio.wait([writing, leaving], timeout=_PING_SECONDS, return_when=FIRST_COMPLETED)
                    if done:
                        break
                    await write(b": ping\n\n")
                if writing.done():
                    writing.result()
                    await send({"type": "http.response.body"})
        finally:
            writing.cancel()
            leaving.cancel()
