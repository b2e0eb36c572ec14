"""Keeping a client's next program from repeating the writes of one that failed or left them in doubt.

A client can guard its own calls, but not those that a program or a served agent makes. An agent allows such a
repeat after the user's next message. A server never sees one, so it asks the user, or refuses for a while.
"""

import asyncio
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any, Literal

from msgspec.json import encode

from ferrule.loop.middleware import Invocation
from ferrule.loop.retry_guard import RetryGuard
from ferrule.loop.run import Run

GUARD_SECONDS = 600
_MAX_GUARDS = 1000
_REASON = "An earlier call with the same arguments may already have taken effect, and this could do so twice."


class Repeats:
    """One for all clients, since one that has lost its connection comes back as another."""

    def __init__(self) -> None:
        self._guards: deque[tuple[float, RetryGuard]] = deque(maxlen=_MAX_GUARDS)  # with when each expires
        self._running: set[asyncio.Task[Any]] = set()

    @contextmanager
    def watching(self, run: Run, task: asyncio.Task[Any]) -> Iterator[None]:
        self._running.add(task)
        try:
            yield
        finally:
            self._running.discard(task)
            if run.state.doubts.stages:
                self._guards.append((monotonic() + GUARD_SECONDS, run.retry_guard))

    async def wait_for_cancelled(self) -> None:
        """A client that gives up on a call may try again while its write is still ending."""
        if ending := [task for task in self._running if task.cancelling()]:
            await asyncio.wait(ending)

    def policy(self, can_ask: bool, call: Invocation) -> Literal["allow"] | tuple[Literal["ask", "deny"], str]:
        while self._guards and self._guards[0][0] < monotonic():
            self._guards.popleft()
        if self._guards and call.tool.effect == "write":
            arguments = encode(call.arguments).decode()
            if any(guard.same_as(call.tool, arguments) for _, guard in self._guards):
                return ("ask", _REASON) if can_ask else ("deny", f"{_REASON} Check whether it did, or tell the user.")
        return "allow"
