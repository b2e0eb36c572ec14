"""Keeping this process's leases alive, and telling whether another's holder is.

Renewal has a thread of its own, so a tool that blocks the event loop does not cost its run the lease.
"""

import os
import socket
import threading
import time
import weakref
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Protocol

from ferrule._runtime.process_hooks import in_forked_child
from ferrule.core.signals import Signal
from ferrule.stores.connection_thread import start_thread

_TICK_SECONDS = 0.1


class Lease(Protocol):
    holder: str

    def tick(self) -> None:
        """Renew or release it, if that is due. Must not block."""

    def receive(self, signals: Sequence[Signal]) -> None: ...


class _LeaseRenewer:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        # Weak, so that the lease of a run that vanished with its event loop lapses.
        self.held: weakref.WeakValueDictionary[str, Lease] = weakref.WeakValueDictionary()
        self._retired: set[Lease] = set()
        self._lock = threading.Lock()
        self._running = False

    def add(self, lease: Lease) -> None:
        with self._lock:
            if not self._running:
                start_thread(self._serve, "ferrule-leases")
                self._running = True
            self.held[lease.holder] = lease

    def retire(self, lease: Lease) -> None:
        """Its run has ended, but the store has yet to hear of that."""
        with self._lock:
            if self.held.pop(lease.holder, None):
                self._retired.add(lease)

    def forget(self, lease: Lease) -> None:
        with self._lock:
            self.held.pop(lease.holder, None)
            self._retired.discard(lease)

    def _serve(self) -> None:
        time.sleep(_TICK_SECONDS)
        while self._tick():
            time.sleep(_TICK_SECONDS)

    def _tick(self) -> bool:
        with self._lock:
            leases = [*self.held.values(), *self._retired]
            self._running = bool(leases)
        for lease in leases:
            lease.tick()
        return bool(leases)


renewer = _LeaseRenewer()
in_forked_child(renewer.reset)


def new_holder() -> str:
    """A name for one lease, which also says where its process is."""
    return f"{os.urandom(8).hex()} {os.getpid()} {_machine()}"


def describe(holder: str) -> str:
    _, pid, host, *_ = holder.split(" ")
    return f"process {pid} on {host}"


def is_gone(holder: str) -> bool:
    """Whether the holder has certainly stopped. Of one on another machine, only its lease's end can tell."""
    _, pid, machine = holder.split(" ", 2)
    if machine != _machine():
        return False
    if int(pid) == os.getpid():
        return holder not in renewer.held
    return os.name == "posix" and _has_exited(int(pid))


def _has_exited(pid: int) -> bool:
    try:
        os.kill(pid, 0)
        state = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[0]
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return state == b"Z"  # killed, and not yet collected by its parent


@cache
def _machine() -> str:
    """Equal for processes that see each other's ids, which containers on one host do not."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{socket.gethostname()} {boot} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return socket.gethostname()
