"""Commands that go on after their call."""

import asyncio
import gc
import sys

import pytest

from ferrule import Agent, Context
from ferrule.testing import ScriptedModel, call
from ferrule.workspace import BackgroundCommand, FileChange, background, commands
from tests.workspace.support import Desk, python, soon
from tests.workspace.test_commands import TREE, all_ended, all_started

SERVER = """import socket
server = socket.create_server(("127.0.0.1", 8731))
print("Listening")
while True:
    server.accept()[0].sendall(b"tea\\n")
    print("Served")
"""
FETCH = "head -1 < /dev/tcp/127.0.0.1/8731"


@pytest.fixture(autouse=True)
def no_wait(monkeypatch):
    monkeypatch.setattr(commands, "START_SECONDS", 0)


def start(desk, command, thread=""):
    desk.call("run_command", Context(approved=True, thread=thread), command=command, background=True)
    return desk.data["background"]


def test_later_commands_of_the_conversation_reach_a_server(boxed):
    boxed.put({"server.py": SERVER})
    command = f"until test -e go; do sleep 0.01; done; {sys.executable} -S server.py"
    id = start(boxed, command)
    boxed.put({"go": ""})
    assert boxed.call("command_output", id=id, wait=30, until="Listening").startswith("Listening\nRunning")
    assert boxed.workspace.background() == [BackgroundCommand(id, "", command)]
    assert boxed.run(FETCH) == "tea\nExit code 0."
    assert boxed.call("command_output", id=id, wait=30, until="Served").startswith("Served\nRunning")

    other = Context(thread="bo")
    assert "refused" in boxed.call("run_command", other, command=FETCH)
    assert "None is running" in boxed.refusal("command_output", other, id=id)
    assert "None is running" in boxed.refusal("stop_command", other, id=id)

    assert boxed.call("stop_command", id=id) == "(no output)\nIt was stopped."
    assert "refused" in boxed.run(FETCH) and boxed.workspace.background() == []


def test_one_that_fails_at_once_says_so_at_once(shell, monkeypatch):
    monkeypatch.setattr(commands, "START_SECONDS", 30)
    assert shell.run("touch a; echo no; exit 3", background=True) == "no\nFiles: a (created).\nExit code 3."
    assert shell.data["exit_code"] == 3


@pytest.mark.parametrize("how", ["close", "stop_command", "read-only"])
def test_all_of_its_processes_end(shell, how):
    id = start(shell, TREE + "sleep 100")
    assert soon(lambda: all_started(shell.root))
    if how == "close":
        Agent("a", config=ScriptedModel(), tools=[shell.workspace]).close_sync()
    elif how == "stop_command":
        shell.call("stop_command", id=id)
    else:
        shell.workspace.mode = "read-only"
    assert shell.workspace.background() == [] and soon(lambda: all_ended(shell.root))


def test_they_end_with_a_workspace_that_is_dropped(root):
    dropped = Desk(root)
    start(dropped, TREE + "sleep 100")
    assert soon(lambda: all_started(root))
    del dropped

    def has_ended():
        gc.collect()
        return all_ended(root) and not (root / ".ferrule").exists()

    assert soon(has_ended)


def test_they_end_if_ferrule_is_killed(shell):
    code = "import sys, pathlib; from tests.workspace.support import Desk\n"
    code += f"desk = Desk(pathlib.Path(sys.argv[1]), sandbox={bool(shell.workspace.sandbox)})\n"
    code += "desk.run(sys.argv[2], background=True, timeout=0.01); print(flush=True); input()"
    with python(code, shell.root, TREE + "sleep 100") as process:
        process.stdout.readline()
        started = soon(lambda: all_started(shell.root)) and not all_ended(shell.root)
        process.kill()
    assert started and soon(lambda: all_ended(shell.root))


def test_undo_leaves_the_users_work_meanwhile_and_can_take_back_the_commands(desk):
    desk.put({"notes": "old", "data": "precious"})
    id = start(desk, "until test -e go; do sleep 0.01; done; rm data")
    desk.put({"notes": "the user's"})
    assert "Files: a (created)." in desk.run("touch a")
    assert desk.history.undo().restored == ("a",) and desk.get("notes") == b"the user's"
    desk.put({"go": ""})
    assert desk.call("command_output", id=id, wait=30).endswith("Exit code 0.")
    last = desk.history.background_changes()[-1]
    assert FileChange("data", "deleted") in last.files and desk.history.turns() == []
    desk.history.undo([last])
    assert desk.get("data") == b"precious"


def test_their_number_is_limited(desk, monkeypatch):
    monkeypatch.setattr(background, "MAX_RUNNING", 1)
    start(desk, "sleep 100")
    assert "1: sleep 100" in desk.refusal("run_command", Context(approved=True), command="true", background=True)


def test_their_tools_come_and_go_with_run_command(root):
    assert list(Desk(root, include=["run_command"]).tools) == ["run_command", "command_output", "stop_command"]
    assert not any("command" in name for name in Desk(root, exclude=["run_command"]).tools)


async def test_after_an_interruption_the_model_sees_the_output_so_far(boxed):
    model = ScriptedModel(call("run_command", command="echo $((6 * 7)) passed; touch started; sleep 100"), "Stopped.")
    chat = Agent("tester", config=model, tools=[boxed.workspace]).conversation()
    task = asyncio.create_task(chat.ask("Test."))
    assert await asyncio.to_thread(soon, (boxed.root / "started").exists)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    await chat.ask("How far did it get?")
    assert model.requests[-1].messages[-2].text.startswith("42 passed")
