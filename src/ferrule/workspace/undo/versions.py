"""A file, link or folder as it was at one moment, and its copy in the database."""

import os
import sqlite3
import stat
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from hashlib import sha256
from io import BytesIO
from typing import IO, NamedTuple

from msgspec import Struct

from ferrule.workspace.files import thread_stores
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


IGNORED_FOLDER = FileVersion(stat.S_IFDIR, stamp="ignored")  # one whose files have no copies


class FileDelta(NamedTuple):
    """One name, as it was and as a call left it. None means that nothing had the name."""

    name: str
    old: FileVersion | None
    new: FileVersion | None


def stamp_of(status: os.stat_result) -> str:
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"


def digest(file: IO[bytes], database: sqlite3.Connection | None = None) -> bytes:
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
        if not (row := database.execute("SELECT data FROM chunks WHERE digest = ?", (key,)).fetchone()):
            raise OSError("its copy is gone")
        yield row[0]


def capture(root: Root, name: str, status: os.stat_result, database: sqlite3.Connection | None = None) -> FileVersion:
    if stat.S_ISDIR(status.st_mode):
        return FileVersion(status.st_mode)
    with suppress(OSError):
        if stat.S_ISLNK(status.st_mode):
            with root.parent(name) as (folder, base):
                target = os.fsencode(os.readlink(base, dir_fd=folder))
            return FileVersion(status.st_mode, digest(BytesIO(target), database))
        in_use = thread_stores.holds_locks(status)
        with thread_stores.read_in_another_process(root.prefix + name) if in_use else root.open(name) as file:
            return FileVersion(status.st_mode, digest(file, database))
    return uncopied(status)


def uncopied(status: os.stat_result) -> FileVersion:
    return FileVersion(status.st_mode, stamp=stamp_of(status))
