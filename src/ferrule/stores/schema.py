"""What is on disk: the tables, and an entry as JSON.

Raise `FORMAT` for any change that a released Ferrule would misread, and keep reading the old ones:
tests/stores/format-1.db must always open. `core/format1.py` has what differs in format 1.
"""

from collections.abc import Iterable

import msgspec

from ferrule.core.entries import CHILD_THREAD, Entry
from ferrule.core.errors import StoreError
from ferrule.stores.connection_thread import SQLConnection

FORMAT = 2

# A query must repeat an index's condition and expression word for word, or the database does not use the index.
IS_LISTED = f"length > 0 AND name NOT LIKE '%{CHILD_THREAD}%'"
IS_UNFINISHED = "ending IS NULL AND owner IS NOT NULL"

# A result's JSON begins with its tag and its call's id, in every format. Indexing that text needs no parsing,
# which PostgreSQL refuses for JSON with a NUL in it, and no change to the rows that are there.
_RESULT_START = '{"type":"ToolResult","call_id":'
RESULT_KEY_SIZE = 48
IS_RESULT = f"substr(body, 1, {len(_RESULT_START)}) = '{_RESULT_START}'"
RESULT_KEY = f"(substr(body, {len(_RESULT_START) + 1}, {RESULT_KEY_SIZE}) COLLATE BINARY)"

# In the same way, a prompt's JSON ends with its request's id. The key is no longer than the shortest such ending.
_USER_START = '{"type":"User",'
REQUEST_KEY_SIZE = len(',"request_id":"1"}')
IS_USER = f"substr(body, 1, {len(_USER_START)}) = '{_USER_START}'"
REQUEST_KEY = f"(substr(body, length(body) - {REQUEST_KEY_SIZE - 1}) COLLATE BINARY)"

# An `id` is never used again, so a writer from before a thread's deletion cannot reach its namesake.
# `length` and the columns after it repeat what the entries say, so that a listing need not read them.
_FORMAT_1 = (
    """CREATE TABLE ferrule_threads (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        name TEXT COLLATE BINARY NOT NULL UNIQUE,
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
_FORMAT_2 = (
    "ALTER TABLE ferrule_threads ADD COLUMN owner TEXT",
    "ALTER TABLE ferrule_threads ADD COLUMN inbox TEXT",
    "ALTER TABLE ferrule_threads ADD COLUMN draft TEXT",
    "ALTER TABLE ferrule_threads ADD COLUMN drafts BIGINT NOT NULL DEFAULT 0",
    "CREATE INDEX ferrule_inboxes ON ferrule_threads (id) WHERE inbox IS NOT NULL",
    f"CREATE INDEX ferrule_latest ON ferrule_threads (updated, name) WHERE {IS_LISTED}",
    "CREATE INDEX ferrule_latest_by_owner ON ferrule_threads (owner, updated, name) WHERE owner IS NOT NULL",
    f"CREATE INDEX ferrule_unfinished ON ferrule_threads (owner) WHERE {IS_UNFINISHED}",
    f"CREATE INDEX ferrule_results ON ferrule_entries (thread, {RESULT_KEY}) WHERE {IS_RESULT}",
    f"CREATE INDEX ferrule_requests ON ferrule_entries (thread, {REQUEST_KEY}) WHERE {IS_USER}",
    "CREATE TABLE ferrule_checkpoints (thread BIGINT PRIMARY KEY, body BLOB NOT NULL)",
)
_MIGRATIONS = (_FORMAT_1, _FORMAT_2)

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Entry).decode


class Unstorable(StoreError):
    """The fault is in the value, not in the store, so trying again is of no use."""


def migrate(db: SQLConnection, found: int) -> None:
    """Bring the tables up from the format `found`, which is 0 if there are none. The caller holds the lock."""
    for statements in _MIGRATIONS[found:]:
        for statement in statements:
            db.execute(statement)


def encode(value: object) -> str:
    try:
        return _encode(value).decode()
    except (TypeError, ValueError) as error:
        raise Unstorable(f"This {type(value).__name__} cannot be stored as JSON: {error}") from None


def decode(thread: str, rows: Iterable[tuple[int, int, str]], start: int = 0) -> list[Entry]:
    """A thread's entries from `start` on, from rows of position, format and body."""
    entries: list[Entry] = []
    for expected, (position, format, body) in enumerate(rows, start):
        if format != FORMAT:
            check_format(format, f"The thread {thread!r}")
        if position != expected:
            raise StoreError(f"The thread {thread!r} is damaged: entry {expected} is missing.")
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
