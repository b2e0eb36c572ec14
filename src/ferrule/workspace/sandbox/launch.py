"""Starting a command inside bubblewrap or Seatbelt, or with neither."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from ferrule.workspace.files.root import Root, escaped
from ferrule.workspace.files.settings_files import own_folder_reserved
from ferrule.workspace.sandbox import bubblewrap, git_config, seatbelt, secret_lines, toolchains
from ferrule.workspace.sandbox.blocks import Block, find_blocks
from ferrule.workspace.sandbox.bubblewrap import Loopback
from ferrule.workspace.sandbox.grants import Grants
from ferrule.workspace.sandbox.mounts import Confinement, SandboxView
from ferrule.workspace.sandbox.probe import Support, probe
from ferrule.workspace.sandbox.processes import Process, spawn
from ferrule.workspace.sandbox.scanner import Scanner
from ferrule.workspace.sandbox.settings_guard import SettingsGuard

_REAPER = (Path(__file__).parents[2] / "_runtime/reaper.py").read_text()


class Launch:
    """A command that has been started. `view` is None if it is unconfined."""

    process: Process

    def __init__(self, root: Root, view: SandboxView | None) -> None:
        self._root, self.view = root, view
        self._guard = SettingsGuard(view.settings if view else ())
        self._secret_lines = secret_lines.lines_of(view.secrets if view else ())
        self._notes: list[str] = []

    def rescan(self) -> None:
        """Look for the secrets and settings files that have appeared since it began."""
        if self.view:
            findings = self.view.scan()
            self._secret_lines |= secret_lines.lines_of(self.view.secrets_in(findings))
            self._set_aside(self.view.settings_in(findings))

    def check_settings(self) -> None:
        """Look only for settings files in their usual places, which costs next to nothing."""
        if self.view:
            self._set_aside(self.view.settings_in(()))

    def redact(self, output: str) -> str:
        return secret_lines.without(self._secret_lines.copy(), output)

    def take_notes(self) -> list[str]:
        notes, self._notes = self._notes, []
        return notes

    def _set_aside(self, paths: list[str]) -> None:
        for renamed in self._guard.set_aside(paths):
            old, new = (escaped(path.removeprefix(self._root.prefix)) for path in renamed)
            self._notes.append(f"Only the user may make {old}, so the new one was renamed to {new}. Tell them.")


class Sandbox:
    """`name` is None where there is none, and `unconfined` then says why."""

    def __init__(self, root: Root, grants: Grants, wanted: bool) -> None:
        self._root, self.grants = root, grants
        self._scanner = Scanner(root.secrets)
        self._writable = (root.path, *grants.write)
        program = seatbelt.PROGRAM if sys.platform == "darwin" else toolchains.find_program("bwrap", self._writable)
        if not wanted:
            support = Support("the sandbox is turned off")
        elif not program:
            support = Support("bubblewrap is not installed")
        else:
            support = probe(program)
        self._program = program or ""
        self.unconfined, self._has_proc = support
        self.name: str | None = None
        if not self.unconfined:
            self.name = "seatbelt" if program == seatbelt.PROGRAM else "bubblewrap"

    def describe(self) -> str:
        """For the model."""
        if self.unconfined:
            return "It runs with no sandbox, once the user approves."
        network = "with network" if self.grants.network else "with no network"
        writable = ", ".join(["the workspace", *self.grants.write])
        return (
            f"It runs in a sandbox {network}, where only {writable} can be changed. $HOME and $TMPDIR start empty and "
            "are thrown away. .git is read-only and secrets files look empty."
        )

    def has_network(self, confinement: Confinement) -> bool:
        return bool(self.unconfined) or self.grants.network or confinement.extra.network

    def new_loopback(self) -> Loopback | None:
        if self.name != "bubblewrap":
            return None
        return Loopback(self._program, toolchains.find_program("nsenter", self._writable))

    def blocks(self, launch: Launch, confinement: Confinement, command: str, output: str) -> dict[Block, str]:
        """How the sandbox may have made a command fail."""
        if not launch.view:
            return {}
        has_network = self.has_network(confinement)
        return find_blocks(self._root, launch.view, confinement, has_network, self._has_proc, command, output)

    @contextmanager
    def start(self, command: str, confinement: Confinement, loopback: Loopback | None) -> Iterator[Launch]:
        """The calling thread must outlive the process, which the system ends with it."""
        shell = ["/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh", "-c", "--", command]
        with ExitStack() as stack:
            scratch = Path(stack.enter_context(TemporaryDirectory(prefix="ferrule-", ignore_cleanup_errors=True)))
            view = self._view(confinement, stack) if self.name else None
            launch = Launch(self._root, view)
            variables = toolchains.variables(self.has_network(confinement))
            if not view:
                launch.process = self._under_reaper(shell, variables | {"TMPDIR": str(scratch)})
            elif self.name == "seatbelt":
                launch.process = self._in_seatbelt(shell, variables, view, confinement, scratch)
            else:
                launch.process = self._in_bubblewrap(shell, variables, view, confinement, scratch, loopback)
                shutil.rmtree(scratch)  # its files are mounted, and a kill would leave it behind
            try:
                yield launch
            finally:
                launch.rescan()

    def _view(self, confinement: Confinement, stack: ExitStack) -> SandboxView:
        # Tools that set a project up want an empty folder, and nobody keeps settings in one.
        if not confinement.read_only and (confinement.background or os.listdir(self._root.path)):
            stack.enter_context(own_folder_reserved(self._root.path))
        return SandboxView(self._root, self.grants, confinement, self._scanner, stack)

    def _in_bubblewrap(
        self,
        shell: list[str],
        variables: dict[str, str],
        view: SandboxView,
        confinement: Confinement,
        scratch: Path,
        loopback: Loopback | None,
    ) -> Process:
        variables |= git_config.write_settings(self._root, view.hidden(), scratch, bubblewrap.OWN_FILES)
        variables |= _temporary("/tmp", toolchains.home()) | self.grants.variables
        launcher = [self._program]
        options = [*bubblewrap.ISOLATION, *(bubblewrap.PROC if self._has_proc else bubblewrap.NO_PROC)]
        if self.has_network(confinement):
            options += bubblewrap.host_network()
        elif loopback:
            launcher = [*loopback.enter, *launcher]
            options.append("--share-net")
        options += bubblewrap.options(view, scratch, variables, self._root.path)
        return bubblewrap.start(launcher, options, view, shell)

    def _in_seatbelt(
        self, shell: list[str], variables: dict[str, str], view: SandboxView, confinement: Confinement, scratch: Path
    ) -> Process:
        toolchains.link_into(scratch / "home")
        variables |= git_config.write_settings(self._root, view.hidden(), scratch, str(scratch))
        options = seatbelt.seatbelt_options(view.mounts | {str(scratch): "write"}, self.has_network(confinement))
        variables |= _temporary(str(scratch), str(scratch / "home"))
        return self._under_reaper([self._program, *options, *shell], variables)

    def _under_reaper(self, command: list[str], variables: dict[str, str]) -> Process:
        pairs = (f"{name}={value}" for name, value in (variables | self.grants.variables).items())
        return spawn([sys.executable, "-I", "-S", "-c", _REAPER, "0"], [self._root.path, *pairs], command)


def _temporary(folder: str, home: str) -> dict[str, str]:
    return {"TMPDIR": folder, "HOME": home, "XDG_CACHE_HOME": f"{folder}/.cache", "npm_config_cache": f"{folder}/.npm"}
