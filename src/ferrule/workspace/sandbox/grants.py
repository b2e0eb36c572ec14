"""What the user lets commands do beyond the sandbox's defaults, checked."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Self

from msgspec import Struct

from ferrule.core.errors import ConfigError
from ferrule.tools.toolset import as_patterns
from ferrule.workspace.files.root import within

PathLike = str | os.PathLike[str]
Env = Iterable[str] | Mapping[str, str]


class Grants(Struct, frozen=True):
    """The paths are absolute and resolved."""

    network: bool
    read: tuple[str, ...]
    write: tuple[str, ...]
    variables: dict[str, str]

    @classmethod
    def of(cls, root: Path, network: bool, read: Iterable[PathLike], write: Iterable[PathLike], env: Env) -> Self:
        """From a workspace's options. Raises `ConfigError`."""
        grants = cls(network, _paths(root, read), _paths(root, write), _variables(env))
        if "/" in (str(root), *grants.read, *grants.write):
            raise ConfigError("The whole file system cannot be a workspace or a grant. Name a folder in it.")
        return grants


def as_paths(paths: Iterable[PathLike]) -> Iterable[PathLike]:
    return [paths] if isinstance(paths, str | os.PathLike) else paths


def _paths(root: Path, paths: Iterable[PathLike]) -> tuple[str, ...]:
    granted = []
    for given in as_paths(paths):
        path = os.path.normpath(root / os.path.expanduser(given))
        if not os.path.exists(real := os.path.realpath(path)):
            raise ConfigError(f"Commands cannot be granted {path}: it does not exist.")
        if real != path and within(path, str(root)):  # a command may have made the link
            raise ConfigError(f"Commands cannot be granted {path}: it is a link. If you mean {real}, name that.")
        granted.append(real)
    return tuple(granted)


def _variables(env: Env) -> dict[str, str]:
    """A name with no value passes on the user's own, if there is one."""
    pairs = env.items() if isinstance(env, Mapping) else [(name, os.environ.get(name)) for name in as_patterns(env)]
    for name, value in pairs:
        if not name or "=" in name or "\0" in f"{name}{value}":
            raise ConfigError(f"{name.partition('=')[0]!r} cannot be passed on. Give env a name, or a mapping to text.")
    return {name: str(value) for name, value in pairs if value is not None}
