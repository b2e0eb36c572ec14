"""A workspace whose tools are called as a model would call them."""

import asyncio
import json
import os
import subprocess
import sys
import time

import pytest

from ferrule import Context, Result, ToolError
from ferrule.tools.executor import invoke
from ferrule.workspace import Workspace
from tests.support import ROOT


class Desk:
    def __init__(self, root, commands="allow", **options):
        self.root = root
        self.workspace = Workspace(root, commands, **options)
        self.history = self.workspace.history
        self.tools = {tool.name: tool for tool in self.workspace.tools}

    def put(self, files):
        for name, content in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_bytes(content if isinstance(content, bytes) else content.encode())

    def get(self, name):
        return (self.root / name).read_bytes()

    async def acall(self, name, context=None, /, **arguments):
        """What the model would see. `data` is then what the application would."""
        tool = self.tools[name]
        value = await invoke(tool, tool.check(json.dumps(arguments)).values, context or Context())
        self.data = value.data if isinstance(value, Result) else None
        return value.value if isinstance(value, Result) else value

    def call(self, name, context=None, /, **arguments):
        return asyncio.run(self.acall(name, context, **arguments))

    def refusal(self, name, context=None, /, **arguments):
        with pytest.raises(ToolError) as caught:
            self.call(name, context, **arguments)
        return str(caught.value)

    def read(self, path, **more):
        return self.call("read_file", path=path, **more)

    def edit(self, path, old, new, **more):
        return self.call("edit_file", path=path, old=old, new=new, **more)

    def write(self, path, content):
        return self.call("write_file", path=path, content=content)

    def run(self, command, **more):
        """Approved, so that it also runs where there is no sandbox."""
        return self.call("run_command", Context(approved=True), command=command, **more)

    def question(self, command, **more):
        """What the user would be asked. Empty if it would run unasked."""
        return self.tools["run_command"].asks({"command": command, **more})

    def state(self):
        """Everything in the folder, to compare before and after."""
        return {
            str(path.relative_to(self.root)): (
                path.lstat().st_mode,
                os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes(),
            )
            for path in self.root.rglob("*")
        }


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    variables = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    command = ["git", *identity, *arguments]
    return subprocess.run(command, cwd=folder, env=variables, check=True, capture_output=True, text=True).stdout


def commit_all(folder):
    git(folder, "init", "-q")
    git(folder, "add", "--force", ".")
    git(folder, "commit", "-qm", "The first commit")


def soon(condition):
    deadline = time.monotonic() + 20
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


def python(code, *arguments):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", code, *arguments], cwd=ROOT, text=True, **pipes)
