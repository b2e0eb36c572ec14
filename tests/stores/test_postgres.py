import asyncio
import socket

import pytest

from ferrule import Agent
from ferrule.errors import ConfigError, StoreError
from ferrule.stores import PostgresStore, connection_thread
from ferrule.testing import ScriptedModel, call
from tests.stores.services import pgbouncer, postgres, sql

pytest.importorskip("psycopg")
pytestmark = pytest.mark.slow

DISCONNECT = (
    "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
    "WHERE application_name = current_setting('application_name') AND pid <> pg_backend_pid()"
)


@pytest.fixture
def dsn():
    with postgres() as dsn:
        yield dsn


def payer(store, paid, during_first):
    agent = Agent("a", config=ScriptedModel(call("pay", number=1), call("pay", number=2), "Done."), store=store)

    @agent.tool
    def pay(number: int):
        paid.append(number)
        if number == 1:
            during_first()

    return agent


async def test_a_dropped_connection_is_made_again(dsn):
    paid = []
    reply = await payer(PostgresStore(dsn), paid, lambda: paid.append(sql(dsn, DISCONNECT))).ask("Go.")
    assert (reply.text, paid) == ("Done.", [1, [(True,)], 2])


async def test_a_server_that_stays_away_stops_the_run_before_any_further_effect(dsn):
    role = sql(dsn, "SELECT current_schema()")[0][0]
    sql(dsn, f"CREATE ROLE {role} LOGIN PASSWORD 'test'; GRANT ALL ON SCHEMA {role} TO {role}")
    try:
        paid, store = [], PostgresStore(f"{dsn} user={role} password=test")
        agent = payer(store, paid, lambda: (sql(dsn, f"ALTER ROLE {role} NOLOGIN"), sql(dsn, DISCONNECT)))
        with pytest.raises(StoreError, match=r"The store postgresql://.* failed: "):
            await agent.ask("Go.", thread="t")
        assert paid == [1]
        sql(dsn, f"ALTER ROLE {role} LOGIN")
        reply = await agent.resume("t")
        assert (reply.messages[2].status, reply.text, paid) == ("ok", "Done.", [1, 2])
    finally:
        sql(dsn, f"DROP OWNED BY {role}; DROP ROLE {role}")


async def test_a_newer_store_is_refused_untouched(dsn):
    await PostgresStore(dsn).threads()
    sql(dsn, "UPDATE ferrule_format SET format = 3")
    with pytest.raises(StoreError, match="newer Ferrule"):
        await PostgresStore(dsn).claim("t")
    assert sql(dsn, "SELECT * FROM ferrule_threads") == []


async def test_commits_wait_for_the_disk_whatever_the_server_prefers(dsn):
    [(schema,)] = sql(dsn, "SELECT current_schema()")
    store = PostgresStore(f"{dsn} options='-csynchronous_commit=off -csearch_path={schema}'")
    assert await store._select("", "SHOW synchronous_commit", ()) == [("on",)]


@pytest.mark.parametrize("password", ["swordfish", "sword%20fish"])
async def test_no_message_shows_the_password(password):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        store = PostgresStore(f"postgresql://me:{password}@127.0.0.1:{closed.getsockname()[1]}/db")
        with pytest.raises(StoreError, match=r"127\.0\.0\.1") as caught:
            await store.read("t")
    assert "fish" not in f"{caught.value} {store!r}"


@pytest.mark.parametrize("password", ["sword%fish", "sword@fish", "sword/fish", "fish/sword"])
def test_a_password_that_is_not_escaped_is_refused_unshown(password):
    with pytest.raises(ConfigError, match="malformed") as caught:
        PostgresStore(f"postgresql://me:{password}@127.0.0.1/db")
    assert "fish" not in str(caught.value)


async def test_the_runs_that_wait_for_a_silent_server_fail_together(monkeypatch):
    monkeypatch.setattr(connection_thread, "_STALL_SECONDS", 1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        store = PostgresStore(f"host=127.0.0.1 port={silent.getsockname()[1]} connect_timeout=2", connections=1)
        errors = await asyncio.gather(*(store.claim(str(run)) for run in range(200)), return_exceptions=True)
    assert all(isinstance(error, StoreError) and "timeout" in str(error) for error in errors)


async def test_behind_a_pooler_runs_work_and_leave_nothing_in_the_session():
    session = "SELECT name, setting FROM pg_settings UNION ALL SELECT name, statement FROM pg_prepared_statements"
    with pgbouncer() as dsn:
        before = sql(dsn, session)
        paid, stores = [], [PostgresStore(dsn) for _ in range(3)]
        runs = [payer(stores[run % 3], paid, lambda: None).ask("Go.", thread=str(run)) for run in range(12)]
        assert [reply.text for reply in await asyncio.gather(*runs)] == ["Done."] * 12
        assert sorted(paid) == [1] * 12 + [2] * 12
        assert [info.status for info in await stores[0].threads()] == ["done"] * 12
        assert await stores[0]._select("", "SHOW lock_timeout", ()) == [("30s",)]
        assert sql(dsn, session) == before


async def test_paging_is_exact_on_a_server_that_rounds_floats(dsn):
    [(schema,)] = sql(dsn, "SELECT current_schema()")
    store = PostgresStore(f"{dsn} options='-cextra_float_digits=-5 -csearch_path={schema}'")
    for thread in "abc":
        await Agent("a", config=ScriptedModel("Hi."), store=store).ask("Go.", thread=thread)
    threads = await store.threads()
    assert await store.threads(before=threads[0].updated) == threads[1:]
