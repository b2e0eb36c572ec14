"""Sending a turn to a client as server-sent events: what is stored, and then what happens."""

import asyncio
from abc import ABC, abstractmethod
from asyncio import FIRST_COMPLETED
from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import aclosing, suppress
from typing import Any, ClassVar

import msgspec
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from ferrule._runtime.logs import log
from ferrule.core.entries import Detached, Entry, Finished, Withdrawn
from ferrule.core.events import Delta, Event, Reset
from ferrule.core.messages import is_prompt
from ferrule.core.positions import Cursor, Numbered, position_before
from ferrule.core.secrets import redact_error
from ferrule.tools.serialization import describe
from ferrule.web.transcript import Observer, ShownTurn
from ferrule.web.view import ThreadView

FAILED = "The server failed. Try again."
_PING_SECONDS = 15  # proxies close a connection that is silent for long
_GATHER_SECONDS = 0.05  # for more words, since a write to the socket costs far more than the words in it
_encode = msgspec.json.Encoder().encode


class EventWriter(Observer, ABC):
    """Puts the changes to a turn in one protocol's words."""

    headers: ClassVar[dict[str, str]] = {}
    last_line: ClassVar[bytes] = b""
    resets_by_snapshot: ClassVar[bool] = False  # the protocol takes words back only by sending the whole thread

    def __init__(self) -> None:
        self._events: list[bytes] = []

    @abstractmethod
    async def begin(self, view: ThreadView) -> None:
        """Bring the client up to what is stored."""

    @abstractmethod
    def end(self, turn: ShownTurn | None) -> None: ...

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


class _TurnCursor(Cursor):
    """Stops at the next prompt, and notes what no event tells: how the turn ended, and if its prompt was withdrawn."""

    def __init__(self, turn: ShownTurn) -> None:
        super().__init__(turn.position)
        self._turn = turn
        self.ending: Finished | None = None
        self.ending_index = 0

    def entry(self, index: int, entry: Entry, events: Sequence[Event]) -> list[Numbered]:
        if is_prompt(entry) and position_before(index) > self._turn.start:
            self.is_over = True
        if isinstance(entry, Withdrawn) and not self.is_over:
            self._turn.was_withdrawn = True
        if isinstance(entry, Finished | Detached) and index >= self.index and not self.is_over:
            self.ending = entry if isinstance(entry, Finished) else None
            self.ending_index = index
        return super().entry(index, entry, events)

    def unseen(self, numbered: Iterable[Numbered]) -> list[Numbered]:
        return [] if self.is_over else super().unseen(numbered)


async def _chunks(view: ThreadView, writer: EventWriter) -> AsyncGenerator[bytes, None]:
    turn = view.current
    try:
        await writer.begin(view)
        if turn and not turn.ending:
            writer.mark(turn.position)
            yield writer.take()
            turn.observer = writer
            cursor = _TurnCursor(turn)
            async with aclosing(view.chat.watcher(cursor, deps=view.deps).batches()) as batches:
                async for batch in batches:
                    for position, event in batch:
                        if type(event) is Reset and writer.resets_by_snapshot:
                            await view.read_earlier()
                        turn.add(position, event)
                        writer.mark(position)
                    if chunk := writer.take():
                        yield chunk
                    if isinstance(event, Delta):
                        await asyncio.sleep(_GATHER_SECONDS)
            turn.end(cursor.ending)
            turn.position = position_before(cursor.ending_index + 1) if cursor.ending else cursor.position
        writer.end(turn)
        if turn:
            writer.mark(turn.position)
    except Exception as error:
        log.error("Watching the thread %r failed. %s", view.branch.name, redact_error(describe(error)))
        writer.fail(FAILED)
    yield writer.take() + writer.last_line


class EventResponse(Response):
    """Unlike Starlette's own stream, it notices at once that its reader has left, and keeps a silent line open."""

    media_type = "text/event-stream"

    def __init__(self, view: ThreadView, writer: EventWriter) -> None:
        self._chunks = _chunks(view, writer)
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
