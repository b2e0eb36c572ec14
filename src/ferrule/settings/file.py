"""One settings.toml."""

import os
import tomllib
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import msgspec
from msgspec import Struct

from ferrule.core.errors import ConfigError

if TYPE_CHECKING:
    from ferrule.workspace import CommandRule

NAME = "settings.toml"
_MAX_BYTES = 1_000_000


class Allow(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The table `[allow]`."""

    network: bool = False
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    env: tuple[str, ...] = ()
    commands: tuple[str | dict[str, Any], ...] = ()  # each a prefix, or the fields of a `CommandRule`
    tools: tuple[str, ...] = ()  # patterns of SERVER:TOOL
    hints: tuple[str, ...] = ()  # the servers whose read-only hints count


class Values(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    model: str | None = None
    mode: Literal["edit", "ask", "read-only"] | None = None
    servers: dict[str, dict[str, Any]] = {}  # as in an MCP config file
    mcp: tuple[str, ...] = ()  # such files
    allow: Allow = Allow()


class SettingsFile(Struct, frozen=True):
    """Its relative paths count from `base`."""

    path: Path
    base: Path
    values: Values = Values()

    @classmethod
    def read(cls, path: Path, base: Path) -> Self:
        """One that is not there is empty. Raises `ConfigError`."""
        if not os.path.lexists(path):
            return cls(path, base)
        try:
            table = tomllib.loads(read_small(path).decode("utf-8-sig"))
            return cls(path, base, msgspec.convert(table, Values))
        except UnicodeDecodeError:
            raise ConfigError(f"{path} is not UTF-8. Save it in that encoding.") from None
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise ConfigError(f"{path} is not valid TOML. {error}.") from None
        except msgspec.ValidationError as error:
            advice = " The modes are: edit, ask, read-only." if str(error).endswith("`$.mode`") else ""
            raise ConfigError(f"{path}: {error}.{advice}") from None

    def paths(self, given: tuple[str, ...]) -> list[str]:
        """Links are left as they are, for a workspace to check."""
        return [os.path.abspath(self.base / os.path.expanduser(path)) for path in given]

    def command_rules(self) -> "list[CommandRule]":
        from ferrule.workspace import CommandRule

        rules = []
        for given in self.values.allow.commands:
            fields = {"prefix": given} if isinstance(given, str) else given
            if unknown := fields.keys() - CommandRule.__struct_fields__:
                raise ConfigError(f"{self.path}: a command takes prefix, network, read and write, not {min(unknown)}.")
            try:
                rules.append(msgspec.convert(fields, CommandRule))
            except (msgspec.ValidationError, ConfigError) as error:
                raise ConfigError(f"{self.path}, in allow.commands: {error}") from None
        return rules


def read_small(path: Path) -> bytes:
    """A project's file is read before anyone has agreed to it, so it may be a link to a pipe or to something huge."""
    if not path.is_file():
        raise ConfigError(f"{path} cannot be read: there is no such file.")
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}.") from None
    if len(data) > _MAX_BYTES:
        raise ConfigError(f"{path} is larger than {_MAX_BYTES:,} bytes.")
    return data
