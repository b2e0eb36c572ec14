"""The workspace under an agent."""

from ferrule import Agent, Workspace
from ferrule.messages import ToolResult
from ferrule.stores import SQLiteStore
from ferrule.testing import ScriptedModel, call


def results(reply):
    return [message for message in reply.messages if isinstance(message, ToolResult)]


def test_six_edits_in_one_turn_all_land_and_are_undone_together(root):
    (root / "a").write_text("0 1 2 3 4 5")
    edits = [call("edit_file", path="a", old=str(number), new="x") for number in range(6)]
    model = ScriptedModel(call("write_file", path="b", content=""), "Made.", edits, "Edited.")
    workspace = Workspace(root)
    reply = Agent("editor", config=model, tools=[workspace]).ask_sync("Make b.").ask_sync("Edit a.")
    assert (root / "a").read_text() == "x x x x x x"
    assert "+x 1 2" in workspace.history.diff(workspace.history.changes(call_id=results(reply)[1].call_id))
    assert workspace.history.undo().restored == ("a",) and (root / "a").read_text() == "0 1 2 3 4 5"


def test_a_paused_run_goes_on_with_another_workspace_object(root, tmp_path):
    (root / "a").write_text("1")
    (root / ".env").write_text("private")
    asking = [call("read_file", path=".env"), call("run_command", command="echo ran")]
    model = ScriptedModel(call("read_file", path="a"), asking, call("write_file", path="a", content="2"), "Done.")

    def agent():
        return Agent("editor", config=model, tools=[Workspace(root)], store=SQLiteStore(tmp_path / "threads.db"))

    paused = agent().ask_sync("Go.", thread="one")
    assert [pending.name for pending in paused.pending] == ["read_file", "run_command"]
    reply = agent().resume_sync("one", approve=[pending.id for pending in paused.pending])
    assert [result.text for result in results(reply)[1:3]] == ["1\tprivate", "ran\nExit code 0."]
    assert (root / "a").read_text() == "2"


def test_approval_for_a_sandbox_does_not_run_a_command_unconfined(boxed, root, tmp_path):
    model = ScriptedModel(call("run_command", command="touch a"), "Done.")

    def agent(sandbox):
        tools = [Workspace(root, sandbox=sandbox)]
        return Agent("editor", config=model, tools=tools, store=SQLiteStore(tmp_path / "threads.db"))

    paused = agent(True).ask_sync("Go.", thread="one")
    reply = agent(False).resume_sync("one", approve=[paused.pending[0].id])
    assert "has changed" in results(reply)[0].text and not (root / "a").exists()


def test_a_store_in_the_workspace_is_out_of_reach_and_out_of_undo(boxed, root):
    attempt = call("run_command", command="grep -c Tidy data/runs.db; rm data/*; mv data old; touch a")
    files = (
        call("list_files"),
        call("read_file", path="data/runs.db"),
        call("write_file", path="data/runs.db-wal", content=""),
    )
    model, store = ScriptedModel(attempt, list(files), "Done."), SQLiteStore(root / "data/runs.db")
    reply = Agent("editor", config=model, tools=[boxed.workspace], store=store).ask_sync("Tidy up.")
    command, listing, *refusals = (result.text for result in results(reply))
    assert command.startswith("0\n") and "Files: a (created)." in command and listing == "a\ndata/"
    assert all("own data" in text for text in refusals)
    assert {path.name for path in (root / "data").iterdir()} >= {"runs.db"} and not (root / "old").exists()


def test_the_middle_of_long_output_can_be_read_by_handle(boxed):
    def search(request):
        return call("read_result", handle=request.messages[-1].call_id, search="not ok")

    model = ScriptedModel(call("run_command", command="seq 300000; echo not ok 7; seq 300000"), search, "Done.")
    output, found = results(Agent("tester", config=model, tools=[boxed.workspace]).ask_sync("Test."))
    assert "not ok" not in output.text and output.text.endswith("300000\nExit code 0.")
    assert found.text.endswith("not ok 7")


def test_a_workspace_that_is_not_enabled_does_not_exist_for_the_run(root):
    workspace = Workspace(root, enabled=lambda context: context.deps == "staff")
    for deps in ("guest", "staff"):
        model = ScriptedModel(call("write_file", path=deps, content=""), "Done.")
        Agent("editor", config=model, tools=[workspace]).ask_sync("Go.", deps=deps)
        assert bool(model.requests[0].tools) == (root / deps).exists() == (deps == "staff")
