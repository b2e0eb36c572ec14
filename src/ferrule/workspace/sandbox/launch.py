"""Starting a command inside bubblewrap or Seatbelt, or with neither."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

from ferrule.workspace.files.root import Root
from ferrule.workspace.sandbox import secret_lines, toolchains
from ferrule.workspace.sandbox.grants import Grants
from ferrule.workspace.sandbox.mounts import Mounts, access, plan_mounts
from ferrule.workspace.sandbox.scanner import Scanner
from ferrule.workspace.state_folder import StateFolder

Process = subprocess.Popen[bytes]
_SEATBELT = "/usr/bin/sandbox-exec"
_ISOLATION = ("--unshare-all", "--die-with-parent", "--cap-drop", "ALL", "--dev", "/dev", "--proc", "/proc")
_REAPER = (Path(__file__).parents[2] / "_runtime/reaper.py").read_text()
_SEATBELT_BASE = """
(version 1)
(deny default)
(allow process-exec process-fork file-map-executable sysctl-read ipc-posix-sem ipc-posix-shm)
(allow signal process-info* (target same-sandbox))
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow file-read* (literal "/") (subpath "/System/Library") (subpath "/System/Cryptexes")
    (subpath "/System/Volumes/Preboot") (subpath "/Library/Apple") (subpath "/Library/Developer")
    (subpath "/Library/Frameworks") (subpath "/Library/Java") (subpath "/Applications/Xcode.app")
    (subpath "/private/var/db/timezone") (subpath "/private/var/select"))
(allow file-read* (literal "/dev/random") (literal "/dev/urandom"))
(allow file-read* file-write* (literal "/dev/null") (literal "/dev/zero") (subpath "/dev/fd"))
"""
_SEATBELT_NETWORK = """
(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))
(allow network-bind network-inbound (local ip))
(allow system-socket)
(allow mach-lookup (global-name "com.apple.trustd.agent") (global-name "com.apple.SystemConfiguration.configd"))
"""
_SEATBELT_RULES = {
    "hidden": ["deny file-read* file-write*"],
    "read": ["allow file-read*", "deny file-write*"],
    "write": ["allow file-read* file-write*"],
}


class Sandbox:
    """`name` is None where there is none, and `unconfined` then says why."""

    def __init__(self, root: Root, state: StateFolder, grants: Grants, wanted: bool) -> None:
        self._root, self._state, self._grants = root, state, grants
        self._scanner = Scanner(root.secrets)
        self._network = "with network" if grants.network else "with no network"
        writable = (root.path, *grants.write)
        self._program = _SEATBELT if sys.platform == "darwin" else toolchains.find_program("bwrap", writable)
        if not wanted:
            self.unconfined = "the sandbox is turned off"
        elif not self._program:
            self.unconfined = "bubblewrap is not installed"
        else:
            self.unconfined = _probe(self._program)
        self.name: str | None = None
        if not self.unconfined:
            self.name = "seatbelt" if self._program == _SEATBELT else "bubblewrap"

    def describe(self) -> str:
        """For the model."""
        if self.unconfined:
            return "It runs with no sandbox, once the user approves."
        writable = ", ".join(["the workspace", *self._grants.write])
        return (
            f"It runs in a sandbox {self._network}, where only {writable} and $TMPDIR can be written. Unless the user "
            "granted them, .git is read-only, secrets files look empty and the home folder is hidden. If that is in "
            "the way, tell the user."
        )

    def question(self) -> str:
        """For the person who is asked to approve a command."""
        if self.unconfined:
            return f"This command will run unconfined, with all of your access, because {self.unconfined}."
        return f"This command will run in a sandbox {self._network}."

    def redact(self, output: str) -> str:
        """Output without the lines of the secrets files that are hidden now."""
        if not self.name:
            return output
        granted = (*self._grants.read, *self._grants.write)
        found = self._scanner.scan({path: True for path in (self._root.path, *granted) if os.path.isdir(path)})
        hidden = (path for path, finding in found if finding == "hidden" and path not in granted)
        return secret_lines.without(secret_lines.lines_of(filter(os.path.isfile, hidden)), output)

    @contextmanager
    def start(self, command: str, uncopied: list[str]) -> Iterator[Process]:
        """The process leads a session of its own, so it has no terminal. Its two outputs share one pipe."""
        shell = ["/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh", "-c", "--", command]
        variables = toolchains.variables() | self._grants.variables
        with ExitStack() as stack:
            mounts = plan_mounts(self._root, self._grants, self._scanner, uncopied, stack) if self.name else {}
            yield from self._start(shell, variables, mounts)

    def _start(self, shell: list[str], variables: dict[str, str], mounts: Mounts) -> Iterator[Process]:
        if self.name == "bubblewrap":
            yield _spawn([str(self._program), "--args"], self._bubblewrap(mounts, variables), ["--", *shell])
            return
        with TemporaryDirectory(prefix="ferrule-", ignore_cleanup_errors=True) as scratch:
            if self.name:
                variables = _temporary(scratch) | variables
                shell = [_SEATBELT, *seatbelt_options(mounts | {scratch: "write"}, self._grants.network), *shell]
            pairs = (f"{name}={value}" for name, value in ({"TMPDIR": scratch} | variables).items())
            yield _spawn([sys.executable, "-I", "-S", "-c", _REAPER, "0"], [self._root.path, *pairs], shell)

    def _bubblewrap(self, mounts: Mounts, variables: dict[str, str]) -> list[str]:
        options = [*_ISOLATION, "--tmpfs", "/tmp", "--chdir", self._root.path]
        if self._grants.network:
            resolver = os.path.realpath("/etc/resolv.conf")  # often a link into /run
            options += ["--share-net", "--ro-bind-try", resolver, resolver]
        empty, attributes = self._state.file("empty"), self._state.file("attributes")
        empty.touch()
        attributes.write_text(self._root.secrets.git_attributes())
        options += ["--ro-bind", str(attributes), "/run/attributes"]
        git = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "core.attributesFile"}
        for pair in (git | {"GIT_CONFIG_VALUE_0": "/run/attributes"} | _temporary("/tmp") | variables).items():
            options += ["--setenv", *pair]
        covered = ["/"]
        for path, allowed in sorted(mounts.items()):
            if allowed != "hidden":
                options += ["--bind-try" if allowed == "write" else "--ro-bind-try", path, path]
            elif os.path.isdir(path):
                options += ["--tmpfs", path]
                covered.append(path)
            elif access(mounts, os.path.dirname(path)) != "hidden":
                options += ["--ro-bind", str(empty), path]
        return options + [word for path in covered for word in ("--remount-ro", path)]


def seatbelt_options(mounts: Mounts, network: bool) -> list[str]:
    """The last rule that matches decides. Paths go in as parameters, so that no name can add a rule."""
    profile = _SEATBELT_BASE + _SEATBELT_NETWORK if network else _SEATBELT_BASE
    parameters = []
    resolved = {os.path.realpath(path): allowed for path, allowed in mounts.items()}
    for index, (path, allowed) in enumerate(sorted(resolved.items())):
        parameters += ["-D", f"P{index}={path}"]
        profile += "".join(f'({rule} (subpath (param "P{index}")))\n' for rule in _SEATBELT_RULES[allowed])
    # Rules go by path, so a folder above one must not be renamed.
    above = {str(parent) for path in resolved for parent in Path(path, "_").parents}
    for index, path in enumerate(sorted(above)):
        parameters += ["-D", f"A{index}={path}"]
        profile += f'(deny file-write-unlink (literal (param "A{index}")))\n'
    # Resolving a path looks at each folder above it, hidden or not.
    return ["-p", profile + "(allow file-read-metadata)", *parameters, "--"]


def _temporary(folder: str) -> dict[str, str]:
    """The home folder cannot be written, so caches go with the temporary files."""
    return {"TMPDIR": folder, "XDG_CACHE_HOME": f"{folder}/.cache", "npm_config_cache": f"{folder}/.npm"}


def _spawn(launcher: list[str], settings: list[str], command: list[str]) -> Process:
    """The launcher is unconfined, so it gets no variables. It reads `settings` from a file, out of sight of ps."""
    with TemporaryFile() as file:
        file.write(b"".join(os.fsencode(setting) + b"\0" for setting in settings))
        file.seek(0)
        return subprocess.Popen(
            [*launcher, str(file.fileno()), *command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=[file.fileno()],
            cwd="/",
            env={},
            start_new_session=True,
        )


@cache
def _probe(program: str) -> str:
    """Why the sandbox does not work here, if it does not. Many containers forbid what it needs."""
    if program == _SEATBELT:
        options = seatbelt_options(dict.fromkeys(toolchains.SYSTEM, "read"), False)
    else:
        options = ["--ro-bind", "/", "/", *_ISOLATION, "--"]
    command = [program, *options, "/bin/sh", "-c", ":"]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, cwd="/", env={}, timeout=30)
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"{program} does not run: {error}"
    reason = " ".join(done.stderr.decode(errors="replace").split())[:200]
    return f"{program} does not work here: {reason or 'no reason given'}" if done.returncode else ""
