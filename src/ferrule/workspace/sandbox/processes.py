"""Starting a process and following it to its end, keeping the start and the end of what it prints."""

import os
import selectors
import signal
import socket
import subprocess
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from tempfile import TemporaryFile
from time import monotonic

Process = subprocess.Popen[bytes]
KEPT_BYTES = 4_000_000  # of each end. The loop shows the model a part, and keeps the rest for it to page and search.
_POLL_SECONDS = 0.05
_TICK_SECONDS = 0.5


class CommandOutput:
    """One thread may add to it while others read."""

    def __init__(self) -> None:
        self._head, self._tail = bytearray(), bytearray()
        self._size = 0
        self._lock = threading.RLock()

    def add(self, data: bytes) -> None:
        with self._lock:
            self._size += len(data)
            room = KEPT_BYTES - len(self._head)
            self._head += data[:room]
            self._tail += data[room:]
            del self._tail[:-KEPT_BYTES]

    def last_line(self) -> str:
        with self._lock:
            lines = (self._head[-2000:] + self._tail[-2000:]).decode(errors="replace").strip().splitlines()
        return lines[-1][:200] if lines else ""

    def holds(self, text: str) -> bool:
        with self._lock:
            return text.encode() in self._head or text.encode() in self._tail

    def text(self) -> str:
        with self._lock:
            left_out = self._size - len(self._head) - len(self._tail)
            notice = ""
            if left_out:
                notice = f"\n[… {left_out:,} of {self._size:,} bytes left out. To see them, filter the output. …]\n"
            return b"".join((self._head, notice.encode(), self._tail)).decode(errors="replace").rstrip("\n")

    def take(self) -> str:
        """The text, which is then forgotten."""
        with self._lock:
            text = self.text()
            self._head, self._tail, self._size = bytearray(), bytearray(), 0
        return text


def spawn(
    launcher: list[str],
    settings: list[str],
    command: list[str],
    stdin: socket.socket | None = None,
    descriptors: Sequence[int] = (),
) -> Process:
    """The process leads a session of its own, so it has no terminal. Its two outputs share one pipe.

    The launcher is unconfined, so it gets no variables. It reads `settings` from a file, out of sight of ps.
    """
    with TemporaryFile() as file:
        file.write(b"".join(os.fsencode(setting) + b"\0" for setting in settings))
        file.seek(0)
        return subprocess.Popen(
            [*launcher, str(file.fileno()), *command],
            stdin=stdin.fileno() if stdin else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=[file.fileno(), *descriptors],
            cwd="/",
            env={},
            start_new_session=True,
        )


def follow(
    process: Process, output: CommandOutput, seconds: float, stop: threading.Event, tick: Callable[[], None]
) -> int | None:
    """The exit code, which is None if the process had to be ended. Nothing of it is left running."""
    assert process.stdout
    pipe = process.stdout.fileno()
    deadline, ticked = monotonic() + seconds, monotonic()
    with process, selectors.DefaultSelector() as selector:
        selector.register(pipe, selectors.EVENT_READ)

        def read(wait: float) -> bool:
            """Whether anything came. The launcher holds the pipe, so it closes only when the command is over."""
            if not selector.select(wait):
                return False
            output.add(data := os.read(pipe, 1 << 20))
            if not data:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_POLL_SECONDS)
            return bool(data)

        try:
            while (code := process.poll()) is None and not stop.is_set() and monotonic() < deadline:
                read(_POLL_SECONDS)
                if monotonic() > ticked + _TICK_SECONDS:
                    ticked = monotonic()
                    tick()
        finally:
            end(process)
        deadline = monotonic() + 1
        while read(0.5) and monotonic() < deadline:
            pass
    if code is not None and code < 0:
        code = 128 - code  # a signal, as a shell reports it
    return code


def end(process: Process) -> None:
    """The launcher is asked first, since only it can reach the processes that left the group."""
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(1)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
