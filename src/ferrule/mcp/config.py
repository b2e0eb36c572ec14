"""Reading the server lists that Claude Desktop, Claude Code, Cursor and VS Code keep."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import msgspec
from msgspec import Struct

from ferrule.core.errors import ConfigError, MissingExtra
from ferrule.mcp.client.toolset import MCPServer, StrPath
from ferrule.tools.toolset import as_patterns

_VARIABLE = re.compile(r"\$\{([^{}]+)\}")
_TRANSPORTS = {"stdio": None, "local": None, "http": "http", "streamablehttp": "http", "sse": "sse"}


class _FerruleOptions(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """Options of `MCPServer` that an entry may set under "ferrule"."""

    include: list[str] | None = None
    exclude: list[str] = []
    approval: bool | list[str] | None = None
    pinned: bool | list[str] | None = None
    timeout: float | None = None
    start_timeout: float | None = None


class _ServerEntry(Struct, rename="camel"):
    type: str = ""
    command: str = ""
    args: list[str | int | float] | None = None
    env: dict[str, str | bool | int | float | None] | None = None
    env_file: str = ""
    cwd: str = ""
    url: str = ""
    server_url: str = ""
    headers: dict[str, str] | None = None
    disabled_tools: list[str] = []
    sandbox_enabled: bool = False
    ferrule: _FerruleOptions = msgspec.field(default_factory=_FerruleOptions)


def load(path: StrPath, *, inputs: Mapping[str, str] | None = None, **options: Any) -> list[MCPServer]:
    """The servers that a config file lists. None is started until it is used.

    `inputs` gives the values of VS Code's `${input:…}`. `options` go to every `MCPServer`.
    """
    file = Path(path).expanduser()
    variables = _Variables(_project(file.absolute()), inputs or {})
    servers, faults = [], []
    for name, entry in _entries(_read(file), file).items():
        try:
            if isinstance(entry, dict) and (entry.get("disabled") is True or entry.get("enabled") is False):
                continue
            if not _is_own_gateway(checked := msgspec.convert(entry, _ServerEntry), variables, file):
                servers.append(_server(name, checked, variables, options))
        except MissingExtra:
            raise
        except (ValueError, OSError) as error:
            faults.append(f"{file}: the server {name!r} cannot be used. {error}")
    if faults:
        raise ConfigError("\n".join(faults))
    return servers


def _read(file: Path) -> Any:
    try:
        import jsonc  # type: ignore[import-untyped]
    except ImportError:
        raise MissingExtra("MCP", "mcp") from None
    try:
        text = file.read_text(encoding="utf-8-sig")
        return jsonc.loads(text, object_pairs_hook=_unique)
    except json.JSONDecodeError as error:
        aside = "" if text.startswith(error.doc[: error.pos]) else ", not counting comments"
        raise ConfigError(f"{file} is not valid JSON. {error.msg}: line {error.lineno}{aside}.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{file} is not UTF-8. Save it in that encoding.") from None
    except (OSError, ValueError, RecursionError) as error:
        raise ConfigError(f"{file} cannot be read: {getattr(error, 'strerror', error)}.") from None


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if found.setdefault(key, value) != value:
            raise ValueError(f"{key!r} is given twice")
    return found


def _entries(document: Any, file: Path) -> dict[str, Any]:
    """Besides the top level, VS Code's settings and Claude Code's entry for the current folder may list servers."""
    places = (["mcp", "servers"], ["servers"], ["mcpServers"], ["projects", os.getcwd(), "mcpServers"])
    lists = []
    for place in places:
        found = document
        for key in place:
            found = found.get(key) if isinstance(found, dict) else None
        if found is not None:
            lists.append(found)
    if not lists or not all(isinstance(found, dict) for found in lists):
        raise ConfigError(f'{file} must map names to servers under "mcpServers" or "servers".')
    return {name: entry for found in lists for name, entry in found.items()}


def _project(file: Path) -> Path:
    """The folder that a project's file belongs to. For a user's own file, it is the current one."""
    folder = file.parent.parent if file.parent.name in (".vscode", ".cursor") else file.parent
    in_project = (folder != file.parent or file.name == ".mcp.json") and folder != Path.home()
    return folder if in_project else Path.cwd()


class _Variables:
    def __init__(self, project: Path, inputs: Mapping[str, str]) -> None:
        self.project, self._inputs = project, inputs
        self._fixed = {"workspaceFolder": str(project), "workspaceFolderBasename": project.name}
        self._fixed |= {"userHome": str(Path.home()), "pathSeparator": os.sep, "/": os.sep}

    def expand(self, value: str | float) -> str:
        return _VARIABLE.sub(self._value, value) if isinstance(value, str) else json.dumps(value)

    def path(self, value: str) -> Path:
        return self.project / os.path.expanduser(self.expand(value))

    def _value(self, match: re.Match[str]) -> str:
        name, has_default, default = match[1].removeprefix("env:").partition(":-")
        if name.startswith("input:"):
            key = name.removeprefix("input:")
            name = re.sub(r"\W", "_", key).upper()
            if key in self._inputs:
                return self._inputs[key]
        value = self._fixed.get(name, os.environ.get(name))
        if value is None and not has_default:
            raise ConfigError(f"It uses {match[0]}, and the variable {name} is not set.")
        return value or default


def _is_own_gateway(entry: _ServerEntry, variables: _Variables, file: Path) -> bool:
    """A gateway that is listed in the file which it serves would start itself without end."""
    words = [variables.expand(word).removeprefix("--mcp=") for word in entry.args or ()]
    folder = variables.path(entry.cwd)
    named = (folder / os.path.expanduser(word) for word in words if word.endswith(file.name))
    return "serve" in words and any(path.resolve() == file.resolve() for path in named)


def _server(name: str, entry: _ServerEntry, variables: _Variables, options: dict[str, Any]) -> MCPServer:
    if entry.sandbox_enabled:
        raise ConfigError("It asks for VS Code's sandbox, and would run here without one.")
    kind = re.sub("[-_]", "", entry.type.lower())
    if kind and kind not in _TRANSPORTS:
        raise ConfigError(f'Its type must be "stdio", "http" or "sse", not {entry.type!r}.')
    place = _process(entry, variables) if entry.command else {}
    if url := variables.expand(entry.url or entry.server_url):
        place |= _address(url, entry, variables) | {"transport": _TRANSPORTS.get(kind)}
    return MCPServer(name=name, **place | _options(entry, options))


def _options(entry: _ServerEntry, given: dict[str, Any]) -> dict[str, Any]:
    """The program's options come before the file's, but the exclusions and approvals of both count."""
    options: dict[str, Any] = msgspec.to_builtins(entry.ferrule) | given
    options["exclude"] = [*entry.disabled_tools, *entry.ferrule.exclude, *as_patterns(given.get("exclude", ()))]
    if (approval := entry.ferrule.approval) and "approval" in given:
        guarded = {pattern: {"approval": True} for pattern in (["*"] if approval is True else approval)}
        options["tool_options"] = {**given.get("tool_options", {}), **guarded}
    return options


def _process(entry: _ServerEntry, variables: _Variables) -> dict[str, Any]:
    env: dict[str, Any] = {}
    if entry.env_file:
        from dotenv import dotenv_values

        with variables.path(entry.env_file).open(encoding="utf-8-sig") as stream:
            env |= dotenv_values(stream=stream, interpolate=False)
    env |= {key: value if value is None else variables.expand(value) for key, value in (entry.env or {}).items()}
    program = os.path.expanduser(variables.expand(entry.command))
    return {
        "command": [program, *map(variables.expand, entry.args or ())],
        "env": {key: value for key, value in env.items() if value is not None},
        "cwd": variables.path(entry.cwd),
    }


def _address(url: str, entry: _ServerEntry, variables: _Variables) -> dict[str, Any]:
    headers = {key: variables.expand(value).strip() for key, value in (entry.headers or {}).items()}
    if url.startswith("unix://"):  # VS Code's form: the socket, then the path as a fragment
        socket, _, path = url.removeprefix("unix://").partition("#")
        return {"url": f"http://localhost{path or '/'}", "socket": unquote(socket), "headers": headers}
    return {"url": url, "headers": headers, "auth": None if "authorization" in map(str.lower, headers) else "oauth"}
