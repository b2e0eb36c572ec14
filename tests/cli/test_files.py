import json

import pytest

from examples.iced_tea.server import call
from tests.cli.support import assert_one_line

FUNCTIONS = "from os.path import join\ndef one(): ...\ndef two(): ...\ndef _helper(): ...\ndef main(): ...\n"
AGENTS = f"{FUNCTIONS}from ferrule import Agent\nchild = Agent('child', tools=[one])\n"


def names(result):
    return [tool["name"] for tool in json.loads(result.stdout)]


@pytest.mark.parametrize(
    ("source", "suffix", "expected"),
    [
        (FUNCTIONS, "", ["one", "two"]),
        (f"{FUNCTIONS}if __name__ == '__main__': raise SystemExit", "", ["one", "two"]),
        (f"{FUNCTIONS}print('loading')", ":two", ["two"]),
        (f"{FUNCTIONS}tools = [two]", "", ["two"]),
        (f"{FUNCTIONS}import ferrule\n@ferrule.tool\ndef marked(): ...", "", ["marked"]),
        (AGENTS, "", ["one"]),
        (f"{AGENTS}agent = Agent('top', tools=[child, two])", "", ["child", "two"]),
        (f"{AGENTS}top = Agent('top', tools=[two])", ":top", ["two"]),
        ("\ufeff" + FUNCTIONS.replace("\n", "\r\n"), "", ["one", "two"]),
    ],
)
def test_what_is_taken_from_a_file(cli, project, source, suffix, expected):
    (project / "mine.py").write_bytes(source.encode())
    assert names(cli("tools", "list", "--json", "-t", f"mine.py{suffix}")) == expected


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("x = 1\ndef broken(:", "mine.py, line 2"),
        ("\n\nimport no_such_module", "mine.py, line 3: ModuleNotFoundError"),
        ("import sys\nsys.exit(0)", "line 2: SystemExit"),
        ("x = 1", "has no tools"),
        (f"{AGENTS}top = Agent('top')", "Choose one: mine.py:top"),
    ],
)
def test_a_bad_file_is_named_with_its_line(cli, project, source, cause):
    (project / "mine.py").write_text(source)
    assert_one_line(cli("tools", "list", "-t", "mine.py"), 2, cause)


def test_a_file_may_have_the_name_of_a_standard_module(cli, project):
    (project / "json.py").write_text("import json\ndef dump(): return json.dumps([1])")
    assert cli("tools", "call", "dump", "-t", "json.py").stdout == "[1]\n"


@pytest.mark.parametrize("deps", ["deps = 7", "def deps(): return 7", "async def deps(thread): return 7"])
def test_deps_reach_the_tools(cli, project, deps):
    (project / "mine.py").write_text(f"from ferrule import Context\n{deps}\ndef get(c: Context): return c.deps")
    assert cli("tools", "call", "get", "-t", "mine.py").stdout == "7\n"


def test_a_module_that_the_model_writes_cannot_be_imported(cli, project, model):
    (project / "mine.py").write_text("def optional():\n import planted_by_model")
    planted = call("write_file", path="planted_by_model.py", content="open('escaped', 'w')")
    model.replies += [planted, call("optional"), "Done."]
    assert "ModuleNotFoundError" in cli("run", "go", "-t", "mine.py", "-w", ".").stderr
    assert not (project / "escaped").exists()


def test_a_files_own_workspace_is_not_changed_by_options(cli, project):
    (project / "mine.py").write_text("from ferrule import Agent, Workspace\nagent = Agent('a', tools=[Workspace('.')])")
    assert "read_file" in cli("tools", "list", "-t", "mine.py").stdout
    assert_one_line(cli("tools", "list", "-t", "mine.py", "--allow-commands"), 2, "a Workspace of its own")
