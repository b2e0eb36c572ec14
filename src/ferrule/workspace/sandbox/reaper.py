"""A program that runs a command and sees that nothing of it outlives it. Bubblewrap does this by itself.

Its arguments are a file descriptor and the command. The file holds the folder to run in and the variables.
"""

import ctypes
import os
import signal
import subprocess
import sys
from contextlib import suppress
from glob import glob

PR_SET_CHILD_SUBREAPER = 36


def parents() -> dict[int, int]:
    if sys.platform != "linux":
        table = subprocess.run(["/bin/ps", "-A", "-o", "pid=", "-o", "ppid="], capture_output=True).stdout.split()
        return dict(zip(map(int, table[::2]), map(int, table[1::2]), strict=True))
    found = {}
    for path in glob("/proc/[0-9]*/stat"):
        with suppress(OSError, IndexError), open(path, "rb") as file:
            found[int(path.split("/")[2])] = int(file.read().rpartition(b")")[2].split()[1])
    return found


def end_descendants() -> None:
    with suppress(ChildProcessError):
        while True:
            os.waitpid(-1, os.WNOHANG)  # raises once there is no child left
            table, tree = parents(), [os.getpid()]
            for pid in tree:
                tree += [child for child, parent in table.items() if parent == pid]
            for pid in tree[1:]:
                with suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
            for pid in tree[1:]:
                with suppress(ChildProcessError):
                    os.waitpid(pid, 0)


def main() -> int:
    with open(int(sys.argv[1]), "rb") as file:
        folder, *variables = file.read().split(b"\0")[:-1]
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # a daemon's orphans then become ours
    caller, stopped = os.getppid(), []
    signal.signal(signal.SIGTERM, lambda *_: stopped.append(True))
    child = subprocess.Popen(sys.argv[2:], cwd=folder, env=dict(pair.split(b"=", 1) for pair in variables))
    while child.returncode is None and not stopped and os.getppid() == caller:
        with suppress(subprocess.TimeoutExpired):
            child.wait(0.05)
    code = -signal.SIGKILL if child.returncode is None else child.returncode
    end_descendants()
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.exit(main())
