import io
import logging
import os
import shutil
import signal
import sys
from subprocess import CompletedProcess
from unittest.mock import patch

import pytest

from examples.iced_tea.server import ScriptedServer
from ferrule.cli import app
from tests.cli.support import COMMAND, environment
from tests.cli.tmux import Terminal
from tests.support import need

SHOP = '''
from ferrule import tool

@tool(effect="read")
def add(left: int, right: int) -> int:
    """Add two numbers."""
    return left + right

@tool(effect="read")
def echo(text: str) -> str:
    """Say it back."""
    print("echoing", text)
    return text

@tool(approval=True)
def refund(order: str, amount: int = 5) -> str:
    """Pay an order back."""
    with open("paid", "a") as file:
        file.write(f"{order} {amount}\\n")
    return "Refunded."

@tool
def crash(why: str):
    """Fail."""
    raise ValueError(why)
'''


@pytest.fixture
def project(tmp_path):
    (folder := tmp_path / "project").mkdir()
    (folder / "shop.py").write_text(SHOP)
    return folder


@pytest.fixture
def model():
    with ScriptedServer() as server:
        yield server


@pytest.fixture
def env(tmp_path, model):
    (home := tmp_path / "home").mkdir()
    return environment(HOME=str(home), **model.variables)


@pytest.fixture
def start(project, env):
    """The command in a real terminal."""
    need(shutil.which("tmux"), "tmux")
    opened = []

    def start(*arguments, program=COMMAND):
        opened.append(Terminal([program, *arguments], project, env))
        return opened[-1]

    yield start
    for terminal in opened:
        terminal.close()


@pytest.fixture
def cli(project, env, capsys, monkeypatch):
    """The command within this process, which is twenty times quicker than starting it."""
    monkeypatch.chdir(project)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(logging, "lastResort", None)
    monkeypatch.setattr(logging.getLogger("ferrule"), "handlers", [])
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def run(*arguments, input=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(input)))
        with patch.dict(os.environ, env, clear=True):
            code = app.start(list(map(str, arguments)))
        return CompletedProcess(arguments, code, *capsys.readouterr())

    return run
