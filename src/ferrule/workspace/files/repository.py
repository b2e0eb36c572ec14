"""The repository or monorepo that a workspace is part of."""

import os
import re
import subprocess
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from ferrule.workspace.files.system import run_program

# A file, and what in it says that its folder holds several packages.
_MONOREPO_MARKS = {
    "package.json": rb'"workspaces"\s*:',
    "pnpm-workspace.yaml": rb"",
    "pyproject.toml": rb"\[tool\.uv\.workspace\]",
    "Cargo.toml": rb"\[workspace\]",
    "go.work": rb"",
}
_GIT_VARIABLES = ("HOME", "PATH", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL")


class Repository:
    """`find_git` gives a git that no command could have written. With `wanted` off, nothing above the root counts."""

    def __init__(self, root: str, homes: set[str], find_git: Callable[[], str | None], wanted: bool) -> None:
        self._root, self._homes, self._find_git, self._wanted = root, homes, find_git, wanted

    @cached_property
    def top(self) -> str:
        """The project's top folder: the root, unless a folder above claims it.

        A folder that only lies in a checkout, such as one user's files under an application, is no part of it. The
        claim is read from above the root, where no command can write.
        """
        monorepo = next(filter(_is_monorepo, self._above), None)
        if self.checkout and self._is_part_of(Path(self.checkout), is_package=bool(monorepo)):
            return self.checkout
        return str(monorepo) if monorepo and not self.checkout else self._root

    @cached_property
    def checkout(self) -> str | None:
        """The top of a git checkout above the root, whether or not the root is part of it."""
        return str(self._above[-1]) if self._above and os.path.lexists(self._above[-1] / ".git") else None

    @cached_property
    def _above(self) -> list[Path]:
        """Nearest first, up to the top of a checkout. A home folder is no project, even if git tracks it."""
        folders: list[Path] = []
        folder = Path(self._root)
        while self._wanted and not os.path.lexists(folder / ".git"):
            folder = folder.parent
            if str(folder) in ("/", "/tmp") or any(Path(home).is_relative_to(folder) for home in self._homes):
                break
            folders.append(folder)
        return folders

    def git_folder(self) -> str | None:
        """Where commits go."""
        own = Path(self.top, ".git")
        if own.is_dir() and not own.is_symlink():
            return str(own)
        # A linked worktree. A command could write the link, so the repository must link back.
        with suppress(OSError, ValueError):
            if own.is_file() and own.stat().st_size < 4096:
                folder = Path(self.top, own.read_text().removeprefix("gitdir:").strip()).resolve()
                outside = folder.parent.name == "worktrees" and not folder.is_relative_to(self._root)
                if outside and (folder / (folder / "gitdir").read_text().strip()).resolve() == own:
                    return str(folder.parent.parent)
        return None

    @cached_property
    def user_settings(self) -> dict[str, str]:
        """Those of the user's global git settings that shape a commit. The others may hold tokens."""
        keys = r"^(user\.(name|email)|core\.(excludesfile|autocrlf)|init\.defaultbranch)$"
        listing = self._git(self.top, "config", "--global", "--includes", "--null", "--get-regexp", keys)
        pairs = (entry.partition("\n") for entry in listing.split("\0") if entry)
        return {key: value for key, _, value in pairs}

    def _is_part_of(self, top: Path, is_package: bool) -> bool:
        """It is tracked; or it is not ignored, and is a monorepo's new package or in a repository with no files yet."""
        name = f"./{os.path.relpath(self._root, top)}"
        if self._git(top, "--literal-pathspecs", "ls-files", "--", name):
            return True
        is_new = (top / ".git/HEAD").exists() and not (top / ".git/index").exists()
        return (is_package or is_new) and not self._git(top, "check-ignore", "--", name)

    def _git(self, folder: str | Path, *arguments: str) -> str:
        """These subcommands start no program that a repository's settings name, but for its file monitor."""
        if not (git := self._find_git()):
            return ""
        variables = {name: os.environ[name] for name in _GIT_VARIABLES if name in os.environ}
        command = [git, "-C", str(folder), "-c", "core.fsmonitor=false", *arguments]
        with suppress(OSError, subprocess.TimeoutExpired):
            return os.fsdecode(run_program(command, 10, variables).stdout)
        return ""


def _is_monorepo(folder: Path) -> bool:
    for name, mark in _MONOREPO_MARKS.items():
        with suppress(OSError):
            if (folder / name).is_file() and re.search(mark, (folder / name).read_bytes()):
                return True
    return False
