"""Everything that a store does, in SQL that SQLite and PostgreSQL share."""

from collections.abc import Callable, Mapping
from itertools import groupby
from typing import Any, Literal

import msgspec
from msgspec import Struct

from ferrule.core.entries import CHILD_THREAD, Ending, Entry, by_thread, thread_under, unnest
from ferrule.core.errors import ConfigError, StoreError
from ferrule.core.protocols import Claim
from ferrule.stores.claim import SQLClaim, children_range, is_held, lock_row
from ferrule.stores.connection_thread import Connection, Database, Lane
from ferrule.stores.schema import FORMAT, decode, encode

LEASE_SECONDS = 30.0
_ENTRIES = "FROM ferrule_entries JOIN ferrule_threads ON thread = id"
_INFOS = (
    "SELECT name, holder, expires - epoch(), ending, prompt, created, updated, length, note "
    "FROM ferrule_threads WHERE length > 0"
)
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


class SQLStore:
    """The base of `SQLiteStore` and `PostgresStore`. It serves many runs and event loops, and needs no closing."""

    def __init__(self, database: Database, connections: int, lease: float) -> None:
        if not isinstance(lease, int | float) or not 1 <= lease <= 86_400:
            raise ConfigError(f"A lease lasts from 1 to 86,400 seconds, not {lease!r}.")
        self.lease = lease
        self._database = database
        self._lanes = [Lane(database) for _ in range(connections)]

    def exists(self) -> bool:
        """False for an SQLite file that nothing has written yet. It reads as an empty store."""
        return self._database.exists()

    async def claim(self, thread: str) -> Claim:
        """Become the thread's one writer, or raise `ThreadBusy`."""
        claim = SQLClaim(self._lane(thread), thread, self.lease)
        await claim.acquire()
        return claim

    async def read(self, thread: str) -> list[Entry]:
        """The thread's entries in order; none if there is no such thread."""
        sql = f"SELECT position, format, body {_ENTRIES} WHERE name = ? ORDER BY position"
        return await self._select(thread, sql, (thread,), lambda rows: decode(thread, rows))  # type: ignore[no-any-return]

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
            for entry, (*_, body) in zip(decode(name, rows), rows, strict=True):
                path, stored = unnest(entry)[0], msgspec.json.decode(body)
                family.setdefault(thread_under(name, path), []).append(stored["entry"] if path else stored)
        if thread not in family:
            raise StoreError(f"There is no thread {thread!r} in {self._database.name}.")
        entries, note = family.pop(thread), await self.note(thread)
        return {"format": FORMAT, "thread": thread, "note": note, "entries": entries, "children": family}

    async def threads(self, limit: int | None = None) -> list[ThreadInfo]:
        """The threads, latest written first, without those of child agents. No entry is read."""
        if limit is not None and limit < 0:
            raise ConfigError(f"A listing's limit cannot be negative, as {limit} is.")
        sql = f"{_INFOS} AND name NOT LIKE ? ORDER BY updated DESC, id DESC LIMIT ?"
        values = f"%{CHILD_THREAD}%", 2**62 if limit is None else limit
        return [_info(*row) for row in await self._select("", sql, values)]

    async def info(self, thread: str) -> ThreadInfo | None:
        """The thread as a listing shows it, if there is one."""
        rows = await self._select(thread, f"{_INFOS} AND name = ?", (thread,))
        return _info(*rows[0]) if rows else None

    async def delete(self, thread: str) -> bool:
        """Remove the thread and its child agents' threads. False if there is none; `ThreadBusy` if it is running."""
        lane, family = self._lane(thread), (thread, *children_range(thread))

        def remove(db: Connection) -> bool:
            with db.transaction(durable=True):
                SQLClaim(lane, thread, self.lease).take(db)
                ids = f"SELECT id FROM ferrule_threads WHERE {_FAMILY}"
                removed = db.change(f"DELETE FROM ferrule_entries WHERE thread IN ({ids})", *family)
                db.change(f"DELETE FROM ferrule_threads WHERE {_FAMILY}", *family)
            db.purge()
            return removed > 0

        return self.exists() and await lane.run(remove)

    async def note(self, thread: str) -> dict[str, Any]:
        """What `set_note` last stored for the thread; empty if nothing."""
        rows = await self._select(thread, "SELECT note FROM ferrule_threads WHERE name = ?", (thread,))
        return _read_note(thread, rows[0][0]) if rows else {}

    async def set_note(self, thread: str, note: Mapping[str, Any]) -> None:
        """Keep a small JSON object beside the thread, which need not have begun. The model never sees it."""
        text = encode(dict(note))

        def write(db: Connection) -> None:
            with db.transaction(durable=True):
                lock_row(db, thread)
                db.change("UPDATE ferrule_threads SET note = ? WHERE name = ?", text, thread)

        await self._lane(thread).run(write)

    async def _family_rows(self, thread: str) -> list[tuple[str, list[Any]]]:
        """Format 1 gave each child agent rows under a name of its own. Those come first, being older."""
        sql = f"SELECT name, position, format, body {_ENTRIES} WHERE {_FAMILY} ORDER BY name = ?, name, position"
        rows = await self._select(thread, sql, (thread, *children_range(thread), thread))
        return [(name, [row[1:] for row in own]) for name, own in groupby(rows, lambda row: row[0])]

    async def _select(
        self, thread: str, sql: str, values: tuple[Any, ...], shape: Callable[[list[Any]], Any] = list
    ) -> Any:
        if not self.exists():
            return shape([])
        return await self._lane(thread).run(lambda db: shape(db.rows(sql, *values)))

    def _lane(self, thread: str) -> Lane:
        """A thread and its children always take the same one, which keeps their jobs in order."""
        return self._lanes[hash(thread.partition(CHILD_THREAD)[0]) % len(self._lanes)]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._database.name!r})"


def _info(name: str, holder: str | None, left: float, ending: Ending | None, *rest: Any) -> ThreadInfo:
    prompt, created, updated, length, note = rest
    status: Any = "running" if is_held(holder, left) else ending or "interrupted"
    return ThreadInfo(name, status, prompt or "", created, updated, length, _read_note(name, note))


def _read_note(thread: str, text: str | None) -> dict[str, Any]:
    try:
        return msgspec.json.decode(text or "{}", type=dict[str, Any])
    except ValueError as error:
        raise StoreError(f"The thread {thread!r} is damaged: its note is unreadable: {error}") from None
