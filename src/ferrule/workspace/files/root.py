"""The one way in to the workspace's files.

A path from the model is resolved once, to a name relative to the root with no link in it. That name is then
opened a folder at a time, following no links, so a folder that is swapped for a link in between leads nowhere.
"""

import errno
import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO
from unicodedata import normalize

from ferrule.core.errors import ToolError
from ferrule.core.text import clip
from ferrule.tools.secret_files import SecretFiles
from ferrule.workspace import import_guard
from ferrule.workspace.files import settings_files, thread_stores
from ferrule.workspace.files.repository import Repository
from ferrule.workspace.files.system import OPEN_FILE, OPEN_FOLDER

_MAX_PATH = 4096


def within(path: str, folder: str) -> bool:
    """Whether an absolute path is `folder` or lies under it."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def is_git(base: str) -> bool:
    return base.lower() == ".git"  # macOS ignores letter case


def escaped(name: str) -> str:
    """A name on one line, whatever it holds."""
    if not name:
        return "the workspace"
    return name if name.isprintable() else ascii(name)


def first_few(names: list[str], most: int = 10) -> str:
    more = len(names) - most
    return ", ".join(names[:most]) + (f" and {more:,} more" if more > 0 else "")


class Root:
    """`data` folders are closed to the tools, `read_only` paths are the running program's, and `settings` are the
    user's to write, beside those that are known by name. All are absolute and resolved.
    """

    def __init__(
        self,
        path: str,
        repository: Repository,
        secrets: SecretFiles,
        data: Iterable[str] = (),
        read_only: Iterable[str] = (),
        settings: Iterable[str] = (),
    ) -> None:
        self.path = path
        self.prefix = path.rstrip("/") + "/"
        self.repository, self.secrets = repository, secrets
        self.data = [each for each in data if not within(path, each)]
        self.read_only = [each for each in read_only if not within(path, each)]
        self.settings = [self.prefix + name for name in settings_files.NAMES]
        self.settings += [each for each in settings if not within(path, each)]

    @property
    def private(self) -> list[str]:
        """Ferrule's own data and this process's stores, which listings leave out."""
        stores = (path for path in thread_stores.named_stores() if path.startswith(self.prefix))
        return [*self.data, *(path for store in stores for path in thread_stores.files_of(store))]

    def is_private(self, path: str) -> bool:
        """Whether it is closed to the tools. Even to read a store here would drop SQLite's locks on it."""
        return _under_any(path, self.private) or thread_stores.is_store_file(path)

    def is_settings(self, path: str) -> bool:
        name = path.removeprefix(self.prefix).removeprefix(self.repository.top + "/")
        return settings_files.is_inside(name) or _under_any(path, [*self.settings, *self.linked_settings()])

    def linked_settings(self) -> list[str]:
        """Where the links among the settings lead, as from .claude/skills to a folder with an ordinary name."""
        paths = (path for top in map(Path, self.settings) for path in (top, *top.glob("*"), *top.glob("*/*")))
        targets = {real for path in paths if (real := os.path.realpath(path)) != str(path)}
        return [target for target in targets if not within(self.path, target)]

    def locate(self, given: str) -> str:
        """The name of what `given` leads to. The root's own name is empty."""
        if "\0" in given or len(given) > _MAX_PATH:
            raise ToolError(f"{clip(given, 80)!r} is not a valid path. Give one relative to the workspace.")
        real = os.path.realpath(self._absolute(given))
        if not within(real, self.path):
            advice = "Give a path inside it, relative to it."
            if within(real, self.repository.top):
                advice = "Only run_command reads the rest of the project. To change a file there, give it write=[path]."
            raise ToolError(f"{escaped(given)} leads outside the workspace, {self.path}. {advice}")
        if self.is_private(real):
            raise ToolError(f"{escaped(given)} holds Ferrule's own data, which the tools cannot use. Leave it alone.")
        return real[len(self.prefix) :]

    def locate_to_write(self, given: str) -> str:
        name = self.locate(given)
        git = os.path.realpath(self.prefix + ".git")
        if any(map(is_git, name.split("/"))) or within(self.prefix + name, git):
            raise ToolError(f"{escaped(given)} is inside .git, which is read-only. Ask the user to make this change.")
        if self.is_settings(self.prefix + name) or self.is_settings(os.path.normpath(self._absolute(given))):
            raise ToolError(
                f"{escaped(given)} is among the project's settings, skills and servers, which only the user may "
                "change. Tell them what to put there."
            )
        if _under_any(self.prefix + name, self.read_only):
            raise ToolError(
                f"{escaped(given)} is part of the program that runs you, so it is read-only. Tell the user."
            )
        if module := import_guard.shadowed_by(self.prefix + name):
            raise ToolError(f"{escaped(given)} would replace {module} in the program that runs you. Use another name.")
        return name

    def is_secret(self, name: str, given: str = "") -> bool:
        """Go by the file's own name, and by that of the link through which it was `given`."""
        path = self.prefix + name
        if self.secrets.is_path(path, self.prefix):
            return True
        as_given = os.path.normpath(self._absolute(given)) if given else path
        return as_given != path and self.is_secret(os.path.relpath(as_given, self.path))

    def _absolute(self, given: str) -> str:
        if given.partition("/")[0] == "~":
            given = os.path.expanduser(given)
        return _as_on_disk(os.path.join(self.path, given))

    @contextmanager
    def folder(self, name: str, *, create: bool = False) -> Iterator[int]:
        """An open folder, for use as `dir_fd`."""
        descriptor = os.open(self.path, OPEN_FOLDER)
        try:
            for part in filter(None, name.split("/")):
                if create:
                    with suppress(FileExistsError):
                        os.mkdir(part, dir_fd=descriptor)
                outer, descriptor = descriptor, os.open(part, OPEN_FOLDER, dir_fd=descriptor)
                os.close(outer)
            yield descriptor
        finally:
            os.close(descriptor)

    @contextmanager
    def parent(self, name: str, *, create: bool = False) -> Iterator[tuple[int, str]]:
        """The open folder that holds `name`, and the name within it."""
        folder, _, base = name.rpartition("/")
        with self.folder(folder, create=create) as descriptor:
            yield descriptor, base or "."

    def status(self, name: str) -> os.stat_result | None:
        """None if nothing has this name. A link is not followed."""
        try:
            with self.parent(name) as (folder, base):
                return os.lstat(base, dir_fd=folder)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                return None
            raise

    def open(self, name: str) -> BinaryIO:
        """Open a regular file to read. Anything else, such as a pipe that would block, is an `OSError`."""
        with self.parent(name) as (folder, _):
            descriptor = self.open_in(folder, name)
        mode = os.fstat(descriptor).st_mode
        if stat.S_ISREG(mode):
            return open(descriptor, "rb")
        os.close(descriptor)
        if stat.S_ISDIR(mode):
            raise OSError(errno.EISDIR, "Is a folder")
        raise OSError(errno.EINVAL, "Not a regular file")

    def open_in(self, folder: int, name: str) -> int:
        """A descriptor for `name`, given the open folder that holds it."""
        base = name.rpartition("/")[2] or "."
        # Closing any descriptor of a file drops all of this process's locks on it, and SQLite would not know.
        if thread_stores.is_open_database(self.prefix + name, os.lstat(base, dir_fd=folder)):
            raise OSError(errno.EBUSY, "It is a database that the program which runs you has open")
        return os.open(base, OPEN_FILE, dir_fd=folder)

    @contextmanager
    def replacing(self, name: str, chunks: Iterable[bytes], mode: int | None) -> Iterator[int]:
        """Write a draft and give its mode. If the block ends well, the draft takes the name in one step."""
        old = self.status(name)
        with self.parent(name, create=True) as (folder, base):
            draft = f".ferrule-{os.urandom(6).hex()}"
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            try:
                with open(os.open(draft, flags, 0o666 if mode is None else 0o600, dir_fd=folder), "wb") as file:
                    file.writelines(chunks)
                    file.flush()
                    if old and stat.S_ISREG(old.st_mode):
                        self._inherit(name, old, file.fileno())
                    if mode is not None:
                        os.fchmod(file.fileno(), stat.S_IMODE(mode))
                    os.fsync(file.fileno())
                yield os.lstat(draft, dir_fd=folder).st_mode
                os.rename(draft, base, src_dir_fd=folder, dst_dir_fd=folder)
            except BaseException:
                with suppress(OSError):
                    os.unlink(draft, dir_fd=folder)
                raise

    def _inherit(self, name: str, old: os.stat_result, draft: int) -> None:
        """Keep the owner and the extended attributes, access lists among them, as far as this user may."""
        with suppress(OSError):
            os.fchown(draft, old.st_uid, old.st_gid)
        if hasattr(os, "listxattr"):
            with suppress(OSError), self.open(name) as file:
                for key in os.listxattr(file.fileno()):
                    os.setxattr(draft, key, os.getxattr(file.fileno(), key))


def as_typed(name: str) -> str:
    """A model cannot see whether an accent is part of its letter, nor which kind of space a screenshot's name has."""
    return name if name.isascii() else re.sub("[\xa0\u2000-\u200a\u202f]", " ", normalize("NFC", name))


def _as_on_disk(path: str) -> str:
    if os.path.lexists(path):
        return path
    found = "/"
    for part in path.split("/"):
        if (" " in part or not part.isascii()) and not os.path.lexists(os.path.join(found, part)):
            with suppress(OSError):
                wanted = as_typed(part)
                part = min((name for name in os.listdir(found) if as_typed(name) == wanted), default=part)
        found = os.path.join(found, part)
    return found


def _under_any(path: str, folders: list[str]) -> bool:
    return any(within(path.lower(), folder.lower()) for folder in folders)
