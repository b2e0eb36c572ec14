"""No tool reaches a store's threads, through any of its files."""

import asyncio
import os
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress

import pytest

from ferrule import Agent, ToolError
from ferrule.stores import SQLiteStore
from ferrule.testing import ScriptedModel
from tests.workspace.support import Desk, soon

SAY = """import sys
from ferrule import Agent
from ferrule.stores import SQLiteStore
from ferrule.testing import ScriptedModel
Agent("a", config=ScriptedModel("Noted."), store=SQLiteStore(sys.argv[1])).ask_sync("PIN7731", thread=sys.argv[2])
"""


def say_in_another_process(path, thread):
    subprocess.run([sys.executable, "-c", SAY, path, thread], check=True)


@pytest.mark.parametrize("place", ["project", "project/deep/er", "granted"])
async def test_a_command_cannot_read_an_open_store(boxed, tmp_path, place):
    (tmp_path / "granted").mkdir()
    store = SQLiteStore(tmp_path / place / "threads.db")
    await Agent("a", config=ScriptedModel("Noted."), store=store).ask("PIN7731", thread="ann")
    desk = Desk(boxed.root, read=[tmp_path / "granted"])
    result = await desk.acall("run_command", command=f"grep -rao 'PIN[0-9]*' {tmp_path}; rm {store.path}*")
    assert "PIN" not in result and "Files" not in result and await store.read("ann")


@pytest.mark.parametrize("kind", ["not made yet", "closed", "another process's"])
async def test_nor_files_that_appear_while_it_runs(boxed, root, kind):
    path = root / "threads"
    if kind != "not made yet":
        say_in_another_process(path, "ann")
    if kind != "another process's":
        SQLiteStore(path)
    watch = "touch started; until test -e done; do cat threads*; done | grep -ao 'PIN[0-9]*' | head -1"
    task = asyncio.create_task(boxed.acall("run_command", command=watch))
    assert await asyncio.to_thread(soon, (root / "started").exists)
    for thread in ("bo", "cy"):  # each opens the store and closes it again
        say_in_another_process(path, thread)
    (root / "done").touch()
    assert await task == "(no output)\nFiles: done (created), started (created).\nExit code 0."
    assert sorted(os.listdir(root)) == ["done", "started", "threads"]
    assert await SQLiteStore(path).read("cy")


@pytest.mark.parametrize("suffix", ["", "-wal", "-shm", "-journal"])
def test_the_file_tools_keep_off_another_processs_store(desk, suffix):
    say_in_another_process(desk.root / "threads.db", "ann")
    name = f"threads.db{suffix}"
    if suffix:
        desk.put({name: "PIN7731"})
    (desk.root / "link").symlink_to(name)
    for path in (name, "link"):
        assert "own data" in desk.refusal("read_file", path=path)
        assert "own data" in desk.refusal("write_file", path=path, content="")
    assert "No matches" in desk.call("search_files", pattern="PIN")


def test_another_programs_database_is_an_ordinary_file(boxed):
    script = "import sqlite3; sqlite3.connect('app.db').execute('CREATE TABLE {} (a)')"
    for table, kind in (("one", "created"), ("two", "changed")):
        assert f"app.db ({kind})" in boxed.run(f'{sys.executable} -c "{script.format(table)}"')


def is_locked(database):
    """As another process finds it."""
    program = "import sqlite3, sys; sqlite3.connect(sys.argv[1], timeout=0).execute('BEGIN IMMEDIATE')"
    return b"locked" in subprocess.run([sys.executable, "-S", "-c", program, database], capture_output=True).stderr


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_the_programs_own_database_keeps_its_locks(desk, journal):
    desk.put({"notes.txt": "x" * 507 + "order"})  # of a database's size, and open below too
    with closing(sqlite3.connect(desk.root / "shop.db")) as database, open(desk.root / "notes.txt"):
        database.executescript(f"PRAGMA journal_mode = {journal}; CREATE TABLE orders (id); BEGIN IMMEDIATE")
        for file in desk.root.glob("shop.db*"):
            with suppress(ToolError):
                desk.read(file.name)
        assert desk.call("search_files", pattern="(?<=x)order").startswith("notes.txt:1:")  # not for ripgrep
        assert is_locked(desk.root / "shop.db")
        assert "has open" in desk.refusal("read_file", path="shop.db") and "order" in desk.read("notes.txt")
    assert "binary file" in desk.read("shop.db")
