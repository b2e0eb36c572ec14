"""What the tools changed, taking it back, and taking that back.

A change is one call. Each of its deltas holds one name, as it was and as the call left it.
"""

import os
import sqlite3
import stat
from collections.abc import Iterable
from pathlib import Path
from tempfile import mkdtemp
from typing import Literal

from msgspec import Struct

from ferrule.core.entries import root_thread
from ferrule.workspace.files.gitignore import GitIgnore
from ferrule.workspace.files.root import Root, escaped, first_few
from ferrule.workspace.state_folder import StateFolder
from ferrule.workspace.undo import diffs, tables
from ferrule.workspace.undo.recorder import Recorder
from ferrule.workspace.undo.restore import Rollback, Undone
from ferrule.workspace.undo.tables import UndoRecord
from ferrule.workspace.undo.versions import IGNORED_FOLDER, FileDelta, FileVersion, chunks

MAX_DIFF = 1_000_000  # characters


class FileChange(Struct, frozen=True):
    """A path that ends in / is an ignored folder, of which undo has no copy."""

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

    def __init__(self, root: Root, state: StateFolder, recorder: Recorder) -> None:
        self._root, self._state, self._recorder = root, state, recorder

    def mark(self) -> int:
        """This moment, to pass to `changes` later."""
        with self._recorder.reading() as database:
            return tables.last_id(database)

    def changes(self, since: int = 0, *, thread: str | None = None, call_id: str | None = None) -> list[Change]:
        """The changes after a mark that have not been undone, oldest first."""
        condition = "id > ? AND thread = ifnull(?, thread) AND call_id = ifnull(?, call_id) AND tool != ?"
        with self._recorder.reading() as database:
            return _select(database, condition, since, thread, call_id, tables.BACKGROUND)

    def background_changes(self) -> list[Change]:
        """What changed between commands while one ran in the background, up to the last command or its end.

        Most of it is likely the user's own work, so `undo` takes it back only when it is given these.
        """
        with self._recorder.reading() as database:
            return _select(database, "tool = ?", tables.BACKGROUND)

    def turns(self) -> list[list[Change]]:
        """The changes, grouped by the user's message that led to them. The latest turn to change a file is last."""
        self._recorder.verify()
        with self._recorder.reading() as database:
            return _turns(database)

    def diff(self, changes: Iterable[Change]) -> str:
        """The net effect of these changes, as a unified diff."""
        changes = list(changes)
        edited = {change.subject for change in changes}
        ignore = GitIgnore(self._root)
        parts, room = [], MAX_DIFF
        with self._recorder.reading() as database:
            for name, deltas in _by_name(database, changes).items():
                old, new = _file(deltas[-1].old), _file(deltas[0].new)
                if deltas[-1].old == IGNORED_FOLDER:
                    parts.append(diffs.of_ignored_folder(name))
                elif old != new:
                    reason = ""
                    if self._root.is_secret(name):
                        reason = "a secrets file"
                    elif name not in edited and ignore.covers(name, False):
                        reason = "an ignored file"
                    parts.append(diffs.diff(database, name, old, new, reason))
                else:
                    continue
                room -= len(parts[-1])
                if room < 0:
                    return "".join(parts)[:MAX_DIFF] + "\n(the rest is not shown)\n"
        return "".join(parts)

    def undo(self, changes: Iterable[Change] | None = None) -> Undone:
        """Take back these changes, or the last turn. What is skipped leaves `turns` but stays in `changes`."""
        given = None if changes is None else list(changes)
        self._recorder.verify()
        with self._recorder.writing() as database:
            chosen = _last_turn(database) if given is None else given
            rollback = Rollback(self._root, database, _by_name(database, chosen))
            if rollback.moves:
                thread = root_thread(chosen[-1].thread)
                tables.add_undo(database, thread, _undo_record(database, chosen, rollback), rollback.copied_bytes)
                database.commit()  # first, so that no crash loses what is replaced
            undone = rollback.apply()
            if undone.restored:
                tables.add_untold(database, root_thread(chosen[-1].thread), undone.restored, 1)
            for change in chosen:
                tables.keep_only_skipped(database, change.id, undone.skipped)
            tables.drop_empty_changes(database)
        return undone

    def redo(self, *, thread: str | None = None) -> Undone:
        """Take back the last undo, or the last of one thread's changes.

        A file that was changed since is skipped, and the reason says where to find what undo replaced.
        """
        with self._recorder.writing() as database:
            if not (found := tables.last_undo(database, thread)):
                return Undone((), {})
            undo, its_thread, record = found
            replaced = {os.fsdecode(name): FileDelta(os.fsdecode(name), old, new) for name, old, new in record.replaced}
            redone = Rollback(self._root, database, {name: [delta] for name, delta in replaced.items()}).apply()
            self._set_aside(database, redone.skipped, replaced)
            _put_back_rows(database, record, {name: replaced[name] for name in replaced.keys() - redone.skipped})
            database.execute("DELETE FROM undos WHERE id = ?", (undo,))
            tables.add_untold(database, its_thread, redone.restored, -1)
        return redone

    def news(self, thread: str) -> str:
        """What was undone or redone behind a thread's back, in words for its next message. Empty if nothing."""
        with self._recorder.reading() as database:
            rows = database.execute("SELECT name, undos FROM untold WHERE thread = ? ORDER BY name", (thread,))
            undos = {escaped(os.fsdecode(name)): number for name, number in rows}
        sentences = []
        if redone := [name for name in undos if undos[name] < 0]:
            sentences.append(f"(I put back your changes to {first_few(redone)}.)")
        if undone := [name for name in undos if undos[name] > 0]:
            sentences.append(f"(I undid your changes to {first_few(undone)}.)")
        return "\n\n".join(sentences)

    def clear_news(self, thread: str) -> None:
        """Call it once the model has been told."""
        with self._recorder.writing() as database:
            database.execute("DELETE FROM untold WHERE thread = ?", (thread,))

    def _set_aside(self, database: sqlite3.Connection, skipped: dict[str, str], replaced: dict[str, FileDelta]) -> None:
        """Write out the files that redo could not put back, and add the place to each reason."""
        folder = None
        for name in skipped:
            if (version := replaced[name].old) and stat.S_ISREG(version.mode):
                folder = folder or mkdtemp(prefix="replaced-", dir=self._state.folder)
                path = Path(folder, name)
                path.parent.mkdir(parents=True, exist_ok=True)
                with open(path, "wb") as file:
                    file.writelines(chunks(database, version))
                skipped[name] += f"; what undo replaced is in {path}"


def file_changes(deltas: list[FileDelta]) -> tuple[FileChange, ...]:
    """Folders come and go with their files, so they are not listed."""
    changes = []
    for name, old, new in deltas:
        if old == IGNORED_FOLDER:
            changes.append(FileChange(f"{name}/", "changed" if new else "deleted"))
        elif _file(old) and _file(new):
            changes.append(FileChange(name, "changed"))
        elif _file(old):
            changes.append(FileChange(name, "deleted"))
        elif _file(new):
            changes.append(FileChange(name, "created"))
    return tuple(changes)


def _select(database: sqlite3.Connection, condition: str, *values: object) -> list[Change]:
    rows = database.execute(f"SELECT * FROM changes WHERE {condition} ORDER BY id", values).fetchall()
    return [Change(*row, files=file_changes(tables.deltas_of(database, row[0]))) for row in rows]  # type: ignore[misc]


def _turns(database: sqlite3.Connection) -> list[list[Change]]:
    turns: dict[str | int, list[Change]] = {}
    untried = "id IN (SELECT change FROM steps WHERE NOT skipped) AND tool != ?"
    for change in _select(database, untried, tables.BACKGROUND):
        turns.setdefault(change.turn or change.id, []).append(change)
    return sorted(turns.values(), key=lambda turn: turn[-1].id)


def _last_turn(database: sqlite3.Connection) -> list[Change]:
    turns = _turns(database)
    return turns[-1] if turns else []


def _file(version: FileVersion | None) -> FileVersion | None:
    return None if version and version.is_folder else version


def _by_name(database: sqlite3.Connection, changes: Iterable[Change]) -> dict[str, list[FileDelta]]:
    """Each name's deltas, newest first. A folder comes before what is in it."""
    grouped: dict[str, list[FileDelta]] = {}
    for change in sorted({change.id for change in changes}, reverse=True):
        for delta in tables.deltas_of(database, change):
            grouped.setdefault(delta.name, []).append(delta)
    return dict(sorted(grouped.items()))


def _undo_record(database: sqlite3.Connection, changes: list[Change], rollback: Rollback) -> UndoRecord:
    record = UndoRecord([(os.fsencode(name), now, target) for name, now, target in rollback.moves.values()], [], [])
    for change in sorted({change.id for change in changes}):
        record.changes += database.execute("SELECT * FROM changes WHERE id = ?", (change,))
        record.deltas += [
            (change, os.fsencode(name), old, new) for name, old, new in tables.deltas_of(database, change)
        ]
    return record


def _put_back_rows(database: sqlite3.Connection, record: UndoRecord, redone: dict[str, FileDelta]) -> None:
    """So that what was redone can be undone again."""
    database.executemany("INSERT OR IGNORE INTO changes VALUES (?, ?, ?, ?, ?, ?, ?)", record.changes)
    last_change = {name: change for change, name, _, _ in record.deltas}
    for change, encoded, old, new in record.deltas:
        if move := redone.get(os.fsdecode(encoded)):
            if new and new.stamp and change == last_change[encoded]:
                new = move.old  # it had no copy, and its stamp is now another
            tables.add_deltas(database, change, [FileDelta(move.name, old, new)])
    tables.drop_empty_changes(database)
