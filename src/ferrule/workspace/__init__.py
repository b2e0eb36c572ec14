"""Tools that read, edit and run commands in one folder, inside a sandbox and with undo."""

import os

from ferrule.core.errors import ConfigError

if os.name != "posix":
    raise ConfigError("Workspace needs Linux or macOS. On Windows, use WSL.")

from ferrule.workspace.toolset import Workspace
from ferrule.workspace.undo.history import Change, FileChange, History
from ferrule.workspace.undo.restore import Undone

__all__ = ["Change", "FileChange", "History", "Undone", "Workspace"]
