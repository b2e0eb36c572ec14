"""What the workspace adds to a command, once the first has copied the tree.

Run: python bench/workspace_command.py
"""

import os
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

from workspace import call, make_tree, measure

from ferrule import Workspace

FILES = 50_000
COMMAND = "echo tea >> notes"
SETTLE_SECONDS = 2.1  # a file that is younger is compared by its contents


def row(label, root):
    run = partial(call, Workspace(root, "allow"), "run_command", command=COMMAND)
    time.sleep(SETTLE_SECONDS)
    run()
    ours = measure(run, 7)
    bare = measure(partial(subprocess.run, ["bash", "-c", COMMAND], cwd=root, check=True), 7)
    print(f"| {label} | {ours[0] - bare[0]:,.0f} | {ours[1] - bare[1]:,.0f} |", flush=True)


def main():
    with tempfile.TemporaryDirectory() as temporary:
        os.environ["XDG_STATE_HOME"] = f"{temporary}/state"
        root = Path(temporary, "project")
        make_tree(root, FILES)
        print(f"| {FILES:,} files | Added wall ms | Added CPU ms |\n|---|---|---|")
        row("In the workspace", root)
        row("In a monorepo, 1,000 of them in the workspace", root / "package0")
        (root / "node_modules").mkdir()
        for package in list(root.glob("package*")):
            package.rename(root / "node_modules" / package.name)
        (root / ".gitignore").write_text("node_modules\n")
        row("In an ignored `node_modules`", root)


if __name__ == "__main__":
    main()
