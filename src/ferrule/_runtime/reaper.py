"""A program that runs a command, and ends all that the command started when it ends or its caller does.

    python -I -S reaper.py GRACE DESCRIPTOR COMMAND...

GRACE is the seconds between SIGTERM and SIGKILL. The file DESCRIPTOR holds the folder to run in and then each
variable as NAME=VALUE, all ended by NUL, so that they stay out of sight of ps and have no effect on this process.
It exits as the command did. On Linux, orphans become its children, even those that left the process group.
"""

import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from time import monotonic

PR_SET_PDEATHSIG, PR_SET_DUMPABLE, PR_SET_NAME, PR_SET_CHILD_SUBREAPER = 1, 4, 15, 36
SIGNALS = [signal.SIGCHLD, signal.SIGTERM, signal.SIGALRM]  # they are blocked, and taken with sigwait
TICK_SECONDS = 0.05


def prctl(option: int, value: int | bytes) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def start_ticking() -> None:
    signal.setitimer(signal.ITIMER_REAL, TICK_SECONDS, TICK_SECONDS)


def parents() -> dict[int, int]:
    """The parent of every process."""
    if sys.platform != "linux":
        table = subprocess.run(["/bin/ps", "-A", "-o", "pid=", "-o", "ppid="], capture_output=True).stdout.split()
        return dict(zip(map(int, table[::2]), map(int, table[1::2]), strict=True))
    found = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb") as file:
            found[int(pid)] = int(file.read().rpartition(b")")[2].split()[1])
    return found


def children() -> set[int]:
    return {pid for pid, parent in parents().items() if parent == os.getpid()}


def descendants() -> list[int]:
    table, tree = parents(), [os.getpid()]
    for pid in tree:
        tree += [child for child, parent in table.items() if parent == pid]
    return tree[1:]


def in_this_group(pid: int) -> bool:
    with suppress(OSError):
        return os.getpgid(pid) == os.getpgrp()
    return False


def send(number: int, pids: Iterable[int]) -> None:
    for pid in pids:
        with suppress(OSError):
            os.kill(pid, number)


def reap(command: subprocess.Popen[bytes]) -> bool:
    """Collect the children that have ended, and note the command's exit code. Returns whether any child is left."""
    while True:
        try:
            pid, status = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return False
        if pid == 0:
            return True
        if pid == command.pid:
            command.returncode = os.waitstatus_to_exitcode(status)


def wait_for(command: subprocess.Popen[bytes], caller: int) -> bool:
    """Returns whether the command ended by itself, before a SIGTERM came or the caller died."""
    if sys.platform != "linux":
        start_ticking()  # only Linux signals a parent's death
    while reap(command) and command.returncode is None:
        if os.getppid() != caller or signal.sigwait(SIGNALS) == signal.SIGTERM:
            return False
    return True


def end_descendants(command: subprocess.Popen[bytes], grace: float, group_warned: bool) -> None:
    """Each gets SIGTERM once, since many programs take a second as an order to skip their cleanup."""
    start_ticking()
    deadline = monotonic() + grace
    warned: set[int] = set()
    while reap(command):
        if monotonic() >= deadline:
            send(signal.SIGKILL, descendants())
        else:
            unwarned = children() - warned
            warned |= unwarned
            send(signal.SIGTERM, [pid for pid in unwarned if not (group_warned and in_this_group(pid))])
        signal.sigwait(SIGNALS)
    signal.setitimer(signal.ITIMER_REAL, 0)


def die_by(number: int) -> None:
    prctl(PR_SET_DUMPABLE, 0)
    with suppress(OSError):  # SIGKILL has no handler
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    signal.raise_signal(number)


def main() -> int:
    grace, descriptor, *words = sys.argv[1:]
    caller = os.getppid()
    with open(int(descriptor), "rb") as file:
        folder, *variables = file.read().split(b"\0")[:-1]
    env = dict(pair.split(b"=", 1) for pair in variables)

    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    inherited_mask = signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    prctl(PR_SET_NAME, b"ferrule-reaper")  # so that `killall python` leaves it to do its work
    prctl(PR_SET_CHILD_SUBREAPER, 1)
    prctl(PR_SET_PDEATHSIG, signal.SIGALRM)

    def prepare() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, inherited_mask)
        prctl(PR_SET_PDEATHSIG, signal.SIGKILL)

    try:
        command = subprocess.Popen(words, cwd=folder, env=env, preexec_fn=prepare)
    except (OSError, ValueError) as error:
        print(f"Cannot run {words[0]}: {getattr(error, 'strerror', error)}.", file=sys.stderr)
        return 127
    os.closerange(0, 3)  # the pipes then end when the command closes them

    # A caller that gives any grace sends its SIGTERM to the whole group.
    ended_by_itself = wait_for(command, caller)
    end_descendants(command, float(grace), group_warned=not ended_by_itself)
    if command.returncode < 0:
        die_by(-command.returncode)
    return command.returncode


if __name__ == "__main__":
    os._exit(main())
