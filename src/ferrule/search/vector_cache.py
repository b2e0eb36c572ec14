"""The file of cached vectors, which processes share. It holds checksums of the texts, not the texts."""

from __future__ import annotations

import hashlib
import math
import sqlite3
from array import array
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from ferrule._runtime.logs import log

_SAME_MODEL = 0.05  # the distance between two vectors of one text, allowing for batching and hardware
_TABLES = """
CREATE TABLE IF NOT EXISTS models (id INTEGER PRIMARY KEY, name BLOB NOT NULL, probe BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS vectors (model INTEGER, text BLOB, vector BLOB NOT NULL, PRIMARY KEY (model, text));
"""


class VectorFile:
    """One model's part of the file. If the file cannot be used, that is logged and nothing is cached.

    A name may come to mean another model: llama.cpp serves whichever it loaded, under any name. So a model is known
    by its name together with `probe`, its vector for a fixed text.
    """

    def __init__(self, path: Path, name: str, probe: array[float]) -> None:
        self._path, self._name, self._probe = path, _checksum(name), probe
        self._usable = True

    def read(self, texts: Sequence[str]) -> dict[str, array[float]]:
        found = {}
        with self._tolerant(), self._open() as (database, model):
            for text in texts:
                row = database.execute(
                    "SELECT vector FROM vectors WHERE model = ? AND text = ?", (model, _checksum(text))
                ).fetchone()
                if row and self._fits(row[0]):
                    found[text] = array("f", row[0])
        return found

    def write(self, vectors: Mapping[str, array[float]]) -> None:
        if self._usable:
            with self._tolerant(), self._open() as (database, model):
                rows = [(model, _checksum(text), vector.tobytes()) for text, vector in vectors.items()]
                database.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?, ?)", rows)

    @contextmanager
    def _open(self) -> Iterator[tuple[sqlite3.Connection, int | None]]:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(self._path, timeout=30)) as database, database:
            database.executescript(_TABLES)
            database.execute("BEGIN IMMEDIATE")
            yield database, self._model(database)

    def _model(self, database: sqlite3.Connection) -> int | None:
        for model, probe in database.execute("SELECT id, probe FROM models WHERE name = ?", (self._name,)).fetchall():
            if self._fits(probe) and math.dist(array("f", probe), self._probe) < _SAME_MODEL:
                return int(model)
        row = self._name, self._probe.tobytes()
        return database.execute("INSERT INTO models (name, probe) VALUES (?, ?)", row).lastrowid

    def _fits(self, vector: bytes) -> bool:
        return len(vector) == len(self._probe) * self._probe.itemsize

    @contextmanager
    def _tolerant(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            self._usable = False
            log.warning("Vectors are not cached, since %s cannot be used: %s", self._path, error)


def _checksum(text: str) -> bytes:
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).digest()
