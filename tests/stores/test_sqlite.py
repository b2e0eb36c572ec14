import asyncio
import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from ferrule import Agent, Limits
from ferrule.core.entries import Finished
from ferrule.errors import ConfigError, StoreError
from ferrule.stores import SQLiteStore, open_store
from ferrule.testing import ScriptedModel, call
from tests.stores import processes
from tests.stores.services import sql


@pytest.fixture
def path(tmp_path):
    return tmp_path / "threads.db"


def greet(store, text="Hello."):
    return Agent("a", config=ScriptedModel("Hi."), store=store).ask(text, thread="t")


def written(path):
    """Leave a store as a process that has exited does."""
    with processes.start(processes.create, path, "t") as process:
        assert process.communicate("\n")[0] == "ready\nHello.\n"


@pytest.mark.skipif(os.name != "posix", reason="needs file modes")
@pytest.mark.parametrize("made_empty", [False, True])
async def test_the_files_are_private(path, made_empty):
    if made_empty:
        path.touch()
        path.chmod(0o644)
    await greet(store := SQLiteStore(path))
    assert [file.stat().st_mode & 0o777 for file in store.path.parent.iterdir()] == [0o600] * 3


async def test_only_writing_makes_the_file_and_its_folder(tmp_path):
    store = open_store(tmp_path / "new" / "threads.db")
    assert [await store.threads(), await store.read("t"), await store.note("t")] == [[], [], {}]
    assert not (await store.delete("t") or store.exists() or os.listdir(tmp_path))
    await greet(store)
    assert store.exists()


async def test_after_an_exit_the_file_alone_is_the_store(path, tmp_path):
    written(path)
    assert os.listdir(tmp_path) == ["threads.db"]
    assert (await SQLiteStore(shutil.copy(path, tmp_path / "copy")).info("t")).status == "done"


@pytest.mark.parametrize(
    ("kind", "message"), [("newer", "newer Ferrule"), ("foreign", "another program's"), ("text", "not a database")]
)
async def test_a_file_that_is_not_ours_to_write_is_refused_untouched(path, kind, message):
    if kind == "newer":
        written(path)
        sql(path, "PRAGMA user_version = 3")
    elif kind == "foreign":
        sql(path, "CREATE TABLE customers (name)")
    else:
        path.write_text("Dear diary,\n" * 20)
    before = path.read_bytes(), path.stat().st_mode, os.listdir(path.parent)
    for use in (greet, SQLiteStore.threads):
        with pytest.raises(StoreError, match=message):
            await use(SQLiteStore(path))
    assert (path.read_bytes(), path.stat().st_mode, os.listdir(path.parent)) == before


async def test_a_path_that_cannot_be_a_file_is_named(path):
    path.touch()
    for bad in (path.parent, path / "inside.db"):
        with pytest.raises(StoreError, match=bad.name):
            await greet(SQLiteStore(bad))


@pytest.mark.parametrize("location", ["", ":memory:", "mysql://user:secret@host/db", "sqlite:///threads.db"])
def test_a_location_that_would_not_be_what_it_seems_is_refused(location):
    with pytest.raises(ConfigError) as caught:
        open_store(location)
    assert "secret" not in str(caught.value)


async def test_waiting_for_a_lock_does_not_block_the_event_loop(path):
    await greet(store := SQLiteStore(path))
    with closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        run = asyncio.create_task(greet(store))
        assert not (await asyncio.wait([run], timeout=0.1))[0]
    assert (await run).text == "Hi."


@pytest.mark.skipif(os.name != "posix", reason="deletes an open file")
async def test_nothing_is_written_to_a_file_that_has_been_deleted(path):
    claim = await (store := SQLiteStore(path)).claim("old")
    path.unlink()
    await greet(store)
    assert sql(path, "SELECT name FROM ferrule_threads") == [("t",)]
    with pytest.raises(StoreError, match="deleted"):
        await claim.append(0, [Finished("done")], durable=True)


async def test_a_deleted_threads_text_is_gone_from_the_disk(path):
    await greet(store := SQLiteStore(path), "My secret is swordfish.")
    await store.delete("t")
    assert not any(b"swordfish" in file.read_bytes() for file in path.parent.iterdir())


async def test_disk_grows_in_line_with_the_steps(tmp_path):
    async def size(steps):
        model = ScriptedModel(*[call("fetch")] * steps, "Done.", context_window=10**7)
        store = SQLiteStore(tmp_path / f"{steps}.db")
        agent = Agent("a", config=model, store=store, limits=Limits(steps=None))
        agent.tool(lambda: "x" * 2000, name="fetch")
        await agent.ask("Go.")
        return sql(store.path, "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")[0][0]

    small, large = await size(50), await size(200)
    assert large < 4 * small and large < 200 * 4500
