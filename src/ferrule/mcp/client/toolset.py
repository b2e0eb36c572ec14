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

from ferrule.core.errors import ConfigError, DefinitionError
from ferrule.mcp.client.supervisor import Keeper
from ferrule.mcp.client.transport import Attempt, Endpoint, need_sdk
from ferrule.mcp.content import read_result
from ferrule.mcp.elicitation import Answerer
from ferrule.mcp.home import home, run_on
from ferrule.mcp.reports import report
from ferrule.tools.context import Context
from ferrule.tools.tool import DEFAULT_TIMEOUT, Options, Tool, check_options
from ferrule.tools.toolset import Toolset, as_patterns, matches

StrPath = str | os.PathLike[str]
Approval = bool | Iterable[str] | Callable[..., bool | str]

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
        approval: Approval = False,
        pinned: bool | Iterable[str] = False,
        timeout: float | None = DEFAULT_TIMEOUT,
        tool_options: Mapping[str, Options] | None = None,
        on_question: Answerer | None = None,
        start_timeout: float = 60,
    ) -> None:
        need_sdk()
        words = shlex.split(command) if isinstance(command, str) else command or ()
        self._endpoint = Endpoint(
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
        _check(self._endpoint)
        super().__init__(name=name or _default_name(self._endpoint), include=include, exclude=exclude)
        self.on_question = on_question
        self._start_timeout = start_timeout
        self._rules: list[tuple[str, Options]] = [("*", {"timeout": timeout})]
        self._rules += [*_rules("approval", approval), *_rules("pinned", pinned), *(tool_options or {}).items()]
        for pattern, options in self._rules:
            check_options(pattern, options)  # now, and not on first use
        self._keeper: Keeper | None = None
        self._definitions: list[dict[str, Any]] = []
        self._made: dict[str, tuple[dict[str, Any], Tool]] = {}  # by the server's name for it
        self._lock = threading.Lock()

    @property
    def error(self) -> str | None:
        """Why the server last failed to start, with the end of its stderr. None once it has started."""
        return self._keeper.error if self._keeper else None

    @property
    def identity(self) -> str:
        return self._endpoint.identity

    def ready(self) -> bool:
        return self._kept().current

    async def open(self) -> Sequence[Tool]:
        keeper = self._kept()
        if not keeper.current:
            await run_on(keeper.home.loop, keeper.refresh())
        if keeper.definitions is not self._definitions:
            with self._lock:
                self._adopt(keeper.definitions)
        return self.tools

    async def close(self) -> None:
        if self._keeper:
            keeper = self._kept()
            await run_on(keeper.home.loop, keeper.close())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __repr__(self) -> str:
        return f"MCPServer({self.name!r})"

    def _kept(self) -> Keeper:
        """A forked process gets a keeper, and so a connection, of its own."""
        here = home()
        if not self._keeper or self._keeper.home is not here:
            with self._lock:
                if not self._keeper or self._keeper.home is not here:
                    self._keeper = Keeper(here, self.name, self._endpoint, bool(self.on_question), self._start_timeout)
                    weakref.finalize(self, self._keeper.abandon).atexit = False
        return self._keeper

    def _adopt(self, definitions: list[dict[str, Any]]) -> None:
        """A tool that has not changed stays the same object, and so keeps its encodings and its place in an index."""
        if definitions and not self._made:
            self._report_idle_patterns([definition["name"] for definition in definitions])
        made: dict[str, tuple[dict[str, Any], Tool]] = {}
        for definition in definitions:
            name = definition["name"]
            known = self._made.get(name)
            try:
                made.setdefault(
                    name, known if known and known[0] == definition else (definition, self._tool(definition))
                )
            except DefinitionError as error:
                report(f"A tool of the MCP server {self.name} is left out. {error}")
        if made != self._made:
            self.tools = self.select(tool for _, tool in made.values())
        self._made, self._definitions = made, definitions

    def _tool(self, definition: dict[str, Any]) -> Tool:
        name = definition["name"]

        async def call(arguments: dict[str, Any], context: Context[Any]) -> Any:
            keeper = self._kept()
            sending = keeper.call(name, arguments, Attempt(self.on_question), context.progress)
            return read_result(await run_on(keeper.home.loop, sending), self._endpoint.secrets)

        # The server's own hints, such as "read-only", are claims. Only the user's word sets an option.
        options: Any = {}
        for pattern, given in self._rules:
            if pattern == name or matches(name, [pattern]):
                options |= given
        tool = Tool.define(definition, call, **options)
        tool.read_only_hint = definition["read_only"]  # which may loosen the order of calls, and nothing else
        return tool

    def _report_idle_patterns(self, names: list[str]) -> None:
        """A misspelt name would leave a dangerous tool in, or unguarded."""
        for pattern in (*(self.include or ()), *self.exclude, *(pattern for pattern, _ in self._rules)):
            if not any(matches(name, [pattern]) for name in names):
                report(f"No tool of the MCP server {self.name} matches {pattern!r}.")


def _rules(option: str, given: Any) -> list[tuple[str, Any]]:
    if isinstance(given, Iterable):
        return [(pattern, {option: True}) for pattern in as_patterns(given)]
    return [("*", {option: given})]


def _check(endpoint: Endpoint) -> None:
    if bool(endpoint.command) == bool(endpoint.url):
        raise ConfigError("An MCP server needs either a command or a url.")
    if endpoint.command and (endpoint.headers or endpoint.auth or endpoint.transport):
        raise ConfigError("headers, auth and transport go with a url, not with a command.")
    if endpoint.url and (endpoint.env or endpoint.cwd):
        raise ConfigError("env and cwd go with a command, not with a url.")
    if endpoint.url and not _is_web_address(endpoint.url):
        raise ConfigError("The url is not valid. It needs http:// or https:// and a host.")
    if endpoint.transport not in (None, "http", "sse"):
        raise ConfigError(f'transport must be "http" or "sse", not {endpoint.transport!r}.')
    if isinstance(endpoint.auth, str) and endpoint.auth != "oauth":
        raise ConfigError('auth must be "oauth" or an httpx2.Auth. A token goes in headers={"Authorization": …}.')
    for name, value in (*endpoint.env.items(), *endpoint.headers.items()):
        if not isinstance(value, str):
            raise ConfigError(f"The value of {name} must be text, not {type(value).__name__}.")
    for name, value in endpoint.env.items():
        if "=" in name or "\0" in name + value:
            raise ConfigError(f"The variable {name!r} cannot be set: it has = in its name, or a NUL.")
    for name, value in endpoint.headers.items():
        if not (value.isascii() and value.isprintable() and value == value.strip()):
            raise ConfigError(f"The header {name} must be one line of ASCII, with no space at either end.")


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _default_name(endpoint: Endpoint) -> str:
    """The host, or the program that a launcher runs."""
    if endpoint.url:
        return PurePath(endpoint.socket).stem if endpoint.socket else urlsplit(endpoint.url).hostname or ""
    words = [PurePath(word).stem.partition("@")[0] for word in endpoint.command if not word.startswith("-")]
    return next((word for word in words if _PROGRAM.fullmatch(word) and word not in _LAUNCHERS), "mcp")
