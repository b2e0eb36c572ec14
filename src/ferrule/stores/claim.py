"""The right to write to one thread: a lease, and a fencing number that each new writer raises.

The lease decides when another writer may step in. Safety rests on the fence alone, which every append
checks in its own transaction, so no pause or wrong clock can let two writers through.
"""

from collections.abc import Sequence
from contextlib import suppress
from time import monotonic

from ferrule.core.entries import CHILD_THREAD, Entry, Finished
from ferrule.core.errors import StoreError, ThreadBusy
from ferrule.core.messages import User
from ferrule.core.text import clip
from ferrule.stores.connection_thread import Connection, Lane
from ferrule.stores.leases import describe, is_gone, keeper, new_holder
from ferrule.stores.schema import FORMAT, encode

_PROMPT_SIZE = 200
# The holder is checked too: a fence that was rolled back, as by a failover, may be handed out again.
_MINE = "WHERE id = ? AND fence = ? AND holder = ?"
_APPENDED = (
    "length = ?, ending = ?, prompt = coalesce(prompt, ?), created = coalesce(created, epoch()), updated = epoch()"
)


def children_range(thread: str) -> tuple[str, str]:
    """The names of its child agents' threads, at any depth, lie from the first of these up to the second."""
    prefix = thread + CHILD_THREAD
    return prefix, prefix[:-1] + chr(ord(prefix[-1]) + 1)


def lock_row(db: Connection, thread: str) -> None:
    """Make the thread's row if there is none, and keep other writers off it until the transaction ends."""
    db.change(
        "INSERT INTO ferrule_threads (name) VALUES (?) ON CONFLICT (name) DO UPDATE SET name = excluded.name", thread
    )


def is_held(holder: str | None, seconds_left: float) -> bool:
    return holder is not None and seconds_left > 0 and not is_gone(holder)


class SQLClaim:
    """Its methods that take a connection run on the lane's thread."""

    def __init__(self, lane: Lane, thread: str, lease: float) -> None:
        self.holder = new_holder()
        self._lane, self._thread, self._lease = lane, thread, lease
        self._key = 0, 0, self.holder  # the values for _MINE
        self._found = self._length = 0  # entries when it was claimed, and now
        self._due = monotonic() + lease / 3

    async def acquire(self) -> None:
        keeper.keep(self)
        try:
            await self._lane.run(self._acquire)
        except BaseException as error:
            keeper.drop(self)
            if not isinstance(error, StoreError):  # the caller was cancelled, and the job may yet succeed
                self._lane.send(self._release)
            raise

    async def append(self, position: int, entries: Sequence[Entry], *, durable: bool) -> None:
        await self._lane.run(lambda db: self._append(db, position, entries, durable))

    async def release(self) -> None:
        keeper.drop(self)
        with suppress(StoreError):  # the lease runs out by itself
            await self._lane.run(self._release)

    def renew_if_due(self) -> None:
        if monotonic() >= self._due:
            self._due = monotonic() + self._lease / 3
            self._lane.send(self._renew)

    def take(self, db: Connection) -> None:
        """Within a transaction, fence off every earlier writer, or raise `ThreadBusy`."""
        lock_row(db, self._thread)
        [(id, fence, holder, left, length)] = db.rows(
            "SELECT id, fence, holder, expires - epoch(), length FROM ferrule_threads WHERE name = ?", self._thread
        )
        if holder != self.holder and is_held(holder, left):
            raise ThreadBusy(
                f"The thread {self._thread!r} is in use by {describe(holder)}. Wait for that run to end. "
                f"If it has died, the thread is free in {left:.0f} seconds."
            )
        db.change(
            "UPDATE ferrule_threads SET fence = fence + 1, holder = ?, expires = epoch() + ? WHERE id = ?",
            *(self.holder, self._lease, id),
        )
        # The earlier writer's child agents must stop with it.
        db.change(
            "UPDATE ferrule_threads SET fence = fence + 1, holder = NULL "
            "WHERE name >= ? AND name < ? AND holder IS NOT NULL",
            *children_range(self._thread),
        )
        self._key = id, fence + 1, self.holder
        self._found = self._length = length

    def _acquire(self, db: Connection) -> None:
        with db.transaction(durable=False):
            self.take(db)

    def _append(self, db: Connection, position: int, entries: Sequence[Entry], durable: bool) -> None:
        end = position + len(entries)
        if not self._found <= position <= self._length <= end:
            raise StoreError(f"The thread {self._thread!r} has {self._length} entries, so none can go at {position}.")
        if not entries:
            return self._renew(db)
        rows = [(self._key[0], index, FORMAT, encode(entry)) for index, entry in enumerate(entries, position)]
        first, last = entries[0], entries[-1]
        ending = last.status if isinstance(last, Finished) else None
        prompt = clip(first.text, _PROMPT_SIZE).replace("\0", "") if isinstance(first, User) else None
        with db.transaction(durable):
            self._update(db, _APPENDED, end, ending, prompt)
            db.change_many("INSERT INTO ferrule_entries VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING", rows)
        self._length = end

    def _renew(self, db: Connection) -> None:
        with db.transaction(durable=False):
            self._update(db, "expires = epoch() + ?", self._lease)

    def _update(self, db: Connection, columns: str, *values: object) -> None:
        if not db.change(f"UPDATE ferrule_threads SET {columns} {_MINE}", *values, *self._key):
            raise ThreadBusy(f"This run has lost the thread {self._thread!r}: another took it over or deleted it.")

    def _release(self, db: Connection) -> None:
        with db.transaction(durable=False):
            if not self._length:  # a mistyped name leaves nothing behind
                db.change(f"DELETE FROM ferrule_threads {_MINE} AND length = 0 AND note IS NULL", *self._key)
            db.change(f"UPDATE ferrule_threads SET holder = NULL {_MINE}", *self._key)
