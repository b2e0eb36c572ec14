"""What is on disk: the tables, and an entry as JSON.

Raise `FORMAT` for any change that a released Ferrule would misread, and keep reading the old ones:
tests/stores/format-1.db must always open. `core/format1.py` has what differs in format 1.
"""

from collections.abc import Iterable

import msgspec

from ferrule.core.entries import Entry
from ferrule.core.errors import StoreError

FORMAT = 2

# An `id` is never used again, so a writer from before a thread's deletion cannot reach its namesake.
# `length` and the columns after it repeat what the entries say, so that a listing need not read them.
TABLES = (
    """CREATE TABLE ferrule_threads (
        id {id},
        name {name} NOT NULL UNIQUE,
        fence BIGINT NOT NULL DEFAULT 0,
        holder TEXT,
        expires DOUBLE PRECISION NOT NULL DEFAULT 0,
        note TEXT,
        length INTEGER NOT NULL DEFAULT 0,
        ending TEXT,
        prompt TEXT,
        created DOUBLE PRECISION,
        updated DOUBLE PRECISION
    )""",
    """CREATE TABLE ferrule_entries (
        thread BIGINT NOT NULL,
        position INTEGER NOT NULL,
        format SMALLINT NOT NULL,
        body TEXT NOT NULL,
        PRIMARY KEY (thread, position)
    )""",
)

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Entry).decode


class Unstorable(StoreError):
    """The fault is in the value, not in the store, so trying again is of no use."""


def encode(value: object) -> str:
    try:
        return _encode(value).decode()
    except (TypeError, ValueError) as error:
        raise Unstorable(f"This {type(value).__name__} cannot be stored as JSON: {error}") from None


def decode(thread: str, rows: Iterable[tuple[int, int, str]]) -> list[Entry]:
    """A thread's entries, from rows of position, format and body."""
    entries: list[Entry] = []
    for position, format, body in rows:
        if format != FORMAT:
            check_format(format, f"The thread {thread!r}")
        if position != len(entries):
            raise StoreError(f"The thread {thread!r} is damaged: entry {len(entries)} is missing.")
        try:
            entries.append(_decode(body))
        except ValueError as error:
            raise StoreError(f"The thread {thread!r} is damaged: entry {position} is unreadable: {error}") from None
    return entries


def check_format(found: int, what: str) -> None:
    if found > FORMAT:
        raise StoreError(
            f"{what} was written by a newer Ferrule, in format {found}; this one reads format {FORMAT}. "
            "Nothing was changed. Upgrade Ferrule to use it."
        )
