"""Finding what a command must not read or change in the folders that it is shown."""

import os
import re
import socket
import stat
from collections.abc import Iterator
from contextlib import suppress
from time import time
from typing import Literal, NamedTuple

from ferrule.tools.secret_files import SecretFiles
from ferrule.workspace.files import settings_files, thread_stores
from ferrule.workspace.files.root import is_git
from ferrule.workspace.files.system import CLOCK_TICK

Finding = Literal["secret", "hidden", "read", "store", "settings"]
_MAX_FOLDER = 700  # bytes, so that two more names fit in the longest path that Linux takes, and one on macOS
_INSTALLED = re.compile("/(node_modules|site-packages)/")  # packages ship settings, which nobody uses there


class _FolderListing(NamedTuple):
    stamp: tuple[int, int] | None  # None if the folder changed so lately that it may change again unseen
    plain_folders: list[str]
    suspects: list[str]  # these are looked at again each time


class Scanner:
    """It lists a folder again only if the names in it have changed."""

    def __init__(self, secrets: SecretFiles) -> None:
        self._secrets = secrets
        self._listings: dict[str, _FolderListing] = {}

    def scan(self, tops: dict[str, bool]) -> list[tuple[str, Finding]]:
        """Repositories, secrets, settings, sockets and stores. `tops` says of each folder whether to look below it too.

        Ignored folders are searched as well: secrets are what people ignore.
        """
        listings: dict[str, _FolderListing] = {}
        found: list[tuple[str, Finding]] = []
        for top, deep in sorted(tops.items(), key=lambda item: not item[1]):
            found += self._scan(top, deep, listings)
        self._listings = listings
        return found

    def _scan(self, top: str, deep: bool, listings: dict[str, _FolderListing]) -> Iterator[tuple[str, Finding]]:
        folders = [top]
        while folders:
            folder = folders.pop()
            if folder in listings:
                continue
            try:
                listing = listings[folder] = self._list(folder)
            except OSError:
                yield folder, "hidden"  # what is in it is unknown, and a command could open it up
                continue
            if deep:
                folders += listing.plain_folders
            for path in listing.suspects:
                if settings_files.is_named(path) and not _INSTALLED.search(path):
                    yield path, "settings"
                if finding := self._classify(path):
                    yield os.path.realpath(path) if os.path.islink(path) else path, finding
                if deep and finding != "secret" and os.path.isdir(path) and not os.path.islink(path):
                    folders.append(path)

    def _list(self, folder: str) -> _FolderListing:
        """Raises `OSError` if it cannot be listed, or if a secrets file in it could not be covered."""
        status = os.stat(folder)
        stamp = (status.st_ino, status.st_ctime_ns)
        if (known := self._listings.get(folder)) and known.stamp == stamp:
            return known
        if len(os.fsencode(folder)) >= _MAX_FOLDER or not os.access(folder, os.X_OK):
            raise PermissionError(folder)
        listing = _FolderListing(stamp if status.st_ctime < time() - CLOCK_TICK else None, [], [])
        with os.scandir(folder) as entries:
            for entry in entries:
                if self._is_suspect(entry):
                    listing.suspects.append(entry.path)
                elif entry.is_dir(follow_symlinks=False):
                    listing.plain_folders.append(entry.path)
        return listing

    def _is_suspect(self, entry: os.DirEntry[str]) -> bool:
        if is_git(entry.name) or entry.name.casefold() in settings_files.BASES:
            return True
        if entry.is_dir(follow_symlinks=False):
            return bool(self._secrets.is_folder(entry.name))
        if entry.is_symlink():
            return bool(self._secrets.is_folder(entry.name) or self._secrets.matches_file(entry.name))
        if not entry.is_file() or self._secrets.matches_file(entry.name):
            return True
        with suppress(FileNotFoundError):
            return thread_stores.may_be_database(entry.stat().st_size)
        return False

    def _classify(self, path: str) -> Finding | None:
        base = os.path.basename(path)
        if is_git(base):
            return "read"
        if os.path.isfile(path):
            if thread_stores.is_store(path):
                return "store"
            return "secret" if self._secrets.is_file(path, base) else None
        if os.path.islink(path) or os.path.isdir(path):
            return "secret" if self._secrets.is_folder(base) else None
        return "hidden" if _is_socket(path) and _is_live(path) else None


def bound_sockets() -> Iterator[str]:
    """A read-only folder does not stop a connection to a socket in it."""
    with suppress(OSError), open("/proc/net/unix", "rb") as table:
        for path in {os.fsdecode(line.rstrip(b"\n").split(None, 7)[-1]) for line in table}:
            if path.startswith("/") and _is_socket(path):
                yield os.path.realpath(path)


def _is_socket(path: str) -> bool:
    with suppress(OSError):
        return stat.S_ISSOCK(os.stat(path).st_mode)
    return False


def _is_live(path: str) -> bool:
    """A dead socket stays in view, so that a command can remove the one that its last run left."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:  # this kind of connect sends nothing
        try:
            probe.connect(path)
        except OSError as error:
            return not isinstance(error, ConnectionRefusedError)
    return True
