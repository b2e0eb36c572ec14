"""The variables in a config file's values, in each client's notation."""

import json
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path

from ferrule.core.errors import ConfigError
from ferrule.mcp.config.document import read_text

_VARIABLE = re.compile(
    r"\$\{(?P<braced>[^{}]+)\}"
    r"|\{(?P<opencode>env:[^{}]+)\}"
    r"|\{file:(?P<file>[^{}]+)\}"
    r"|(?<![\w$\\])\$(?P<bare>[A-Za-z_]\w*)"
)
_PROJECT_FOLDERS = (".ferrule", ".vscode", ".cursor", ".gemini", ".codex", ".zed", ".opencode", ".roo")


class Variables:
    def __init__(self, file: Path, inputs: Mapping[str, str], defaults: Mapping[str, str]) -> None:
        self._file, self._inputs, self._defaults = file, inputs, defaults
        self._project = _project(file)
        self._fixed = {
            "workspaceFolder": str(self._project),
            "workspaceFolderBasename": self._project.name,
            "userHome": str(Path.home()),
            "pathSeparator": os.sep,
            "/": os.sep,
            "CLAUDE_PLUGIN_ROOT": str(file.parent),
            "extensionPath": str(file.parent),
        }

    def expand(self, value: str | float, own: Collection[str] = (), is_script: bool = False) -> str:
        """`own` are the variables that the server is given. It may expand those itself, as a shell does `$NAME`."""
        if not isinstance(value, str):
            return json.dumps(value)

        def replace(match: re.Match[str]) -> str:
            if match["file"]:
                return read_text(self._file.parent / os.path.expanduser(match["file"])).strip()
            if name := match["bare"]:
                # A password or a pattern may hold a dollar too.
                is_variable = name in os.environ or (name.isupper() and len(name) > 1)
                if is_script or not is_variable:
                    return match[0]
            name = name or match["braced"] or match["opencode"]
            return match[0] if name in own and name not in os.environ else self.value(name, match[0])

        return _VARIABLE.sub(replace, value)

    def path(self, value: str) -> Path:
        return self._project / os.path.expanduser(self.expand(value))

    def value(self, reference: str, written: str) -> str:
        name, has_default, default = reference.removeprefix("env:").partition(":-")
        if name.startswith("input:"):
            key = name.removeprefix("input:")
            name = re.sub(r"\W", "_", key).upper()
            if key in self._inputs:
                return self._inputs[key]
            if key in self._defaults:
                return os.environ.get(name, self._defaults[key])
        value = self._fixed.get(name, os.environ.get(name))
        if value is None and not has_default:
            raise ConfigError(f"It uses {written}, and the variable {name} is not set.")
        return value or default


def _project(file: Path) -> Path:
    """The folder that a project's file belongs to. For a user's own file, it is the current one."""
    folder = file.parent.parent if file.parent.name in _PROJECT_FOLDERS else file.parent
    in_project = (folder != file.parent or file.name == ".mcp.json") and folder != Path.home()
    return folder if in_project else Path.cwd()
