"""Ignored files and folders, and what a later snapshot takes from an earlier one."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from ferrule import Context
from ferrule.workspace import FileChange
from ferrule.workspace.undo import ignored_folders, snapshots
from tests.workspace.support import Desk

IGNORED = {".gitignore": "*.sqlite3\n*.log\ndata/\nnode_modules\n", "db.sqlite3": "rows", "data/deep/notes": "mine"}


@pytest.mark.parametrize(
    "command", ["rm db.sqlite3", "echo > db.sqlite3", "touch b.log", "rm -r data", "echo > data/deep/notes"]
)
def test_ignored_files_and_small_ignored_folders_are_covered(desk, command):
    desk.put(IGNORED)
    before = desk.state()
    assert "Files: " in desk.run(command)
    assert not desk.history.undo().skipped and desk.state() == before


@pytest.mark.parametrize("folder", ["node_modules", "data"])
@pytest.mark.parametrize(
    ("command", "kind"), [("rm -r {}", "deleted"), ("echo x >> {}/deep/notes", "changed"), ("rm {}/deep/*", "changed")]
)
def test_a_change_to_a_large_ignored_folder_is_reported(desk, monkeypatch, folder, command, kind):
    monkeypatch.setattr(ignored_folders, "MAX_ENTRIES", 1)
    desk.put(IGNORED | {"node_modules/deep/notes": ""})
    assert desk.run(f"cat {folder}/deep/notes > /dev/null") == "(no output)\nExit code 0."
    assert f"undo does not cover: {folder}/ ({kind})." in desk.run(command.format(folder))
    assert desk.history.changes()[0].files == (FileChange(f"{folder}/", kind),)
    assert "undo cannot put back" in desk.history.diff(desk.history.changes())
    assert "ignored folder" in desk.history.undo().skipped[folder]


@pytest.mark.parametrize("command", ["mv node_modules kept", "mkdir kept; mv node_modules/a kept"])
def test_undo_leaves_what_was_moved_out_of_such_a_folder(desk, command):
    desk.put(IGNORED | {"node_modules/a": "the only copy"})
    desk.run(f"{command}; touch made")
    assert desk.history.undo().restored == ("made",) and desk.get("kept/a") == b"the only copy"


def test_a_new_folder_of_packages_is_reported_and_caches_are_not(desk):
    desk.put(IGNORED)
    result = desk.run("mkdir node_modules __pycache__; touch node_modules/a __pycache__/a")
    assert result == "(no output)\nIgnored folders, which undo does not cover: node_modules/ (created).\nExit code 0."
    assert desk.history.changes() == []


def test_ignored_files_never_take_the_room_of_the_others(root):
    desk = Desk(root, undo_bytes=1000)
    desk.put({".gitignore": "*.log", "a": "x" * 200} | {f"{number}.log": "x" * 10 for number in range(400)})
    desk.run("rm a")
    assert desk.history.undo().restored == ("a",)


def test_only_files_that_are_not_ignored_count_towards_the_limit(desk, monkeypatch):
    monkeypatch.setattr(snapshots, "MAX_FILES", 5)
    desk.put({".gitignore": "*.log"} | {f"{number}.log": "" for number in range(9)})
    assert desk.run("rm .gitignore").endswith("Exit code 0.")
    assert "over 5 files" in desk.refusal("run_command", Context(approved=True), command="true")


def test_workspaces_that_share_a_folder_see_each_others_snapshots(root, monkeypatch):
    monkeypatch.setattr(snapshots, "CLOCK_TICK", -60)
    one, other = Desk(root), Desk(root)
    one.put({"src/a": "1"})
    one.run("true")
    other.run("echo 2 > src/a")
    one.run("echo 3 > src/a")
    assert [(one.history.undo(), one.get("src/a"))[1] for _ in range(2)] == [b"2\n", b"1"]


def test_copying_a_database_keeps_the_programs_locks_on_it(desk):
    desk.put({".gitignore": "*.db*"})
    write = "import sqlite3, sys; sqlite3.connect(sys.argv[1], timeout=0).execute('BEGIN IMMEDIATE')"
    with closing(sqlite3.connect(desk.root / "app.db")) as database:
        database.execute("CREATE TABLE orders (tea)")
        database.execute("BEGIN IMMEDIATE")
        desk.run("true")
        other = subprocess.run([sys.executable, "-c", write, desk.root / "app.db"], capture_output=True, text=True)
    assert "locked" in other.stderr
    desk.run("rm app.db")
    assert desk.history.undo().restored == ("app.db",) and b"orders" in desk.get("app.db")


@pytest.fixture
def large(desk, monkeypatch):
    """A tree in which only the folders that were written are looked at after a command."""
    monkeypatch.setattr(snapshots, "_WORTH_WATCHING", 0)
    monkeypatch.setattr(snapshots, "CLOCK_TICK", -60)
    desk.put({"src/a": "1", "src/deep/b": "2", "lib/c": "3", "lib/d": "4"})
    return desk


@pytest.mark.parametrize(
    "command",
    [
        *("echo x >> src/deep/b", "chmod 600 src/a", "truncate -s 0 lib/c", "sed -i s/1/2/ src/a", "rm src/deep/b"),
        "mv src old; mv lib src; echo x >> old/a",
        "mv src old; echo x >> old/a; mv old src",
        "for i in $(seq 9000); do echo >> lib/c; echo >> lib/d; done; echo x >> src/a",
        f"""{sys.executable} -Sc 'import mmap; f = open("src/a", "r+"); mmap.mmap(f.fileno(), 0)[0] = 65'""",
    ],
)
def test_a_change_in_a_large_tree_is_found(large, command):
    before = large.state()
    assert "Files: " in large.run(command)
    assert not large.history.undo().skipped and large.state() == before


@pytest.mark.parametrize("next_use", ["undo", "command"])
def test_so_is_one_through_a_hard_link_but_not_the_users_after_it(large, next_use):
    large.run("ln src/a link; echo x > link; rm link")
    large.put({"lib/c": "the user's"})
    if next_use == "command":
        large.run("true")
    assert large.history.undo().restored == ("src/a",)
    assert (large.get("src/a"), large.get("lib/c")) == (b"1", b"the user's")
