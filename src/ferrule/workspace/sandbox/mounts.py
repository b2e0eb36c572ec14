"""What a sandboxed command may see and change, in terms that belong to no one sandbox."""

import os
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Literal

from ferrule.workspace.files import thread_stores
from ferrule.workspace.files.root import Root, within
from ferrule.workspace.sandbox import toolchains
from ferrule.workspace.sandbox.grants import Grants
from ferrule.workspace.sandbox.scanner import Scanner, bound_sockets

Access = Literal["hidden", "read", "write"]
Mounts = dict[str, Access]  # by absolute path; the longest one that holds a file decides


def plan_mounts(root: Root, grants: Grants, scanner: Scanner, uncopied: Iterable[str], stack: ExitStack) -> Mounts:
    """Worked out for each command, since files come and go. `uncopied` names what undo could not put back.

    It holds for as long as `stack` is open.
    """
    mounts: Mounts = {path: "read" for path in toolchains.SYSTEM if os.path.exists(path)}
    closed = {*map(os.path.realpath, toolchains.homes()), *filter(os.path.exists, _private_in_etc())}
    mounts |= dict.fromkeys(closed - {"/", "/tmp", *mounts}, "hidden")
    tools = sorted({*toolchains.roots((root.path, *grants.write)), *_repository(root.path)})
    for path in tools:
        if access(mounts, path) == "hidden":
            mounts[path] = "read"
    granted: Mounts = dict.fromkeys(grants.read, "read")
    granted |= dict.fromkeys((*grants.write, root.path), "write")
    mounts |= granted

    for path in root.data:
        if access(mounts, path) == "write":
            os.makedirs(path, 0o700, exist_ok=True)  # or a command could make it
    limits: list[tuple[str, Access]] = [(path, "read") for path in (*root.read_only, *uncopied)]
    limits += [(path, "hidden") for path in (*root.data, *bound_sockets())]
    stores = {path for path in thread_stores.named_stores() if access(mounts, os.path.dirname(path)) != "hidden"}
    for path, finding in scanner.scan({path: path in granted for path in (*granted, *tools) if os.path.isdir(path)}):
        if finding == "store":
            stores.add(path)
        else:
            limits.append((path, finding))
    for store in stores:
        stack.enter_context(thread_stores.side_files_kept(store))
        limits += [(path, "hidden") for path in thread_stores.files_of(store)]
    for path, limit in sorted(limits):  # a folder before what is in it, so nothing hidden is shown again
        if path not in granted and access(mounts, path) not in ("hidden", limit) and os.path.exists(path):
            mounts[path] = limit
    mounts |= _anchors(mounts, [*root.read_only, *root.data, *stores, *granted])
    # To mount a link is to mount its target, which a command may have chosen.
    return {path: mounts[path] for path in mounts if not within(path, root.path) or os.path.realpath(path) == path}


def access(mounts: Mounts, path: str) -> Access:
    while path not in mounts:
        parent = os.path.dirname(path)
        if parent == path:
            return "hidden"
        path = parent
    return mounts[path]


def _anchors(mounts: Mounts, paths: list[str]) -> Mounts:
    """The writable folders above these paths. Once they are mounts, they cannot be moved aside and replaced."""
    parents = {str(parent) for path in paths if path in mounts for parent in Path(path).parents}
    return {parent: "write" for parent in parents if access(mounts, parent) == "write"}


@cache
def _private_in_etc() -> list[str]:
    """What not everyone may read, such as the shadow file. It matters when Ferrule runs as root."""
    closed = []
    for folder, folders, files in os.walk("/etc"):
        for name in [*folders, *files]:
            with suppress(OSError):
                if not os.lstat(path := os.path.join(folder, name)).st_mode & 0o004:
                    closed.append(path)
                    if name in folders:
                        folders.remove(name)
    return closed


def _repository(root: str) -> list[str]:
    """The repository of a linked worktree. A command could write the link, so the repository must link back."""
    with suppress(OSError, ValueError):
        if (link := Path(root, ".git")).is_file() and link.stat().st_size < 4096:
            folder = Path(root, link.read_text().removeprefix("gitdir:").strip()).resolve()
            outside = folder.parent.name == "worktrees" and not within(str(folder), root)
            if outside and (folder / (folder / "gitdir").read_text().strip()).resolve() == link:
                return [str(folder.parent.parent)]
    return []
