"""Tools that read, edit and run commands in one folder, inside a sandbox and with undo."""

import os

from ferrule.core.errors import ConfigError

if os.name != "posix":
    raise ConfigError("Workspace needs Linux or macOS. On Windows, use WSL.")

from ferrule.workspace.background import BackgroundCommand
from ferrule.workspace.command_rules import CommandRule
from ferrule.workspace.instructions import InstructionFile
from ferrule.workspace.permissions import Mode
from ferrule.workspace.toolset import Workspace
from ferrule.workspace.undo.history import Change, FileChange, History
from ferrule.workspace.undo.restore import Undone

__all__ = [
    "BackgroundCommand",
    "Change",
    "CommandRule",
    "FileChange",
    "History",
    "InstructionFile",
    "Mode",
    "Undone",
    "Workspace",
]
