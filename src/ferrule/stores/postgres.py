"""The store for many machines."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from ferrule.core.errors import ConfigError, MissingExtra
from ferrule.stores.connection_thread import SQLConnection
from ferrule.stores.schema import FORMAT, check_format, migrate
from ferrule.stores.sql import LEASE_SECONDS, SQLStore

_SETUP_LOCK = int.from_bytes(b"ferrule")
_MALFORMED = (
    "The store's address is malformed. Write postgresql://USER:PASSWORD@HOST/NAME, "
    "with any @, / or % in the password as %40, %2F or %25."
)
# With libpq's own defaults, a server that has vanished is waited for for hours.
_DEFAULTS = {
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 4,
    "tcp_user_timeout": 30_000,
}
# Nothing may outlast a transaction: behind a pooler, the server's session then passes to another client.
_BEGIN = (
    "BEGIN ISOLATION LEVEL READ COMMITTED; "
    "SET LOCAL idle_in_transaction_session_timeout = '10s'; "  # a frozen writer must not keep its thread's row locked
    "SET LOCAL lock_timeout = '30s'; "
    "SELECT set_config('application_name', 'ferrule', true) WHERE current_setting('application_name') = ''; "
    "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'"
)
_FROM_SQLITE = {
    "%": "%%",
    "?": "%s",
    "epoch()": "date_part('epoch', clock_timestamp())",
    "INTEGER PRIMARY KEY AUTOINCREMENT": "BIGSERIAL PRIMARY KEY",
    "COLLATE BINARY": 'COLLATE "C"',
    "BLOB": "BYTEA",
}


class PostgresStore(SQLStore):
    """Threads in the tables `ferrule_*`, which it makes on first use in the connection's current schema.

    `lease` is how many seconds a thread stays reserved for a run that froze, or died on another machine.
    It opens up to `connections` connections, as they are needed.
    """

    def __init__(self, dsn: str, *, lease: float = LEASE_SECONDS, connections: int = 4) -> None:
        if not isinstance(connections, int) or connections < 1:
            raise ConfigError(f"A PostgresStore needs at least one connection, not {connections!r}.")
        super().__init__(_PostgresServer(dsn), connections, lease)


class _PostgresServer:
    idle_seconds = 60.0

    def __init__(self, dsn: str) -> None:
        try:
            import psycopg
        except ImportError:
            raise MissingExtra("PostgresStore", "postgres") from None
        try:
            given = psycopg.conninfo.conninfo_to_dict(dsn)
        except psycopg.Error:  # its message quotes the address, password and all
            raise ConfigError(_MALFORMED) from None
        host = ":".join(str(given[key]) for key in ("host", "port") if key in given)
        self.name = f"postgresql://{host}/{given.get('dbname', '')}"
        if "://" in dsn and "@" in self.name:  # part of the password was taken for the host or the name
            raise ConfigError(_MALFORMED)
        self._options: dict[str, Any] = {**_DEFAULTS, **given, "client_encoding": "utf8"}
        self.errors: tuple[type[Exception], ...] = (psycopg.Error, UnicodeError)

    def exists(self) -> bool:
        return True

    def connect(self) -> SQLConnection:
        import psycopg

        # A prepared statement belongs to the session too.
        return _PostgresConnection(psycopg.connect(autocommit=True, prepare_threshold=None, **self._options))

    def prepare(self, db: SQLConnection) -> None:
        if self._format(db) == FORMAT:
            return
        with db.transaction(durable=True):
            db.execute("SELECT pg_advisory_xact_lock(?)", _SETUP_LOCK)
            found = self._format(db)  # another process may have come first
            migrate(db, found)
            if found:
                db.execute("UPDATE ferrule_format SET format = ?", FORMAT)
            else:
                db.execute(f"CREATE TABLE ferrule_format AS SELECT {FORMAT} AS format")

    def _format(self, db: SQLConnection) -> int:
        """0 if there are no tables yet."""
        # Not `to_regclass`, whose cache may not yet know of a table made while this connection waited for the lock.
        sql = "SELECT 1 FROM pg_tables WHERE tablename = 'ferrule_format' AND schemaname = ANY (current_schemas(false))"
        if not db.query(sql):
            return 0
        [(found,)] = db.query("SELECT max(format) FROM ferrule_format")
        check_format(found, f"The store {self.name}")
        return int(found)


class _PostgresConnection:
    def __init__(self, db: Any) -> None:
        self._db = db
        self._in_transaction = False

    def query(self, sql: str, *values: Any) -> list[Any]:
        if not self._in_transaction:
            with self.transaction(durable=False):  # for its settings
                return self.query(sql, *values)
        # As text, a server may round a time, which would then not find its own row when paging.
        return self._db.execute(_translate(sql), values, binary=True).fetchall()  # type: ignore[no-any-return]

    def execute(self, sql: str, *values: Any) -> int:
        return self._db.execute(_translate(sql), values).rowcount  # type: ignore[no-any-return]

    def execute_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        self._db.cursor().executemany(_translate(sql), rows)

    @contextmanager
    def transaction(self, durable: bool) -> Iterator[None]:
        """Always durable: a failover must not take back a claim that another machine has seen."""
        self._in_transaction = True
        try:
            self._db.execute(_BEGIN)
            yield
            self._db.commit()
        except BaseException:
            if not self.is_lost():
                self._db.rollback()
            raise
        finally:
            self._in_transaction = False

    def is_lost(self) -> bool:
        return bool(self._db.closed)

    def purge(self) -> None:
        """That is the work of the server's vacuum."""

    def close(self) -> None:
        self._db.close()


@lru_cache(256)
def _translate(sql: str) -> str:
    for sqlite, postgres in _FROM_SQLITE.items():
        sql = sql.replace(sqlite, postgres)
    return sql
