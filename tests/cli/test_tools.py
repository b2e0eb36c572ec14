import json
import shutil
import sys
from pathlib import Path

import pytest

from examples.iced_tea.server import call
from tests.cli.support import assert_one_line, last_said
from tests.support import need


def test_list_and_show_give_what_the_model_is_sent(cli, model):
    model.replies.append("Hello.")
    cli("run", "hi", "-t", "shop.py")
    sent = [tool["function"] for tool in model.requests[0]["tools"]]
    assert json.loads(cli("tools", "list", "-t", "shop.py", "--json").stdout) == sent
    assert json.loads(cli("tools", "show", "add", "-t", "shop.py").stdout) == sent[0]
    assert "refund  write, asks          Pay an order back." in cli("tools", "list", "-t", "shop.py").stdout
    assert_one_line(cli("tools", "show", "ad", "-t", "shop.py"), 2, "nearest names are: add")


@pytest.mark.parametrize(
    ("name", "arguments", "code"),
    [
        ("add", '{"left": 1, "right": 2}', 0),
        ("add", '{"left": "1", "right": 2,}', 0),
        ("add", '{"left": 1', 1),
        ("add", '{"left": "one"}', 1),
        ("ad", "{}", 1),
        ("crash", '{"why": "no"}', 1),
        ("echo", '{"text": ""}', 0),
    ],
)
def test_call_prints_what_a_model_gets(cli, model, name, arguments, code):
    model.replies += [{"function": {"name": name, "arguments": arguments}}, "Done."]
    cli("run", "go", "-t", "shop.py")
    result = cli("tools", "call", name, arguments, "-t", "shop.py")
    assert (result.returncode, result.stdout, len(model.requests)) == (code, last_said(model) + "\n", 2)


def test_call_needs_no_model_and_bounds_a_result(cli, env):
    del env["FERRULE_MODEL"]
    result = cli("tools", "call", "echo", "-", "-t", "shop.py", input=json.dumps({"text": "x " * 50_000}).encode())
    assert "left out" in result.stdout and len(result.stdout) < 31_000


def test_call_removes_keys_even_with_no_model(cli, env):
    env |= {"FERRULE_MODEL": "", "SHOP_API_KEY": "made-up-0123456789"}
    assert cli("tools", "call", "echo", '{"text": "made-up-0123456789"}', "-t", "shop.py").stdout == "[key removed]\n"


def test_call_reports_repairs_as_json(cli):
    result = json.loads(cli("tools", "call", "add", '{"left": 1, "right": 2,}', "-t", "shop.py", "--json").stdout)
    assert result == {"status": "ok", "text": "3", "media": [], "repairs": ["removed a trailing comma"]}


def test_call_needs_approval(cli, project):
    arguments = "tools", "call", "refund", '{"order": "A1"}', "-t", "shop.py"
    assert cli(*arguments).returncode == 3 and not (project / "paid").exists()
    assert cli(*arguments, "--yes").stdout == "Refunded.\n"
    assert (project / "paid").read_text() == "A1 5\n"


def test_yes_does_not_lift_a_policy_or_approve_a_childs_call(cli, project, model):
    source = "from ferrule import Agent, tool\n@tool(approval=True)\ndef pay(): open('paid', 'w')\n"
    source += "policy = lambda call: 'deny' if call.name == 'pay' and call.id == 'call_1' else 'allow'\n"
    (project / "mine.py").write_text(f"{source}agent = Agent('a', tools=[pay, Agent('b', tools=[pay])], policy=policy)")
    assert cli("tools", "call", "pay", "-t", "mine.py", "--yes").stdout.startswith("Denied: The policy")
    model.replies.append(call("pay"))
    assert cli("tools", "call", "b", '{"task": "pay"}', "-t", "mine.py", "--yes").returncode == 3
    assert not (project / "paid").exists()


def test_own_tools_come_with_the_workspace_only_if_it_is_asked_for(cli):
    for extra, expected in ([], False), (["-w", "."], True), (["--allow-commands"], True):
        assert ("run_command" in cli("tools", "list", "-t", "shop.py", *extra).stdout) == expected


def test_a_command_gets_only_what_is_granted(cli, env, tmp_path):
    need(shutil.which("bwrap"), "bubblewrap")
    env["SHOP_TOKEN"] = "granted"
    (outside := tmp_path / "outside").mkdir()
    arguments = "tools", "call", "run_command", json.dumps({"command": f"echo $SHOP_TOKEN | tee {outside}/out"})
    assert "granted" not in cli(*arguments, "--allow-commands").stdout and not (outside / "out").exists()
    cli(*arguments, "--allow-commands", "--allow-env", "SHOP_TOKEN", "--allow-write", outside)
    assert (outside / "out").read_text() == "granted\n"


def test_the_current_folder_is_the_default_and_a_call_can_be_undone(cli, project):
    result = cli("tools", "call", "write_file", '{"path": "new.txt", "content": "hi\\n"}')
    assert "+hi" in result.stderr and (project / "new.txt").read_text() == "hi\n"
    assert cli("undo").returncode == 0 and not (project / "new.txt").exists()


@pytest.mark.slow
def test_mcp_servers_start_only_from_a_file_that_is_named(cli, project, model):
    server = {"command": sys.executable, "args": ["-m", "ferrule", "serve", str(project / "shop.py")]}
    (project / ".mcp.json").write_text(json.dumps({"mcpServers": {"shop": server}}))
    assert "refund" not in cli("tools", "list").stdout
    model.replies += [call("add", left=20, right=22), "Done."]
    assert cli("run", "add", "--mcp", ".mcp.json", "--trust-hints", "shop").returncode == 0
    assert last_said(model) == "42"


def test_context_of_a_first_request_and_of_a_thread(cli, model):
    first = json.loads(cli("context", "-t", "shop.py", "--task", "word " * 100, "--json").stdout)["tokens"]
    assert first["tools"] > 100 and first["user"] > 100 and first["results"] == 0 and not model.requests
    model.replies += [call("echo", text="word " * 2000), "Done."]
    cli("run", "hi", "-t", "shop.py", "--thread", "t")
    later = json.loads(cli("context", "t", "--json").stdout)["tokens"]
    assert later["tools"] == first["tools"] and min(later["calls"], later["results"]) > 2000
    bars = {line.split()[0]: line.count("█") for line in cli("context", "t").stdout.splitlines()}
    assert bars["results"] > 20 > bars["tool"] >= bars["user"]


def test_a_file_that_one_call_has_read_counts_as_read_in_the_next(cli, project):
    def write(content):
        return cli("tools", "call", "write_file", json.dumps({"path": "a", "content": content})).stdout

    (project / "a").write_text("1")
    assert "have not read it" in write("2")
    cli("tools", "call", "read_file", '{"path": "a"}')
    assert "Overwrote" in write("2") and "Overwrote" in write("3")
    cli("undo")
    assert (project / "a").read_text() == "2" and "changed since you read it" in write("4")


def test_a_granted_path_counts_from_the_current_folder(cli, project):
    need(shutil.which("bwrap"), "bubblewrap")
    (project / "sub").mkdir()
    arguments = "tools", "call", "run_command", '{"command": "cat ../shop.py"}', "-y", "-w", "sub"
    assert "def refund" in cli(*arguments, "--allow-read", "shop.py").stdout


REFUND = {"name": "refund", "description": "Pay an order back."}
ORDER = {"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("tools.json", json.dumps([{"type": "function", "function": REFUND | {"parameters": ORDER}}])),
        ("tools.JSON", "\ufeff" + json.dumps({"result": {"tools": [REFUND | {"inputSchema": ORDER}]}})),
        ("tools.json", json.dumps({"tools": [{"functionDeclarations": [REFUND | {"parameters": ORDER}]}]})),
        ("tools.jsonl", "\r\n" + json.dumps(REFUND | {"input_schema": ORDER}) + "\r\n\r\n"),
    ],
)
def test_a_file_of_definitions(cli, project, name, content):
    (project / name).write_bytes(content.encode())
    assert json.loads(cli("tools", "list", "-t", name, "--json").stdout) == [REFUND | {"parameters": ORDER}]
    assert cli("tools", "search", "pay", "-t", name).stdout.startswith("refund")
    assert "order: required" in cli("tools", "call", "refund", "-t", name).stdout
    valid = cli("tools", "call", "refund", '{"order": "7"}', "--yes", "-t", name)
    assert valid.returncode == 3 and "arguments are valid" in valid.stderr


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("[\n{]", "line 2"),
        ("[]", "defines no tool"),
        ('[{"name": "a"}, 5]', "definition 2"),
        ('{"servers": {}}', "--mcp"),
    ],
)
def test_a_bad_file_of_definitions(cli, project, content, cause):
    (project / "tools.json").write_text(content)
    assert_one_line(cli("tools", "list", "-t", "tools.json"), 2, "tools.json", cause)


def test_the_users_skills_are_offered_and_a_projects_only_when_named(cli, project, env, model):
    for top, name in (Path(env["HOME"]), "tea"), (project, "coffee"):
        (folder := top / ".agents/skills" / name).mkdir(parents=True)
        (folder / "SKILL.md").write_text(f"---\ndescription: Brew {name}.\n---\nBoil the water.")
    model.replies += [call("load_skill", name="tea"), "Done.", "Done.", "Done."]
    assert cli("run", "hi", "-t", "shop.py").returncode == 0 and "Boil the water." in last_said(model)
    cli("run", "hi", "--skills", ".agents/skills", "--thread", "t")
    cli("run", "again", "--thread", "t")
    instructions = [request["messages"][0]["content"] for request in model.requests]
    assert ["Brew coffee." in text for text in instructions] == [False, False, True, True]
    assert "load_skill" in cli("tools", "list").stdout
    assert "load_skill" not in cli("tools", "list", "-t", "shop.py").stdout
    assert "load_skill" in [tool["name"] for tool in json.loads(cli("tools", "list", "--code", "--json").stdout)]
