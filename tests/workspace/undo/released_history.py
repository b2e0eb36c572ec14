"""Makes released-history.db. Run it with the first release's source (commit 921f977) on PYTHONPATH."""

import os
import shutil
import tempfile
from pathlib import Path

from ferrule import Agent, Workspace
from ferrule.testing import ScriptedModel, call

FIXTURE = Path(__file__).with_name("released-history.db")
BEFORE = {"menu.txt": "tea 3\n", "old/é.txt": "gone\n", "run.sh": "true\n"}
AFTER = {"menu.txt": "tea 5\n", "docs/new.md": "new\n", "run.sh": "true\n", "mine.txt": "the user's\n"}
TURNS = [
    [call("edit_file", path="menu.txt", old="3", new="4"), call("write_file", path="docs/new.md", content="new\n")],
    [call("run_command", command="echo tea 5 > menu.txt; rm -r old; chmod 755 run.sh; ln -s menu.txt link")],
    [call("write_file", path="mine.txt", content="the model's\n")],
]


def main():
    os.umask(0o022)
    with tempfile.TemporaryDirectory() as temporary:
        os.environ["XDG_STATE_HOME"] = f"{temporary}/state"
        root = Path(temporary, "project")
        for name, text in BEFORE.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
        workspace = Workspace(root, "allow")
        for calls in TURNS:
            Agent("editor", config=ScriptedModel(*calls, "Done."), tools=[workspace]).ask_sync("Go.")
        (root / "mine.txt").write_text(AFTER["mine.txt"])
        assert workspace.history.undo().skipped
        shutil.copy(next(Path(temporary).rglob("history.db")), FIXTURE)


if __name__ == "__main__":
    main()
