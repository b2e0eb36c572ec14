"""Whatever undo replaces is kept."""

import asyncio
import os
from pathlib import Path

import pytest

from ferrule import Context
from ferrule.workspace import Undone
from ferrule.workspace.undo import restore
from tests.workspace.support import Desk, soon


async def test_what_the_user_saved_during_a_command_comes_back(desk):
    desk.put({"notes": "old"})
    command = "touch started; until test -e new; do sleep 0.01; done"
    task = asyncio.create_task(desk.acall("run_command", Context(approved=True), command=command))
    assert await asyncio.to_thread(soon, (desk.root / "started").exists)
    desk.put({"notes": "an hour's work", "new": "and more"})
    await task
    desk.history.undo()
    assert Desk(desk.root).history.redo() == Undone(("new", "notes", "started"), {})
    assert (desk.get("notes"), desk.get("new")) == (b"an hour's work", b"and more")


def test_undos_are_redone_latest_first_even_after_other_changes(desk):
    for text in "123":
        desk.write("a", text)
    desk.history.undo()
    desk.history.undo()
    desk.write("b", "")
    assert [(desk.history.redo().restored, desk.get("a")) for _ in range(3)] == [
        (("a",), b"2"),
        (("a",), b"3"),
        ((), b"3"),
    ]


def test_redo_can_keep_to_one_thread(desk):
    for thread in "ab":
        desk.call("write_file", Context(thread=thread), path=thread, content="")
        desk.history.undo()
    assert desk.history.redo(thread="a").restored == ("a",) and os.listdir(desk.root) == ["a"]


def test_redo_overwrites_no_later_change_and_says_where_the_other_version_is(desk):
    desk.run("mkdir src; echo first > src/a; touch b")
    desk.history.undo()
    desk.put({"src/a": "second"})
    redone = desk.history.redo()
    assert "b" in redone.restored and desk.get("src/a") == b"second"
    assert Path(redone.skipped["src/a"].partition(" is in ")[2]).read_text() == "first\n"


def test_a_file_too_large_for_the_snapshot_is_kept_when_undo_removes_it(root):
    desk = Desk(root, undo_bytes=100_000)
    desk.write("a", "earlier")
    desk.run("head -c 900000 /dev/urandom > big")
    data = desk.get("big")
    assert desk.history.undo().restored == ("big",)
    desk.run("true")  # which trims the history
    assert desk.history.redo().restored == ("big",) and desk.get("big") == data
    assert [desk.history.undo().restored for _ in range(2)] == [("big",), ("a",)]


def test_an_undo_that_is_cut_short_can_be_redone(desk, monkeypatch):
    desk.put({"a": "old"})
    desk.run("echo new > a; echo made > b")
    after = desk.state()

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(restore, "_restore", interrupt)
        desk.history.undo()
    assert not (desk.root / "b").exists()
    assert not desk.history.redo().skipped and desk.state() == after
