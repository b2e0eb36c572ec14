"""A command during which Ferrule is killed."""

import os
import time

import pytest

from ferrule.workspace import FileChange
from tests.workspace.support import Desk, python, soon

COMMAND = "rm notes; echo changed > src/a; touch started; sleep 100"


@pytest.fixture
def running(shell):
    shell.put({"notes": "precious", "src/a": "1", "other": "1"})
    before = shell.state()
    code = "import sys, pathlib; from tests.workspace.support import Desk\n"
    code += f"Desk(pathlib.Path(sys.argv[1]), sandbox={bool(shell.workspace.sandbox)}).run(sys.argv[2])"
    with python(code, shell.root, COMMAND) as process:
        try:
            assert soon((shell.root / "started").exists)
            yield process, before
        finally:
            process.kill()


@pytest.mark.parametrize("next_use", ["undo", "command", "edit"])
def test_it_can_be_undone(shell, running, next_use):
    process, before = running
    assert shell.history.changes() == []
    process.kill()
    process.wait()
    later = Desk(shell.root)
    if next_use == "command":
        assert "Files: b (created)." in later.run("touch b")
    elif next_use == "edit":
        later.write("b", "")
    assert later.history.changes()[0].subject == COMMAND
    assert not later.history.undo(later.history.changes()).skipped and shell.state() == before


def test_what_the_user_does_afterwards_is_not_the_commands(shell, running):
    process, _ = running
    process.kill()
    process.wait()
    time.sleep(1.8)
    shell.put({"other": "the user's", "new/file": "the user's"})
    (change,) = shell.history.changes()
    assert change.files == (
        FileChange("notes", "deleted"),
        FileChange("src/a", "changed"),
        FileChange("started", "created"),
    )
    shell.history.undo()
    assert sorted(os.listdir(shell.root)) == ["new", "notes", "other", "src"] and shell.get("other") == b"the user's"
