"""Tool calls over stdio, sent past the SDK's session.

The session checks and copies each message several times, which together with the hop to the home loop would make a
call half as dear again as with the SDK alone. Every other message still goes through it.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import Any

import anyio
from mcp import ConnectionClosedError, MCPError
from mcp.shared.message import SessionMessage
from mcp.types import CONNECTION_CLOSED, JSONRPCError, JSONRPCNotification, JSONRPCResponse
from msgspec import Struct, ValidationError, convert
from msgspec.json import encode

from ferrule.mcp.lines import Lines
from ferrule.tools.context import Reporter

_FIRST_ID = 1_000_000_000  # beyond any that the SDK reaches


class _Progress(Struct, rename="camel"):
    progress_token: int | str
    progress: float
    total: float | None = None
    message: str | None = None


class Shortcut(Lines):
    """Keeps the replies to its own calls, and their progress, and passes the rest on."""

    def __init__(self, write: Callable[[bytes], Any]) -> None:
        super().__init__(write)
        self._ids = count(_FIRST_ID)
        self._calls: dict[str, tuple[asyncio.Future[Any], Reporter]] = {}  # some servers echo a number as text
        self._closed = False

    async def call(self, name: str, arguments: dict[str, Any], meta: dict[str, Any], on_progress: Reporter) -> Any:
        """The raw result. Raises what the SDK would."""
        id, waiting = next(self._ids), asyncio.get_running_loop().create_future()
        params = {"name": name, "arguments": arguments, "_meta": {**meta, "progressToken": id}}
        self._calls[str(id)] = waiting, on_progress
        try:
            self._post(id=id, method="tools/call", params=params)
            reply = None if self._closed else await waiting
        except asyncio.CancelledError:
            self._post(method="notifications/cancelled", params={"requestId": id})
            raise
        finally:
            del self._calls[str(id)]
        if reply is None:
            raise ConnectionClosedError(CONNECTION_CLOSED, "Connection closed")
        if isinstance(reply, JSONRPCError):
            raise MCPError.from_jsonrpc_error(reply)
        return reply.result

    def _post(self, **message: Any) -> None:
        with suppress(anyio.BrokenResourceError):  # the stream has then been ended
            self.write(encode({"jsonrpc": "2.0", **message}))

    async def receive(self) -> SessionMessage:
        while self._keep((item := await super().receive()).message):
            pass
        return item

    def _keep(self, message: Any) -> bool:
        if type(message) in (JSONRPCResponse, JSONRPCError):
            if (call := self._calls.get(str(message.id))) and not call[0].done():
                call[0].set_result(message)
            return bool(call)
        if type(message) is JSONRPCNotification and message.method == "notifications/progress":
            with suppress(ValidationError, KeyError):
                report = convert(message.params, _Progress)
                self._calls[str(report.progress_token)][1](report.message or "", report.progress, report.total)
                return True
        return False

    async def __aexit__(self, *_: object) -> None:
        """The SDK has stopped reading."""
        self._closed = True
        for waiting, _on_progress in self._calls.values():
            if not waiting.done():
                waiting.set_result(None)
