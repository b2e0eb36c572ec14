"""The store for one machine: a file that any number of its processes share."""

import sqlite3
import time
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from os import PathLike, fspath
from os.path import realpath
from pathlib import Path
from typing import Any

from ferrule.core.errors import ConfigError, StoreError
from ferrule.stores.connection_thread import SQLConnection
from ferrule.stores.schema import FORMAT, check_format, migrate
from ferrule.stores.sql import LEASE_SECONDS, SQLStore

PATHS: set[str] = set()  # of every store that this process has named, resolved: a workspace keeps its tools off them

APPLICATION_ID = int.from_bytes(b"Frrl")
_LOCK_SECONDS = 30
_SETTINGS = (
    "PRAGMA fullfsync = ON",  # on macOS, a plain fsync stops at the drive's cache
    "PRAGMA secure_delete = ON",
    "PRAGMA wal_autocheckpoint = 160",  # pages; by default the log alone grows to 4 MB
    "PRAGMA journal_size_limit = 1000000",
)


class SQLiteStore(SQLStore):
    """Threads in a file on a local disk. The first write makes the file, and only its owner can read it.

    `lease` is how many seconds a thread stays reserved for a run that has frozen.
    """

    def __init__(self, path: str | PathLike[str], *, lease: float = LEASE_SECONDS) -> None:
        if fspath(path) in ("", ":memory:"):
            raise ConfigError("An SQLiteStore needs a file's path. To keep a run in memory, give the agent no store.")
        self.path = Path(path).expanduser().absolute()
        PATHS.add(realpath(self.path))
        super().__init__(_SQLiteFile(self.path), 1, lease)


class _SQLiteFile:
    errors: tuple[type[Exception], ...] = (sqlite3.Error, OSError, UnicodeError)
    idle_seconds = 5.0

    def __init__(self, path: Path) -> None:
        self.path, self.name = path, str(path)

    def exists(self) -> bool:
        try:
            self.path.stat()
        except OSError as error:  # any other cause is reported on opening
            return not isinstance(error, FileNotFoundError)
        return True

    def connect(self) -> SQLConnection:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with suppress(FileExistsError):  # opening a file that is there would drop this process's locks on it
            self.path.touch(0o600, exist_ok=False)
        return _SQLiteConnection(self.path)

    def prepare(self, db: SQLConnection) -> None:
        found = self._format(db)
        if not found:
            self.path.chmod(0o600)  # it may have been made empty by someone else; its log takes the same mode
            db.execute("PRAGMA page_size = 2048")  # a commit writes whole pages, and most entries are small
        if found < FORMAT:
            with db.transaction(durable=True):
                migrate(db, self._format(db))  # another process may have come first
                db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
                db.execute(f"PRAGMA user_version = {FORMAT}")
        _enable_wal(db)
        for setting in _SETTINGS:
            db.query(setting)

    def _format(self, db: SQLConnection) -> int:
        """0 for an empty file."""
        [(application, format, tables)] = db.query(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        )
        if application != APPLICATION_ID and (application or format or tables):
            raise StoreError(f"{self.path} is another program's database, not a Ferrule store. Nothing was changed.")
        check_format(format, f"The store {self.path}")
        return int(format)


def _enable_wal(db: SQLConnection) -> None:
    """Switch to write-ahead logging. For this one statement, SQLite does not wait for a lock by itself."""
    deadline = time.monotonic() + _LOCK_SECONDS
    while True:
        try:
            db.query("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


class _SQLiteConnection:
    def __init__(self, path: Path) -> None:
        self._db = sqlite3.connect(path, timeout=_LOCK_SECONDS, isolation_level=None, check_same_thread=False)
        self._db.create_function("epoch", 0, time.time)
        self._path, self._inode = path, path.stat().st_ino
        self._durable: bool | None = None

    def query(self, sql: str, *values: Any) -> list[Any]:
        return self._db.execute(sql, values).fetchall()

    def execute(self, sql: str, *values: Any) -> int:
        return self._db.execute(sql, values).rowcount

    def execute_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        self._db.executemany(sql, rows)

    def transaction(self, durable: bool) -> AbstractContextManager[Any]:
        if durable != self._durable:
            self._db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            self._durable = durable
        self._db.execute("BEGIN IMMEDIATE")
        return self._db  # which commits or rolls back on leaving

    def is_lost(self) -> bool:
        """SQLite would go on writing to a file that has been deleted or replaced."""
        try:
            return self._path.stat().st_ino != self._inode
        except FileNotFoundError:
            return True

    def purge(self) -> None:
        self.query("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        self._db.close()
