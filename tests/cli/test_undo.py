import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest

from examples.iced_tea.server import call
from ferrule import Agent, Workspace
from ferrule.stores import SQLiteStore
from ferrule.testing import ScriptedModel
from ferrule.testing import call as scripted_call
from tests.cli.support import assert_one_line, last_said
from tests.support import ROOT, need


def write(path, content="new\n"):
    return call("write_file", path=path, content=content)


def test_the_iced_tea_story(env, tmp_path):
    need(shutil.which("bwrap"), "bubblewrap")
    story = [sys.executable, ROOT / "examples/iced_tea/story.py"]
    result = subprocess.run(story, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    missing = result.stderr.partition("✗")[2].partition("●")[0]
    assert "src/menu.ts" in missing and "src/menu.py" in missing
    assert '-    "iced tea": 35.00,' in result.stderr and '+    "iced tea": 3.50,' in result.stderr
    assert "The tests pass." in result.stdout
    assert [line.split()[-1] for line in result.stdout.splitlines() if "says:" in line] == ["3.50,", "35.00,"]


def test_undo_goes_back_a_turn_at_a_time(cli, model, project):
    model.replies += [write("a"), "Done.", write("b"), write("c"), "Done."]
    cli("run", "first")
    assert "Changed b, c. To take it back: ferrule undo\n" in cli("run", "second").stderr
    assert [line.split("  ")[-1] for line in cli("undo", "--list").stdout.splitlines()] == ["b, c", "a"]
    assert cli("undo", "--dry-run").stdout.count("+new") == 2
    for left in "abc", "a", "":
        assert "".join(sorted(path.name for path in project.glob("?"))) == left
        result = cli("undo")
    assert result.returncode == 0 and "nothing to undo" in result.stderr


def test_a_later_change_by_the_user_stays(cli, model, project):
    model.replies += [[write("a"), write("b")], "Done."]
    cli("run", "go")
    (project / "a").write_text("mine")
    result = cli("undo")
    assert result.returncode == 1 and "Left a alone" in result.stderr
    assert (project / "a").read_text() == "mine" and not (project / "b").exists()


def test_a_chat_undoes_only_its_own_turns_and_tells_the_model(cli, model, project):
    model.replies += [write("a"), "Done.", write("b"), "Done.", "I see."]
    cli("run", "another thread")
    cli("chat", input=b"go\n/undo\n/undo\nwell?")
    assert (project / "a").exists() and not (project / "b").exists()
    assert model.requests[-1]["messages"][-1]["content"] == "well?\n\n(I undid your changes to b.)"


def test_redo_takes_back_an_undo(cli, model, project):
    model.replies += [[write("a"), write("b")], "Done."]
    cli("run", "go")
    cli("undo")
    (project / "b").write_text("mine")
    result = cli("redo")
    assert result.returncode == 1 and result.stdout == "Redid the changes to a\n" and "Left b alone" in result.stderr
    assert (project / "a").read_text() == "new\n" and (project / "b").read_text() == "mine"
    assert "nothing to redo" in cli("redo").stderr


def test_a_chat_tells_the_model_of_a_redo_only_if_it_knew_of_the_undo(cli, model, project):
    model.replies += [write("a"), "Done.", "One.", "Two.", "Three."]
    cli("chat", input=b"go\n/undo\n/redo\none\n/undo\ntwo\n/redo\nthree")
    said = [request["messages"][-1]["content"] for request in model.requests[-3:]]
    assert said == ["one", "two\n\n(I undid your changes to a.)", "three\n\n(I put back your changes to a.)"]
    assert (project / "a").exists()


def test_the_model_is_told_once_of_an_undo_by_another_process(cli, model):
    model.replies += [write("a"), "Done.", "Other.", "One.", "Two."]
    cli("run", "go", "--thread", "mine")
    cli("undo")
    for thread in "other", "mine", "mine":
        cli("run", "well?", "--thread", thread)
    said = [request["messages"][-1]["content"] for request in model.requests[-3:]]
    assert said == ["well?", "well?\n\n(I undid your changes to a.)", "well?"]


def test_a_turn_that_a_limit_stopped_goes_on_knowing_of_an_undo(cli, model):
    model.replies += [write("a"), "I see."]
    assert cli("run", "go", "--thread", "mine", "--max-steps", 1).returncode == 4
    cli("undo")
    assert cli("threads", "resume", "mine").returncode == 0
    assert last_said(model).endswith("(I undid your changes to a.)")


def test_a_turn_that_waits_for_approval_goes_on_knowing_of_an_undo(cli, model, project):
    model.replies += [write("a"), call("refund", order="A1"), "I see."]
    assert cli("run", "go", "--thread", "mine", "-t", "shop.py", "-w", ".").returncode == 3
    cli("undo")
    cli("threads", "approve", "mine", "--all")
    assert cli("threads", "resume", "mine").returncode == 0
    assert last_said(model) == "(I undid your changes to a.)" and (project / "paid").read_text() == "A1 5\n"


def test_a_new_thread_does_not_say_that_the_folder_has_nothing_to_undo(cli, model):
    model.replies += [write("a"), "Done."]
    assert "This thread has nothing to undo" in cli("chat", input=b"go\n/new\n/undo").stderr


@contextmanager
def running(path, thread):
    claim = SQLiteStore(path).claim_sync(thread)
    try:
        yield
    finally:
        claim.release_sync()


@pytest.mark.parametrize("words", [["undo"], ["redo"], ["undo", "--thread", "idle"], ["chat", "/undo"]])
def test_nothing_is_undone_while_a_run_is_at_work_in_the_folder(cli, model, project, env, tmp_path, words):
    env["FERRULE_STORE"] = str(tmp_path / "threads.db")
    model.replies += [write("a"), "Done.", "No change yet."]
    cli("run", "go", "--thread", "idle")
    cli("run", "look", "--thread", "busy")
    with running(env["FERRULE_STORE"], "busy"):
        assert_one_line(cli(*words), 2, "busy is at work")
        assert "+new" in cli("undo", "--dry-run").stdout
    assert (project / "a").exists() and cli(*words).returncode == 0


def test_a_programs_run_holds_up_an_undo_only_where_it_has_changed_files(cli, project, env, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", env["HOME"])
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    (other := tmp_path / "other").mkdir()
    store = tmp_path / "app.db"
    script = ScriptedModel(scripted_call("write_file", path="a", content="x"), "Done.")
    Agent("a", config=script, tools=[Workspace(project)], store=SQLiteStore(store)).ask_sync("go", thread="busy")
    with running(store, "busy"):
        assert_one_line(cli("undo", "--store", store), 2, "busy is at work")
        assert cli("undo", "--store", store, "-w", other).returncode == 0
