"""What one command asks for beyond the sandbox, checked. It gets that only with the user's approval, or by a rule."""

import os
from typing import Any

from msgspec import Struct

from ferrule.core.errors import ToolError
from ferrule.workspace.files.root import Root, escaped, within
from ferrule.workspace.sandbox.grants import Grants

_SYSTEMS_OWN = ("/proc", "/dev", "/sys", "/run")


class ExtraAccess(Struct, frozen=True):
    """The paths are absolute, and have no link in them."""

    network: bool = False
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.network or self.read or self.write)


def requested_access(root: Root, grants: Grants, arguments: dict[str, Any]) -> ExtraAccess:
    """From the arguments of `run_command`, less what every command has. Raises `ToolError`."""
    write = _paths(root, arguments.get("write", ()), grants.write)
    read = _paths(root, arguments.get("read", ()), (*grants.read, *grants.write, *write))
    visible = (root.path, *grants.write, *write)
    read = tuple(path for path in read if root.secrets.is_path(path) or not any(within(path, top) for top in visible))
    for path in write:
        if root.is_settings(path):
            raise ToolError(f"Not run: {escaped(path)} holds settings, which only the user may change. Ask them.")
    return ExtraAccess(arguments.get("network", False) and not grants.network, read, write)


def absolute(root: Root, given: str) -> str:
    """`.git` stands for the repository, which may be above the root or, for a linked worktree, anywhere."""
    path = os.path.normpath(os.path.join(root.path, os.path.expanduser(given)))
    path = "/" + path.lstrip("/")  # normpath keeps two slashes
    if path in (f"{root.path}/.git", f"{root.repository.top}/.git"):
        return root.repository.git_folder() or path
    return path


def _paths(root: Root, asked: list[str], granted: tuple[str, ...]) -> tuple[str, ...]:
    paths = []
    for given in asked:
        if "\0" in given:
            raise ToolError(f"Not run: {escaped(given)} is not a valid path.")
        path = absolute(root, given)
        may_be_made = within(path, root.path) and not os.path.lexists(path)
        if path != root.path and path not in granted and not may_be_made:
            _check(root, path)
            paths.append(path)
    return tuple(dict.fromkeys(paths))


def _check(root: Root, path: str) -> None:
    name = escaped(path)
    if path in ("/", "/tmp") or any(within(path, folder) for folder in _SYSTEMS_OWN):
        raise ToolError(f"Not run: {name} cannot be granted. Ask for the folder or the file that you need.")
    if (real := os.path.realpath(path)) != path:  # it could lead elsewhere by the time that it is approved
        raise ToolError(f"Not run: {name} goes through a link. If you mean {escaped(real)}, ask for that.")
    if root.is_private(path):
        raise ToolError(f"Not run: {name} holds Ferrule's own data. Leave it alone.")
    if not os.path.exists(path):
        raise ToolError(f"Not run: {name} does not exist. To create it, ask to write the folder that will hold it.")
    if not os.path.isfile(path) and not os.path.isdir(path):
        raise ToolError(f"Not run: {name} is not a file or a folder, so it cannot be granted.")
