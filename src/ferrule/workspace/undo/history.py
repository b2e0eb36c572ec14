"""What the tools changed, and taking it back.

A change is one call. Each of its deltas holds one name, as it was and as the call left it.
"""

import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from time import time
from typing import Any, Literal

import msgspec
from msgspec import Struct

from ferrule.core.text import valid_unicode
from ferrule.tools.context import Context
from ferrule.workspace.files.root import Root
from ferrule.workspace.state_folder import StateFolder
from ferrule.workspace.undo import versions
from ferrule.workspace.undo.diffs import diff
from ferrule.workspace.undo.restore import Undone, roll_back
from ferrule.workspace.undo.versions import FileDelta, FileVersion

DEFAULT_LIMIT = 1 << 30
MAX_CHANGES = 1000
MAX_DIFF = 1_000_000  # characters
_encode = msgspec.msgpack.encode
_decode = msgspec.msgpack.Decoder(FileVersion | None).decode


class FileChange(Struct, frozen=True):
    path: str
    kind: Literal["created", "changed", "deleted"]


class Change(Struct, frozen=True):
    """What one call changed. `subject` is its path or its command."""

    id: int
    thread: str
    turn: str
    call_id: str
    tool: str
    subject: str
    at: float
    files: tuple[FileChange, ...]


class History:
    """The changes made in one workspace, by this process or any other."""

    def __init__(self, root: Root, state: StateFolder, limit: int) -> None:
        self._root, self._state, self.limit = root, state, limit

    def mark(self) -> int:
        """This moment, to pass to `changes` later."""
        with self._state.database("history") as database:
            return last_id(database)

    def changes(self, since: int = 0, *, thread: str | None = None, call_id: str | None = None) -> list[Change]:
        """The changes after a mark that have not been undone, oldest first."""
        with self._state.database("history") as database:
            query = "SELECT * FROM changes WHERE id > ? AND thread = ifnull(?, thread) AND call_id = ifnull(?, call_id)"
            rows = database.execute(f"{query} ORDER BY id", (since, thread, call_id)).fetchall()
            return [Change(*row, files=file_changes(deltas_of(database, row[0]))) for row in rows]  # type: ignore[misc]

    def turns(self) -> list[list[Change]]:
        """The changes, grouped by the user's message that led to them. The latest turn to change a file is last."""
        with self._state.database("history") as database:
            untried = {row[0] for row in database.execute("SELECT change FROM steps WHERE NOT skipped")}
        turns: dict[str | int, list[Change]] = {}
        for change in self.changes():
            if change.id in untried:
                turns.setdefault(change.turn or change.id, []).append(change)
        return sorted(turns.values(), key=lambda turn: turn[-1].id)

    def diff(self, changes: Iterable[Change]) -> str:
        """The net effect of these changes, as a unified diff."""
        parts, room = [], MAX_DIFF
        with self._state.database("history") as database:
            for name, deltas in _by_name(database, changes).items():
                old, new = _file(deltas[-1].old), _file(deltas[0].new)
                if old != new:
                    parts.append(diff(database, name, old, new, self._root.is_secret(name)))
                    if (room := room - len(parts[-1])) < 0:
                        return "".join(parts)[:MAX_DIFF] + "\n(the rest is not shown)\n"
        return "".join(parts)

    def undo(self, changes: Iterable[Change] | None = None) -> Undone:
        """Take back these changes, or the last turn. What is skipped leaves `turns` but stays in `changes`."""
        with self.writing() as database:
            chosen = list(changes if changes is not None else next(reversed(self.turns()), []))
            undone = roll_back(self._root, database, _by_name(database, chosen))
            for change in chosen:
                kept = ((change.id, os.fsencode(name)) for name in undone.skipped)
                database.execute("UPDATE steps SET skipped = 0 WHERE change = ?", (change.id,))
                database.executemany("UPDATE steps SET skipped = 1 WHERE change = ? AND name = ?", kept)
                database.execute("DELETE FROM steps WHERE change = ? AND NOT skipped", (change.id,))
            database.execute("DELETE FROM changes WHERE id NOT IN (SELECT change FROM steps)")
        return undone

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """For the tools: the sole right to change the workspace's files and their history."""
        with self._state.lock("files"), self._state.database("history") as database:
            yield database

    def record(
        self, database: sqlite3.Connection, context: Context[Any], tool: str, subject: str, deltas: list[FileDelta]
    ) -> None:
        """For the tools: add a change."""
        call = (context.thread, context.turn, context.call_id, tool, subject[:1000])
        row = (*map(valid_unicode, call), time())
        change = database.execute("INSERT INTO changes VALUES (NULL, ?, ?, ?, ?, ?, ?)", row).lastrowid or 0
        rows = ((change, os.fsencode(name), _encode(old), _encode(new)) for name, old, new in deltas)
        database.executemany("INSERT INTO steps (change, name, old, new) VALUES (?, ?, ?, ?)", rows)
        database.execute("DELETE FROM changes WHERE id <= ?", (change - MAX_CHANGES,))
        self.trim(database, change % 100 == 0)

    def trim(self, database: sqlite3.Connection, anyway: bool = False) -> None:
        """For the tools: drop the copies that nothing needs, and then the oldest changes, until the rest fit."""
        if not anyway and self._fits(database):
            return
        _drop_unused_chunks(database)
        while not self._fits(database):
            ids = [row[0] for row in database.execute("SELECT id FROM changes ORDER BY id")]
            if len(ids) <= 1:
                return
            database.execute("DELETE FROM changes WHERE id <= ?", (ids[len(ids) // 8],))
            _drop_unused_chunks(database)

    def _fits(self, database: sqlite3.Connection) -> bool:
        query = "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, "
        return bool(database.execute(query + "pragma_page_size").fetchone()[0] <= 2 * (self.limit or DEFAULT_LIMIT))


def last_id(database: sqlite3.Connection) -> int:
    return int(database.execute("SELECT ifnull(max(seq), 0) FROM sqlite_sequence").fetchone()[0])


def deltas_of(database: sqlite3.Connection, first: int, last: int | None = None) -> list[FileDelta]:
    """The deltas of one change, or of a range of them, oldest first."""
    query = "SELECT name, old, new FROM steps WHERE change BETWEEN ? AND ? ORDER BY change, name"
    rows = database.execute(query, (first, first if last is None else last))
    return [FileDelta(os.fsdecode(name), _decode(old), _decode(new)) for name, old, new in rows]


def file_changes(deltas: list[FileDelta]) -> tuple[FileChange, ...]:
    """Folders come and go with their files, so they are not listed."""
    changes = []
    for name, old, new in deltas:
        if _file(old) and _file(new):
            changes.append(FileChange(name, "changed"))
        elif _file(old):
            changes.append(FileChange(name, "deleted"))
        elif _file(new):
            changes.append(FileChange(name, "created"))
    return tuple(changes)


def _file(version: FileVersion | None) -> FileVersion | None:
    return None if version and version.is_folder else version


def _by_name(database: sqlite3.Connection, changes: Iterable[Change]) -> dict[str, list[FileDelta]]:
    """Each name's deltas, newest first. A folder comes before what is in it."""
    grouped: dict[str, list[FileDelta]] = {}
    for change in sorted({change.id for change in changes}, reverse=True):
        for delta in deltas_of(database, change):
            grouped.setdefault(delta.name, []).append(delta)
    return dict(sorted(grouped.items()))


def _drop_unused_chunks(database: sqlite3.Connection) -> None:
    contents = [row[0] for row in database.execute("SELECT content FROM known")]
    for row in database.execute("SELECT old, new FROM steps"):
        contents += [version.content for version in map(_decode, row) if version]
    used = {key for content in contents for key in versions.digests(content)}
    unused = [row for row in database.execute("SELECT digest FROM chunks") if row[0] not in used]
    database.executemany("DELETE FROM chunks WHERE digest = ?", unused)
