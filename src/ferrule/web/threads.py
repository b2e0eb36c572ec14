"""The stored threads behind a client's thread id.

An id means something only together with its owner and the agent, so two users who pick the same one never meet.
Regenerating or editing forks the thread into the next branch, and the id stands for the last branch that exists.
A store lets only one writer begin a thread, so no pointer has to be kept in step.
"""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

from ferrule.agent import Agent
from ferrule.conversation import Conversation, Deps, Out
from ferrule.core.canonical import digest
from ferrule.core.entries import CHILD_THREAD
from ferrule.core.errors import ConfigError
from ferrule.stores import SQLStore, ThreadInfo
from ferrule.web.submission import Rejected, require_id

_PAGE = 100


@dataclass(frozen=True)
class Branch:
    id: str  # the client's
    owner: str
    scope: str
    number: int = 0
    info: ThreadInfo | None = None  # once it has begun

    @property
    def name(self) -> str:
        return f"{self.id}@{self.scope}.{self.number}"

    @property
    def note(self) -> dict[str, Any]:
        return self.info.note if self.info else {}

    @property
    def forked_from(self) -> str:
        return self.numbered(self.number - 1).name if self.number else ""

    def numbered(self, number: int, info: ThreadInfo | None = None) -> "Branch":
        return Branch(self.id, self.owner, self.scope, number, info)


class Branches:
    def __init__(self, agent: Agent[Any, Any]) -> None:
        if not isinstance(agent.store, SQLStore):
            raise ConfigError(
                f"On the web, {agent.name} needs a store, which keeps its threads between requests: "
                'Agent(…, store=SQLiteStore("threads.db")).'
            )
        self.store = agent.store
        self._agent = agent.name

    async def current(self, id: str, owner: str) -> Branch:
        if "/" in require_id("A thread's id", id) or CHILD_THREAD in id:
            raise Rejected(400, f"A thread's id cannot have / or {CHILD_THREAD} in it.")
        if id in (".", ".."):  # a browser takes them out of an address, so the thread could not be read or deleted
            raise Rejected(400, f"A thread's id cannot be {id!r}.")
        branch, number = Branch(id, owner, self._scope(owner)), 0
        while info := await self.store.info(branch.numbered(number).name):
            branch, number = branch.numbered(number, info), number + 1
        return branch

    async def latest(self, owner: str, before: float | None) -> AsyncIterator[tuple[str, ThreadInfo]]:
        """The owner's ids, each with its current branch, latest written first."""
        scope = self._scope(owner)
        last: ThreadInfo | float | None = before
        while page := await self.store.threads(_PAGE, owner=owner, before=last):
            last = page[-1]
            for info in page:
                id, found, number = info.thread.rpartition(f"@{scope}.")
                if not (found and number.isdecimal()):  # it is another agent's, or was not begun on the web
                    continue
                if not await self.store.info(Branch(id, owner, scope, int(number) + 1).name):
                    yield id, info

    async def delete(self, branch: Branch) -> None:
        """From the last, so that whatever a crash leaves can still be found. The next one may have a note."""
        for number in range(branch.number + 1, -1, -1):
            await self.store.delete(branch.numbered(number).name)

    def _scope(self, owner: str) -> str:
        return digest([self._agent, owner])[:16]


async def conversation(agent: Agent[Out, Deps], id: str, *, owner: str) -> Conversation[Out, Deps]:
    """The conversation that this owner's client knows as `id`."""
    try:
        branch = await Branches(agent).current(id, owner)
    except Rejected as error:
        raise ConfigError(str(error)) from None
    return agent.conversation(branch.name, owner=owner)
