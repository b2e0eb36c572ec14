"""Putting files back. A delta is undone only if its name is still as the call left it."""

import errno
import sqlite3
import stat
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import Struct

from ferrule.workspace.files.root import Root
from ferrule.workspace.undo.versions import FileDelta, FileVersion, capture, remove, restore, uncopied


class Undone(Struct, frozen=True):
    """The paths that were put back, and those that were left alone, each with the reason."""

    restored: tuple[str, ...]
    skipped: dict[str, str]


def roll_back(root: Root, database: sqlite3.Connection, deltas: dict[str, list[FileDelta]]) -> Undone:
    """`deltas` holds each name's deltas, newest first, and a folder before what is in it."""
    skipped: dict[str, str] = {}
    moves: dict[str, tuple[FileVersion | None, FileVersion | None]] = {}

    @contextmanager
    def attempt(name: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            _, target = moves.pop(name, (None, None))
            if target or error.errno != errno.ENOTEMPTY:  # a new folder stays for what else is in it
                skipped[name] = error.strerror or str(error)

    for name, own in deltas.items():
        with attempt(name):
            now = _current(root, name, own[0].new)
            target, reason = _earliest(now, own)
            if reason:
                skipped[name] = reason
            if target != now:
                moves[name] = now, target
    for name, (now, target) in reversed(list(moves.items())):
        if now and (not target or stat.S_ISLNK(now.mode) or stat.S_IFMT(now.mode) != stat.S_IFMT(target.mode)):
            with attempt(name):
                remove(root, name, now)
    for name, (_, target) in list(moves.items()):
        if target:
            with attempt(name):
                restore(root, name, target, database)
    return Undone(_reported(moves), skipped)


def _current(root: Root, name: str, expected: FileVersion | None) -> FileVersion | None:
    if not (status := root.status(name)):
        return None
    return uncopied(status) if expected and expected.stamp else capture(root, name, status)


def _earliest(now: FileVersion | None, deltas: list[FileDelta]) -> tuple[FileVersion | None, str]:
    """How far back a name can go, and why no further."""
    target, reason = now, ""
    for _, old, new in deltas:
        if target == new:
            target = old
        elif target != old:
            reason = "it was changed later"
            break
    if target and target.stamp and target != now:
        return now, "it was too large to keep a copy of"
    return target, reason


def _reported(moves: dict[str, tuple[FileVersion | None, FileVersion | None]]) -> tuple[str, ...]:
    """A folder is named only if nothing in it is."""
    parents = {name.rpartition("/")[0] for name in moves}
    return tuple(name for name in moves if name not in parents)
