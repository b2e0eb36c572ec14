"""The model cannot write a project's settings, skills or server files."""

import os

import pytest

from ferrule import Context
from tests.workspace.support import Desk, python, soon

NAMES = [".ferrule/settings.toml", ".mcp.json", ".claude/skills/a/SKILL.md", ".vscode/mcp.json", "app/.ferrule/a"]


@pytest.mark.parametrize("name", [*NAMES, ".MCP.json", "app/../.agents/a"])
def test_the_file_tools_refuse_even_with_approval(desk, name):
    assert "only the user" in desk.refusal("write_file", Context(approved=True), path=name, content="")
    assert os.listdir(desk.root) == []


def test_they_can_be_read_and_their_neighbours_written(desk):
    desk.put({".mcp.json": "{}"})
    assert desk.read(".mcp.json") == "1\t{}"
    assert all("Created" in desk.write(name, "") for name in (".vscode/launch.json", "mcp.json", "skills/a"))


def test_a_command_cannot_change_or_replace_them(boxed):
    boxed.put(dict.fromkeys(NAMES, "mine"))
    before = boxed.state()
    output = boxed.run(f"for name in {' '.join(NAMES)}; do echo x > $name; rm $name; mv ${{name%%/*}} old; done")
    assert boxed.state() == before and "Ask the user" in output


@pytest.mark.parametrize("name", NAMES)
def test_nor_make_one(boxed, name):
    boxed.put({"a": ""})
    output = boxed.run(f"mkdir -p $(dirname {name}); echo x > {name}")
    assert not (boxed.root / name).exists() and ("renamed to" in output or "Ask the user" in output)
    boxed.history.undo()
    assert os.listdir(boxed.root) == ["a"]


def test_nor_can_a_background_command_while_the_user_still_can(boxed):
    boxed.run(
        "until test -e go; do sleep 0.01; done; touch .ferrule/a .mcp.json; sleep 100", background=True, timeout=0.1
    )
    boxed.put({".ferrule/settings.toml": "mine", "go": ""})
    assert soon((boxed.root / ".mcp.json.proposed").exists)
    assert "renamed to .mcp.json.proposed" in boxed.call("stop_command", id=1)
    assert os.listdir(boxed.root / ".ferrule") == ["settings.toml"]


def test_nor_one_during_which_ferrule_is_killed(boxed):
    code = "import sys, pathlib; from tests.workspace.support import Desk\n"
    with python(code + "Desk(pathlib.Path(sys.argv[1])).run('touch .mcp.json; sleep 100')", boxed.root) as process:
        made = soon((boxed.root / ".mcp.json").exists)
        process.kill()
    boxed.history.mark()
    assert made and os.listdir(boxed.root) == [".mcp.json.proposed"]


def test_links_and_the_users_own_paths_are_followed(boxed, root):
    desk = Desk(root, protect=["tools.py"])
    names = ["servers.json", "skills/a/SKILL.md", "tools.py"]
    desk.put(dict.fromkeys([*names, ".claude/b"], "mine"))
    (root / ".mcp.json").symlink_to("servers.json")
    (root / ".claude/skills").symlink_to("../skills")
    for name in names:
        assert "only the user" in desk.refusal("edit_file", path=name, old="mine", new="x")
    desk.run(f"echo x | tee {' '.join(names)}; ln -sf other.json .mcp.json")
    assert {desk.get(name) for name in names} == {b"mine"} and not os.path.lexists(root / ".mcp.json")


def test_those_of_installed_packages_are_left_alone(boxed):
    assert "renamed" not in boxed.run("mkdir -p node_modules/a/.claude")
    assert boxed.run("rm -r node_modules").endswith("Exit code 0.")
