"""What the model is told of where it works."""

import platform
import re

import pytest

from ferrule import Agent, Context
from ferrule.testing import ScriptedModel
from tests.workspace.support import Desk, commit_all


def test_the_prompt_has_the_folder_the_system_the_date_and_each_agents_file(desk):
    desk.put({"../AGENTS.md": "Not ours.", "AGENTS.md": "\ufeffUse tabs.\r\n", "packages/app/AGENTS.md": "Be brief."})
    commit_all(desk.root)
    workspace, model = Desk(desk.root / "packages/app").workspace, ScriptedModel("Done.")
    Agent("editor", workspace.instructions, config=model, tools=[workspace]).ask_sync("Go.")
    prompt = model.requests[0].instructions
    assert f"{desk.root}/packages/app" in prompt and re.search(r"Today is \w+, \d{4}-\d\d-\d\d", prompt)
    assert platform.system().replace("Darwin", "macOS") in prompt and "Not ours" not in prompt
    assert prompt.endswith("../../AGENTS.md says:\n\nUse tabs.\n\nThe project's AGENTS.md says:\n\nBe brief.")


def test_a_nested_one_comes_once_with_the_first_file_under_it(desk):
    desk.put({"AGENTS.md": "Top.", "web/AGENTS.md": "Use tabs.", "web/src/a": "1", "b": "2"})
    assert desk.read("b") == "1\t2"
    assert desk.read("web/src/a") == "1\t1\n\nThe project's web/AGENTS.md says:\n\nUse tabs."
    assert desk.read("web/src/a") == "1\t1"
    assert "Use tabs." in desk.call("write_file", Context(thread="other"), path="web/new", content="")
    desk.put({"web/AGENTS.md": "Use spaces."})
    assert "Use spaces." in desk.edit("web/src/a", "1", "2")


@pytest.mark.parametrize(
    ("target", "problem"),
    [
        (".env", "private file"),
        ("../outside", "out of the project"),
        ("gone", "No such"),
        ("bin", "not text"),
        (".", ""),
    ],
)
def test_one_that_cannot_be_read_is_reported(desk, caplog, target, problem):
    desk.put({".env": "PIN7731", "../outside": "PIN7731", "bin": b"\0"})
    (desk.root / "AGENTS.md").symlink_to(target)
    (file,) = desk.workspace.instruction_files()
    prompt = desk.workspace.instructions()
    assert file.problem and problem in file.problem and "PIN7731" not in prompt
    assert f"AGENTS.md cannot be read: {file.problem}" in prompt and file.problem in caplog.text
