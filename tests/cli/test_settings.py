import json
from pathlib import Path

import pytest

from examples.iced_tea.server import call
from tests.cli.support import assert_one_line, last_said, write_settings
from tests.openapi.support import Server, spec_of


@pytest.fixture
def api(project):
    with Server() as server:
        routes = {"GET /pets/{id}": {"operationId": "getPet"}, "DELETE /pets/{id}": {"operationId": "deletePet"}}
        (project / "api.json").write_text(json.dumps(spec_of(routes, servers=[{"url": server.url}])))
        yield server


@pytest.mark.parametrize(
    ("flags", "code"),
    [([], 3), (["--allow-tool", "other:*"], 3), (["--allow-tools"], 0), (["--allow-tool", "delete*"], 0)],
)
def test_an_apis_write_asks_unless_it_is_allowed(cli, model, api, flags, code):
    model.replies += [call("deletePet", id="7"), "Done."]
    result = cli("run", "go", "--openapi", "api.json", *flags)
    assert (result.returncode, len(api.requests)) == (code, 0 if code else 1)
    assert ": deletePet" in result.stderr and len(model.requests[0]["tools"]) == 2


def test_the_guard_watches_an_allowed_tool(cli, model, api):
    model.replies += [call("getPet", id="rex"), call("deletePet", id="fido")]
    result = cli("run", "look at rex", "--openapi", "api.json", "--allow-tools")
    assert result.returncode == 3 and "'fido', in id, is not from the user" in result.stderr


def test_a_call_that_the_user_typed_does_not_ask(cli, api):
    assert cli("tools", "call", "deletePet", '{"id": "7"}', "--openapi", "api.json").returncode == 0
    assert "write, asks" in cli("tools", "list", "--openapi", "api.json").stdout


def test_the_model_comes_from_the_users_settings_and_a_trusted_projects(cli, model, project, env):
    del env["FERRULE_MODEL"]
    (config := Path(env["HOME"], ".config/ferrule")).mkdir(parents=True)
    (config / "settings.toml").write_text('model = "openai:mine"')
    write_settings(project, 'model = "openai:theirs"')
    model.replies += ["Done."] * 4
    assert "ferrule trust" in cli("run", "hi", "--thread", "t").stderr
    shown = cli("trust")
    assert shown.returncode == 3 and json.loads(shown.stdout) == {"model": "openai:theirs"}
    cli("trust", "--yes")
    cli("run", "hi")
    cli("run", "hi", "--thread", "t")
    cli("trust", "--revoke")
    cli("run", "hi")
    assert [request["model"] for request in model.requests] == ["mine", "theirs", "mine", "mine"]


def test_the_model_cannot_write_the_settings_or_a_file_that_they_name(cli, model, project):
    write_settings(project, 'mcp = ["servers.json"]')
    (project / "servers.json").write_text('{"servers": {}}')
    for path in ".ferrule/settings.toml", "servers.json":
        model.replies += [call("write_file", path=path, content=""), "Done."]
        cli("run", "go")
        assert "only the user" in last_said(model)


def test_a_projects_skill_is_offered_and_is_a_command_once_trusted(cli, model, project):
    (folder := project / ".agents/skills/tea").mkdir(parents=True)
    (folder / "SKILL.md").write_text("---\ndescription: Brew tea.\n---\nBoil the water.")
    assert "There is no command /tea" in cli("chat", "/tea for two").stderr
    cli("trust", "--yes")
    model.replies.append("Done.")
    cli("chat", "/tea for two")
    assert all(words in json.dumps(model.requests) for words in ("Brew tea.", "Boil the water.", "for two"))


def test_a_thread_keeps_its_mode(cli, model):
    model.replies += ["Done."] * 2
    cli("run", "hi", "--mode", "read-only")
    cli("run", "hi", "--continue")
    assert "edit_file" not in [tool["function"]["name"] for tool in model.requests[1]["tools"]]


def test_the_start_of_an_id_finds_its_thread_but_not_the_start_of_a_name(cli, model):
    model.replies += ["Done."] * 3
    cli("run", "one")
    [info] = json.loads(cli("threads", "list", "--json").stdout)
    cli("run", "two", "--thread", info["thread"][:4])
    assert "› one\n" in (shown := cli("threads", "show", info["thread"][:6]).stdout) and "› two\n" in shown
    cli("run", "three", "--thread", "faced-with-it")
    assert_one_line(cli("threads", "delete", "faced"), 2, "no thread")


@pytest.mark.parametrize("line", ["/Undo", "/undo now", "/no-such thing", "/db:prompt", "/"])
def test_no_slash_command_reaches_the_model(cli, model, line):
    assert_one_line(cli("chat", input=line.encode()), 2)
    assert not model.requests


def test_piped_text_runs_no_command_and_attaches_no_file(cli, model, project):
    model.replies += ["Done."] * 3
    cli("chat", "/usr/bin/env is odd", input=b"!touch x\n@shop.py\n")
    assert [each["messages"][-1]["content"] for each in model.requests] == [
        "/usr/bin/env is odd",
        "!touch x",
        "@shop.py",
    ]


def test_a_secrets_file_is_not_attached(cli, model, project):
    (project / ".env").write_text("KEY=1")
    assert_one_line(cli("chat", "see @.env"), 2, "secrets file")
