"""A thread as one request has read it. Only its latest turns are read, unless the request needs the others."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ferrule.conversation import Conversation
from ferrule.core import history
from ferrule.core.entries import Entry, Forked
from ferrule.core.messages import is_prompt
from ferrule.core.positions import SLOT, Cursor, position_before
from ferrule.detached.tail import read_tail, with_events
from ferrule.stores import SQLStore
from ferrule.web.threads import Branch
from ferrule.web.transcript import Access, ShownTurn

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

    async def read_latest(self, count: int | None = None, until: int | None = None) -> None:
        """Read at least `count` turns, or else the last one. Events after the position `until` are left out."""
        if not self.branch.info:
            return
        last = self.branch.info.entries - 1
        if until is not None:
            last = min(last, (until - 1) // SLOT)
        start, entries = await read_tail(partial(self.store.read, self.branch.name), last, count or _LATEST)
        if start:
            turns = _turns_in(entries, self.access, start=start, forked_from=self.branch.forked_from, until=until)
            # An answer's id depends on the last fork before it, which is known only for the branch's own turns.
            forks = [index for index, entry in enumerate(entries, start) if isinstance(entry, Forked)]
            fork_position = position_before(max(forks, default=0))
            self.turns = [turn for turn in turns if turn.start > fork_position]
            self.is_whole = False
        else:
            self.turns = _turns_in(entries, self.access, until=until)
        if len(self.turns) < (count or 1):
            await self.read_earlier(until)
        self.current = self.turns[-1] if self.turns else None

    async def read_earlier(self, until: int | None = None) -> None:
        """Make the view whole. The turns that it has stay as they are."""
        if self.is_whole:
            return
        entries = await self.store.read(self.branch.name)
        if self.turns:
            entries = entries[: self.turns[0].start // SLOT]
        # On a thread of its own, so that a long history holds up no other chat.
        self.turns[:0] = await asyncio.to_thread(_turns_in, entries, self.access, until=until)
        self.is_whole = True


def _turns_in(
    entries: Sequence[Entry], access: Access, *, start: int = 0, forked_from: str = "", until: int | None = None
) -> list[ShownTurn]:
    """A journal's turns, also those that the model now sees only as a summary.

    The entries begin at the index `start`, and `forked_from` is the source of the last fork before that.
    Events after the position `until` are left out.
    """
    kept = {start + offset for offset in history.turn_starts(entries)}
    last_position = position_before(start + len(entries)) if until is None else until
    turns: list[ShownTurn] = []
    turn, cursor = None, Cursor(position_before(start))
    for index, entry, events in with_events(entries, start):
        if position_before(index) >= last_position:
            break
        if isinstance(entry, Forked):
            forked_from = entry.source
        elif is_prompt(entry):
            turn = ShownTurn(entry, position_before(index), forked_from, access)
            if index in kept:
                turns.append(turn)
        numbered = cursor.entry(index, entry, events)
        if not turn:
            continue
        for position, event in numbered:
            if position <= last_position:
                turn.add(position, event)
        if position_before(index + 1) <= last_position:  # else the client stopped within this entry
            turn.pass_entry(index, entry)
    return turns
