"""What holds for a command with or without a sandbox."""

import asyncio
import fcntl
import os
import shutil
import sys
import tracemalloc

import pytest

from ferrule import Agent, Context, events
from ferrule.testing import ScriptedModel, call
from tests.support import need
from tests.workspace.support import Desk, commit_all, git, python, soon

# Each of the three takes a shared lock on the file "held" and keeps it for as long as it lives.
TREE = """
hold() { flock -s held sh -c 'echo $0 >> started; exec sleep 100' $1; }; export -f hold; trap '' TERM
hold child & (setsid bash -c 'hold daemon' >/dev/null 2>&1 &); nohup bash -c 'hold nohup' >/dev/null 2>&1 &
until [ "$(cat started 2>/dev/null | wc -l)" = 3 ]; do sleep 0.01; done; echo up
"""


@pytest.fixture
def tree():
    need(shutil.which("flock") and shutil.which("setsid"), "util-linux")
    return TREE


def all_started(root):
    return (root / "started").exists() and len((root / "started").read_text().split()) == 3


def all_ended(root):
    with open(root / "held") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


def test_a_result_holds_the_output_the_changes_and_the_exit_code(shell):
    assert shell.run("true") == "(no output)\nExit code 0."
    result = shell.run("pwd; printf 'caf\\xe9\\n' >&2; touch a; exit 3")
    assert result == f"{shell.root}\ncaf\ufffd\nFiles: a (created).\nExit code 3."
    assert shell.run("kill -9 $$").endswith("Exit code 137.")


def test_nothing_waits_for_a_person(shell):
    shell.put({"a": ""})
    commit_all(shell.root)
    git(shell.root, "config", "core.pager", "sleep 100")
    assert "The first commit" in shell.run("cat; read line; git --paginate log", timeout=30)
    assert "no terminal" in shell.run("cat /dev/tty || echo no terminal", timeout=30)


def test_our_own_input_is_never_read(shell):
    code = "import sys, pathlib; from tests.workspace.support import Desk\n"
    code += f"print(Desk(pathlib.Path(sys.argv[1]), sandbox={bool(shell.workspace.sandbox)}).run('cat'), input())"
    assert python(code, shell.root).communicate("ours\n")[0] == "(no output)\nExit code 0. ours\n"


def test_background_processes_end_with_the_command(shell, tree):
    result = shell.run(tree, timeout=60)
    assert result.startswith("up\n") and result.endswith("Exit code 0.")
    assert soon(lambda: all_ended(shell.root))


def test_a_timeout_ends_the_whole_tree_and_keeps_the_output(shell, tree):
    message = shell.refusal("run_command", Context(approved=True), command=tree + "sleep 100", timeout=2)
    assert message.startswith("up\n") and "timed out after 2 seconds" in message
    assert soon(lambda: all_ended(shell.root))


async def test_a_cancel_ends_the_whole_tree_and_can_be_undone(shell, tree):
    task = asyncio.create_task(shell.acall("run_command", Context(approved=True), command=tree + "sleep 100"))
    assert await asyncio.to_thread(soon, lambda: all_started(shell.root))
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert soon(lambda: all_ended(shell.root))
    assert shell.history.undo().restored == ("held", "started")


@pytest.mark.parametrize(("network", "statuses"), [(False, ["ok", "ok"]), (True, ["unknown", "denied"])])
async def test_a_cancelled_command_can_be_repeated_unless_it_could_reach_outside(boxed, network, statuses):
    command = call("run_command", command="echo so far; test -e begun || { touch begun; sleep 100; }")
    tools = [Desk(boxed.root, network=network).workspace]
    conversation = Agent("coder", config=ScriptedModel(command, command, "Done."), tools=tools).conversation()
    await conversation.start("Run it.")
    assert await asyncio.to_thread(soon, (boxed.root / "begun").exists)
    await conversation.cancel()
    await conversation.ask("Run it again.")
    results = [message for message in conversation.messages if isinstance(message, events.ToolResult)]
    assert [result.status for result in results] == statuses
    assert "so far\n" in results[0].text and "begun (created)" in results[0].text
    assert ("stopped before it finished" in results[0].text) != network


def test_the_tree_ends_if_ferrule_is_killed(shell, tree):
    code = "import sys, pathlib; from tests.workspace.support import Desk\n"
    code += f"Desk(pathlib.Path(sys.argv[1]), sandbox={bool(shell.workspace.sandbox)}).run(sys.argv[2])"
    with python(code, shell.root, tree + "sleep 100") as process:
        started = soon(lambda: all_started(shell.root))
        process.kill()
    assert started and soon(lambda: all_ended(shell.root))


def test_a_flood_of_output_keeps_both_ends_in_bounded_memory(shell):
    tracemalloc.start()
    result = shell.run("echo START; yes | head -c 200000000; echo FAILED; exit 3")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.startswith("START\n") and result.endswith("FAILED\nExit code 3.")
    assert "192,000,013 of 200,000,013 bytes left out" in result and len(result) < 8_001_000 and peak < 60_000_000


def test_progress_shows_the_latest_line(desk):
    reports = []
    context = Context(approved=True, on_progress=lambda message, *_: reports.append(message))
    desk.call("run_command", context, command="echo starting; echo listening; sleep 1.5")
    assert reports[-1] == "listening"


def test_the_environment_holds_only_what_is_listed_or_granted(shell, monkeypatch):
    monkeypatch.setenv("HARMLESS_NAME", "private")
    monkeypatch.setenv("WANTED", "passed")
    sandbox = bool(shell.workspace.sandbox)
    assert "private" not in shell.run("env; cat /proc/$PPID/environ")
    assert Desk(shell.root, sandbox=sandbox, env=["WANTED", "UNSET"]).run("echo $WANTED").startswith("passed\n")
    assert Desk(shell.root, sandbox=sandbox, env={"A": "b c"}).run('echo "$A"').startswith("b c\n")


async def test_commands_take_turns(desk):
    command = "mkdir busy && sleep 0.1 && rmdir busy"
    calls = [Desk(desk.root).acall("run_command", Context(approved=True), command=command) for _ in range(3)]
    assert await asyncio.gather(*calls) == ["(no output)\nExit code 0."] * 3


@pytest.mark.parametrize("command", [" ", "a\0", "#" * 200_000], ids=["blank", "nul", "long"])
def test_what_cannot_be_a_command_is_refused(desk, command):
    assert "Not run" in desk.refusal("run_command", Context(approved=True), command=command)


def test_only_a_sandboxed_command_can_go_unasked(boxed):
    assert boxed.tools["run_command"].asks({}) == ""
    assert "in a sandbox with no network" in Desk(boxed.root, "ask").tools["run_command"].asks({})


@pytest.mark.skipif(sys.platform != "linux", reason="bubblewrap is for Linux")
@pytest.mark.parametrize("script", [None, "#!/bin/sh\necho no namespaces here >&2; exit 1\n"], ids=["absent", "broken"])
def test_with_no_sandbox_every_command_asks_and_says_so(root, tmp_path, monkeypatch, script):
    if script:
        (tmp_path / "bwrap").write_text(script)
        (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    desk = Desk(root, "allow")
    question = desk.tools["run_command"].asks({})
    assert desk.workspace.sandbox is None and "unconfined" in question
    assert ("no namespaces here" if script else "not installed") in question
    assert "approval" in desk.refusal("run_command", command="echo > a")
    assert os.listdir(root) == []


async def test_a_command_cancelled_while_it_waits_its_turn_is_known_not_to_have_run(boxed):
    first = asyncio.create_task(boxed.acall("run_command", command="touch begun; sleep 100"))
    assert await asyncio.to_thread(soon, (boxed.root / "begun").exists)
    model = ScriptedModel(call("run_command", command="touch second"))
    conversation = Agent("coder", config=model, tools=[boxed.workspace]).conversation()
    results = []
    async for _, event in conversation.watch(await conversation.start("go")):
        if isinstance(event, events.Progress):
            await conversation.cancel()
        elif isinstance(event, events.ToolResult):
            results.append(event)
    first.cancel()
    await asyncio.gather(first, return_exceptions=True)
    assert [each.status for each in results] == ["denied"] and "before it began" in results[0].text
    assert not (boxed.root / "second").exists()


def test_a_file_tool_says_how_to_reach_the_rest_of_a_monorepo(root):
    Desk(root).put({"package.json": '{"workspaces": ["packages/*"]}', "packages/app/a": "", "packages/lib/b": ""})
    desk = Desk(root / "packages/app")
    assert "run_command" in desk.refusal("read_file", path="../lib/b")
    assert "run_command" not in desk.refusal("read_file", path="../../../elsewhere")
