"""An MCP server as a toolset."""

import os
import re
import shlex
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import Any, Literal, Self
from urllib.parse import urlsplit

from ferrule._runtime.sync_bridge import connection_loop, run_on
from ferrule.core.errors import ConfigError, DefinitionError
from ferrule.mcp.client.supervisor import Supervisor
from ferrule.mcp.client.transport import OutgoingCall, ServerParameters, require_sdk, warn
from ferrule.mcp.content import read_result, unwrapped_schema
from ferrule.mcp.elicitation import Answerer, Caller
from ferrule.tools.context import Context
from ferrule.tools.tool import DEFAULT_TIMEOUT, Enabled, Options, Tool
from ferrule.tools.toolset import Approval, Toolset, matches, option_rules

StrPath = str | os.PathLike[str]
Permission = Literal["allow", "ask", "deny"]
PermissionRule = Callable[[str], Permission]  # of a tool's name

_PROGRAM = re.compile(r"[a-z][\w.-]{0,47}")  # and so no variable, key or line of code
_LAUNCHERS = {"python", "python3", "pipx", "uv", "uvx", "node", "npx", "bun", "bunx", "deno", "docker", "run"}


class MCPServer(Toolset):
    """A server's tools. Give `command` to run it over stdio, or `url` to reach it over HTTP.

    It connects on first use and stays connected, for every thread and event loop, until it is closed or dropped
    or the program ends. `approval` and `pinned` take True for all of its tools, or names and patterns.
    `tool_options` maps a name or a pattern to any options of `@tool`.
    """

    fixed = False
    ordered = True

    def __init__(
        self,
        command: Sequence[StrPath] | str | None = None,
        *,
        url: str | None = None,
        name: str = "",
        env: Mapping[str, str] | None = None,
        cwd: StrPath | None = None,
        headers: Mapping[str, str] | None = None,
        auth: Any = None,
        socket: StrPath | None = None,
        transport: Literal["http", "sse"] | None = None,
        include: Iterable[str] | None = None,
        exclude: Iterable[str] = (),
        enabled: Enabled | None = None,
        approval: Approval = False,
        pinned: bool | Iterable[str] = False,
        timeout: float | None = DEFAULT_TIMEOUT,
        tool_options: Mapping[str, Options] | None = None,
        on_question: Answerer | None = None,
        start_timeout: float = 60,
    ) -> None:
        require_sdk()
        self.permissions: list[PermissionRule] = []  # a config file's; the strictest counts
        words = shlex.split(command) if isinstance(command, str) else command or ()
        self._parameters = ServerParameters(
            command=tuple(map(str, words)),
            env=dict(env or {}),
            cwd=os.fspath(cwd) if cwd else None,
            url=url or ("http://localhost/mcp" if socket else ""),
            headers=dict(headers or {}),
            auth=auth,
            socket=os.fspath(socket) if socket else None,
            transport=transport,
            handshake=transport == "sse",
        )
        _check(self._parameters)
        name = name or _default_name(self._parameters)
        super().__init__(name=name, include=include, exclude=exclude, enabled=enabled)
        self.on_question = on_question
        self._start_timeout = start_timeout
        self._rules = option_rules(timeout, approval, pinned, tool_options)
        self._supervisor: Supervisor | None = None
        self._definitions: list[dict[str, Any]] = []
        self._tools_by_name: dict[str, tuple[dict[str, Any], Tool]] = {}  # by the server's name for it
        self._lock = threading.Lock()

    @property
    def error(self) -> str | None:
        """Why the server last failed to start, with the end of its stderr. None once it has started."""
        return self._supervisor.error if self._supervisor else None

    @property
    def identity(self) -> str:
        return self._parameters.identity

    def ready(self) -> bool:
        return self._current_supervisor().current

    async def open(self) -> Sequence[Tool]:
        supervisor = self._current_supervisor()
        if not supervisor.current:
            await run_on(supervisor.background.loop, supervisor.refresh())
        if supervisor.definitions is not self._definitions:
            with self._lock:
                self._update_tools(supervisor.definitions)
        return self.tools

    async def close(self) -> None:
        if self._supervisor:
            supervisor = self._current_supervisor()
            await run_on(supervisor.background.loop, supervisor.close())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __repr__(self) -> str:
        return f"MCPServer({self.name!r})"

    def _current_supervisor(self) -> Supervisor:
        """A forked process gets a supervisor, and so a connection, of its own."""
        here = connection_loop()
        if not self._supervisor or self._supervisor.background is not here:
            with self._lock:
                if not self._supervisor or self._supervisor.background is not here:
                    self._supervisor = Supervisor(
                        here, self.name, self._parameters, bool(self.on_question), self._start_timeout
                    )
                    weakref.finalize(self, self._supervisor.abandon).atexit = False
        return self._supervisor

    def _update_tools(self, definitions: list[dict[str, Any]]) -> None:
        """A tool that has not changed stays the same object, and so keeps its encodings and its place in an index."""
        if definitions and not self._tools_by_name:
            self._warn_of_unmatched_patterns([definition["name"] for definition in definitions])
        made: dict[str, tuple[dict[str, Any], Tool]] = {}
        for definition in definitions:
            name = definition["name"]
            known = self._tools_by_name.get(name)
            if name in made or any(rule(name) == "deny" for rule in self.permissions):
                continue
            if known and known[0] == definition:
                made[name] = known
                continue
            try:
                made[name] = definition, self._tool(definition)
            except DefinitionError as error:
                warn(f"A tool of the MCP server {self.name} is left out. {error}")
        if made != self._tools_by_name:
            self.tools = self.select(tool for _, tool in made.values())
        self._tools_by_name, self._definitions = made, definitions

    def _tool(self, definition: dict[str, Any]) -> Tool:
        name, unwrapped = definition["name"], unwrapped_schema(definition["returns"])

        async def call(arguments: dict[str, Any], context: Context[Any]) -> Any:
            supervisor = self._current_supervisor()
            sending = supervisor.call(name, arguments, OutgoingCall(Caller(self.on_question)), context.progress)
            result = await run_on(supervisor.background.loop, sending)
            return read_result(result, self._parameters.secrets, wrapped=bool(unwrapped))

        # The server's own hints, such as "read-only", are claims. Only the user's word sets an option.
        options: Any = {}
        for pattern, given in self._rules:
            if pattern == name or matches(name, [pattern]):
                options |= given
        if any(rule(name) == "ask" for rule in self.permissions):
            options["approval"] = True
        tool = Tool.define(definition, call, **options)
        tool.returns = unwrapped or definition["returns"]
        tool.read_only_hint = definition["read_only"]  # which may loosen the order of calls, and nothing else
        return tool

    def _warn_of_unmatched_patterns(self, names: list[str]) -> None:
        """A misspelt name would leave a dangerous tool in, or unguarded."""
        for pattern in (*(self.include or ()), *self.exclude, *(pattern for pattern, _ in self._rules)):
            if not any(matches(name, [pattern]) for name in names):
                warn(f"No tool of the MCP server {self.name} matches {pattern!r}.")


def _check(parameters: ServerParameters) -> None:
    if bool(parameters.command) == bool(parameters.url):
        raise ConfigError("An MCP server needs either a command or a url.")
    if parameters.command and (parameters.headers or parameters.auth or parameters.transport):
        raise ConfigError("headers, auth and transport go with a url, not with a command.")
    if parameters.url and (parameters.env or parameters.cwd):
        raise ConfigError("env and cwd go with a command, not with a url.")
    if parameters.url and not _is_web_address(parameters.url):
        raise ConfigError("The url is not valid. It needs http:// or https:// and a host.")
    if parameters.transport not in (None, "http", "sse"):
        raise ConfigError(f'transport must be "http" or "sse", not {parameters.transport!r}.')
    if isinstance(parameters.auth, str) and parameters.auth != "oauth":
        raise ConfigError('auth must be "oauth" or an httpx2.Auth. A token goes in headers={"Authorization": …}.')
    for name, value in (*parameters.env.items(), *parameters.headers.items()):
        if not isinstance(value, str):
            raise ConfigError(f"The value of {name} must be text, not {type(value).__name__}.")
    for name, value in parameters.env.items():
        if "=" in name or "\0" in name + value:
            raise ConfigError(f"The variable {name!r} cannot be set: it has = in its name, or a NUL.")
    for name, value in parameters.headers.items():
        if not (value.isascii() and value.isprintable() and value == value.strip()):
            raise ConfigError(f"The header {name} must be one line of ASCII, with no space at either end.")


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _default_name(parameters: ServerParameters) -> str:
    """The host, or the program that a launcher runs."""
    if parameters.url:
        return PurePath(parameters.socket).stem if parameters.socket else urlsplit(parameters.url).hostname or ""
    words = [PurePath(word).stem.partition("@")[0] for word in parameters.command if not word.startswith("-")]
    return next((word for word in words if _PROGRAM.fullmatch(word) and word not in _LAUNCHERS), "mcp")
