"""A file, link or folder as it was at one moment: keeping a copy, and putting it back."""

import os
import sqlite3
import stat
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from hashlib import sha256
from io import BytesIO
from typing import BinaryIO, NamedTuple

from msgspec import Struct

from ferrule.workspace.files.root import Root

CHUNK = 1 << 20
_DIGEST = 16


class FileVersion(Struct, frozen=True, array_like=True, gc=False):
    """`content` is the digests of the chunks, end to end. A file with no copy is known by its `stamp` alone."""

    mode: int
    content: bytes = b""
    stamp: str = ""

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)


class FileDelta(NamedTuple):
    """One name, as it was and as a call left it. None means that nothing had the name."""

    name: str
    old: FileVersion | None
    new: FileVersion | None


def stamp_of(status: os.stat_result) -> str:
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"


def digest(file: BinaryIO, database: sqlite3.Connection | None = None) -> bytes:
    """The `content` of a file. Given a database, a copy is kept there."""
    content = b""
    for chunk in iter(partial(file.read, CHUNK), b""):
        content += (key := sha256(chunk).digest()[:_DIGEST])
        if database:
            database.execute("INSERT OR IGNORE INTO chunks VALUES (?, ?)", (key, chunk))
    return content


def digests(content: bytes) -> Iterator[bytes]:
    return (content[start : start + _DIGEST] for start in range(0, len(content), _DIGEST))


def chunks(database: sqlite3.Connection, version: FileVersion) -> Iterator[bytes]:
    for key in digests(version.content):
        yield database.execute("SELECT data FROM chunks WHERE digest = ?", (key,)).fetchone()[0]


def capture(root: Root, name: str, status: os.stat_result, database: sqlite3.Connection | None = None) -> FileVersion:
    if stat.S_ISDIR(status.st_mode):
        return FileVersion(status.st_mode)
    with suppress(OSError):
        if stat.S_ISLNK(status.st_mode):
            with root.parent(name) as (folder, base):
                target = os.fsencode(os.readlink(base, dir_fd=folder))
            return FileVersion(status.st_mode, digest(BytesIO(target), database))
        with root.open(name) as file:
            return FileVersion(status.st_mode, digest(file, database))
    return uncopied(status)


def uncopied(status: os.stat_result) -> FileVersion:
    return FileVersion(status.st_mode, stamp=stamp_of(status))


def remove(root: Root, name: str, version: FileVersion) -> None:
    with root.parent(name) as (folder, base):
        (os.rmdir if version.is_folder else os.unlink)(base, dir_fd=folder)


def restore(root: Root, name: str, version: FileVersion, database: sqlite3.Connection) -> None:
    """Only a file may replace a file, and a folder a folder. Anything else must have been removed."""
    if stat.S_ISREG(version.mode):
        with root.replacing(name, chunks(database, version), version.mode):
            return
    with root.parent(name, create=True) as (folder, base):
        if stat.S_ISLNK(version.mode):
            return os.symlink(b"".join(chunks(database, version)), os.fsencode(base), dir_fd=folder)
    with root.folder(name, create=True) as folder:
        os.fchmod(folder, stat.S_IMODE(version.mode))
