"""The history in the database: changes and their deltas, what undo has replaced, and keeping all of it to size."""

import os
import sqlite3
from collections.abc import Iterable
from time import time
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from ferrule.core.text import valid_unicode
from ferrule.tools.context import Context
from ferrule.workspace.undo import snapshots, versions
from ferrule.workspace.undo.versions import FileDelta, FileVersion

MAX_CHANGES = 1000
MAX_UNDOS = 100
MAX_UNTOLD = 10_000  # names
BACKGROUND = "background"  # the `tool` of what changed while only background commands ran
SCHEMA = """
CREATE TABLE IF NOT EXISTS chunks (digest BLOB PRIMARY KEY, data BLOB);
CREATE TABLE IF NOT EXISTS changes (
    id INTEGER PRIMARY KEY AUTOINCREMENT, thread, turn, call_id, tool, subject, at);
CREATE TABLE IF NOT EXISTS steps (
    change REFERENCES changes ON DELETE CASCADE, name BLOB, old BLOB, new BLOB, skipped DEFAULT 0,
    PRIMARY KEY (change, name));
CREATE TABLE IF NOT EXISTS undos (id INTEGER PRIMARY KEY, thread, at, size, record BLOB);
CREATE TABLE IF NOT EXISTS untold (thread, name BLOB, undos, PRIMARY KEY (thread, name));
CREATE TABLE IF NOT EXISTS snapshot (id INTEGER PRIMARY KEY, revision BLOB);
CREATE TABLE IF NOT EXISTS folders (name BLOB PRIMARY KEY, state BLOB);
CREATE TABLE IF NOT EXISTS running (thread, turn, call_id, tool, subject, started, mark);
CREATE TABLE IF NOT EXISTS unverified (thread, turn, call_id, tool, subject, ended);
PRAGMA foreign_keys = ON;
"""

_encode = msgspec.msgpack.encode
_decode = msgspec.msgpack.Decoder(FileVersion | None).decode


class ChangeSource(NamedTuple):
    """The call that made a change."""

    thread: str
    turn: str
    call_id: str
    tool: str
    subject: str


class UndoRecord(Struct):
    """What redo needs: each name as undo found it and as it left it, and the rows that it took from the history."""

    replaced: list[tuple[bytes, FileVersion | None, FileVersion | None]]
    changes: list[list[Any]]
    deltas: list[tuple[int, bytes, FileVersion | None, FileVersion | None]]


def migrate(database: sqlite3.Connection) -> None:
    """The first release kept its snapshot in `known`. It makes that table whenever it opens the history, and may
    then drop the copies that today's snapshot counts on. Its changes and their deltas are the same as today's.
    """
    if database.execute("SELECT 1 FROM sqlite_master WHERE name = 'known'").fetchone():
        for table in ("running", "unverified", "snapshot", "folders"):
            database.execute(f"DELETE FROM {table}")
        database.execute("DROP TABLE known")
        database.commit()


def source_of(context: Context[Any], tool: str, subject: str) -> ChangeSource:
    return ChangeSource(*map(valid_unicode, (context.thread, context.turn, context.call_id, tool, subject[:1000])))


def last_id(database: sqlite3.Connection) -> int:
    return int(database.execute("SELECT ifnull(max(seq), 0) FROM sqlite_sequence").fetchone()[0])


def add_change(database: sqlite3.Connection, source: ChangeSource, deltas: list[FileDelta], at: float) -> int:
    change = database.execute("INSERT INTO changes VALUES (NULL, ?, ?, ?, ?, ?, ?)", (*source, at)).lastrowid or 0
    add_deltas(database, change, deltas)
    database.execute("DELETE FROM changes WHERE id <= ?", (change - MAX_CHANGES,))
    return change


def add_deltas(database: sqlite3.Connection, change: int, deltas: Iterable[FileDelta]) -> None:
    rows = ((change, os.fsencode(name), _encode(old), _encode(new)) for name, old, new in deltas)
    database.executemany("REPLACE INTO steps (change, name, old, new) VALUES (?, ?, ?, ?)", rows)


def keep_only_skipped(database: sqlite3.Connection, change: int, names: Iterable[str]) -> None:
    """Drop a change's deltas once they are undone, but for those of the names that undo skipped."""
    rows = ((change, os.fsencode(name)) for name in names)
    database.execute("UPDATE steps SET skipped = 0 WHERE change = ?", (change,))
    database.executemany("UPDATE steps SET skipped = 1 WHERE change = ? AND name = ?", rows)
    database.execute("DELETE FROM steps WHERE change = ? AND NOT skipped", (change,))


def drop_empty_changes(database: sqlite3.Connection) -> None:
    database.execute("DELETE FROM changes WHERE id NOT IN (SELECT change FROM steps)")


def deltas_of(database: sqlite3.Connection, first: int, last: int | None = None) -> list[FileDelta]:
    """The deltas of one change, or of a range of them, oldest first."""
    query = "SELECT name, old, new FROM steps WHERE change BETWEEN ? AND ? ORDER BY change, name"
    rows = database.execute(query, (first, first if last is None else last))
    return [FileDelta(os.fsdecode(name), _decode(old), _decode(new)) for name, old, new in rows]


def add_undo(database: sqlite3.Connection, thread: str, record: UndoRecord, size: int) -> None:
    """`size` is the bytes that were copied for it."""
    row = (thread, time(), size, _encode(record))
    undo = database.execute("INSERT INTO undos VALUES (NULL, ?, ?, ?, ?)", row).lastrowid or 0
    database.execute("DELETE FROM undos WHERE id <= ?", (undo - MAX_UNDOS,))


def last_undo(database: sqlite3.Connection, thread: str | None) -> tuple[int, str, UndoRecord] | None:
    query = "SELECT id, thread, record FROM undos WHERE thread = ifnull(?, thread) ORDER BY id DESC"
    row = database.execute(query, (thread,)).fetchone()
    return (row[0], row[1], msgspec.msgpack.decode(row[2], type=UndoRecord)) if row else None


def add_untold(database: sqlite3.Connection, thread: str, names: Iterable[str], undos: int) -> None:
    """An undo counts 1 and a redo -1, so that a pair of them leaves nothing to tell."""
    query = "INSERT INTO untold VALUES (?, ?, ?) ON CONFLICT (thread, name) DO UPDATE SET undos = undos + ?"
    database.executemany(query, ((thread, os.fsencode(name), undos, undos) for name in names))
    database.execute(
        "DELETE FROM untold WHERE NOT undos OR rowid <= (SELECT max(rowid) FROM untold) - ?", (MAX_UNTOLD,)
    )


def trim(database: sqlite3.Connection, room: int, *, anyway: bool = False) -> None:
    """Drop the copies that nothing needs, and then the oldest changes and undos, until the rest fit.

    The last change and the last undo always stay.
    """
    room += database.execute("SELECT ifnull((SELECT size FROM undos ORDER BY id DESC), 0)").fetchone()[0]
    if not anyway and _size(database) <= room:
        return
    _drop_unused_chunks(database)
    while _size(database) > room:
        oldest_first = database.execute("""
            SELECT 'changes', id, at FROM changes WHERE id < (SELECT max(id) FROM changes) UNION ALL
            SELECT 'undos', id, at FROM undos WHERE id < (SELECT max(id) FROM undos) ORDER BY at
        """).fetchall()
        if not oldest_first:
            return
        for table, row, _ in oldest_first[: len(oldest_first) // 8 + 1]:
            database.execute(f"DELETE FROM {table} WHERE id = ?", (row,))
        _drop_unused_chunks(database)


def _size(database: sqlite3.Connection) -> int:
    pragmas = "pragma_page_count, pragma_freelist_count, pragma_page_size"
    return int(database.execute(f"SELECT (page_count - freelist_count) * page_size FROM {pragmas}").fetchone()[0])


def _drop_unused_chunks(database: sqlite3.Connection) -> None:
    kept = [_decode(version) for row in database.execute("SELECT old, new FROM steps") for version in row]
    for (data,) in database.execute("SELECT record FROM undos"):
        record = msgspec.msgpack.decode(data, type=UndoRecord)
        kept += [version for _, old, new in record.replaced for version in (old, new)]
        kept += [version for _, _, old, new in record.deltas for version in (old, new)]
    contents = [*snapshots.contents_in_use(database), *(version.content for version in kept if version)]
    used = {key for content in contents for key in versions.digests(content)}
    unused = [row for row in database.execute("SELECT digest FROM chunks") if row[0] not in used]
    database.executemany("DELETE FROM chunks WHERE digest = ?", unused)
