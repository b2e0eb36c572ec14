"""Where journals are kept, so that a run outlives its process."""

import re
from os import PathLike

from ferrule.core.errors import ConfigError
from ferrule.stores.postgres import PostgresStore
from ferrule.stores.sql import SQLStore, ThreadInfo
from ferrule.stores.sqlite import SQLiteStore

__all__ = ["PostgresStore", "SQLStore", "SQLiteStore", "ThreadInfo", "open_store"]

_DSN = re.compile(r"postgres(ql)?://|(.* )?(host|hostaddr|dbname|user|password|service) ?=")


def open_store(location: str | PathLike[str]) -> SQLStore:
    """The store at a PostgreSQL address, or else in the SQLite file at a path."""
    if isinstance(location, str):
        if _DSN.match(location):
            return PostgresStore(location)
        if "://" in location:
            scheme = location.partition("://")[0]  # the rest may hold a password
            raise ConfigError(f"A store is a file's path or a postgresql:// address, not a {scheme}:// one.")
    return SQLiteStore(location)
