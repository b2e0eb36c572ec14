"""The servers that .ci/setup/40-services.sh starts. To use your own, set the same variables."""

import os
from contextlib import contextmanager
from importlib.util import find_spec

from tests.support import need


@contextmanager
def postgres():
    """The address of an empty schema, which is dropped afterwards."""
    server = os.environ.get("FERRULE_TEST_POSTGRES")
    need(server and find_spec("psycopg"), "PostgreSQL (FERRULE_TEST_POSTGRES)")
    from psycopg.conninfo import make_conninfo

    schema = f"test_{os.urandom(6).hex()}"
    sql(server, f"CREATE SCHEMA {schema}")
    try:
        yield make_conninfo(server, options=f"-csearch_path={schema}", application_name=schema)
    finally:
        sql(server, f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = '{schema}'")
        sql(server, f"DROP SCHEMA {schema} CASCADE")


@contextmanager
def pgbouncer():
    """The address of an empty database behind PgBouncer in transaction mode, with one session for all clients."""
    pooler = os.environ.get("FERRULE_TEST_PGBOUNCER")
    need(pooler and find_spec("psycopg"), "PgBouncer (FERRULE_TEST_PGBOUNCER)")
    from psycopg.conninfo import make_conninfo

    database = f"test_{os.urandom(6).hex()}"
    sql(pooler, f"CREATE DATABASE {database}")
    try:
        yield make_conninfo(pooler, dbname=database)
    finally:
        sql(pooler, f"DROP DATABASE {database} WITH (FORCE)")


def temporal():
    address = os.environ.get("FERRULE_TEST_TEMPORAL")
    need(address and find_spec("temporalio"), "Temporal (FERRULE_TEST_TEMPORAL)")
    return address


def sql(location, statement):
    """Run a statement behind the store's back."""
    if str(location).endswith(".db"):
        import sqlite3

        connection = sqlite3.connect(location, isolation_level=None)
    else:
        import psycopg

        connection = psycopg.connect(location, autocommit=True)
    try:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else []
    finally:
        connection.close()
