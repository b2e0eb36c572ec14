"""Finding what a command changed, by comparing the workspace before and after it."""

import os
import sqlite3
import stat
from collections.abc import Iterator
from contextlib import suppress
from time import time

from ferrule.core.errors import ToolError
from ferrule.workspace.ignore import Ignore
from ferrule.workspace.listing import walk
from ferrule.workspace.root import Root
from ferrule.workspace.versions import Version, capture, stamp_of, uncopied

MAX_FILES = 200_000
TOO_LARGE = "Ask the user to list large folders in .gitignore, to choose a smaller workspace, or to raise undo_bytes."
_CLOCK_TICK = 2.0  # seconds, on the coarsest file systems
Step = tuple[str, Version | None, Version | None]  # a name, as it was and as it is


class Snapshot:
    """Every entry that is not ignored, with a copy of as many as fit in `limit` bytes, smallest first."""

    def __init__(self, root: Root, database: sqlite3.Connection, limit: int) -> None:
        self._root, self._limit = root, limit
        self._ignored: set[str] = set()
        found = {}
        for name, status in self._walk(self._ignored):
            found[name] = status
            if len(found) > MAX_FILES:
                raise ToolError(f"Not run: over {MAX_FILES:,} files would need a copy for undo. {TOO_LARGE}")
        self.versions = self._copy(database, found, {})
        self._taken = time()
        self._uncopied = {found[name].st_ino: name for name, version in self.versions.items() if version.stamp}
        self._uncopied |= _inodes(root, self._ignored)

    def steps(self, database: sqlite3.Connection) -> list[Step]:
        """What differs now. The command may have changed the ignore rules too, which creates and deletes nothing."""
        before = dict(self.versions)
        found = {name: status for name, status in self._walk() if name in before or not self._was_ignored(name)}
        for name in before.keys() - found.keys():
            with suppress(OSError):
                if status := self._root.status(name):
                    found[name] = status
        after = self._copy(database, found, before)
        for name, source in self._moved(found):
            if before.get(name) != after[name]:
                # Undo must not delete the only copy: it moves the file back, or if it cannot, leaves it be.
                before[name if after[name].stamp else source] = after[name]
        changed = (name for name in before | after if before.get(name) != after.get(name))
        return [(name, before.get(name), after.get(name)) for name in sorted(changed)]

    def _walk(self, ignored: set[str] | None = None) -> Iterator[tuple[str, os.stat_result]]:
        for name, entry in walk(self._root, Ignore(self._root), "", ignored):
            try:
                status = entry.stat(follow_symlinks=False)
            except OSError:
                continue
            if stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
                yield name, status

    def _moved(self, found: dict[str, os.stat_result]) -> Iterator[tuple[str, str]]:
        """The files that were ignored or had no copy under another name, each with that name."""
        for name, status in found.items():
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
        self, database: sqlite3.Connection, found: dict[str, os.stat_result], before: dict[str, Version]
    ) -> dict[str, Version]:
        """A file whose stamp is known from an earlier snapshot is not read again."""
        known = {row[0]: row[1:] for row in database.execute("SELECT name, stamp, content FROM known")}
        versions, room, settled = {}, self._limit, time() - _CLOCK_TICK
        for name, status in sorted(found.items(), key=lambda item: item[1].st_size):
            if stat.S_ISDIR(status.st_mode):
                versions[name] = Version(status.st_mode)
                continue
            room -= status.st_size
            key, stamp = os.fsencode(name), stamp_of(status)
            if name in before and before[name].stamp == stamp:
                versions[name] = before[name]
            elif key in known and known[key][0] == stamp and (room >= 0 or name in before):
                versions[name] = Version(status.st_mode, known.pop(key)[1])
            elif room < 0 or status.st_size > self._limit // 4:
                versions[name] = uncopied(status)
            else:
                version = versions[name] = capture(self._root, name, status, database)
                # A file written just now could be written again with no change to its stamp.
                trusted = stamp if status.st_ctime < settled and not version.stamp else ""
                database.execute("REPLACE INTO known VALUES (?, ?, ?)", (key, trusted, version.content))
                known.pop(key, None)
        database.executemany("DELETE FROM known WHERE name = ?", ((key,) for key in known))
        return versions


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
