"""An agent fixes a price in a copy of `project/`, runs the tests in the sandbox, and is undone.

The model is a script, so no key is needed; the command, the tools and the sandbox are real.

    python examples/iced_tea/story.py          # one task, then `ferrule undo`
    python examples/iced_tea/story.py --chat   # type the task yourself, and approve the command
"""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from tempfile import TemporaryDirectory

from server import ScriptedServer, call

TASK = "fix the price of iced tea on the menu"


def report(messages):
    passed = "\nOK\n" in messages[-1]["content"] + "\n"
    tests = "The tests pass." if passed else "I could not confirm it with the tests."
    return f"Iced tea cost **$35.00**, a slipped decimal point. It is now **$3.50**. {tests}"


SCRIPT = [
    call("read_file", path="src/menu.ts"),
    call("list_files", path="src"),
    call("read_file", path="src/menu.py"),
    call("edit_file", path="src/menu.py", old="35.00", new="3.50"),
    call("run_command", command="python3 -m unittest discover -s tests"),
    report,
]


def main():
    with TemporaryDirectory() as scratch, ScriptedServer(*SCRIPT) as server:
        cafe = shutil.copytree(Path(__file__).parent / "project", Path(scratch, "cafe"))
        kept_apart = dict.fromkeys(("XDG_DATA_HOME", "XDG_STATE_HOME"), f"{scratch}/ferrule")
        env = os.environ | server.variables | kept_apart | {"FERRULE_STORE": ""}

        def ferrule(*arguments):
            print("\n$ ferrule", subprocess.list2cmdline(arguments), flush=True)
            command = [Path(sysconfig.get_path("scripts"), "ferrule"), *arguments]
            stdin = None if sys.stdin.isatty() else subprocess.DEVNULL
            return subprocess.run(command, cwd=cafe, env=env, stdin=stdin).returncode

        def show_price():
            print("src/menu.py says:", (cafe / "src/menu.py").read_text().splitlines()[2].strip())

        if "--chat" in sys.argv:
            print(f'Type "{TASK}", and later /undo.')
            return ferrule("chat")
        code = ferrule("run", "--allow-commands", TASK)
        show_price()
        code = ferrule("undo") or code
        show_price()
        return code


if __name__ == "__main__":
    sys.exit(main())
