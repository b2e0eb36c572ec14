"""Ignored folders. A small one may hold the user's own data and is copied; any other is only watched."""

import os
from collections.abc import Iterator
from contextlib import suppress

from ferrule.workspace.files.gitignore import GitIgnore
from ferrule.workspace.files.system import OPEN_FOLDER

MAX_ENTRIES = 1000
_SHARE = 16  # one folder may take this part of undo's room
_CACHES = {"__pycache__", ".hypothesis", ".mypy_cache", ".pytest_cache", ".ruff_cache"}


def is_cache(path: str) -> bool:
    """Every test run changes these, and nobody misses them."""
    return os.path.basename(path) in _CACHES


def is_ignored(ignore: GitIgnore, name: str, path: str) -> bool:
    """A virtual environment may ignore itself, with a .gitignore inside."""
    if ignore.matches(name, True):
        return True
    return os.access(f"{path}/pyvenv.cfg", os.F_OK) and ignore.matches(f"{name}/pyvenv.cfg", False)


def is_worth_copying(path: str, limit: int) -> bool:
    if os.path.basename(path) == "node_modules" or os.path.exists(f"{path}/pyvenv.cfg"):
        return False
    room = limit // _SHARE
    for number, status in enumerate(_statuses(path), 1):
        room -= status.st_size
        if room < 0 or number > MAX_ENTRIES:
            return False
    return True


def changed_since(path: str, moment: float) -> bool:
    with suppress(OSError):
        if os.lstat(path).st_ctime >= moment:
            return True
    return any(status.st_ctime >= moment for status in _statuses(path))


def _statuses(top: str) -> Iterator[os.stat_result]:
    folders = [top]
    while folders:
        folder = folders.pop()
        with suppress(OSError):
            descriptor = os.open(folder, OPEN_FOLDER)
            try:
                with os.scandir(descriptor) as entries:
                    for entry in entries:
                        if entry.name not in _CACHES:
                            yield entry.stat(follow_symlinks=False)
                            if entry.is_dir(follow_symlinks=False):
                                folders.append(f"{folder}/{entry.name}")
            finally:
                os.close(descriptor)
