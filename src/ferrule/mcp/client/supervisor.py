"""Keeping one server connected: starting it, restarting it and following its tools, all on the connection loop."""

import asyncio
from dataclasses import replace
from time import monotonic
from typing import TYPE_CHECKING, Any

from ferrule._runtime.sync_bridge import ConnectionLoop
from ferrule.core.errors import ToolError, Unreachable
from ferrule.mcp.client.parameters import ServerParameters
from ferrule.mcp.client.transport import Changes, OutgoingCall, Send, warn

if TYPE_CHECKING:
    from ferrule.mcp.client.session import MCPSession

_FIRST_PAUSE, _LONGEST_PAUSE = 30, 900  # seconds before a server that would not start is tried again
_NOTICE_SECONDS = 20  # before the user is told what the run waits for


class Supervisor:
    """It refers to no tool and no toolset, so that a toolset which is dropped can be collected and closed."""

    def __init__(
        self,
        background: ConnectionLoop,
        name: str,
        parameters: ServerParameters,
        takes_questions: bool,
        start_timeout: float,
    ) -> None:
        self.background = background
        self.name = name
        self.definitions: list[dict[str, Any]] = []
        self.instructions = ""
        self.capabilities: frozenset[str] = frozenset()
        self.has_resources = False
        self.changes = Changes()
        self.error: str | None = None
        self._parameters = self._last_working = parameters  # as given, and as it last worked
        self._takes_questions = takes_questions
        self._start_timeout = start_timeout
        self._listed = 0  # the revision of the tools that the definitions are of
        self._overdue = asyncio.Event()  # set while nobody waits for the update that is under way
        self._sessions: list[MCPSession] = []  # the newest last; the others are ending
        self._updating: asyncio.Task[None] | None = None
        self._retry_at, self._pause = float("inf"), _FIRST_PAUSE

    @property
    def current(self) -> bool:
        """Safe to read from any thread."""
        return self._overdue.is_set() or (not self._is_stale and monotonic() < self._retry_at)

    @property
    def _is_stale(self) -> bool:
        return self.changes.revisions["tools"] != self._listed

    async def refresh(self) -> None:
        """Bring the definitions up to date. A server that has failed before is tried without waiting for it."""
        if self._is_stale and (work := self._update_under_way()):
            await self._wait(work)  # it may have listed the tools before they changed
            if work.cancelled():
                return
        if self._is_stale:
            await self._wait(self._update())
        elif not self.current:
            self._retry_at = float("inf")
            self._update()

    async def _wait(self, work: asyncio.Task[None]) -> None:
        overdue = asyncio.create_task(self._overdue.wait())
        try:
            await asyncio.wait([work, overdue], return_when=asyncio.FIRST_COMPLETED)
        finally:
            overdue.cancel()

    def stop_waiting(self) -> None:
        """Let the update go on in the background, unless it waits for a person to sign in."""
        is_signing_in = self._sessions and self._sessions[-1].transport.signing_in and not self._live()
        if self._updating and not self._updating.done() and not self._overdue.is_set() and not is_signing_in:
            self.error = f"The MCP server {self.name} has not answered yet. Its tools will be offered once it has."
            warn(self.error)
            self._overdue.set()

    async def send(self, send: Send, call: OutgoingCall) -> Any:
        session = await self._session()
        try:
            return await session.send(send, call)
        except Unreachable:
            call.posted = call.session_expired = False
            return await (await self._session()).send(send, call)

    def count_subscriber(self, uri: str, step: int) -> None:
        subscriptions = self.changes.subscriptions
        was_wanted = uri in subscriptions
        subscriptions[uri] += step
        if subscriptions[uri] <= 0:
            del subscriptions[uri], self.changes.revisions[uri]
        if was_wanted != (uri in subscriptions) and (session := self._live()):
            session.listen()

    async def close(self) -> None:
        tasks = [session.task for session in self._sessions]
        for session in self._sessions:
            session.close()
        if self._updating:
            self._updating.cancel()
            tasks.append(self._updating)
        self.changes.note("tools")
        if tasks:
            await asyncio.wait(tasks)

    def abandon(self) -> None:
        """Close from any thread, without waiting."""
        self.background.loop.call_soon_threadsafe(lambda: self.background.spawn(self.close()))

    def _live(self) -> "MCPSession | None":
        return self._sessions[-1] if self._sessions and self._sessions[-1].alive else None

    async def _session(self) -> "MCPSession":
        # A start that was under way may succeed and its server die again before this call's turn.
        for _ in range(3):
            if session := self._live():
                return session
            await asyncio.wait([work := self._update()])
            if work.cancelled() or (self.error and not self._live()):
                break
        if session := self._live():
            return session
        raise Unreachable(f"Not run. {self.error or f'The MCP server {self.name} has stopped.'}")

    def _update(self) -> asyncio.Task[None]:
        """Callers share one task, which goes on even if they are cancelled."""
        self._updating = self._update_under_way() or self.background.spawn(self._connect_and_list())
        return self._updating

    def _update_under_way(self) -> asyncio.Task[None] | None:
        work = self._updating
        return work if work and not work.done() and not work.cancelling() else None

    async def _connect_and_list(self) -> None:
        notice = asyncio.get_running_loop().call_later(_NOTICE_SECONDS, self._report_wait)
        try:
            session = self._live() or await self._connect()
            revision = self.changes.revisions["tools"]
            await self._list(session)
            self.error = None
            self._retry_at, self._pause = float("inf"), _FIRST_PAUSE
        except Exception as failure:
            revision = self.changes.revisions["tools"]
            if str(failure) != self.error:
                warn(str(failure))
            self.error = str(failure)
            self._last_working = self._parameters
            self._retry_at = monotonic() + self._pause
            self._pause = min(self._pause * 2, _LONGEST_PAUSE)
        finally:
            notice.cancel()
            self._overdue.clear()
        self._listed = revision

    def _report_wait(self) -> None:
        if not self.error:
            warn(f"Waiting for the MCP server {self.name}, for up to {self._start_timeout:g} seconds.")

    async def _connect(self) -> "MCPSession":
        from ferrule.mcp.client.session import MCPSession

        parameters: ServerParameters | None = self._last_working
        reasons = []
        while parameters:
            session = MCPSession(self.name, parameters, self._takes_questions, self.changes)
            self._sessions = [*(older for older in self._sessions if not older.task.done()), session]
            try:
                await session.start(self._start_timeout)
            except Exception as error:
                reasons.append(await session.explain(error))
                parameters = session.transport.fallback() if session.task.done() else None
                session.close()
            else:
                self._last_working = replace(parameters, handshake=not session.modern)
                self.instructions, self.capabilities = session.instructions, session.capabilities
                self.changes.note(*self.capabilities & {"prompts", "resources"})
                return session
        # Over HTTP the fallback seldom applies, so the first failure says most. Over stdio the last one does.
        reason = reasons[0 if self._last_working.url else -1]
        raise ToolError(f"The MCP server {self.name} did not start. {reason}")

    async def _list(self, session: "MCPSession") -> None:
        try:
            async with asyncio.timeout(self._start_timeout):
                found = await session.definitions()
        except Exception as error:
            reason = await session.explain(error)
            raise ToolError(f"The MCP server {self.name} did not list its tools. {reason}") from None
        self.has_resources = await session.has_resources() or self.has_resources
        if found != self.definitions:
            self.definitions = found
