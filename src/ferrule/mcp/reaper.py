"""A program that stands between Ferrule and a server on Linux, and ends all that the server started when it ends.

Orphans become its children, even those that left the process group. It exits as the server did.
The variable SERVER holds the command and its environment, as JSON.
"""

import ctypes
import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from time import monotonic

GRACE_SECONDS = 1.0  # between SIGTERM and SIGKILL
PR_SET_PDEATHSIG, PR_SET_DUMPABLE, PR_SET_NAME, PR_SET_CHILD_SUBREAPER = 1, 4, 15, 36


def prctl(option: int, value: int | bytes) -> None:
    ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def children() -> list[int]:
    found = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb") as file:
            if int(file.read().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(pid))
    return found


def collect(codes: dict[int, int | None]) -> bool:
    """Fill in the exit codes of those that have ended. Returns whether any child is left."""
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] in codes:
                codes[ended[0]] = os.waitstatus_to_exitcode(ended[1])
        return True
    return False


def watch(server: int) -> int:
    """Wait for the server to end, or for a SIGTERM, which goes to the whole group. Returns its exit code."""
    codes: dict[int, int | None] = {server: None}
    group_told = False
    while collect(codes) and codes[server] is None and not group_told:
        group_told = signal.sigwait([signal.SIGCHLD, signal.SIGTERM]) == signal.SIGTERM
    deadline, told = monotonic() + GRACE_SECONDS, set()
    while collect(codes):
        for pid in children():
            with suppress(OSError):
                if monotonic() > deadline:
                    os.kill(pid, signal.SIGKILL)
                elif pid not in told and not (group_told and os.getpgid(pid) == os.getpgrp()):
                    told.add(pid)  # many programs take a second SIGTERM as an order to skip their cleanup
                    os.kill(pid, signal.SIGTERM)
        signal.sigtimedwait([signal.SIGCHLD], 0.05)
    return codes[server] or 0


def main() -> int:
    command, env = json.loads(os.environ["SERVER"])
    prctl(PR_SET_NAME, b"mcp-reaper")  # so that `killall python` leaves it to do its work
    prctl(PR_SET_CHILD_SUBREAPER, 1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    inherited = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD, signal.SIGTERM])

    def prepare() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, inherited)
        prctl(PR_SET_PDEATHSIG, signal.SIGKILL)

    try:
        server = subprocess.Popen(command, env=env, preexec_fn=prepare)
    except (OSError, ValueError) as error:
        print(f"Cannot run {command[0]}: {getattr(error, 'strerror', error)}.", file=sys.stderr)
        return 127
    os.closerange(0, 3)  # the pipes then end when the server closes them
    if (code := watch(server.pid)) < 0:
        prctl(PR_SET_DUMPABLE, 0)
        with suppress(OSError):  # SIGKILL has no handler
            signal.signal(-code, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        signal.raise_signal(-code)
    return code


if __name__ == "__main__":
    os._exit(main())
