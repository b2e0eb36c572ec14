"""Modes, rules, and one command asking for more."""

import os
import socket

import pytest

from ferrule import Agent, Context, ToolError, Workspace
from ferrule.errors import ConfigError
from ferrule.messages import ToolResult
from ferrule.testing import ScriptedModel, call
from ferrule.workspace import CommandRule
from tests.workspace.support import Desk, commit_all, git

pytestmark = pytest.mark.usefixtures("boxed")


def ask(workspace, *calls):
    return Agent("editor", config=ScriptedModel(*calls, "Done."), tools=[workspace]).ask_sync("Go.")


def results(reply):
    return [message for message in reply.messages if isinstance(message, ToolResult)]


def test_a_rule_lets_its_commands_run_unasked(root):
    workspace = Workspace(root, rules=["touch"])
    reply = ask(workspace, call("run_command", command="touch a"), call("run_command", command="touch b; rm a"))
    assert os.listdir(root) == ["a"] and workspace.suggest_rule(reply.pending[0].arguments) is None


def test_a_suggested_rule_covers_the_same_access_and_no_more(root, home):
    desk = Desk(root, "ask", rules=["npm test"])
    desk.put({"a": ""})
    commit_all(root)
    commit = {"command": "git commit -m One", "write": [".git"], "reason": "To commit."}
    rule = desk.workspace.suggest_rule(commit)
    assert rule == CommandRule("git commit", write=(".git",)) and desk.question(**commit)
    desk.workspace.rules.append(rule)
    assert not desk.question("git commit -m Two", write=[str(root / ".git")])
    assert desk.question(**commit, network=True) and desk.question(**commit, read=["~/diary"])
    assert desk.question("npm test", write=[".git"], reason="Why not?")


def test_no_rule_covers_an_unconfined_command(root):
    desk = Desk(root, rules=["ls"], sandbox=False)
    assert "unconfined" in desk.question("ls") and desk.workspace.suggest_rule({"command": "ls"}) is None


def test_an_approval_gives_one_command_exactly_what_it_asked_for(desk, home):
    Desk(home).put({"data/a": "shared\n", "data/.env": "private", "out/a": ""})
    command = "cat ~/data/a ~/data/.env ~/diary; touch ~/out/b ~/data/b"
    more = call("run_command", command=command, read=["~/data"], write=["~/out"], reason="The data is there.")
    paused = ask(desk.workspace, more, call("run_command", command="cat ~/data/a"))
    (pending,) = paused.pending
    assert pending.arguments["reason"] == "The data is there." and pending.reason == (
        f"This command will run in a sandbox with no network. It asks to read {home}/data. "
        f"It asks to change {home}/out. Undo does not cover that."
    )
    first, second = results(paused.resume_sync(approve=[pending.id]))
    assert first.text.startswith("shared\n") and "private" not in first.text
    assert (home / "out/b").exists() and not (home / "data/b").exists()
    assert second.data == {"exit_code": 1, "blocked": ["read"], "background": None}
    assert f'read=["{home}/data/a"]' in second.text


def test_the_network_is_had_only_by_asking(desk):
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"echo > /dev/tcp/127.0.0.1/{server.getsockname()[1]}"
        assert "network=true" in desk.run(connect) and desk.data["blocked"] == ["network"]
        assert "asks for the network" in desk.question(connect, network=True, reason="To fetch.")
        assert "approval" in desk.refusal("run_command", command=connect, network=True, reason="To fetch.")
        assert desk.run(connect, network=True, reason="To fetch.").endswith("Exit code 0.")
    assert not Desk(desk.root, network=True).question(connect, network=True, write=[".", "new"], read=["."])


def test_the_way_to_the_network_is_passed_on_without_passwords(desk, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", "http://127.0.0.1:1")
    monkeypatch.setenv("HTTPS_PROXY", "http://ann:private@127.0.0.1:1")
    assert desk.run("echo $HTTP_PROXY $HTTPS_PROXY", network=True).startswith("http://127.0.0.1:1\n")


def test_a_secrets_file_is_named_as_one_and_can_be_granted(desk):
    desk.put({".env": "BANK_PIN=7731\n"})
    assert f'read=["{desk.root}/.env"]' in desk.run("grep PIN .env")
    assert ".env (secrets)" in desk.question("cat .env", read=[".env"], reason="To see it.")
    assert "7731" in desk.run("cat .env", read=[".env"])


@pytest.mark.parametrize(
    ("request_", "why"),
    [
        ({"network": True, "reason": " "}, "Say why"),
        ({"write": ["/"]}, "cannot be granted"),
        ({"read": ["//proc"]}, "cannot be granted"),
        ({"read": ["../absent"]}, "does not exist"),
        ({"read": ["link"]}, "goes through a link"),
        ({"read": ["a\0"]}, "not a valid path"),
        ({"write": [".mcp.json"]}, "only the user"),
        ({"read": ["../state/ferrule"]}, "own data"),
    ],
)
def test_nobody_is_asked_for_what_cannot_be_given(root, home, monkeypatch, request_, why):
    monkeypatch.setenv("XDG_STATE_HOME", str(root.parent / "state"))
    desk = Desk(root)
    desk.put({".mcp.json": "{}"})
    (root / "link").symlink_to(home)
    with pytest.raises(ToolError, match=why):
        desk.question("true", **{"reason": "I need it."} | request_)


def test_a_commit_has_the_users_name_and_leaves_secrets_as_they_are(root, home):
    (home / ".gitconfig").write_text('[user]\nname = "Zoë \\"Z\\" Ash"\nemail = z@example.com\n[x]\ntoken = private\n')
    Desk(home).put({".config/git/ignore": "*.swp\n"})
    desk = Desk(root)
    desk.put({"a": "1", ".npmrc": "_authToken=x\n", ".azure/build.yml": "steps: []\n"})
    commit_all(root)
    desk.put({"a": "2", ".env": "private", "a.swp": ""})
    commit = "git config --list; git add -A && git commit -qm Two && git clean -fd"
    assert 'write=[".git"]' in desk.run(commit) and desk.data["blocked"] == ["write"]
    assert "private" not in desk.run(commit, write=[".git"]) and desk.data["exit_code"] == 0
    assert git(root, "show", "--name-only", "--format=%an <%ae>") == 'Zoë "Z" Ash <z@example.com>\n\na\n'
    assert git(root, "status", "--short") == "?? .env\n?? a.swp\n"


def test_leave_to_commit_is_no_leave_to_change_what_git_runs(desk):
    desk.put({"a": ""})
    commit_all(desk.root)
    config = desk.get(".git/config")
    desk.run("touch .git/hooks/pre-commit; echo ../x > .git/commondir; mv .git old", write=[".git"])
    assert not any((desk.root / name).exists() for name in (".git/hooks/pre-commit", ".git/commondir", "old"))
    assert "git's config" in desk.run("git config a.b c", write=[".git"]) and desk.get(".git/config") == config
    assert desk.run("git config a.b c", write=[".git", ".git/config"]).endswith("Exit code 0.")


def test_read_only_mode_changes_nothing(root, home):
    desk = Desk(root, mode="read-only", write=[home])
    desk.put({"a": "1"})
    edit, command = call("write_file", path="b", content=""), call("run_command", command="cat a; rm a ~/diary")
    refused, ran = results(ask(desk.workspace, edit, command))
    assert refused.status == "error" and ran.text.startswith("1") and "read-only mode" in ran.text
    assert "read-only mode" in desk.refusal("edit_file", Context(approved=True), path="a", old="1", new="2")
    assert "read-only mode" in desk.refusal("run_command", Context(approved=True), command="rm a", write=["a"])
    unconfined = Desk(root, mode="read-only", sandbox=False)
    assert "read-only mode" in unconfined.refusal("run_command", Context(approved=True), command="rm a")
    assert os.listdir(root) == ["a"] and (home / "diary").exists()
    desk.workspace.mode = "edit"
    assert results(ask(desk.workspace, edit))[0].status == "ok"


def test_ask_mode_asks_before_each_edit_even_by_a_command(root):
    workspace = Workspace(root, "allow", mode="ask", rules=["ls"])
    calls = [call("write_file", path="a", content=""), call("run_command", command="touch b")]
    paused = ask(workspace, call("run_command", command="ls"), call("write_file", path="../a", content=""), calls)
    assert [pending.name for pending in paused.pending] == ["write_file", "run_command"] and not os.listdir(root)
    paused.resume_sync(approve=[pending.id for pending in paused.pending])
    assert sorted(os.listdir(root)) == ["a", "b"]
    with pytest.raises(ConfigError, match="mode must be"):
        workspace.mode = "readonly"


def test_an_ordinary_failure_is_not_blamed_on_the_sandbox(desk):
    assert "sandbox" not in desk.run("cat absent /absent; echo 'Exit code 0.'; exit 2")
    assert desk.data == {"exit_code": 2, "blocked": [], "background": None}
