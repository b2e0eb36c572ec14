"""A run that is carried out by a task of its own, and the register of those in this process."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from ferrule._runtime.logs import log
from ferrule._runtime.process_hooks import in_forked_child
from ferrule.core.errors import Abort, Cancelled
from ferrule.core.secrets import redact_error
from ferrule.detached.feed import Feed
from ferrule.loop.journal import Journal
from ferrule.loop.stream import REFUSALS
from ferrule.tools.serialization import describe

_under_way: dict[tuple[int, str], "BackgroundRun"] = {}
_tasks: set[asyncio.Task[Any]] = set()  # which an event loop holds only weakly
in_forked_child(_under_way.clear)


def under_way(journal: Journal) -> "BackgroundRun | None":
    """The detached run that has this journal's thread, if it is in this process."""
    run = _under_way.get(_key(journal))
    return None if run is None or run.task.get_loop().is_closed() else run


class BackgroundRun:
    def __init__(
        self,
        journal: Journal,
        owner: str | None,
        secrets: tuple[str, ...],
        work: Callable[["BackgroundRun"], Coroutine[Any, Any, Any]],
    ) -> None:
        self.feed = Feed(journal, self._register)
        self.owner, self._secrets = owner, secrets
        self.position = 0  # from which to watch it
        self.repeats_earlier_turn = False  # it only looks up the reply to a request that was sent again
        self.final_length = 0  # of the journal, when the run ended
        self.task = asyncio.create_task(work(self))
        _tasks.add(self.task)
        self.task.add_done_callback(self._ended)

    @property
    def error(self) -> BaseException | None:
        return self.task.exception() if self.task.done() and not self.task.cancelled() else None

    async def accepted(self) -> None:
        """Wait until the run is stored and sure to go on. If this is cancelled, the run still does."""
        await self._until(lambda: self.feed.is_accepted or self.feed.is_closed)
        if not self.feed.is_accepted and isinstance(self.error, REFUSALS):
            raise self.error

    async def ended(self) -> None:
        await self._until(lambda: self.feed.is_closed)

    async def _until(self, condition: Callable[[], bool]) -> None:
        while True:
            change = self.feed.changed.next()
            if condition():
                return
            await change

    def _register(self) -> None:
        _under_way[_key(self.feed.journal)] = self

    def _ended(self, task: asyncio.Task[Any]) -> None:
        _tasks.discard(task)
        self.final_length = self.feed.journal.length
        key = _key(self.feed.journal)
        if _under_way.get(key) is self:
            del _under_way[key]
        error = self.error
        is_refusal = isinstance(error, REFUSALS) and not self.feed.is_accepted
        if error and not (is_refusal or isinstance(error, Abort | Cancelled)):  # nobody need be waiting for it
            reason = redact_error(describe(error), self._secrets)
            log.warning("The run on the thread %r failed. %s", key[1], reason, extra={"failed_thread": key[1]})
        self.feed.close()


def _key(journal: Journal) -> tuple[int, str]:
    return id(journal.store), journal.thread
