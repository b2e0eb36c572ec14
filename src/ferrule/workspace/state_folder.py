"""What a workspace remembers, in a folder of its own that only the user can read."""

import fcntl
import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from time import time

from ferrule.core.errors import StoreError

KEEP_DAYS = 30
MAX_READS = 20_000
# In a file apart from the history, so that reading never waits for a snapshot.
_READS = "CREATE TABLE IF NOT EXISTS reads (thread TEXT, name BLOB, content BLOB, UNIQUE (thread, name));"


class StateFolder:
    """Threads and processes share it, so every use opens it anew."""

    def __init__(self, home: Path, root: str) -> None:
        self.folder = home / sha256(os.fsencode(root)).hexdigest()[:32]

    def file(self, name: str) -> Path:
        try:
            if not self.folder.is_dir():
                self.folder.parent.mkdir(0o700, parents=True, exist_ok=True)
                self._forget_idle_workspaces()
                self.folder.mkdir(0o700, exist_ok=True)
        except OSError as error:
            raise self._unusable(error) from None
        return self.folder / name

    @contextmanager
    def database(self, name: str, schema: str) -> Iterator[sqlite3.Connection]:
        """One transaction, unless the caller commits sooner."""
        try:
            with closing(sqlite3.connect(self.file(f"{name}.db"), timeout=60)) as database, database:
                if not database.execute("PRAGMA schema_version").fetchone()[0]:
                    database.execute("PRAGMA auto_vacuum = FULL")
                database.executescript(schema)
                yield database
        except sqlite3.Error as error:
            raise self._unusable(error) from None

    @contextmanager
    def lock(self, name: str, *, wait: bool = True) -> Iterator[None]:
        """Shut out other threads and processes. Without `wait`, a lock that is held raises `BlockingIOError`."""
        with open(self.file(f"{name}.lock"), "wb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            yield

    def is_locked(self, name: str) -> bool:
        with open(self.file(f"{name}.lock"), "wb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def record_read(self, thread: str, name: str, content: bytes) -> None:
        """Remember what a conversation last saw of a file."""
        with self.database("reads", _READS) as database:
            row = database.execute("REPLACE INTO reads VALUES (?, ?, ?)", (thread, os.fsencode(name), content))
            database.execute("DELETE FROM reads WHERE rowid <= ? - ?", (row.lastrowid, MAX_READS))

    def last_read(self, thread: str, name: str) -> bytes | None:
        with self.database("reads", _READS) as database:
            query = "SELECT content FROM reads WHERE thread = ? AND name = ?"
            row = database.execute(query, (thread, os.fsencode(name))).fetchone()
        return row[0] if row else None

    def _forget_idle_workspaces(self) -> None:
        for folder in self.folder.parent.iterdir():
            with suppress(OSError):
                if folder.stat().st_mtime < time() - KEEP_DAYS * 86400:  # each transaction's journal touches it
                    shutil.rmtree(folder)

    def _unusable(self, error: Exception) -> StoreError:
        return StoreError(
            f"The undo data in {self.folder} cannot be used: {error}. "
            "Delete that folder if it is damaged, or set XDG_STATE_HOME to a folder that can be written."
        )
