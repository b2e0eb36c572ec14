"""Threads that the first release left paused, interrupted or finished, with children, open whole and go on."""

import gzip
import json
from contextlib import ExitStack
from pathlib import Path

import pytest

from ferrule import report
from ferrule.errors import StoreError
from ferrule.messages import ToolResult
from ferrule.stores import open_store
from tests.stores import processes, scenario
from tests.stores.services import sql

OLD = json.loads(gzip.decompress(Path(__file__).with_name("format-1-threads.json.gz").read_bytes()))
ROOTS = [name for _, name, *_ in OLD["threads"] if "~>" not in name]
# The first release's own statements.
TABLES = [
    """CREATE TABLE ferrule_threads (id {id}, name {name} NOT NULL UNIQUE, fence BIGINT NOT NULL DEFAULT 0, holder TEXT,
    expires DOUBLE PRECISION NOT NULL DEFAULT 0, note TEXT, length INTEGER NOT NULL DEFAULT 0, ending TEXT, prompt TEXT,
    created DOUBLE PRECISION, updated DOUBLE PRECISION)""",
    """CREATE TABLE ferrule_entries (thread BIGINT NOT NULL, position INTEGER NOT NULL, format SMALLINT NOT NULL,
    body TEXT NOT NULL, PRIMARY KEY (thread, position))""",
]


def values(rows):
    def literal(value):
        return (
            "NULL" if value is None else "'" + value.replace("'", "''") + "'" if isinstance(value, str) else repr(value)
        )

    return ", ".join(f"({', '.join(map(literal, row))})" for row in rows)


@pytest.fixture
def store(location):
    if location.endswith(".db"):
        kinds = {"id": "INTEGER PRIMARY KEY AUTOINCREMENT", "name": "TEXT"}
        marks = [f"PRAGMA application_id = {int.from_bytes(b'Frrl')}", "PRAGMA user_version = 1"]
    else:
        kinds = {"id": "BIGSERIAL PRIMARY KEY", "name": 'TEXT COLLATE "C"'}
        marks = ["CREATE TABLE ferrule_format AS SELECT 1 AS format", "SELECT setval('ferrule_threads_id_seq', 9999)"]
    for statement in [*(table.format(**kinds) for table in TABLES), *marks]:
        sql(location, statement)
    columns = "id, name, length, ending, prompt, created, updated"
    sql(location, f"INSERT INTO ferrule_threads ({columns}) VALUES {values(OLD['threads'])}")
    sql(location, f"INSERT INTO ferrule_entries VALUES {values(OLD['entries'])}")
    return open_store(location)


async def test_a_finished_thread_is_whole(store, tmp_path):
    thread, requests, export = OLD["finished"].values()
    assert await store.export(thread) == export | {"format": 2}
    reply = await scenario.build(store, tmp_path / "ledger").resume(thread)
    assert (reply.text, reply.usage.requests) == ("All settled.", requests)
    assert "tax done" in await report.page(store, thread)


async def test_wherever_it_stopped_it_goes_on_and_repeats_no_write(store, location, tmp_path):
    ledger = tmp_path / "ledger"
    for thread, what in OLD["effects"]:
        scenario.log(ledger, "did", thread, what)
    assert {info.status for info in await store.threads()} == {"interrupted", "paused", "done"}
    for thread in ROOTS:
        first = await scenario.finish(scenario.build(store, ledger), thread)
        again = await scenario.build(store, ledger).resume(thread)
        assert again.entries == first.entries, "it reads back as it was in memory"
    assert await scenario.audit(store, ledger, ROOTS) >= len(scenario.WRITES)
    rows = sql(location, "SELECT * FROM ferrule_entries WHERE format = 1")
    assert sorted(map(list, rows)) == sorted(OLD["entries"])


async def test_its_results_can_be_looked_up_and_its_threads_have_no_owner(store):
    thread = OLD["finished"]["thread"]
    results = [entry for entry in await store.read(thread) if isinstance(entry, ToolResult)]
    assert results and [await store.result(thread, result.call_id) for result in results] == results
    assert {info.thread: info.owner for info in await store.threads()} == dict.fromkeys(ROOTS)


async def test_a_migration_that_fails_part_way_changes_nothing(store, location):
    sql(location, "CREATE TABLE ferrule_checkpoints (in_the_way TEXT)")
    before = sql(location, "SELECT * FROM ferrule_threads")
    with pytest.raises(StoreError, match="ferrule_checkpoints"):
        await store.threads()
    assert sql(location, "SELECT * FROM ferrule_threads") == before
    sql(location, "DROP TABLE ferrule_checkpoints")
    assert len(await store.threads()) == len(ROOTS)


@pytest.mark.slow
def test_eight_processes_can_migrate_it_at_once(store, location):
    with ExitStack() as stack:
        racers = [stack.enter_context(processes.start(processes.create, location, f"new{n}")) for n in range(8)]
        assert processes.race(racers) == ["Hello."] * 8
    rows = sql(location, "SELECT * FROM ferrule_entries WHERE format = 1")
    assert sorted(map(list, rows)) == sorted(OLD["entries"])
