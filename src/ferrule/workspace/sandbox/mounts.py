"""What a sandboxed command may see and change, in terms that belong to no one sandbox."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Literal

from msgspec import Struct

from ferrule.workspace.files import thread_stores
from ferrule.workspace.files.root import Root, within
from ferrule.workspace.sandbox import git_config, toolchains
from ferrule.workspace.sandbox.extra_access import ExtraAccess
from ferrule.workspace.sandbox.grants import Grants
from ferrule.workspace.sandbox.scanner import Finding, Scanner, bound_sockets

Access = Literal["hidden", "read", "write"]
Mounts = dict[str, Access]  # by absolute path; the longest one that holds a file decides
_MAX_LISTED = 100  # files of one secrets folder


class Confinement(Struct, frozen=True):
    """How one command's sandbox differs from the usual."""

    extra: ExtraAccess = ExtraAccess()
    read_only: bool = False
    background: bool = False
    uncopied: tuple[str, ...] = ()  # what undo could not put back


class SandboxView:
    """One command's view of the file system, made anew since files come and go. It holds while `stack` is open."""

    def __init__(
        self, root: Root, grants: Grants, confinement: Confinement, scanner: Scanner, stack: ExitStack
    ) -> None:
        self._root, self._scanner = root, scanner
        extra = confinement.extra
        writable = (root.path, *grants.write, *extra.write)
        self.mounts = _system(root, (*writable, *grants.read, *extra.read))
        tools = sorted(toolchains.roots(writable))
        project = {root.repository.top, root.repository.git_folder() or root.path} - {root.path}
        for path in (*sorted(project), *tools):
            if self.access(path) == "hidden":
                self.mounts[path] = "read"
        self._granted: Mounts = dict.fromkeys((*grants.read, *extra.read), "read")
        self._granted |= dict.fromkeys(writable, "read" if confinement.read_only else "write")
        self.mounts |= self._granted

        deep = (*self._granted, root.repository.top)
        self._tops = {path: path in deep for path in (*deep, *project, *tools) if os.path.isdir(path)}
        repositories = (path for path in extra.write if path == root.repository.git_folder() or path.endswith("/.git"))
        controls = [path for folder in repositories for path in git_config.control_files(folder)]
        self._fixed_settings = [*root.settings, *controls]
        self._limit(confinement, stack)

    def access(self, path: str) -> Access:
        return access(self.mounts, path)

    def hidden(self) -> list[str]:
        return [path for path, allowed in self.mounts.items() if allowed == "hidden"]

    def scan(self) -> list[tuple[str, Finding]]:
        return self._scanner.scan(self._tops)

    def settings_in(self, findings: Iterable[tuple[str, Finding]]) -> list[str]:
        """The names of settings files, whether or not they exist, in the folders that the command can write."""
        paths = (*self._fixed_settings, *(path for path, finding in findings if finding == "settings"))
        return [path for path in paths if path not in self._granted and self.access(os.path.dirname(path)) == "write"]

    def secrets_in(self, findings: Iterable[tuple[str, Finding]]) -> list[str]:
        """The secrets files that the command was not granted."""
        paths = (path for path, finding in findings if finding == "secret" and path not in self._granted)
        return [file for path in paths for file in islice(_files_in(path), _MAX_LISTED) if file not in self._granted]

    def _limit(self, confinement: Confinement, stack: ExitStack) -> None:
        root, mounts = self._root, self.mounts
        for path in root.data:
            if self.access(path) == "write":
                os.makedirs(path, 0o700, exist_ok=True)  # or a command could make it
        findings = self.scan()
        self.settings, self.secrets = self.settings_in(findings), self.secrets_in(findings)
        settings = [*map(os.path.realpath, self.settings), *root.linked_settings()]
        limits: list[tuple[str, Access]] = [(path, "read") for path in (*root.read_only, *confinement.uncopied)]
        limits += [(path, "read") for path in settings if self.access(path) == "write"]
        limits += [(path, "hidden") for path in (*root.data, *bound_sockets())]
        stores = {path for path in thread_stores.named_stores() if self.access(os.path.dirname(path)) != "hidden"}
        for path, finding in findings:
            if finding == "store":
                stores.add(path)
            elif finding != "settings":
                limits.append((path, "read" if finding == "read" else "hidden"))
        for store in stores:
            stack.enter_context(thread_stores.side_files_kept(store))
            limits += [(path, "hidden") for path in thread_stores.files_of(store)]
        for path, limit in sorted(limits):  # a folder before what is in it, so nothing hidden is shown again
            if path not in self._granted and self.access(path) not in ("hidden", limit) and os.path.exists(path):
                mounts[path] = limit

        fixed = [*root.read_only, *root.data, *stores, *settings, *self._granted]
        if confinement.background:  # it goes on while later commands' views are worked out
            fixed += [path for path, finding in findings if finding != "settings"]
        for path in confinement.extra.write:
            if self.access(os.path.dirname(path)) == "write":
                del mounts[path]  # a mount could not be replaced or removed
        mounts |= _anchors(mounts, fixed)
        # To mount a link is to mount its target, which a command may have chosen.
        for path in [path for path in mounts if within(path, root.path) and os.path.realpath(path) != path]:
            del mounts[path]


def access(mounts: Mounts, path: str) -> Access:
    while path not in mounts:
        parent = os.path.dirname(path)
        if parent == path:
            return "hidden"
        path = parent
    return mounts[path]


def _system(root: Root, granted: tuple[str, ...]) -> Mounts:
    mounts: Mounts = {path: "read" for path in toolchains.SYSTEM if os.path.exists(path)}
    homes = set(map(os.path.realpath, toolchains.homes()))
    closed = {*homes, *filter(os.path.exists, _private_in_etc())}
    # What is written in the home folder is thrown away, which must not be the fate of ../file.
    beside = os.path.dirname(root.repository.top)
    if any(within(beside, home) for home in homes) and not any(within(beside, path) for path in granted):
        closed.add(beside)
    return mounts | dict.fromkeys(closed - {"/", "/tmp", *mounts}, "hidden")


def _files_in(path: str) -> Iterator[str]:
    if os.path.isfile(path):
        yield path
    for folder, _, names in os.walk(path):
        yield from (os.path.join(folder, name) for name in names)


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
