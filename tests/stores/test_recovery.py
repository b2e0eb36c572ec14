"""A store that stalls, or cannot start a thread, works again as soon as the cause has gone."""

import asyncio
import sqlite3
import threading
from contextlib import closing, contextmanager

import pytest

from ferrule.errors import StoreError
from ferrule.stores import SQLiteStore, claim, connection_thread, leases, sqlite
from tests.stores.services import sql
from tests.stores.test_contract import A, B, write


@contextmanager
def locked(location):
    if location.endswith(".db"):
        connection, lock = sqlite3.connect(location, isolation_level=None), "BEGIN IMMEDIATE"
    else:
        import psycopg

        connection, lock = psycopg.connect(location), "LOCK ferrule_threads"
    with closing(connection):
        connection.execute(lock)
        yield


async def give_up(job):
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(job, 0.05)


async def until_no_thread_is_held(location):
    async with asyncio.timeout(20):
        while sql(location, "SELECT 1 FROM ferrule_threads WHERE holder IS NOT NULL"):
            await asyncio.sleep(0.02)


@pytest.mark.parametrize("name", ["ferrule-store", "ferrule-leases"])
async def test_a_background_thread_that_cannot_start_fails_one_job_only(store, monkeypatch, name):
    start = threading.Thread.start

    def refuse(thread):
        if thread.name == name:
            raise RuntimeError("can't start new thread")
        start(thread)

    with monkeypatch.context() as patch:
        patch.setattr(claim, "renewer", type(leases.renewer)())  # one that is not running yet
        patch.setattr(threading.Thread, "start", refuse)
        with pytest.raises(StoreError, match="can't start new thread"):
            await write(store, "t", A)
        patch.setattr(threading.Thread, "start", start)
        await write(store, "t", B)
    assert await store.read("t") == [B]


async def test_jobs_given_up_in_a_stall_leave_no_thread_claimed(store, location):
    await write(store, "idle", A)
    held = await store.claim("t")
    with locked(location):
        await give_up(store.claim("idle"))
        await give_up(held.append(0, [A], durable=True))
        await give_up(held.release())
        await give_up(store.claim("t"))
    await write(store, "t", B)
    await write(store, "idle", B)
    assert (await store.read("t"), await store.read("idle")) == ([A, B], [A, B])
    await until_no_thread_is_held(location)


async def test_a_release_that_timed_out_is_made_once_the_store_is_back(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "_LOCK_SECONDS", 0.1)
    monkeypatch.setattr(connection_thread, "_STALL_SECONDS", 0.05)
    location = str(tmp_path / "threads.db")
    store = SQLiteStore(location, lease=3600)
    claims = [await store.claim(thread) for thread in "ab"]
    with locked(location):
        await asyncio.gather(*(held.release() for held in claims))
        del claims
    await until_no_thread_is_held(location)
