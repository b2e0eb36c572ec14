"""Following a process to its end, keeping the start and the end of what it prints."""

import os
import selectors
import signal
import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

KEPT_BYTES = 4_000_000  # of each end. The loop shows the model a part, and keeps the rest for it to page and search.
_POLL_SECONDS = 0.05
_REPORT_SECONDS = 0.5


class CommandOutput:
    def __init__(self) -> None:
        self._head, self._tail = bytearray(), bytearray()
        self.size = 0

    def add(self, data: bytes) -> None:
        self.size += len(data)
        room = KEPT_BYTES - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[:-KEPT_BYTES]

    def last_line(self) -> str:
        lines = (self._head[-2000:] + self._tail[-2000:]).decode(errors="replace").strip().splitlines()
        return lines[-1][:200] if lines else ""

    def text(self) -> str:
        left_out = self.size - len(self._head) - len(self._tail)
        notice = ""
        if left_out:
            notice = f"\n[… {left_out:,} of {self.size:,} bytes left out. To see them, filter the output. …]\n"
        return b"".join((self._head, notice.encode(), self._tail)).decode(errors="replace").rstrip("\n")


def follow(
    process: subprocess.Popen[bytes], seconds: float, stop: threading.Event, report: Callable[[str], None]
) -> tuple[CommandOutput, int | None]:
    """The output and the exit code, which is None if the process had to be ended. Nothing of it is left running."""
    assert process.stdout
    output, pipe = CommandOutput(), process.stdout.fileno()
    deadline, reported, reported_size = monotonic() + seconds, monotonic(), 0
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
                if output.size > reported_size and monotonic() > reported + _REPORT_SECONDS:
                    reported, reported_size = monotonic(), output.size
                    report(output.last_line())
        finally:
            _end(process)
        deadline = monotonic() + 1
        while read(0.5) and monotonic() < deadline:
            pass
    if code is not None and code < 0:
        code = 128 - code  # a signal, as a shell reports it
    return output, code


def _end(process: subprocess.Popen[bytes]) -> None:
    """The launcher is asked first, since only it can reach the processes that left the group."""
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(1)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
