"""Everything that a store does, in SQL that SQLite and PostgreSQL share."""

import sys
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import Any, Literal

import msgspec
from msgspec import Struct

from ferrule._runtime.sync_bridge import sync_form
from ferrule.core.entries import CANCELLED, Ending, Entry, by_thread, root_thread, thread_under, unnest
from ferrule.core.errors import ConfigError, StoreError
from ferrule.core.messages import ToolResult
from ferrule.core.signals import Head, Signal
from ferrule.stores.claim import SQLClaim, children_range, is_held, lock_row
from ferrule.stores.connection_thread import ConnectionThread, Database, SQLConnection
from ferrule.stores.heads import HeadPoller
from ferrule.stores.schema import (
    FORMAT,
    IS_LISTED,
    IS_RESULT,
    IS_UNFINISHED,
    IS_USER,
    REQUEST_KEY,
    REQUEST_KEY_SIZE,
    RESULT_KEY,
    RESULT_KEY_SIZE,
    decode,
    encode,
)
from ferrule.stores.signals import SignalPoller, deliver, inbox_text, read_inbox

LEASE_SECONDS = 30.0
_OF_THREAD = "thread = (SELECT id FROM ferrule_threads WHERE name = ?)"
_SELECT_ENTRIES = f"SELECT position, format, body FROM ferrule_entries WHERE {_OF_THREAD}"
_SELECT_INFO = (
    "SELECT name, holder, expires - epoch(), ending, prompt, created, updated, length, note, owner FROM ferrule_threads"
)
_HEADS_AT_ONCE = 500  # older SQLite takes 999 values in a query
_FAMILY = "(name = ? OR (name >= ? AND name < ?))"


class ThreadInfo(Struct, frozen=True):
    """A thread in a listing. It is "interrupted" if its last run stopped without recording an ending."""

    thread: str
    status: Ending | Literal["running", "interrupted"]
    prompt: str  # the start of the first one
    created: float  # in seconds since 1970, like the next
    updated: float
    entries: int
    note: dict[str, Any]
    owner: str | None = None
    cancelled: bool = False  # the status is "failed" because the last run was cancelled


class SQLStore:
    """The base of `SQLiteStore` and `PostgresStore`. It serves many runs and event loops, and needs no closing."""

    def __init__(self, database: Database, connections: int, lease: float) -> None:
        if not isinstance(lease, int | float) or not 1 <= lease <= 86_400:
            raise ConfigError(f"A lease lasts from 1 to 86,400 seconds, not {lease!r}.")
        self.lease = lease
        self._database = database
        self._connections = [ConnectionThread(database) for _ in range(connections)]
        self._signal_poller = SignalPoller(self._connections[0])
        self._head_poller = HeadPoller()

    def exists(self) -> bool:
        """False for an SQLite file that nothing has written yet. It reads as an empty store."""
        return self._database.exists()

    async def claim(self, thread: str) -> SQLClaim:
        """Become the thread's one writer, or raise `ThreadBusy`."""
        claim = SQLClaim(self._connection(thread), thread, self.lease, self._signal_poller)
        await claim.acquire()
        return claim

    async def read(self, thread: str, start: int = 0) -> list[Entry]:
        """The thread's entries in order, from position `start`; none if there is no such thread."""
        if start < 0:
            raise ConfigError(f"A position cannot be negative, as {start} is.")
        sql = f"{_SELECT_ENTRIES} AND position >= ? ORDER BY position"
        return await self._select(thread, sql, (thread, start), lambda rows: decode(thread, rows, start))

    async def result(self, thread: str, call_id: str) -> ToolResult | None:
        """The result of one of the thread's own calls. No other entry is read."""
        key = encode(call_id)[:RESULT_KEY_SIZE]
        sql = f"{_SELECT_ENTRIES} AND {IS_RESULT} AND {RESULT_KEY} BETWEEN ? AND ?"

        def latest_match(rows: list[Any]) -> list[ToolResult]:
            for row in sorted(rows, reverse=True):  # long ids may share a key
                [entry] = decode(thread, [row], start=row[0])
                if isinstance(entry, ToolResult) and entry.call_id == call_id:
                    return [entry]
            return []

        found = await self._select(thread, sql, (thread, key, key + chr(sys.maxunicode)), latest_match)
        return found[0] if found else None

    async def has_request(self, thread: str, request_id: str) -> bool:
        """Whether one of the thread's prompts was sent with this `request_id`. No other entry is read."""
        ending = f',"request_id":{encode(request_id)}}}'
        sql = (
            f"SELECT 1 FROM ferrule_entries WHERE {_OF_THREAD} AND {IS_USER} AND {REQUEST_KEY} = ? "
            f"AND substr(body, length(body) - {len(ending) - 1}) = ? LIMIT 1"
        )
        return bool(await self._select(thread, sql, (thread, ending[-REQUEST_KEY_SIZE:], ending)))

    async def checkpoint(self, thread: str) -> bytes | None:
        """What a claim's `save_checkpoint` last stored for the thread."""
        rows = await self._select(thread, f"SELECT body FROM ferrule_checkpoints WHERE {_OF_THREAD}", (thread,))
        return rows[0][0] if rows else None

    async def read_family(self, thread: str) -> dict[str, list[Entry]]:
        """The thread's own entries and those under each call at any depth, by thread, all as of one moment."""
        family: dict[str, list[Entry]] = {}
        for name, rows in await self._family_rows(thread):
            for child, entries in by_thread(name, decode(name, rows)).items():
                family.setdefault(child, []).extend(entries)
        return dict(sorted(family.items()))

    async def export(self, thread: str) -> dict[str, Any]:
        """The thread, its note and its child agents' threads, as data for `json.dumps`. Entries are as stored."""
        family: dict[str, list[Any]] = {}
        for name, rows in await self._family_rows(thread):
            for entry, (_, _, body) in zip(decode(name, rows), rows, strict=True):
                path, _ = unnest(entry)
                stored = msgspec.json.decode(body)
                family.setdefault(thread_under(name, path), []).append(stored["entry"] if path else stored)
        if thread not in family:
            raise StoreError(f"There is no thread {thread!r} in {self._database.name}.")
        entries = family.pop(thread)
        note = await self.note(thread)
        return {"format": FORMAT, "thread": thread, "note": note, "entries": entries, "children": family}

    async def threads(
        self, limit: int | None = None, *, owner: str | None = None, before: ThreadInfo | float | None = None
    ) -> list[ThreadInfo]:
        """Everyone's threads, or one owner's, latest written first. No entry is read.

        For the next page, pass the last one of this page as `before`. A time gives those last written before it.
        """
        if limit is not None and limit < 0:
            raise ConfigError(f"A listing's limit cannot be negative, as {limit} is.")
        conditions = [IS_LISTED]
        values: list[Any] = []
        if owner is not None:
            conditions.append("owner = ?")
            values.append(owner)
        if isinstance(before, ThreadInfo):
            conditions.append("(updated, name) < (?, ?)")
            values += [before.updated, before.thread]
        elif isinstance(before, int | float):
            conditions.append("updated < ?")
            values.append(float(before))
        elif before is not None:
            raise ConfigError(f"`before` takes a ThreadInfo or its `updated` time, not {before!r}.")
        sql = f"{_SELECT_INFO} WHERE {' AND '.join(conditions)} ORDER BY updated DESC, name DESC"
        if limit is not None:
            sql += " LIMIT ?"
            values.append(min(limit, sys.maxsize))
        return [_info(row) for row in await self._select("", sql, values)]

    async def unfinished(self, owner: str) -> list[ThreadInfo]:
        """The owner's threads whose last run has no ending: it is running, waits for a worker, or has died."""
        sql = f"{_SELECT_INFO} WHERE owner = ? AND {IS_UNFINISHED} AND {IS_LISTED}"
        return [_info(row) for row in await self._select("", sql, (owner,))]

    async def info(self, thread: str) -> ThreadInfo | None:
        """The thread as a listing shows it, if there is one."""
        rows = await self._select(thread, f"{_SELECT_INFO} WHERE name = ? AND length > 0", (thread,))
        return _info(rows[0]) if rows else None

    async def delete(self, thread: str) -> bool:
        """Remove the thread and its child agents' threads. False if there is none; `ThreadBusy` if it is running."""
        if not self.exists():
            return False
        connection = self._connection(thread)
        family = (thread, *children_range(thread))
        ids = f"SELECT id FROM ferrule_threads WHERE {_FAMILY}"

        def remove(db: SQLConnection) -> bool:
            with db.transaction(durable=True):
                SQLClaim(connection, thread, self.lease, self._signal_poller).take(db)
                removed = db.execute(f"DELETE FROM ferrule_entries WHERE thread IN ({ids})", *family)
                db.execute(f"DELETE FROM ferrule_checkpoints WHERE thread IN ({ids})", *family)
                db.execute(f"DELETE FROM ferrule_threads WHERE {_FAMILY}", *family)
            db.purge()
            return removed > 0

        return await connection.run(remove)

    async def note(self, thread: str) -> dict[str, Any]:
        """What `set_note` last stored for the thread; empty if nothing."""
        rows = await self._select(thread, "SELECT note FROM ferrule_threads WHERE name = ?", (thread,))
        return _read_note(thread, rows[0][0]) if rows else {}

    async def set_note(self, thread: str, note: Mapping[str, Any]) -> None:
        """Keep a small JSON object beside the thread, which need not have begun. The model never sees it."""
        text = encode(dict(note))

        def write(db: SQLConnection) -> None:
            with db.transaction(durable=True):
                lock_row(db, thread)
                db.execute("UPDATE ferrule_threads SET note = ? WHERE name = ?", text, thread)

        await self._connection(thread).run(write)

    async def signal(self, thread: str, owner: str | None, signal: Signal) -> bool:
        """False if the thread is not that owner's, or has no run that could take the signal."""

        def send(db: SQLConnection) -> bool:
            with db.transaction(durable=signal.kind != "watch"):
                if not db.execute("UPDATE ferrule_threads SET inbox = inbox WHERE name = ? AND length > 0", thread):
                    return False
                [(stored_owner, holder, seconds_left, ending, inbox)] = db.query(
                    "SELECT owner, holder, expires - epoch(), ending, inbox FROM ferrule_threads WHERE name = ?", thread
                )
                # Words wait for a run that is paused or has died, but not for one that may never come.
                has_run = ending in (None, "paused") if signal.kind == "steer" else is_held(holder, seconds_left)
                if stored_owner != owner or not has_run:
                    return False
                signals = [*(each for each in read_inbox(inbox) if each.id != signal.id), signal]
                db.execute("UPDATE ferrule_threads SET inbox = ? WHERE name = ?", inbox_text(signals), thread)
            if holder:
                deliver(holder, signals)
            return True

        return self.exists() and await self._connection(thread).run(send)

    async def head(self, thread: str, *, unless: Head | None = None) -> Head:
        """How the thread stands. With `unless`, wait until that has changed."""
        if unless is not None:
            return await self._head_poller.changed(self.heads, thread, unless)
        return (await self.heads([thread])).get(thread, Head())

    async def heads(self, threads: Sequence[str]) -> dict[str, Head]:
        """How each of these threads stands. Those that the store does not know are left out."""
        heads = {}
        for start in range(0, len(threads), _HEADS_AT_ONCE):
            names = threads[start : start + _HEADS_AT_ONCE]
            sql = (
                "SELECT name, length, owner, ending, holder, expires - epoch(), drafts, inbox FROM ferrule_threads "
                f"WHERE name IN ({', '.join('?' * len(names))})"
            )
            rows = await self._select(names[0], sql, names)
            for name, length, owner, ending, holder, seconds_left, drafts, inbox in rows:
                writer = holder if is_held(holder, seconds_left) else None
                is_cancelled = any(signal.kind == "cancel" for signal in read_inbox(inbox))
                heads[name] = Head(length, owner, _status(ending), writer, drafts, is_cancelled)
        return heads

    async def draft(self, thread: str) -> str | None:
        """What its writer last passed to `save_draft`."""
        rows = await self._select(thread, "SELECT draft FROM ferrule_threads WHERE name = ?", (thread,))
        return rows[0][0] if rows else None

    claim_sync = sync_form(claim)
    read_sync = sync_form(read)
    result_sync = sync_form(result)
    has_request_sync = sync_form(has_request)
    checkpoint_sync = sync_form(checkpoint)
    read_family_sync = sync_form(read_family)
    export_sync = sync_form(export)
    threads_sync = sync_form(threads)
    unfinished_sync = sync_form(unfinished)
    info_sync = sync_form(info)
    delete_sync = sync_form(delete)
    note_sync = sync_form(note)
    set_note_sync = sync_form(set_note)
    signal_sync = sync_form(signal)
    head_sync = sync_form(head)
    heads_sync = sync_form(heads)
    draft_sync = sync_form(draft)

    async def _family_rows(self, thread: str) -> list[tuple[str, list[Any]]]:
        """Format 1 gave each child agent rows under a name of its own. Those come first, being older."""
        sql = (
            "SELECT name, position, format, body FROM ferrule_entries JOIN ferrule_threads ON thread = id "
            f"WHERE {_FAMILY} ORDER BY name = ?, name, position"
        )
        rows = await self._select(thread, sql, (thread, *children_range(thread), thread))
        return [(name, [row[1:] for row in own]) for name, own in groupby(rows, lambda row: row[0])]

    async def _select(
        self, thread: str, sql: str, values: Sequence[Any], convert: Callable[[list[Any]], list[Any]] = list
    ) -> list[Any]:
        """`convert` runs on the connection's thread, so that decoding does not hold up the event loop."""
        if not self.exists():
            return []
        return await self._connection(thread).run(lambda db: convert(db.query(sql, *values)))

    def _connection(self, thread: str) -> ConnectionThread:
        """A thread and its children always take the same one, which keeps their jobs in order."""
        return self._connections[hash(root_thread(thread)) % len(self._connections)]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._database.name!r})"


def _info(row: Sequence[Any]) -> ThreadInfo:
    name, holder, seconds_left, ending, prompt, created, updated, length, note, owner = row
    status: Any = "running" if is_held(holder, seconds_left) else _status(ending) or "interrupted"
    cancelled = status == "failed" and ending == CANCELLED
    return ThreadInfo(name, status, prompt or "", created, updated, length, _read_note(name, note), owner, cancelled)


def _status(ending: Any) -> Ending | None:
    return "failed" if ending == CANCELLED else ending


def _read_note(thread: str, text: str | None) -> dict[str, Any]:
    try:
        return msgspec.json.decode(text or "{}", type=dict[str, Any])
    except ValueError as error:
        raise StoreError(f"The thread {thread!r} is damaged: its note is unreadable: {error}") from None
