"""Finding what a command changed, by comparing the workspace before and after it."""

import os
import sqlite3
import stat
from collections.abc import Container, Iterator
from contextlib import suppress
from itertools import islice
from time import time
from typing import Any

from ferrule.core.errors import ToolError
from ferrule.workspace.files.gitignore import GitIgnore
from ferrule.workspace.files.listing import walk
from ferrule.workspace.files.root import Root
from ferrule.workspace.undo.versions import FileDelta, FileVersion, capture, stamp_of, uncopied

MAX_FILES = 200_000
TOO_LARGE = "Ask the user to list large folders in .gitignore, to choose a smaller workspace, or to raise undo_bytes."
_CLOCK_TICK = 2.0  # seconds, on the coarsest file systems


class Snapshot:
    """Every entry that is not ignored, with a copy of as many as fit in `limit` bytes, smallest first."""

    def __init__(self, root: Root, database: sqlite3.Connection, limit: int) -> None:
        self._root, self._limit = root, limit
        self._stamps: dict[str, str] = {}  # those that are sure to change if their file does
        ignored: set[str] = set()
        found = dict(islice(_statuses(root, ignored), MAX_FILES + 1))
        if len(found) > MAX_FILES:
            raise ToolError(f"Not run: over {MAX_FILES:,} files would need a copy for undo. {TOO_LARGE}")
        known = {os.fsdecode(row[0]): row[1:] for row in database.execute("SELECT name, stamp, content FROM known")}
        self.versions = self._copy(database, found, known, limit)
        gone = (name for name in known if name not in self._stamps or self.versions[name].stamp)
        database.executemany("DELETE FROM known WHERE name = ?", ((os.fsencode(name),) for name in gone))
        self._taken, self._ignored = time(), ignored
        self._uncopied = {found[name].st_ino: name for name, version in self.versions.items() if version.stamp}
        self._uncopied |= _inodes(root, ignored)

    def deltas(self, database: sqlite3.Connection) -> list[FileDelta]:
        """What differs now. The command may have changed the ignore rules too, which creates and deletes nothing."""
        before, touched, room = dict(self.versions), {}, self._limit
        for name, status in _statuses(self._root, set(), self.versions):
            if self._stamps.get(name) == stamp_of(status):
                room -= 0 if before.pop(name).stamp else status.st_size
            elif name in before or not self._was_ignored(name):
                touched[name] = status
        after = self._copy(database, touched, {}, room)
        for name, source in self._moved(touched):
            # Undo must not delete the only copy: it moves the file back, or if it cannot, leaves it be.
            before[name if after[name].stamp else source] = after[name]
        changed = (name for name in before | after if before.get(name) != after.get(name))
        return [FileDelta(name, before.get(name), after.get(name)) for name in sorted(changed)]

    def _moved(self, touched: dict[str, os.stat_result]) -> Iterator[tuple[str, str]]:
        """The files that were ignored or had no copy under another name, each with that name."""
        for name, status in touched.items():
            source = self._uncopied.get(status.st_ino, name)
            # A new file may get the number of a deleted one, but it is newer than the snapshot.
            old = status.st_mtime < self._taken and not stat.S_ISDIR(status.st_mode)
            if source != name and old and not self._root.status(source):
                yield name, source

    def _was_ignored(self, name: str) -> bool:
        while name and name not in self._ignored:
            name = name.rpartition("/")[0]
        return bool(name)

    def _copy(
        self, database: sqlite3.Connection, found: dict[str, os.stat_result], known: dict[str, Any], room: int
    ) -> dict[str, FileVersion]:
        """A file whose stamp is `known` from an earlier snapshot is not read again."""
        versions, settled = {}, time() - _CLOCK_TICK
        for name, status in sorted(found.items(), key=lambda item: item[1].st_size):
            if stat.S_ISDIR(status.st_mode):
                versions[name] = FileVersion(status.st_mode)
                continue
            room -= status.st_size
            stamp = stamp_of(status)
            if room < 0 or status.st_size > self._limit // 4:
                versions[name] = uncopied(status)
            elif name in known and known[name][0] == stamp:
                versions[name] = FileVersion(status.st_mode, known[name][1])
            else:
                version = versions[name] = capture(self._root, name, status, database)
                if version.stamp or status.st_ctime >= settled:
                    stamp = ""  # a file written just now could be written again within the same tick
                database.execute("REPLACE INTO known VALUES (?, ?, ?)", (os.fsencode(name), stamp, version.content))
            self._stamps[name] = stamp
        return versions


def _statuses(root: Root, skipped: set[str], always: Container[str] = ()) -> Iterator[tuple[str, os.stat_result]]:
    """Pipes, sockets and devices hold nothing to keep."""
    for name, entry in walk(root, GitIgnore(root), "", skipped, always):
        try:
            status = entry.stat(follow_symlinks=False)
        except OSError:
            skipped.add(name)
            continue
        if stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
            yield name, status


def _inodes(root: Root, names: set[str]) -> dict[int, str]:
    """The files with these names or under them."""
    found, folders = {}, list(names)
    while folders:
        name = folders.pop()
        with suppress(OSError):
            status = os.lstat(root.prefix + name)
            if not stat.S_ISDIR(status.st_mode):
                found[status.st_ino] = name
                continue
            for entry in list(os.scandir(root.prefix + name)):
                if entry.is_dir(follow_symlinks=False):
                    folders.append(f"{name}/{entry.name}")
                else:
                    found[entry.inode()] = f"{name}/{entry.name}"
    return found
