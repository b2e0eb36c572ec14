"""The files of SQLite stores. They hold everyone's threads, so the tools must be kept off them."""

import fcntl
import os
import sqlite3
import stat
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import IO

from ferrule.stores import sqlite
from ferrule.workspace.files.system import OPEN_FILE, open_file

SIDE_SUFFIXES = ("-wal", "-shm", "-journal")
_SMALLEST_PAGE = 512
_MAGIC = b"SQLite format 3\0"
_HEADER = 72  # bytes, up to the end of the application id


def named_stores() -> set[str]:
    """The resolved path of each store that this process has named, whether or not its file exists."""
    return sqlite.PATHS.copy()


def files_of(store: str) -> list[str]:
    return [store, *(store + suffix for suffix in SIDE_SUFFIXES)]


def is_store_file(path: str) -> bool:
    """Whether it is a store of this process or any other, or one of a store's side files."""
    main = path.rpartition("-")[0] if path.endswith(SIDE_SUFFIXES) else path
    return is_store(main)


def is_store(path: str) -> bool:
    named = named_stores()
    if path in named:
        return True
    try:
        status = os.lstat(path)
        if not stat.S_ISREG(status.st_mode) or not may_be_database(status.st_size):
            return False
        if any(os.path.exists(store) and os.path.samestat(status, os.stat(store)) for store in named):
            return True
        with read_in_another_process(path) if holds_locks(status) else open_file(path) as file:
            header = file.read(_HEADER)
    except OSError:
        return False
    return header.startswith(_MAGIC) and int.from_bytes(header[-4:]) == sqlite.APPLICATION_ID


def may_be_database(size: int) -> bool:
    return size > 0 and size % _SMALLEST_PAGE == 0


def holds_locks(status: os.stat_result) -> bool:
    """Whether this may be a database that this process has open. To open and close it would drop SQLite's locks."""
    if may_be_database(status.st_size):
        with suppress(OSError):
            for descriptor in os.listdir("/dev/fd"):
                with suppress(OSError):
                    if os.path.samestat(status, os.fstat(int(descriptor))):
                        return True
    return False


def is_open_database(path: str, status: os.stat_result) -> bool:
    """Whether it is any SQLite database that this process has open, or the file that holds one's locks."""
    if not stat.S_ISREG(status.st_mode) or not holds_locks(status):
        return False
    if path.endswith("-shm"):
        return True
    with read_in_another_process(path) as file:
        return file.read(len(_MAGIC)) == _MAGIC


@contextmanager
def read_in_another_process(path: str) -> Iterator[IO[bytes]]:
    """Raises `OSError` at the end if the file could not be read."""
    with subprocess.Popen(["cat", path], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, cwd="/", env={}) as cat:
        assert cat.stdout
        yield cat.stdout
    if cat.returncode > 0:
        raise OSError(f"{path} cannot be read")


@contextmanager
def side_files_kept(store: str) -> Iterator[None]:
    """Have all of a store's files exist, and stay the same files, so that a sandbox can cover them.

    SQLite deletes the log when the last connection closes and makes a new one for the next, so this holds one open.
    """
    with ExitStack() as stack:
        with suppress(OSError, sqlite3.Error):  # then it cannot be used as a store either
            if store in named_stores():
                _start_log(store)
            # Read-only, since a command could have forged the file, with a journal that has SQLite delete another.
            reader = stack.enter_context(closing(_connect(store, "ro")))
            if reader.execute("PRAGMA journal_mode").fetchone() == ("wal",):
                reader.execute("PRAGMA schema_version").fetchone()
                stack.callback(_close_as_writer, store, reader)
                stack.enter_context(_placeholder(store + "-journal"))
        yield


def _connect(store: str, mode: str) -> sqlite3.Connection:
    return sqlite3.connect(f"{Path(store).as_uri()}?mode={mode}", uri=True, timeout=30, check_same_thread=False)


def _start_log(store: str) -> None:
    """A store's first write may come while the command runs. It will find an empty database, and take it as new."""
    Path(store).parent.mkdir(0o700, parents=True, exist_ok=True)
    with suppress(FileExistsError):
        Path(store).touch(0o600, exist_ok=False)
    with closing(_connect(store, "rw")) as database:
        is_empty = database.execute("PRAGMA page_count").fetchone() == (0,)
        if is_empty or database.execute("PRAGMA application_id").fetchone() == (sqlite.APPLICATION_ID,):
            database.execute("PRAGMA journal_mode = WAL")


def _close_as_writer(store: str, reader: sqlite3.Connection) -> None:
    """Only a connection that may write folds the log back in and deletes it."""
    with suppress(sqlite3.Error), closing(_connect(store, "rw")) as writer:
        writer.execute("PRAGMA schema_version").fetchone()
        reader.close()


@contextmanager
def _placeholder(path: str) -> Iterator[None]:
    """An empty file, which the last of those who need it removes."""
    with open(os.open(path, OPEN_FILE | os.O_CREAT, 0o600), "rb") as file:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        try:
            yield
        finally:
            with suppress(OSError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if not os.path.getsize(path):
                    os.unlink(path)
