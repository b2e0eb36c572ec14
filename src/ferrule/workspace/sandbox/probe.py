"""Whether the sandbox works on this machine, and if not, what to do about it."""

import subprocess
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ferrule.workspace.files.system import run_program
from ferrule.workspace.sandbox import bubblewrap, seatbelt, toolchains

APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_APPARMOR = (
    "AppArmor keeps bubblewrap from using namespaces, as Ubuntu does since 23.10. To allow it, run: "
    "sudo apt install apparmor-profiles && "
    "sudo cp /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/ && "
    "sudo apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict"
)


class Support(NamedTuple):
    problem: str = ""
    has_proc: bool = True


@cache
def probe(program: str) -> Support:
    if program == seatbelt.PROGRAM:
        return Support(_failure(program, seatbelt.seatbelt_options(dict.fromkeys(toolchains.SYSTEM, "read"), False)))
    options = ["--ro-bind", "/", "/", *bubblewrap.ISOLATION]
    if not _failure(program, [*options, *bubblewrap.PROC, "--"]):
        return Support()
    if not (problem := _failure(program, [*options, "--"])):
        return Support(has_proc=False)
    with suppress(OSError):
        if APPARMOR_SWITCH.read_text().strip() == "1" and ("uid map" in problem or "RTM_NEW" in problem):
            return Support(_APPARMOR)
    return Support(problem)


def _failure(program: str, options: list[str]) -> str:
    command = [program, *options, "/bin/sh", "-c", ":"]
    try:
        done = run_program(command, 30)
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"{program} does not run: {error}"
    reason = " ".join(done.stderr.decode(errors="replace").split())[:200]
    return f"{program} does not work here: {reason or 'no reason given'}" if done.returncode else ""
