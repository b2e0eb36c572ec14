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

    def steps(self, database: sqlite3.Connection) -> list[Step]:
        """What differs now. The command may have changed the ignore rules too, which creates and deletes nothing."""
        before = self.versions
        found = {name: status for name, status in self._walk() if name in before or not self._was_ignored(name)}
        for name in before.keys() - found.keys():
            with suppress(OSError):
                if status := self._root.status(name):
                    found[name] = status
        after = self._copy(database, found, before)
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
            elif key in known and known[key][0] == stamp:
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
