"""The stored threads behind a client's thread id.

An id means something only together with its owner and the agent, so two users who pick the same one never meet.
Regenerating or editing forks the thread into the next branch, and the id stands for the last branch that exists.
A store lets only one writer begin a thread, so no pointer has to be kept in step.

A branch's note has the tools that its browser declared, and marks of the requests that must not act again.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ferrule.agent import Agent
from ferrule.conversation import Conversation, Deps, Out
from ferrule.core.canonical import digest
from ferrule.core.entries import CHILD_THREAD
from ferrule.core.errors import ConfigError
from ferrule.stores import SQLStore, ThreadInfo
from ferrule.web.browser_tools import with_browser_tools
from ferrule.web.submission import Json, Rejected, require_id

_PAGE = 50  # threads
_FIRST_BRANCHES = 4  # that are looked for in one query
_RECENT_MARKS = 50  # more are moved to a note of their own, which few requests have to read


@dataclass(frozen=True)
class Branch:
    id: str  # the client's
    owner: str
    scope: str  # stands for the agent and the owner
    number: int = 0
    info: ThreadInfo | None = None  # once it has begun

    @property
    def name(self) -> str:
        return f"{self.id}@{self.scope}.{self.number}"

    @property
    def forked_from(self) -> str:
        return self.numbered(self.number - 1).name if self.number else ""

    @property
    def archive(self) -> str:
        """The name under which the older marks of all the id's branches are kept."""
        return f"{self.id}@{self.scope}.marks"

    @property
    def tools(self) -> list[Json]:
        return self.info.note.get("tools", []) if self.info else []

    @property
    def recent_marks(self) -> list[str]:
        return self.info.note.get("spent", []) if self.info else []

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
        require_id("A thread's id", id)
        if "/" in id or CHILD_THREAD in id:
            raise Rejected(400, f"A thread's id cannot have / or {CHILD_THREAD} in it.")
        if id in (".", ".."):  # a browser takes them out of an address, so the thread could not be read or deleted
            raise Rejected(400, f"A thread's id cannot be {id!r}.")
        first = Branch(id, owner, self._scope(owner))
        count = await self._count(first)
        info = await self.store.info(first.numbered(count - 1).name) if count else None
        return first.numbered(count - 1, info) if info else first

    async def latest(self, owner: str, limit: int, before: float | None) -> list[tuple[str, ThreadInfo]]:
        """The owner's ids, each with its current branch, latest written first."""
        scope = self._scope(owner)
        listed: list[tuple[str, ThreadInfo]] = []
        last: ThreadInfo | float | None = before
        while len(listed) < limit and (page := await self.store.threads(_PAGE, owner=owner, before=last)):
            last = page[-1]
            by_next_branch = {}
            for info in page:
                id, found, number = info.thread.rpartition(f"@{scope}.")
                if found and number.isdecimal():  # else it is another agent's, or was not begun on the web
                    by_next_branch[Branch(id, owner, scope, int(number) + 1).name] = id, info
            begun = await self._begun(list(by_next_branch))
            listed += [each for name, each in by_next_branch.items() if name not in begun]
        return listed[:limit]

    async def delete(self, branch: Branch) -> None:
        """From the last, so that whatever a crash leaves can still be found. The next one may have a note."""
        for number in range(branch.number + 1, -1, -1):
            await self.store.delete(branch.numbered(number).name)
        await self.store.delete(branch.archive)

    async def has_mark(self, branch: Branch, mark: str) -> bool:
        return mark in branch.recent_marks or mark in await self._archived_marks(branch)

    async def save_note(self, branch: Branch, tools: list[Json], marks: Sequence[str]) -> None:
        """With it, any process can carry the run on, and knows a request that comes again."""
        if len(marks) > _RECENT_MARKS:
            await self.store.set_note(branch.archive, {"spent": [*await self._archived_marks(branch), *marks]})
            marks = []
        await self.store.set_note(branch.name, {"tools": tools, "spent": marks})

    async def _archived_marks(self, branch: Branch) -> list[str]:
        marks: list[str] = (await self.store.note(branch.archive)).get("spent", [])
        return marks

    async def _count(self, first: Branch) -> int:
        """How many branches have begun."""
        count = 0
        while True:
            names = [first.numbered(number).name for number in range(count, 2 * count + _FIRST_BRANCHES)]
            begun = await self._begun(names)
            count += len(begun)
            if len(begun) < len(names):
                return count

    async def _begun(self, names: Sequence[str]) -> set[str]:
        return {name for name, head in (await self.store.heads(names)).items() if head.length}

    def _scope(self, owner: str) -> str:
        return digest([self._agent, owner])[:16]


async def conversation(agent: Agent[Out, Deps], id: str, *, owner: str) -> Conversation[Out, Deps]:
    """The conversation that this owner's client knows as `id`, with the tools that the client has declared."""
    try:
        branch = await Branches(agent).current(id, owner)
    except Rejected as error:
        raise ConfigError(str(error)) from None
    if branch.tools:
        agent = with_browser_tools(agent, branch.tools)
    return agent.conversation(branch.name, owner=owner)
