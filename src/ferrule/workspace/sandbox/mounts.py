"""What a sandboxed command may see and change, in terms that belong to no one sandbox."""

import os
import socket
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Literal

from ferrule.workspace.files.root import Root, is_git, within
from ferrule.workspace.sandbox import toolchains
from ferrule.workspace.sandbox.grants import Grants

Access = Literal["hidden", "read", "write"]
Mounts = dict[str, Access]  # by absolute path; the longest one that holds a file decides
_MAX_FOLDER = 700  # bytes, so that two more names fit in the longest path that Linux takes, and one on macOS


def plan_mounts(root: Root, grants: Grants, uncopied: Iterable[str]) -> Mounts:
    """Worked out for each command, since files come and go. `uncopied` names what undo could not put back."""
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
    # A store's logs come and go. To cover one that has just gone would put an empty file in its place.
    limits: list[tuple[str, Access]] = [(path, "read") for path in (*root.read_only, *root.private, *uncopied)]
    limits += [(path, "hidden") for path in (*root.data, *root.stores, *_bound_sockets())]
    for folder in filter(os.path.isdir, {*granted, *tools}):
        limits += _limits_in(root, folder, deep=folder in granted)
    for path, limit in sorted(limits):  # a folder before what is in it, so nothing hidden is shown again
        if path not in granted and access(mounts, path) not in ("hidden", limit) and os.path.exists(path):
            mounts[path] = limit
    mounts |= _anchors(mounts, [*root.read_only, *root.private, *granted])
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


def _limits_in(root: Root, top: str, *, deep: bool) -> Iterator[tuple[str, Access]]:
    """Repositories, secrets and sockets. Ignored folders are searched too: secrets are what people ignore."""
    folders = [top]
    while folders:
        entries = _entries(folder := folders.pop())
        if entries is None:
            yield folder, "hidden"  # what is in it is unknown, and a command could open it up
            continue
        for entry in entries:
            if limit := _limit(root, entry):
                yield (os.path.realpath(entry.path) if entry.is_symlink() else entry.path), limit
            if deep and limit != "hidden" and entry.is_dir(follow_symlinks=False):
                folders.append(entry.path)


def _entries(folder: str) -> list[os.DirEntry[str]] | None:
    """None if they cannot be listed, or if a secrets file among them could not be covered."""
    with suppress(OSError):
        if len(os.fsencode(folder)) < _MAX_FOLDER and os.access(folder, os.X_OK):
            return list(os.scandir(folder))
    return None


def _limit(root: Root, entry: os.DirEntry[str]) -> Access | None:
    if is_git(entry.name):
        return "read"
    if entry.is_file(follow_symlinks=False) or (entry.is_symlink() and os.path.isfile(entry.path)):
        return "hidden" if root.secrets.is_file(entry.path, entry.name) else None
    if entry.is_symlink() or entry.is_dir():
        return "hidden" if root.secrets.is_folder(entry.name) else None
    return "hidden" if Path(entry.path).is_socket() and _is_live(entry.path) else None


def _is_live(path: str) -> bool:
    """A dead socket stays in view, so that a command can remove the one that its last run left."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:  # this kind of connect sends nothing
        try:
            probe.connect(path)
        except OSError as error:
            return not isinstance(error, ConnectionRefusedError)
    return True


def _bound_sockets() -> Iterator[str]:
    """A read-only folder does not stop a connection to a socket in it."""
    with suppress(OSError), open("/proc/net/unix", "rb") as table:
        for path in {os.fsdecode(line.rstrip(b"\n").split(None, 7)[-1]) for line in table}:
            with suppress(OSError):
                if path.startswith("/") and Path(path).is_socket():
                    yield os.path.realpath(path)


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
