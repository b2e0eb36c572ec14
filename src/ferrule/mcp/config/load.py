"""From a config file to its servers."""

import os
import shlex
from collections.abc import Iterator, Mapping
from io import StringIO
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal
from urllib.parse import unquote

import msgspec
from msgspec import Struct

from ferrule.core.errors import ConfigError, MissingExtra
from ferrule.mcp.client.toolset import MCPServer, PermissionRule, StrPath
from ferrule.mcp.client.transport import warn
from ferrule.mcp.config import restrictions
from ferrule.mcp.config.document import Section, plain_key, read_document, read_text, split
from ferrule.mcp.config.variables import Variables
from ferrule.tools.toolset import Toolset, as_patterns, matches

_TRANSPORTS = {"stdio": None, "local": None, "remote": None, "http": "http", "streamablehttp": "http", "sse": "sse"}
_SCRIPT_FLAGS = ("-c", "-lc", "-Command")  # what follows one is for a shell
_Words = list[str | int | float]
_Environment = dict[str, str | bool | int | float | None]


class _ToolOptions(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """The options of a tool that an entry may set."""

    effect: Literal["read", "idempotent", "write"] | None = None
    free: list[str] | None = None
    trusted: bool | None = None


class _FerruleOptions(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """Options of `MCPServer` that an entry may set under "ferrule"."""

    include: list[str] | None = None
    exclude: list[str] = []
    approval: bool | list[str] | None = None
    pinned: bool | list[str] | None = None
    timeout: float | None = None
    start_timeout: float | None = None
    required: bool | None = None
    tool_options: dict[str, _ToolOptions] | None = None


class _Input(Struct):
    id: str
    default: str | None = None


class _ZedCommand(Struct):
    path: str
    args: _Words | None = None
    env: _Environment | None = None


class _UnusableServer(Toolset):
    """It counts as a server that did not start, so a call that waits for it is not given up."""

    fixed = False

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(name=name)
        self.reason = reason

    @property
    def error(self) -> str:
        return self.reason

    def ready(self) -> bool:
        return True


def load(path: StrPath, *, inputs: Mapping[str, str] | None = None, **options: Any) -> list[MCPServer]:
    """The servers that a config file lists. None is started until it is used.

    `inputs` gives the values of VS Code's `${input:…}`. `options` go to every `MCPServer`.
    """
    file = Path(path).expanduser()
    found = list(servers_in(read_document(file), file, inputs or {}, options))
    if faults := [each.reason for each in found if isinstance(each, _UnusableServer)]:
        raise ConfigError("\n".join(faults))
    return [each for each in found if isinstance(each, MCPServer)]


def load_usable(path: StrPath, **options: Any) -> list[Toolset]:
    """As `load`, but while any entry can be used, the others are only reported."""
    file = Path(path).expanduser()
    found = list(servers_in(read_document(file), file, {}, options))
    faults = [each.reason for each in found if isinstance(each, _UnusableServer)]
    if faults and len(faults) == len(found):
        raise ConfigError("\n".join(faults))
    for fault in faults:
        warn(fault)
    return found


def servers_in(document: Any, file: Path, inputs: Mapping[str, str], options: dict[str, Any]) -> Iterator[Toolset]:
    """Those of a document that was read from `file`. An entry that cannot be used gives a toolset with an `error`."""
    try:
        entries, settings = split(document)
        declared = settings[0].all(list[_Input], "inputs", "mcp.inputs")
        rules = {name: _rules(name, settings) for name in entries}
    except ConfigError as error:
        raise ConfigError(f"{file}: {error}") from None
    defaults = {each.id: each.default for found in declared for each in found if each.default is not None}
    variables = Variables(file.absolute(), inputs, defaults)
    for name, values in entries.items():
        if (file_rules := rules[name]) is None:
            continue
        try:
            entry = Section(msgspec.convert(values, dict[str, Any]))
            if restrictions.is_disabled(entry):
                continue
            parameters = _process(entry, variables) | _address(entry, variables)
            if not _is_own_gateway(parameters, file):
                yield _server(name, entry, parameters | _timeouts(entry, file), options, file_rules)
        except MissingExtra:
            raise
        except (ValueError, OSError) as error:
            yield _UnusableServer(name, f"{file}: the server {name!r} cannot be used. {error}")


def _rules(server: str, settings: list[Section]) -> list[PermissionRule] | None:
    """What the file's settings say of a server's tools, or None if they leave the server out."""
    left_out = [restrictions.is_left_out(server, section) for section in settings]
    rules = [rule for section in settings for rule in restrictions.settings_rules(server, section)]
    for section in settings:
        section.refuse_unread(restrictions.IN_SETTINGS)
    return None if any(left_out) else rules


def _server(
    name: str, entry: Section, parameters: dict[str, Any], given: dict[str, Any], rules: list[PermissionRule]
) -> MCPServer:
    """The program's options come before the file's, but the restrictions of both count."""
    own = entry.get(_FerruleOptions, "ferrule") or _FerruleOptions()
    options = parameters | {"required": bool(entry.get(bool, "required"))} | msgspec.to_builtins(own) | given
    options["exclude"] = [*restrictions.excludes(entry), *own.exclude, *as_patterns(given.get("exclude", ()))]
    includes = restrictions.includes(entry)
    if own.include is not None:
        includes.append(own.include)
    if includes and options.get("include") is None:
        options["include"] = includes[0]  # where a misspelt name is reported
    asked = ["*"] if own.approval is True else own.approval or []
    server = MCPServer(name=name, **options)
    server.permissions += [
        *rules,
        restrictions.entry_rule(entry),
        lambda tool: "allow" if all(matches(tool, patterns) for patterns in includes) else "deny",
        lambda tool: "ask" if "approval" in given and matches(tool, asked) else "allow",
    ]
    entry.refuse_unread(restrictions.IN_ENTRY)
    return server


def _is_own_gateway(parameters: dict[str, Any], file: Path) -> bool:
    """A gateway that is listed in the file which it serves would start itself without end."""
    words = [word.removeprefix("--mcp=") for word in parameters.get("command", ())]
    named = (parameters["cwd"] / os.path.expanduser(word) for word in words if word.endswith(file.name))
    return "serve" in words and any(path.resolve() == file.resolve() for path in named)


def _process(entry: Section, variables: Variables) -> dict[str, Any]:
    command = entry.get(str | _Words | _ZedCommand, "command")
    args = entry.get(_Words, "args") or []
    given = entry.get(_Environment, "env", "environment") or {}
    if not command:
        return {}
    if isinstance(command, _ZedCommand):
        args, given, command = command.args or [], command.env or {}, command.path

    passed_on = entry.get(list[str], "env_vars") or []
    env: dict[str, str | None] = {name: os.environ.get(name) for name in passed_on}
    if env_file := entry.get(str, "envFile"):
        from dotenv import dotenv_values

        env |= dotenv_values(stream=StringIO(read_text(variables.path(env_file))), interpolate=False)
    env |= {key: value if value is None else variables.expand(value) for key, value in given.items()}

    if isinstance(command, str):
        command = _command_words(command, variables)
    words = [*command, *args]
    program, *arguments = (
        variables.expand(word, env, is_script=previous in _SCRIPT_FLAGS) for previous, word in pairwise(["", *words])
    )
    return {
        "command": [os.path.expanduser(program), *arguments],
        "env": {key: value for key, value in env.items() if value is not None},
        "cwd": variables.path(entry.get(str, "cwd") or ""),
    }


def _command_words(command: str, variables: Variables) -> list[str]:
    """Cursor takes a whole command line, but a program's path may have spaces too."""
    if " " not in command or (" -c " not in command and os.path.isfile(variables.path(command))):
        return [command]
    return shlex.split(command.replace("\\", "\\\\") if os.name == "nt" else command) or [command]


def _address(entry: Section, variables: Variables) -> dict[str, Any]:
    given = entry.get(str, "type", "transportType") or ""
    if given and plain_key(given) not in _TRANSPORTS:
        raise ConfigError(f'Its type must be "stdio", "http" or "sse", not {given!r}.')
    http_url = entry.get(str, "httpUrl")
    url = variables.expand(http_url or entry.get(str, "url", "serverUrl") or "")
    if not url:
        return {}

    written = entry.get(dict[str, str], "headers", "http_headers") or {}
    headers = {key: variables.expand(value).strip() for key, value in written.items()}
    by_variable = entry.get(dict[str, str], "env_http_headers") or {}
    headers |= {key: os.environ[name] for key, name in by_variable.items() if name in os.environ}
    if token := entry.get(str, "bearer_token_env_var"):
        headers["Authorization"] = f"Bearer {variables.value(token, 'bearer_token_env_var')}"

    address = {"url": url, "headers": headers, "transport": "http" if http_url else _TRANSPORTS.get(plain_key(given))}
    if url.startswith("unix://"):  # VS Code's form: the socket, then the path as a fragment
        socket, _, path = url.removeprefix("unix://").partition("#")
        return address | {"url": f"http://localhost{path or '/'}", "socket": unquote(socket)}
    signs_in = "authorization" not in map(str.lower, headers) and entry.get(Any, "oauth") is not False
    return address | {"auth": "oauth" if signs_in else None}


def _timeouts(entry: Section, file: Path) -> dict[str, float]:
    found: dict[str, float] = {}
    if (timeout := entry.get(Any, "timeout")) and not isinstance(timeout, dict):
        number = entry.all(float, "timeout")[0]
        found["timeout"] = number if _is_in_seconds(number, entry, file) else number / 1000
    if seconds := entry.get(float, "tool_timeout_sec"):
        found["timeout"] = seconds
    if milliseconds := entry.get(float, "startup_timeout_ms"):
        found["start_timeout"] = milliseconds / 1000
    if seconds := entry.get(float, "startup_timeout_sec"):
        found["start_timeout"] = seconds
    return found


def _is_in_seconds(timeout: float, entry: Section, file: Path) -> bool:
    """Cline and its kin count seconds, up to an hour. Gemini CLI and the others count milliseconds."""
    if entry.values.keys() & {"alwaysAllow", "autoApprove", "transportType"}:
        return timeout <= 3600
    is_gemini = ".gemini" in file.parts or entry.values.keys() & {"httpUrl", "includeTools", "excludeTools", "trust"}
    return timeout < 1000 and not is_gemini
