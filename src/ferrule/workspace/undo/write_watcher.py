"""Asking Linux in which folders a file was written, to spare a look at every file of a large tree."""

import ctypes
import os
import struct
import sys
from collections.abc import Iterable
from contextlib import suppress

_MODIFY, _ATTRIB, _CLOSE_WRITE, _DONT_FOLLOW = 0x2, 0x4, 0x8, 0x2000000  # from inotify(7)
_EVENT = struct.Struct("iIII")  # the watch, a mask, a cookie, and the length of the name that follows


class WriteWatcher:
    """It misses a write through a hard link in another folder, so what it says must be verified later."""

    def __init__(self, prefix: str, folders: Iterable[str]) -> None:
        self._descriptor = -1
        self._folders: dict[int, str] = {}
        self._unwatched: set[str] = set()
        if sys.platform == "linux":
            libc, mask = ctypes.CDLL(None), _MODIFY | _ATTRIB | _CLOSE_WRITE | _DONT_FOLLOW
            self._descriptor = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
            for name in folders:
                watch = libc.inotify_add_watch(self._descriptor, os.fsencode(prefix + name), mask)
                if watch < 0 or watch in self._folders:
                    self._unwatched.add(name)
                else:
                    self._folders[watch] = name

    def written(self) -> set[str] | None:
        """The folders in which a file may have changed. None if there is no telling."""
        if self._descriptor < 0:
            return None
        watches = set()
        with suppress(BlockingIOError):
            while data := os.read(self._descriptor, 1 << 16):
                position = 0
                while position < len(data):
                    watch, _, _, length = _EVENT.unpack_from(data, position)
                    watches.add(watch)
                    position += _EVENT.size + length
        if -1 in watches:  # the queue overflowed
            return None
        return self._unwatched | {self._folders[watch] for watch in watches}

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
