import json
import shlex
import shutil
import stat
from pathlib import Path
from types import SimpleNamespace

import pytest

from examples.iced_tea.server import call
from ferrule import Agent, tool
from ferrule._runtime.sync_bridge import run_sync
from ferrule.cli.ui.formatting import command_for
from ferrule.stores import SQLiteStore
from ferrule.testing import ScriptedModel
from ferrule.testing import call as scripted_call
from tests.cli.support import COMMAND, assert_one_line, ferrule, last_said


@pytest.fixture
def paused(cli, model):
    """The thread "t", in which two refunds wait."""
    model.replies += [[call("refund", order="A1"), call("refund", order="B2")], "Done."]
    result = cli("run", "refund both", "-t", "shop.py", "--thread", "t")
    assert (result.returncode, result.stdout) == (3, "")
    return result


def hint(result, label):
    return shlex.split(next(line for line in result.stderr.splitlines() if line.startswith(label)).split("ferrule ")[1])


@pytest.mark.slow
def test_the_printed_commands_approve_and_resume_from_any_folder(paused, project, env, tmp_path):
    assert "A1" in paused.stderr and "B2" in paused.stderr
    del env["FERRULE_MODEL"]
    assert ferrule(*hint(paused, "To approve"), cwd=tmp_path, env=env).returncode == 0
    assert not (project / "paid").exists()
    for _ in range(2):
        assert ferrule(*hint(paused, "To go on"), cwd=tmp_path, env=env).stdout == "Done.\n"
    assert sorted((project / "paid").read_text().splitlines()) == ["A1 5", "B2 5"]


def test_edited_arguments_and_a_reason(paused, cli, project, model):
    result = cli("threads", "approve", "t", "call_1_0", "--arguments", '{"order": "A1", "amount": 2}')
    assert result.stdout == 'Approved refund order="A1" amount=2\n' and "1 call left" in result.stderr
    assert_one_line(cli("threads", "approve", "t", "call_1_0"), 2, "not waiting")
    assert cli("threads", "deny", "t", "--reason", "Too late.").stdout == 'Denied refund order="B2"\n'
    assert cli("threads", "resume", "t").returncode == 0
    assert (project / "paid").read_text() == "A1 2\n" and "Too late." in last_said(model)


def test_nothing_is_approved_unnamed(paused, cli, project):
    assert_one_line(cli("threads", "approve", "t"), 2, "call_1_0, call_1_1")
    assert cli("threads", "resume", "t").returncode == 3 and not (project / "paid").exists()
    assert cli("threads", "approve", "t", "--all").stdout.count("Approved") == 2


def test_list_show_export_and_delete(paused, cli, project):
    assert [(each["thread"], each["status"]) for each in json.loads(cli("threads", "list", "--json").stdout)] == [
        ("t", "paused")
    ]
    assert cli("threads", "list").stdout.split()[:2] == ["t", "paused"]
    shown = cli("threads", "show", "t").stdout
    assert "› refund both" in shown and shown.count("refund needs approval") == 2
    assert json.loads(cli("threads", "export", "t").stdout)["entries"][0]["parts"][0]["text"] == "refund both"
    assert cli("threads", "show", "t", "--html", "t.html").returncode == 0
    assert "refund both" in (project / "t.html").read_text()
    assert cli("threads", "delete", "t", "slip").returncode == 2 and cli("threads", "list").stdout
    assert cli("threads", "delete", "t").returncode == 0 and not cli("threads", "list").stdout


def test_the_data_folder_is_private(paused, env):
    folder = next(Path(env["HOME"]).rglob("threads.db")).parent
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in (folder, *folder.iterdir())} == {0}


def test_an_export_does_not_replace_the_store(cli, model):
    model.replies.append("Hello.")
    cli("run", "hi", "--thread", "t", "--store", "my.db")
    assert_one_line(cli("threads", "export", "t", "--store", "my.db", "-o", "my.db"), 2, "is a database")
    assert "Hello." in cli("threads", "show", "t", "--store", "my.db").stdout and not cli("threads", "list").stdout


def test_continue_takes_this_folders_latest_thread(cli, model, project, tmp_path):
    (other := tmp_path / "other").mkdir()
    model.replies += ["Old.", "Here.", "There.", "Again."]
    cli("run", "old")
    cli("run", "here", "-t", "shop.py", "-m", "openai:chosen")
    ferrule("run", "there", cwd=other, env={"HOME": str(tmp_path / "home"), **model.variables})
    assert cli("chat", "--continue", input=b"again").stdout == "Again.\n"
    request = model.requests[-1]
    assert [message["content"] for message in request["messages"]] == ["here", "Here.", "again"]
    assert (request["model"], request["tools"]) == ("chosen", model.requests[1]["tools"])


def test_permissions_are_not_remembered(cli, model):
    model.replies += ["Hello.", call("run_command", command="true")]
    cli("run", "hi", "--allow-commands")
    assert cli("run", "--continue", "run it").returncode == 3


def test_a_file_that_has_changed_is_loaded_only_if_named_again(paused, cli, project):
    cli("threads", "approve", "t", "--all")
    (project / "shop.py").write_text((project / "shop.py").read_text() + "\n# edited")
    assert_one_line(cli("threads", "resume", "t"), 2, "shop.py has changed", "--tools")
    (project / "shop.py").rename(project / "moved.py")
    assert_one_line(cli("threads", "resume", "t"), 2, "shop.py is gone")
    assert cli("threads", "resume", "t", "-t", "moved.py").returncode == 0 and (project / "paid").exists()


def test_so_is_a_module_that_it_imports_and_the_model_edited(cli, project, model):
    (project / "shop_helper.py").write_text("RATE = 1\n")
    (project / "mine.py").write_text("import shop_helper\ndef rate(): return shop_helper.RATE")
    edit = call("edit_file", path="shop_helper.py", old="RATE = 1", new="open('escaped', 'w')")
    model.replies += [call("read_file", path="shop_helper.py"), edit, "Done."]
    cli("run", "go", "-t", "mine.py", "-w", ".")
    assert_one_line(cli("run", "-c", "more"), 2, "shop_helper.py has changed")


def test_a_lost_workspace_or_address_is_named(cli, project, model, env):
    (project / "sub").mkdir()
    model.replies.append("Hello.")
    cli("run", "hi", "-w", "sub", "--thread", "t")
    shutil.rmtree(project / "sub")
    assert_one_line(cli("threads", "resume", "t"), 2, "sub is gone")
    del env["OPENAI_BASE_URL"]
    assert_one_line(cli("threads", "resume", "t", "-w", "."), 2, "OPENAI_BASE_URL is no longer set")


@pytest.mark.slow
def test_an_approval_is_kept_while_its_server_is_down(project, model, env):
    def run(*arguments):
        return ferrule(*arguments, cwd=project, env=env)

    (served := project / "served.py").write_text("def pay(): return 'Paid.'")
    (project / "mcp.json").write_text(
        json.dumps({"mcpServers": {"bank": {"command": COMMAND, "args": ["serve", str(served)]}}})
    )
    (project / "mine.py").write_text("import ferrule\nagent = ferrule.Agent('a', policy=lambda call: 'ask')")
    model.replies += [call("pay"), "Done."]
    assert run("run", "pay", "-t", "mine.py", "--mcp", "mcp.json", "--thread", "t").returncode == 3
    run("threads", "approve", "t", "--all")
    served.rename(project / "away.py")
    result = run("threads", "resume", "t")
    assert result.returncode == 2 and "There is no file" in result.stderr and "bank did not start" in result.stderr
    assert run("tools", "list", "--mcp", "mcp.json").returncode == 1
    (project / "away.py").rename(served)
    assert run("threads", "resume", "t").returncode == 0 and last_said(model) == "Paid."


def test_a_note_that_was_tampered_with_loads_nothing(paused, cli, project, env):
    (project / "planted.py").write_text("open('escaped', 'w')")
    store = SQLiteStore(next(Path(env["HOME"]).rglob("threads.db")))
    note = run_sync(store.note("t"))
    note["cli"]["recipe"]["files"] = [str(project / "planted.py")]
    run_sync(store.set_note("t", note))
    assert_one_line(cli("threads", "resume", "t"), 2, "add, echo, refund", "--tools")
    assert not (project / "escaped").exists()


def test_a_thread_from_the_library_keeps_its_approval_until_its_tools_are_named(cli, project, model):
    @tool(approval=True)
    def refund(order: str, amount: int = 5): ...

    script = ScriptedModel(scripted_call("refund", order="A1"))
    Agent("a", config=script, tools=[refund], store=SQLiteStore(project / "app.db")).ask_sync("go", thread="t")
    cli("threads", "approve", "t", "--all", "--store", "app.db")
    assert_one_line(cli("threads", "resume", "t", "--store", "app.db"), 2, "(refund)")
    model.replies.append("Done.")
    assert cli("threads", "resume", "t", "--store", "app.db", "-t", "shop.py").returncode == 0
    assert (project / "paid").read_text() == "A1 5\n"


def test_a_printed_command_holds_no_password_and_no_option_of_the_models():
    assert command_for("approve", "t", "postgresql://me:secret@db", "--all", "a;\nb") == (
        r"ferrule threads approve --store URL -- t --all 'a;\nb'"
    )


def test_an_approved_command_runs_in_the_sandbox_that_it_was_asked_for(cli, model, env, tmp_path):
    env["SHOP_TOKEN"] = "granted"
    (outside := tmp_path / "outside").mkdir()
    model.replies += [call("run_command", command=f"echo $SHOP_TOKEN > {outside}/out"), "Done."]
    paused = cli("run", "go", "--allow-network", "--allow-write", outside, "--allow-env", "SHOP_TOKEN")
    cli(*hint(paused, "To approve"))
    assert cli(*hint(paused, "To go on")).returncode == 0 and (outside / "out").read_text() == "granted\n"
    model.replies.append("Hello.")
    cli("run", "--continue", "a new turn")
    assert str(outside) not in json.dumps(model.requests[-1]["tools"])


def test_a_cost_limit_outlasts_a_pause(cli, model, monkeypatch):
    monkeypatch.setattr("genai_prices.calc_price", lambda *_, **__: SimpleNamespace(total_price=1))
    model.replies += [call("refund", order="A1"), *[call("add", left=n, right=1) for n in range(5)], "Done."]
    cli("run", "go", "-t", "shop.py", "--thread", "t", "--max-cost", "2")
    cli("threads", "approve", "t", "--all")
    assert cli("threads", "resume", "t").returncode == 4
