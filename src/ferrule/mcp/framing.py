"""The SDK's message streams over lines of JSON, for either end of stdio."""

import asyncio
import json
import logging
from collections.abc import Callable
from typing import Any, Self

import anyio
from mcp.shared.message import SessionMessage
from mcp.types import INVALID_REQUEST, PARSE_ERROR, ErrorData, JSONRPCError, JSONRPCMessage, jsonrpc_message_adapter
from pydantic_core import from_json

MAX_MESSAGE = 64 * 1024 * 1024  # bytes

log = logging.getLogger("ferrule.mcp")


class JSONLineStream:
    """Both a read stream and a write stream. Bytes that arrive are given to `feed`."""

    overflowed = False

    def __init__(self, write: Callable[[bytes], Any]) -> None:
        self._write = write
        self._reader = asyncio.StreamReader(MAX_MESSAGE)
        self._ended = False

    def feed(self, data: bytes) -> None:
        if not self._ended:
            self._reader.feed_data(data)

    def end(self) -> None:
        self._ended = True
        self._reader.feed_eof()

    async def send(self, item: SessionMessage, /) -> None:
        self._send(item.message)

    async def receive(self) -> SessionMessage:
        while line := await self._line():
            try:
                return SessionMessage(_parse(line))
            except ValueError:
                if message := self._recover(line):
                    return SessionMessage(message)
        raise anyio.EndOfStream

    async def _line(self) -> bytes:
        try:
            return await self._reader.readline()
        except ValueError:
            self.overflowed = True
            return b""

    def _send(self, message: JSONRPCMessage) -> None:
        try:
            self._write(message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")
        except OSError:
            self.end()
            raise anyio.BrokenResourceError from None

    def _recover(self, line: bytes) -> JSONRPCMessage | None:
        """Skip a banner, but leave nobody waiting on a message that is only damaged.

        Stray output may precede it on its line, and JavaScript cuts strings in the middle of a character.
        """
        try:
            value = json.loads(line[line.index(b"{") :].decode(errors="replace"))
        except (ValueError, RecursionError):
            log.debug("Skipped a line that is not a message: %.200r", line)
            return None
        try:
            return _parse(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
        except ValueError:
            if "jsonrpc" not in value or type(value.get("id")) not in (int, str):
                return None
        if "method" not in value:
            return _error(value["id"], PARSE_ERROR, "The reply is malformed")
        self._send(_error(value["id"], INVALID_REQUEST, "Invalid request"))
        return None

    async def aclose(self) -> None:
        """The owner of the pipes closes them."""

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> SessionMessage:
        try:
            return await self.receive()
        except anyio.EndOfStream:
            raise StopAsyncIteration from None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass


def _parse(line: bytes) -> JSONRPCMessage:
    """In two steps, since `validate_json` would convert the whole line again for each kind of message."""
    return jsonrpc_message_adapter.validate_python(from_json(line), by_name=False)


def _error(id: int | str, code: int, message: str) -> JSONRPCError:
    return JSONRPCError(jsonrpc="2.0", id=id, error=ErrorData(code=code, message=message))
