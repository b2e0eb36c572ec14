"""Putting files back. A delta is undone only if its name is still as the call left it."""

import errno
import os
import sqlite3
import stat
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import Struct

from ferrule.workspace.files import thread_stores
from ferrule.workspace.files.root import Root
from ferrule.workspace.undo.versions import IGNORED_FOLDER, FileDelta, FileVersion, capture, chunks, stamp_of, uncopied

_CHANGED_LATER = "it was changed later"


class Undone(Struct, frozen=True):
    """The paths that were put back, and those that were left alone, each with the reason."""

    restored: tuple[str, ...]
    skipped: dict[str, str]


class Rollback:
    """Making one changes no file, but copies whatever `apply` will replace.

    `deltas` holds each name's deltas, newest first, and a folder before what is in it.
    """

    def __init__(self, root: Root, database: sqlite3.Connection, deltas: dict[str, list[FileDelta]]) -> None:
        self._root, self._database = root, database
        self.moves: dict[str, FileDelta] = {}  # from what is there now to what will be
        self.copied_bytes = 0
        self._skipped: dict[str, str] = {}
        self._stamps: dict[str, str] = {}
        for name, own in deltas.items():
            with self._attempt(name):
                self._plan(name, own)

    def apply(self) -> Undone:
        for name, stamp in self._stamps.items():
            with self._attempt(name):
                if (status := self._root.status(name)) and stamp_of(status) != stamp:  # saved since it was copied
                    raise OSError(_CHANGED_LATER)
        for name, now, target in reversed(list(self.moves.values())):
            if now and not _replaces_in_place(now, target):
                with self._attempt(name):
                    _remove(self._root, name, now)
        for name, _, target in list(self.moves.values()):
            if target:
                with self._attempt(name):
                    _restore(self._root, name, target, self._database)
        parents = {name.rpartition("/")[0] for name in self.moves}  # a folder is named only if nothing in it is
        return Undone(tuple(name for name in self.moves if name not in parents), self._skipped)

    def _plan(self, name: str, deltas: list[FileDelta]) -> None:
        if any(delta.old == IGNORED_FOLDER for delta in deltas):
            self._skipped[name] = "it is an ignored folder, too large to keep a copy of"
            return
        if thread_stores.is_store_file(self._root.prefix + name):
            self._skipped[name] = "it holds Ferrule's threads"
            return
        status, expected = self._root.status(name), deltas[0].new
        now = None
        if status:
            now = uncopied(status) if expected and expected.stamp else capture(self._root, name, status)
        target, reason = _earliest(now, deltas)
        if reason:
            self._skipped[name] = reason
        if target == now:
            return
        if status and not stat.S_ISDIR(status.st_mode):
            copy = capture(self._root, name, status, self._database)
            if copy.stamp:
                raise OSError("it cannot be read, so no copy of it could be kept")
            if copy != now:
                self.copied_bytes += status.st_size
            now, self._stamps[name] = copy, stamp_of(status)
        self.moves[name] = FileDelta(name, now, target)

    @contextmanager
    def _attempt(self, name: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            move = self.moves.pop(name, None)
            if (move and move.new) or error.errno != errno.ENOTEMPTY:  # a new folder stays for what else is in it
                self._skipped[name] = error.strerror or str(error)


def _earliest(now: FileVersion | None, deltas: list[FileDelta]) -> tuple[FileVersion | None, str]:
    """How far back a name can go, and why no further."""
    target, reason = now, ""
    for _, old, new in deltas:
        if target == new:
            target = old
        elif target != old:
            reason = _CHANGED_LATER
            break
    if target and target.stamp and target != now:
        return now, "it was too large to keep a copy of"
    return target, reason


def _replaces_in_place(now: FileVersion, target: FileVersion | None) -> bool:
    """Only a file may replace a file, and a folder a folder. Anything else must be removed first."""
    return target is not None and not stat.S_ISLNK(now.mode) and stat.S_IFMT(now.mode) == stat.S_IFMT(target.mode)


def _remove(root: Root, name: str, version: FileVersion) -> None:
    with root.parent(name) as (folder, base):
        if version.is_folder:
            os.rmdir(base, dir_fd=folder)
        else:
            os.unlink(base, dir_fd=folder)


def _restore(root: Root, name: str, version: FileVersion, database: sqlite3.Connection) -> None:
    if stat.S_ISREG(version.mode):
        with root.replacing(name, chunks(database, version), version.mode):
            pass
    elif stat.S_ISLNK(version.mode):
        with root.parent(name, create=True) as (folder, base):
            os.symlink(b"".join(chunks(database, version)), os.fsencode(base), dir_fd=folder)
    else:
        with root.folder(name, create=True) as folder:
            os.fchmod(folder, stat.S_IMODE(version.mode))
