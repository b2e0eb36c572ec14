"""The right to write to one thread: a lease, and a fencing number that each new writer raises.

The lease decides when another writer may step in. Safety rests on the fence alone, which every append
checks in its own transaction, so no pause or wrong clock can let two writers through.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from time import monotonic

from ferrule._runtime.sync_bridge import sync_form
from ferrule.core.entries import CANCELLED, CHILD_THREAD, Entry, Finished, Forked, Owned
from ferrule.core.errors import StoreError, ThreadBusy
from ferrule.core.messages import User
from ferrule.core.signals import Signal
from ferrule.core.text import clip
from ferrule.stores.connection_thread import ConnectionThread, SQLConnection
from ferrule.stores.leases import describe, is_gone, new_holder, renewer
from ferrule.stores.schema import FORMAT, encode
from ferrule.stores.signals import SignalPoller, inbox_text, read_inbox

_PROMPT_SIZE = 200
_FIRST_RETRY_SECONDS = 0.5
# The holder is checked too: a fence that was rolled back, as by a failover, may be handed out again.
_IF_STILL_HELD = "WHERE id = ? AND fence = ? AND holder = ?"
_TAKE_OVER = (
    "UPDATE ferrule_threads SET fence = fence + 1, holder = ?, expires = epoch() + ?, inbox = ?, draft = NULL "
    "WHERE id = ?"
)
_AFTER_APPEND = (
    "length = ?, ending = ?, prompt = coalesce(prompt, ?), owner = coalesce(owner, ?), "
    "created = coalesce(created, epoch()), updated = epoch()"
)


def children_range(thread: str) -> tuple[str, str]:
    """The names of its child agents' threads, at any depth, lie from the first of these up to the second."""
    prefix = thread + CHILD_THREAD
    return prefix, prefix[:-1] + chr(ord(prefix[-1]) + 1)


def lock_row(db: SQLConnection, thread: str) -> None:
    """Make the thread's row if there is none, and keep other writers off it until the transaction ends."""
    db.execute(
        "INSERT INTO ferrule_threads (name) VALUES (?) ON CONFLICT (name) DO UPDATE SET name = excluded.name", thread
    )


def is_held(holder: str | None, seconds_left: float) -> bool:
    return holder is not None and seconds_left > 0 and not is_gone(holder)


class SQLClaim:
    """Its methods that take `db` run on the connection's thread."""

    def __init__(self, connection: ConnectionThread, thread: str, lease: float, poller: SignalPoller) -> None:
        self.holder = new_holder()
        self._connection = connection
        self._thread = thread
        self._lease = lease
        self._poller = poller
        self._signals: Sequence[Signal] = ()  # as last seen
        self._receive: Callable[[Sequence[Signal]], None] | None = None
        self._row_id = 0  # until the thread is taken
        self._fence = 0
        self._first_position = 0  # the thread's length when it was taken
        self._length = 0
        self._next_job_at = monotonic() + lease / 3
        self._given_up_at: float | None = None

    async def acquire(self) -> None:
        renewer.add(self)
        try:
            await self._connection.run(self._acquire)
        except BaseException as error:
            if isinstance(error, StoreError) and not self._row_id:
                renewer.forget(self)
            else:  # the job of a cancelled caller may yet succeed, and a commit that failed may have happened
                self._give_up()
                self._connection.submit(self._release)
            raise

    async def append(self, position: int, entries: Sequence[Entry], *, durable: bool) -> None:
        await self._connection.run(lambda db: self._append(db, position, entries, durable))

    async def save_checkpoint(self, body: bytes) -> None:
        """Replace the thread's checkpoint. It is a cache, so a power cut may bring back an earlier one, or none."""
        await self._connection.run(lambda db: self._save_checkpoint(db, body))

    async def save_draft(self, body: str) -> None:
        await self._connection.run(lambda db: self._save_draft(db, body))

    def listen(self, receive: Callable[[Sequence[Signal]], None]) -> None:
        self._receive = receive
        receive(self._signals)

    def receive(self, signals: Sequence[Signal]) -> None:
        self._signals = signals
        if self._receive:
            self._receive(signals)

    async def release(self) -> None:
        """If the store fails or the caller stops waiting, the release goes on in the background."""
        self._give_up()
        with suppress(StoreError):
            await self._connection.run(self._release)

    append_sync = sync_form(append)
    save_checkpoint_sync = sync_form(save_checkpoint)
    save_draft_sync = sync_form(save_draft)
    release_sync = sync_form(release)

    def tick(self) -> None:
        """Renew the lease when that is due, or once it is given up, try again to release it."""
        if self._receive and self._given_up_at is None:
            self._poller.tick()
        now = monotonic()
        if now < self._next_job_at:
            return
        if self._given_up_at is None:
            self._next_job_at = now + self._lease / 3
            self._connection.submit(self._renew)
        elif (waited := now - self._given_up_at) < self._lease:
            self._next_job_at = now + min(waited, self._lease / 3)
            self._connection.submit(self._release)
        else:  # it has run out by itself
            renewer.forget(self)

    def take(self, db: SQLConnection) -> None:
        """Within a transaction, fence off every earlier writer, or raise `ThreadBusy`."""
        lock_row(db, self._thread)
        [(row_id, fence, holder, seconds_left, length, inbox)] = db.query(
            "SELECT id, fence, holder, expires - epoch(), length, inbox FROM ferrule_threads WHERE name = ?",
            self._thread,
        )
        if holder != self.holder and is_held(holder, seconds_left):
            raise ThreadBusy(
                f"The thread {self._thread!r} is in use by {describe(holder)}. Wait for that run to end. "
                f"If it has died, the thread is free in {seconds_left:.0f} seconds."
            )
        self._signals = [signal for signal in read_inbox(inbox) if signal.kind == "steer"]
        db.execute(_TAKE_OVER, self.holder, self._lease, inbox_text(self._signals), row_id)
        # The earlier writer's child agents must stop with it.
        db.execute(
            "UPDATE ferrule_threads SET fence = fence + 1, holder = NULL "
            "WHERE name >= ? AND name < ? AND holder IS NOT NULL",
            *children_range(self._thread),
        )
        self._row_id = row_id
        self._fence = fence + 1
        self._first_position = self._length = length

    def _give_up(self) -> None:
        self._given_up_at = monotonic()
        self._next_job_at = self._given_up_at + _FIRST_RETRY_SECONDS
        renewer.retire(self)

    def _acquire(self, db: SQLConnection) -> None:
        if self._given_up_at is None:
            with db.transaction(durable=False):
                self.take(db)

    def _append(self, db: SQLConnection, position: int, entries: Sequence[Entry], durable: bool) -> None:
        end = position + len(entries)
        if not self._first_position <= position <= self._length <= end:
            raise StoreError(f"The thread {self._thread!r} has {self._length} entries, so none can go at {position}.")
        if not entries:
            with db.transaction(durable=False):
                self._extend_lease(db)
            return
        rows = [(self._row_id, index, FORMAT, encode(entry)) for index, entry in enumerate(entries, position)]
        owner = entries[0].owner if isinstance(entries[0], Owned) else None
        with db.transaction(durable):
            values = end, _ending(entries), _first_prompt(entries), owner
            if not self._try_update(db, _AFTER_APPEND, values, "AND inbox IS NULL"):  # one query in the usual case
                self._update(db, _AFTER_APPEND, *values)
                self._take_signals(db, entries)
            db.execute_many("INSERT INTO ferrule_entries VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING", rows)
        self._length = end

    def _take_signals(self, db: SQLConnection, appended: Sequence[Entry]) -> None:
        [(inbox,)] = db.query("SELECT inbox FROM ferrule_threads WHERE id = ?", self._row_id)
        joined = {entry.steered for entry in appended if isinstance(entry, User)}
        signals = [signal for signal in read_inbox(inbox) if signal.id not in joined]
        # A cancellation stays until the run has ended, in case this process dies first.
        kept = ("steer",) if _ending(appended) else ("steer", "cancel")
        self._update(db, "inbox = ?", inbox_text([signal for signal in signals if signal.kind in kept]))
        self.receive(signals)

    def _save_draft(self, db: SQLConnection, body: str) -> None:
        with db.transaction(durable=False):
            self._update(db, "draft = ?, drafts = drafts + 1", body)

    def _save_checkpoint(self, db: SQLConnection, body: bytes) -> None:
        upsert = "INSERT INTO ferrule_checkpoints VALUES (?, ?) ON CONFLICT (thread) DO UPDATE SET body = excluded.body"
        with db.transaction(durable=False):
            self._extend_lease(db)
            db.execute(upsert, self._row_id, body)

    def _renew(self, db: SQLConnection) -> None:
        if self._given_up_at is None:
            with db.transaction(durable=False):
                self._extend_lease(db)

    def _extend_lease(self, db: SQLConnection) -> None:
        self._update(db, "expires = epoch() + ?", self._lease)

    def _update(self, db: SQLConnection, columns: str, *values: object) -> None:
        if not self._try_update(db, columns, values):
            raise ThreadBusy(f"This run has lost the thread {self._thread!r}: another took it over or deleted it.")

    def _try_update(self, db: SQLConnection, columns: str, values: Sequence[object], condition: str = "") -> bool:
        sql = f"UPDATE ferrule_threads SET {columns} {_IF_STILL_HELD} {condition}"
        return db.execute(sql, *values, self._row_id, self._fence, self.holder) > 0

    def _release(self, db: SQLConnection) -> None:
        if self._row_id:
            key = self._row_id, self._fence, self.holder
            delete_if_unused = f"DELETE FROM ferrule_threads {_IF_STILL_HELD} AND length = 0 AND note IS NULL"
            with db.transaction(durable=False):
                if not self._length and db.execute(delete_if_unused, *key):  # a mistyped name leaves nothing behind
                    db.execute("DELETE FROM ferrule_checkpoints WHERE thread = ?", self._row_id)
                else:
                    db.execute(f"UPDATE ferrule_threads SET holder = NULL, draft = NULL {_IF_STILL_HELD}", *key)
        renewer.forget(self)


def _ending(entries: Sequence[Entry]) -> str | None:
    last = next((entry for entry in reversed(entries) if not isinstance(entry, Forked)), None)
    if not isinstance(last, Finished):
        return None
    return CANCELLED if last.is_cancelled else last.status


def _first_prompt(entries: Sequence[Entry]) -> str | None:
    for entry in entries:
        if isinstance(entry, User) and not entry.note:
            return clip(entry.text, _PROMPT_SIZE).replace("\0", "")  # which PostgreSQL's text cannot hold
    return None
