"""The sandbox of Linux."""

import json
import os
import re
import socket
import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ferrule.core.errors import ToolError
from ferrule.workspace.files.root import within
from ferrule.workspace.sandbox import toolchains
from ferrule.workspace.sandbox.mounts import SandboxView
from ferrule.workspace.sandbox.processes import Process, end, spawn

OWN_FILES = "/run/ferrule"
ISOLATION = ("--unshare-all", "--die-with-parent", "--cap-drop", "ALL", "--dev", "/dev")
PROC = ("--proc", "/proc")
# The kernel gives no new /proc where part of the old one is masked, and the old one shows other processes' arguments.
NO_PROC = ("--dir", "/proc")
_GATE = 'echo >&0 && read _ && exec "$@" </dev/null'
_START_SECONDS = 60


class Loopback:
    """A network namespace with only a loopback, for several sandboxes to share. It lasts while anything uses it."""

    def __init__(self, program: str, nsenter: str | None) -> None:
        if not nsenter:
            raise ToolError("Not run: background commands need nsenter, from util-linux. Tell the user.")
        holder = _start([program], ["--unshare-user", "--unshare-net", "--die-with-parent", "--dev-bind", "/", "/"], [])
        with holder.process, holder.gate:
            self.enter = [nsenter, "--preserve-credentials"]
            for kind in ("user", "net"):
                descriptor = os.open(f"/proc/{holder.first_pid}/ns/{kind}", os.O_RDONLY)
                weakref.finalize(self, os.close, descriptor)
                self.enter.append(f"--{kind}=/proc/{os.getpid()}/fd/{descriptor}")


class _Waiting(NamedTuple):
    """A sandbox that has been built. Its command begins at a line on `gate`, and never if that is closed."""

    process: Process
    gate: socket.socket
    first_pid: int


def options(view: SandboxView, own_files: Path, variables: dict[str, str], folder: str) -> list[str]:
    words = ["--tmpfs", "/tmp", "--chdir", folder]
    for file in own_files.iterdir():
        words += ["--ro-bind", str(file), f"{OWN_FILES}/{file.name}"]
    for pair in variables.items():
        words += ["--setenv", *pair]
    empty = own_files / "empty"
    empty.touch()
    covered = ["/"]
    for path, allowed in sorted(view.mounts.items()):
        if allowed != "hidden":
            words += ["--bind-try" if allowed == "write" else "--ro-bind-try", path, path]
        elif os.path.isdir(path):
            words += ["--tmpfs", path]
            if path != toolchains.home():
                covered.append(path)
            if view.access(os.path.dirname(path)) != "hidden":  # or git would take its files for deleted
                files = (secret for secret in view.secrets if within(secret, path))
                words += [word for secret in files for word in ("--ro-bind", str(empty), secret)]
        elif view.access(os.path.dirname(path)) != "hidden":
            words += ["--ro-bind", str(empty), path]
    return words + [word for path in covered for word in ("--remount-ro", path)]


def host_network() -> list[str]:
    resolver = os.path.realpath("/etc/resolv.conf")  # often a link into /run
    return ["--share-net", "--ro-bind-try", resolver, resolver]


def start(launcher: Sequence[str], words: list[str], view: SandboxView, command: list[str]) -> Process:
    """Build the sandbox, see that it is as planned, and only then run the command."""
    waiting = _start(launcher, words, command)
    with waiting.gate:
        # A background command could move a folder, or swap it for a link, while the mounts are being made.
        planned = {path for path in view.mounts if view.access(os.path.dirname(path)) == "write"}
        if planned <= _mount_points(waiting.first_pid):
            waiting.gate.sendall(b"\n")
            return waiting.process
    with waiting.process:
        raise ToolError("Not run: files were moved while its sandbox was being built. Run it again.")


def _start(launcher: Sequence[str], words: list[str], command: list[str]) -> _Waiting:
    gate, inner = socket.socketpair()
    reader, writer = os.pipe()
    with open(reader, "rb") as report:
        with inner, open(writer, "wb"):
            gated = ["--", "/bin/sh", "-c", _GATE, "sh", *command]
            process = spawn([*launcher, "--args"], ["--info-fd", str(writer), *words], gated, inner, [writer])
        gate.settimeout(_START_SECONDS)
        with suppress(OSError):
            if gate.recv(1):
                return _Waiting(process, gate, json.load(report)["child-pid"])
    with gate, process:
        end(process)
        assert process.stdout
        reason = process.stdout.read().decode(errors="replace").strip()
    raise ToolError(f"Not run: the sandbox did not start ({reason or 'no reason given'}). Try again, or tell the user.")


def _mount_points(pid: int) -> set[str]:
    rows = Path(f"/proc/{pid}/mountinfo").read_bytes().split(b"\n")[:-1]
    points = (re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), row.split(b" ")[4]) for row in rows)
    return set(map(os.fsdecode, points))
