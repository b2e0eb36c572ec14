"""Keeping one server connected: starting it, restarting it and following its tools. This runs on the home loop."""

import asyncio
from dataclasses import replace
from time import monotonic
from typing import TYPE_CHECKING, Any

from ferrule.core.errors import ToolError, Unreachable
from ferrule.mcp.client.transport import Attempt, Endpoint
from ferrule.mcp.home import Home
from ferrule.mcp.reports import report
from ferrule.tools.context import Reporter

if TYPE_CHECKING:
    from ferrule.mcp.client.session import Connection

_FIRST_PAUSE, _LONGEST_PAUSE = 30, 900  # seconds before a server that would not start is tried again


class Keeper:
    """It refers to no tool and no toolset, so that a toolset which is dropped can be collected and closed."""

    def __init__(self, home: Home, name: str, endpoint: Endpoint, takes_questions: bool, patience: float) -> None:
        self.home, self.name = home, name
        self.definitions: list[dict[str, Any]] = []
        self.error: str | None = None
        self._endpoint = self._known = endpoint  # as given, and as it last worked
        self._takes_questions, self._patience = takes_questions, patience
        self._changes, self._listed = 1, 0  # the definitions are current while these are equal
        self._connections: list[Connection] = []  # the newest last; the others are ending
        self._work: asyncio.Task[None] | None = None
        self._retry_at, self._pause = float("inf"), _FIRST_PAUSE

    @property
    def current(self) -> bool:
        """Safe to read from any thread."""
        return self._changes == self._listed and monotonic() < self._retry_at

    async def refresh(self) -> None:
        """Bring the definitions up to date. A server that has failed before is tried without waiting for it."""
        if self._changes != self._listed and (work := self._work) and not (work.done() or work.cancelling()):
            await asyncio.wait([work])  # it may have listed the tools before they changed
            if work.cancelled():
                return
        if self._changes != self._listed:
            await asyncio.wait([self._update()])
        elif not self.current:
            self._retry_at = float("inf")
            self._update()

    async def call(self, name: str, arguments: dict[str, Any], attempt: Attempt, progress: Reporter) -> Any:
        connection = await self._connection()
        try:
            return await connection.call(name, arguments, attempt, progress)
        except Unreachable:
            attempt.posted = attempt.stale = False
            return await (await self._connection()).call(name, arguments, attempt, progress)

    async def close(self) -> None:
        tasks = [connection.task for connection in self._connections]
        for connection in self._connections:
            connection.close()
        if self._work:
            self._work.cancel()
            tasks.append(self._work)
        self._changes += 1
        if tasks:
            await asyncio.wait(tasks)

    def abandon(self) -> None:
        """Close from any thread, without waiting."""
        self.home.loop.call_soon_threadsafe(lambda: self.home.settle(self.close()))

    def _live(self) -> "Connection | None":
        return self._connections[-1] if self._connections and self._connections[-1].alive else None

    async def _connection(self) -> "Connection":
        # A start that was under way may succeed and its server die again before this call's turn.
        for _ in range(3):
            if connection := self._live():
                return connection
            await asyncio.wait([work := self._update()])
            if work.cancelled() or (self.error and not self._live()):
                break
        if connection := self._live():
            return connection
        raise Unreachable(f"Not run. {self.error or f'The MCP server {self.name} has stopped.'}")

    def _update(self) -> asyncio.Task[None]:
        """Callers share one task, which goes on even if they are cancelled."""
        if not self._work or self._work.done() or self._work.cancelling():
            self._work = self.home.settle(self._connect_and_list())
        return self._work

    async def _connect_and_list(self) -> None:
        try:
            connection = self._live() or await self._connect()
            changes = self._changes
            await self._list(connection)
            self.error, self._retry_at, self._pause = None, float("inf"), _FIRST_PAUSE
        except Exception as failure:
            changes = self._changes
            if str(failure) != self.error:
                report(str(failure))
            self.error, self._known, self._retry_at = str(failure), self._endpoint, monotonic() + self._pause
            self._pause = min(self._pause * 2, _LONGEST_PAUSE)
        self._listed = changes

    async def _connect(self) -> "Connection":
        from ferrule.mcp.client.session import Connection

        endpoint: Endpoint | None = self._known
        reasons = []
        while endpoint:
            connection = Connection(self.name, endpoint, self._takes_questions, self._note_change)
            self._connections = [*(older for older in self._connections if not older.task.done()), connection]
            try:
                await connection.start(self._patience)
            except Exception as error:
                reasons.append(await connection.explain(error))
                endpoint = connection.link.fallback() if connection.task.done() else None
                connection.close()
            else:
                self._known = replace(endpoint, handshake=not connection.modern)
                return connection
        reason = reasons[0 if self._known.url else -1]  # SSE is a long shot, but the handshake is a fair second try
        raise ToolError(f"The MCP server {self.name} did not start. {reason}")

    async def _list(self, connection: "Connection") -> None:
        try:
            async with asyncio.timeout(self._patience):
                found = await connection.definitions()
        except Exception as error:
            reason = await connection.explain(error)
            raise ToolError(f"The MCP server {self.name} did not list its tools. {reason}") from None
        if found != self.definitions:
            self.definitions = found

    def _note_change(self) -> None:
        self._changes += 1
