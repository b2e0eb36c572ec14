"""Where a server is, and how to reach it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePath
from typing import Any
from urllib.parse import urlsplit

from ferrule.core.errors import ConfigError
from ferrule.core.secrets import is_credential_field, is_secret, remove
from ferrule.core.text import is_web_address

_PASSWORD = re.compile(r":[^:/@\s]+(?=@)")  # in an address
_PROGRAM = re.compile(r"[a-z][\w.-]{0,47}")  # and so no variable, key or line of code
_LAUNCHERS = {"python", "python3", "pipx", "uv", "uvx", "node", "npx", "bun", "bunx", "deno", "docker", "run"}


@dataclass(frozen=True, repr=False)
class ServerParameters:
    command: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    cwd: str | None = None
    url: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)
    auth: Any = None
    socket: str | None = None
    transport: str | None = None
    handshake: bool = False  # known to be of the handshake era, so it is not probed

    @property
    def identity(self) -> str:
        """What tells staging from production. A new key, or the program installed elsewhere, leaves it as it is."""
        program = [PurePath(self.command[0]).name, *self.command[1:]] if self.command else []
        settings = [*self.env.items(), *self.headers.items()]
        plain = sorted((name, value) for name, value in settings if not is_credential_field(name))
        text = remove(repr([program, self.cwd, self.url, self.socket, plain]), self.secrets)
        return _PASSWORD.sub("", text)

    @cached_property
    def secrets(self) -> list[str]:
        """What must not show in a report of the server's failure."""
        named = [*self.env.items(), *self.headers.items(), *re.findall(r"[?&]([^=&]+)=([^&#]+)", self.url)]
        words = (word for name, value in named if is_credential_field(name) for word in value.split())
        return list(filter(is_secret, words))


def check_parameters(parameters: ServerParameters) -> None:
    if bool(parameters.command) == bool(parameters.url):
        raise ConfigError("An MCP server needs either a command or a url.")
    if parameters.command and (parameters.headers or parameters.auth or parameters.transport):
        raise ConfigError("headers, auth and transport go with a url, not with a command.")
    if parameters.url and (parameters.env or parameters.cwd):
        raise ConfigError("env and cwd go with a command, not with a url.")
    if parameters.url and not is_web_address(parameters.url):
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


def default_name(parameters: ServerParameters) -> str:
    """The host, or the program that a launcher runs."""
    if parameters.url:
        return PurePath(parameters.socket).stem if parameters.socket else urlsplit(parameters.url).hostname or ""
    words = [PurePath(word).stem.partition("@")[0] for word in parameters.command if not word.startswith("-")]
    return next((word for word in words if _PROGRAM.fullmatch(word) and word not in _LAUNCHERS), "mcp")
