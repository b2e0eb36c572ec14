"""A thread as one request has read it. Only its latest turns are read, unless the request needs the others."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ferrule.conversation import Conversation
from ferrule.core.entries import Forked
from ferrule.core.positions import SLOT
from ferrule.detached.tail import read_tail
from ferrule.stores import SQLStore
from ferrule.web.threads import Branch
from ferrule.web.transcript import Access, ShownTurn, turns_in

_LATEST = 2  # turns: one that may have just begun, and the one by which a client shows that it is up to date


@dataclass
class ThreadView:
    store: SQLStore
    access: Access
    branch: Branch
    chat: Conversation[Any, Any]
    deps: Any = None
    turns: list[ShownTurn] = field(default_factory=list)
    is_whole: bool = True  # `turns` begin with the thread's first
    current: ShownTurn | None = None  # the turn that the response is about

    @property
    def is_running(self) -> bool:
        """Also if its process has died, since watching it carries it on."""
        return bool(self.turns) and not self.turns[-1].ending

    def turn_of(self, message_id: str) -> ShownTurn | None:
        """The turn that has this message, as its prompt or in its answer."""
        for turn in self.turns:
            if message_id == turn.prompt_id or message_id.startswith(turn.id):
                return turn
        return None

    def has_asked(self, approval_id: str) -> bool:
        return any(approval_id in turn.approvals for turn in self.turns)

    async def read_latest(self, until: int | None = None) -> None:
        """With `until`, as a client has the thread whose last event had that position."""
        if not self.branch.info:
            return
        last = self.branch.info.entries - 1
        if until is not None:
            last = min(last, (until - 1) // SLOT)
        start, entries = await read_tail(partial(self.store.read, self.branch.name), last, _LATEST)
        if start:
            # An answer's id depends on the last fork before it, which is known only for the branch's own turns.
            forks = [index for index, entry in enumerate(entries, start) if isinstance(entry, Forked)]
            turns = turns_in(entries, self.access, start=start, forked_from=self.branch.forked_from, until=until)
            self.turns = [turn for turn in turns if turn.start // SLOT > max(forks, default=0)]
        if not self.turns:
            start, entries = 0, await self.store.read(self.branch.name) if start else entries
            self.turns = turns_in(entries, self.access, until=until)
        self.is_whole = not start
        self.current = self.turns[-1] if self.turns else None

    async def read_earlier(self) -> None:
        """Make the view whole. The turns that it has stay as they are."""
        if not self.is_whole:
            entries = await self.store.read(self.branch.name)
            self.turns[:0] = turns_in(entries[: self.turns[0].start // SLOT], self.access)
            self.is_whole = True
