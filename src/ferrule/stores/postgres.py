"""The store for many machines."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

from ferrule.core.errors import ConfigError, MissingExtra
from ferrule.stores.connection_thread import Connection
from ferrule.stores.schema import FORMAT, TABLES, check_format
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
    "fallback_application_name": "ferrule",
}
_SETTINGS = (
    "SET default_transaction_isolation = 'read committed'",
    "SET idle_in_transaction_session_timeout = '10s'",  # a frozen writer must not keep its thread's row locked
    "SET lock_timeout = '30s'",
    "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'",
)


class PostgresStore(SQLStore):
    """Threads in the tables `ferrule_*`, which it makes on first use in the connection's current schema.

    `lease` is how many seconds a thread stays reserved for a run that froze, or died on another machine.
    It opens up to `connections` connections, as they are needed.
    """

    def __init__(self, dsn: str, *, lease: float = LEASE_SECONDS, connections: int = 4) -> None:
        if not isinstance(connections, int) or connections < 1:
            raise ConfigError(f"A PostgresStore needs at least one connection, not {connections!r}.")
        super().__init__(_Server(dsn), connections, lease)


class _Server:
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

    def connect(self) -> Connection:
        import psycopg

        return _Connection(psycopg.connect(autocommit=True, **self._options))

    def prepare(self, db: Connection) -> None:
        db.change("; ".join(_SETTINGS))
        if _is_new(db):
            with db.transaction(durable=True):
                db.rows("SELECT pg_advisory_xact_lock(?)", _SETUP_LOCK)
                if _is_new(db):
                    for table in TABLES:
                        db.change(table.format(id="BIGSERIAL PRIMARY KEY", name='TEXT COLLATE "C"'))
                    db.change(f"CREATE TABLE ferrule_format AS SELECT {FORMAT} AS format")
        check_format(db.rows("SELECT max(format) FROM ferrule_format")[0][0], f"The store {self.name}")


def _is_new(db: Connection) -> bool:
    # Not `to_regclass`, whose cache may not yet know of a table made while this connection waited for the lock.
    sql = "SELECT 1 FROM pg_tables WHERE tablename = 'ferrule_format' AND schemaname = ANY (current_schemas(false))"
    return not db.rows(sql)


class _Connection:
    def __init__(self, db: Any) -> None:
        self._db = db

    def rows(self, sql: str, *values: Any) -> list[Any]:
        return self._db.execute(_translate(sql), values).fetchall()  # type: ignore[no-any-return]

    def change(self, sql: str, *values: Any) -> int:
        return self._db.execute(_translate(sql), values).rowcount  # type: ignore[no-any-return]

    def change_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        self._db.cursor().executemany(_translate(sql), rows)

    def transaction(self, durable: bool) -> AbstractContextManager[Any]:
        """Always durable: a failover must not take back a claim that another machine has seen."""
        return self._db.transaction()  # type: ignore[no-any-return]

    def is_lost(self) -> bool:
        return bool(self._db.closed)

    def purge(self) -> None:
        """That is the work of the server's vacuum."""

    def close(self) -> None:
        self._db.close()


@cache
def _translate(sql: str) -> str:
    return sql.replace("?", "%s").replace("epoch()", "date_part('epoch', clock_timestamp())")
