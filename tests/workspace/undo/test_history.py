import asyncio
import os
import shutil
import stat
import subprocess
import sys

import pytest

from ferrule import Context
from ferrule.workspace import FileChange, Undone
from ferrule.workspace.undo import snapshots, tables
from tests.workspace.support import Desk, commit_all, git
from tests.workspace.undo.released_history import AFTER, BEFORE, FIXTURE

FILES = {"a.txt": "one\r\n", "src/b.bin": bytes(range(256)) * 9000, "src/deep/c": "three", "é\n.txt": ""}


@pytest.fixture
def state(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return tmp_path / "state/ferrule/workspaces"


@pytest.mark.parametrize(
    "command",
    [
        "echo two >> a.txt; printf x | dd of=src/b.bin bs=1 seek=1500000 conv=notrunc",
        "cp -p a.txt $TMPDIR/a; printf 'two\\r\\n' > a.txt; touch -r $TMPDIR/a a.txt",
        "rm -rf ./*",
        "mv src lib; mkdir -p new/empty",
        "chmod 755 a.txt; chmod 700 src",
        "rm a.txt; mkdir a.txt; touch a.txt/x; rm -r src; touch src",
        "ln -sf src/deep/c a.txt; rm link; echo x > link",
        "ln -sfn src link; ln -f a.txt src/deep/c",
        "mv src lib; ln -s lib src",
    ],
)
def test_whatever_a_command_did_is_undone_and_redone(shell, command):
    shell.put(FILES)
    (shell.root / "empty").mkdir()
    (shell.root / "link").symlink_to("a.txt")
    before = shell.state()
    assert shell.run(command).endswith("Exit code 0.") and shell.state() != before
    after, changes = shell.state(), shell.history.changes()
    assert not shell.history.undo().skipped
    assert shell.state() == before and not shell.history.changes()
    assert not shell.history.redo().skipped
    assert shell.state() == after and shell.history.changes() == changes
    assert not shell.history.undo().skipped and shell.state() == before


def test_a_settled_file_is_not_copied_again_but_its_change_is_seen(desk, monkeypatch):
    monkeypatch.setattr(snapshots, "CLOCK_TICK", -60)
    desk.put(FILES)
    desk.run("true")
    desk.put({"a.txt": "the user's"})
    copied, capture = [], snapshots.capture
    monkeypatch.setattr(
        snapshots, "capture", lambda root, name, *rest: copied.append(name) or capture(root, name, *rest)
    )
    desk.run("rm -r a.txt src")
    desk.history.undo()
    assert copied == ["a.txt"] and desk.get("a.txt") == b"the user's" and desk.get("src/deep/c") == b"three"


def test_a_later_process_undoes_without_touching_the_repository(desk):
    desk.put(FILES)
    commit_all(desk.root)
    desk.put({"staged": "1"})
    git(desk.root, "add", "staged")
    before = desk.state()
    desk.edit("a.txt", "one", "two")
    desk.write("new/deep/d", "x")
    desk.run("echo three >> a.txt; rm staged")
    code = "import sys, ferrule; history = ferrule.Workspace(sys.argv[1]).history; history.undo(history.changes())"
    subprocess.run([sys.executable, "-c", code, desk.root], check=True)
    assert desk.state() == before


def test_undo_takes_back_one_turn_at_a_time(desk):
    for turn, name in (("first", "a"), ("second", "b"), ("second", "c")):
        desk.call("write_file", Context(thread="chat", turn=turn, call_id=name), path=name, content="x")
    assert [[change.subject for change in turn] for turn in desk.history.turns()] == [["a"], ["b", "c"]]
    assert desk.history.changes(thread="chat", call_id="b")[0].files == (FileChange("b", "created"),)
    assert [desk.history.undo().restored for _ in range(3)] == [("b", "c"), ("a",), ()]


def test_a_mark_outlives_an_undo(desk):
    desk.write("a", "x")
    mark = desk.history.mark()
    desk.history.undo()
    desk.write("b", "x")
    assert [change.subject for change in desk.history.changes(mark)] == ["b"]


def test_a_later_change_by_the_user_is_never_overwritten(desk):
    desk.put(dict.fromkeys(["edited", "deleted", "gone", "mode", "plain"], "old"))
    desk.run("for name in edited created gone mode plain; do echo new > $name; done; rm deleted; mkdir out")
    desk.put(dict.fromkeys(["edited", "created", "deleted", "out/mine"], "the user's"))
    (desk.root / "gone").unlink()
    (desk.root / "mode").chmod(0o700)
    expected = desk.state() | {"plain": (desk.state()["plain"][0], b"old")}
    skipped = dict.fromkeys(["created", "deleted", "edited", "gone", "mode"], "it was changed later")
    assert desk.history.undo() == Undone(("plain",), skipped)
    assert desk.state() == expected and desk.history.turns() == []
    desk.put({"edited": "new\n"})
    assert desk.history.undo(desk.history.changes()).restored == ("edited",)


def test_undo_stops_at_the_users_change_between_two_of_its_own(desk):
    desk.write("a", "1")
    desk.put({"a": "the user's"})
    desk.run("echo 2 > a")
    assert desk.history.undo(desk.history.changes()) == Undone(("a",), {"a": "it was changed later"})
    assert desk.get("a") == b"the user's"


def test_undo_does_not_follow_a_link_out(desk, tmp_path):
    desk.put({"src/a": "1", "../outside/b": ""})
    desk.run("rm src/a")
    shutil.rmtree(desk.root / "src")
    (desk.root / "src").symlink_to(tmp_path / "outside")
    assert list(desk.history.undo().skipped) == ["src/a"] and os.listdir(tmp_path / "outside") == ["b"]


@pytest.mark.parametrize(
    "command",
    ["rm .gitignore", "echo a.txt > .gitignore; echo 2 > a.txt", "mv data/notes .", "mv data out", "mv x.log a.txt"],
)
def test_undo_never_loses_an_ignored_file(desk, command):
    desk.put({".gitignore": "data\n*.log", "data/notes": "mine", "x.log": "log", "a.txt": "1"})
    before = desk.state()
    desk.run(command)
    desk.history.undo()
    assert desk.state() == before


@pytest.mark.parametrize("mode", [0o000, 0o600])
def test_a_folder_that_a_command_opens_up_does_not_count_as_new(root, mode):
    desk = Desk(root, sandbox=False)
    desk.put({"closed/a": "mine"})
    (root / "closed").chmod(mode)
    desk.run("chmod 700 closed")
    desk.history.undo()
    (root / "closed").chmod(0o700)
    assert desk.get("closed/a") == b"mine"


async def test_an_edit_made_while_a_command_runs_is_not_the_commands(desk):
    desk.put({"a": "1"})
    command = "touch started; until grep -q 2 a; do sleep 0.01; done"
    task = asyncio.create_task(desk.acall("run_command", Context(approved=True), command=command))
    while not (desk.root / "started").exists():
        await asyncio.sleep(0.01)
    await desk.acall("edit_file", path="a", old="1", new="2")
    await task
    assert desk.history.undo().restored == ("started",) and desk.get("a") == b"2"


def test_a_file_too_large_to_copy_is_never_lost(boxed):
    desk = Desk(boxed.root, undo_bytes=1_000_000)
    desk.put({"data/big": bytes(300_000)})
    assert "too large to undo" in desk.run("echo > data/big || rm data/big")
    desk.run("mv data moved")
    assert desk.history.undo().skipped == {"data/big": "it was too large to keep a copy of"}
    assert desk.get("moved/big") == bytes(300_000)


def test_a_large_file_that_a_command_made_can_be_rebuilt_and_undone(boxed):
    desk = Desk(boxed.root, undo_bytes=1_000_000)
    assert all(desk.run("head -c 300000 /dev/zero >> big").endswith("Exit code 0.") for _ in range(2))
    assert desk.history.undo(desk.history.changes()) == Undone(("big",), {})


def test_a_workspace_too_large_to_copy_refuses_commands_unless_undo_is_off(root):
    desk = Desk(root, undo_bytes=100)
    desk.put({str(number): "x" * 10 for number in range(300)})
    assert "raise undo_bytes" in desk.refusal("run_command", Context(approved=True), command="touch a")
    assert Desk(root, undo_bytes=0).run("touch a") == "(no output)\nExit code 0."


def test_undo_data_is_private_and_bounded(state, root, monkeypatch):
    monkeypatch.setattr(tables, "MAX_CHANGES", 15)
    desk = Desk(root, undo_bytes=300_000)
    for number in range(20):
        desk.write("a", str(number))
    assert len(desk.history.changes()) == 15
    for _ in range(20):
        last, _ = desk.get("a"), desk.write("a", os.urandom(50_000).hex())
    (folder,) = state.iterdir()
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700 and (folder / "history.db").stat().st_size <= 620_000
    desk.history.undo()
    assert desk.get("a") == last and os.listdir(root) == ["a"]


def test_the_data_of_an_idle_workspace_is_dropped(state, root, tmp_path):
    Desk(root).write("a", "")
    (idle,) = state.iterdir()
    os.utime(idle, (0, 0))
    (tmp_path / "other").mkdir()
    Desk(tmp_path / "other").write("a", "")
    assert not idle.exists()


def test_with_nowhere_to_keep_undo_data_reading_works_and_changes_do_not(state, root):
    state.parent.parent.write_text("not a folder")
    desk = Desk(root)
    desk.put({"a": "1"})
    assert desk.read("a") == "1\t1"
    assert "XDG_STATE_HOME" in desk.refusal("edit_file", path="a", old="1", new="2")
    assert desk.get("a") == b"1"


def test_a_diff_is_one_that_git_applies(desk):
    lines = "".join(f"line {number}\n" for number in range(20_000))
    desk.put({"long": lines, "gone": "x\n", "short": "a\nb"})
    before = desk.state()
    desk.edit("long", "line 9000\n", "")
    desk.edit("long", "line 9100\n", "new\nlines\n")
    desk.run("rm gone; echo new > made; echo c >> short")
    desk.put({"../changes.diff": desk.history.diff(desk.history.changes())})
    assert b"@@ -8998,7 +8998,6 @@\n line 8997\n" in desk.get("../changes.diff")
    git(desk.root, "apply", "--reverse", "../changes.diff")
    assert desk.state() == before


def test_a_diff_leaves_out_secrets_and_binary_data(desk):
    desk.call("write_file", Context(approved=True), path=".env", content="private")
    desk.run("printf 'a\\0' > a.bin")
    assert desk.history.diff(desk.history.changes()) == (
        "--- /dev/null\n+++ b/.env\n(a secrets file, not shown)\n"
        "--- /dev/null\n+++ b/a.bin\n(a binary or large file, not shown)\n"
    )


def test_a_history_from_the_first_release_opens_whole(state, root):
    desk = Desk(root)
    desk.put(AFTER)
    (root / "link").symlink_to("menu.txt")
    for name in (*AFTER, "docs"):
        (root / name).chmod(0o755 if name in ("run.sh", "docs") else 0o644)
    desk.history.mark()
    shutil.copy(FIXTURE, next(state.rglob("history.db")))
    after = desk.state()

    turns = desk.history.turns()
    assert [[change.tool for change in turn] for turn in turns] == [["edit_file", "write_file"], ["run_command"]]
    assert desk.history.changes()[-1].files == (FileChange("mine.txt", "created"),)
    assert "-tea 3\n+tea 5\n" in desk.history.diff(desk.history.changes())
    desk.run("touch later")
    assert [desk.history.undo().skipped for _ in range(3)] == [{}, {}, {}]
    texts = {name: content.decode() for name, (_, content) in desk.state().items() if content}
    assert texts == BEFORE | {"mine.txt": AFTER["mine.txt"]}
    assert [desk.history.redo().skipped for _ in range(2)] == [{}, {}] and desk.state() == after
