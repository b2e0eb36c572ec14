"""The settings that hold in a folder: the user's, and the project's once the user has agreed to them."""

import logging
import os
from collections.abc import Iterable
from functools import cached_property
from hashlib import file_digest, sha256
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import platformdirs

from ferrule._runtime.logs import warn_visibly
from ferrule.settings.file import NAME, Allow, SettingsFile, read_small
from ferrule.settings.records import Records
from ferrule.skills.discovery import project_folders, skill_files, user_folders
from ferrule.tools.toolset import Toolset

if TYPE_CHECKING:
    from ferrule.workspace import Mode, Workspace

_BY_STRICTNESS = ("edit", "ask", "read-only")


class Settings:
    """Reads the user's settings.toml and that of the project which `folder` is in. Raises `ConfigError`.

    Until `trust` is called, the project's file and skills can only make the mode stricter. Any change to them
    takes the trust away again.
    """

    def __init__(self, folder: str | os.PathLike[str] = ".") -> None:
        self.folder = Path(folder).expanduser().resolve()
        home = platformdirs.user_config_path("ferrule")
        self.user = SettingsFile.read(home / NAME, Path.home())
        folders = _up_to_repository_top(self.folder)
        top = next((each for each in folders if os.path.lexists(each / ".ferrule" / NAME)), self.folder)
        self.project = SettingsFile.read(top / ".ferrule" / NAME, top)
        self._skill_files = _skill_files_in(folders)
        self.records = Records(self.folder)

    @cached_property
    def requests(self) -> dict[str, Any]:
        """What the project wants that needs the user's agreement, to show them. Empty if nothing."""
        wanted: dict[str, Any] = msgspec.to_builtins(self.project.values)
        if self.project.values.mode == self._strictest_mode:
            wanted.pop("mode", None)
        for path in self.project.paths(self.project.values.mcp):
            wanted[path] = read_small(Path(path)).decode(errors="replace")
        if self._skill_files:  # with their links followed, since commands may read where they lead
            files = chain(*self._skill_files.values())
            wanted["skills"] = [os.path.relpath(file.parent.resolve(), self.folder) for file in files]
        return wanted

    @cached_property
    def trusted(self) -> bool | None:
        """`None` while the project has requests that the user has not answered."""
        return self.records.trust(self._fingerprint) if self.requests else True

    def trust(self, trusted: bool = True) -> None:
        """Record the user's answer to `requests`, as they were read by this object."""
        self.records.set_trust(self._fingerprint, trusted)
        self.trusted = trusted

    @property
    def model(self) -> str | None:
        return next((file.values.model for file in reversed(self._files) if file.values.model), None)

    @property
    def mode(self) -> "Mode":
        if self.trusted and self.project.values.mode:
            return self.project.values.mode
        return self._strictest_mode

    @property
    def allow(self) -> Allow:
        """The files' grants together, with absolute paths."""
        tables = [(file, file.values.allow) for file in self._files]
        return Allow(
            network=any(table.network for _, table in tables),
            read=tuple(path for file, table in tables for path in file.paths(table.read)),
            write=tuple(path for file, table in tables for path in file.paths(table.write)),
            env=tuple(name for _, table in tables for name in table.env),
            commands=tuple(rule for _, table in tables for rule in table.commands),
            tools=tuple(pattern for _, table in tables for pattern in table.tools),
            hints=tuple(server for _, table in tables for server in table.hints),
        )

    @property
    def skill_folders(self) -> list[Path]:
        """For `Skills`. The project's come first."""
        return [*(self._skill_files if self.trusted else ()), *user_folders()]

    def workspace(
        self,
        *,
        mode: "Mode | None" = None,
        network: bool = False,
        read: Iterable[str | Path] = (),
        write: Iterable[str] = (),
        env: Iterable[str] = (),
        protect: Iterable[str] = (),
        **options: Any,
    ) -> "Workspace":
        """The folder as a `Workspace` with the settings' mode, grants and rules. The arguments add to those."""
        from ferrule.workspace import Workspace

        allow = self.allow
        server_files = [path for file in (self.user, self.project) for path in file.paths(file.values.mcp)]
        rules = [rule for file in self._files for rule in file.command_rules()]
        return Workspace(
            self.folder,
            mode=mode or self.mode,
            rules=rules,
            network=network or allow.network,
            read=[*read, *filter(os.path.lexists, allow.read)],  # a user's file serves on many machines
            write=[*write, *filter(os.path.lexists, allow.write)],
            env=[*env, *allow.env],
            protect=[*protect, *server_files, self.user.path],
            **options,
        )

    def servers(self, **options: Any) -> list[Toolset]:
        """The MCP servers, of which none is started. Of two with one name, the project's counts."""
        if not any(file.values.servers or file.values.mcp for file in self._files):
            return []
        from ferrule.mcp.config.document import read_document
        from ferrule.mcp.config.load import servers_in

        found: dict[str, Toolset] = {}
        for file in self._files:
            documents = {path: read_document(path) for path in map(Path, file.paths(file.values.mcp))}
            documents[file.path] = {"servers": file.values.servers}
            for path, document in documents.items():
                found |= {server.name: server for server in servers_in(document, path, {}, options)}
        for server in found.values():
            if server.error:
                warn_visibly(logging.getLogger("ferrule.mcp"), server.error)
        return list(found.values())

    @property
    def _files(self) -> list[SettingsFile]:
        """Those that count. The later one overrides."""
        return [self.user, self.project] if self.trusted else [self.user]

    @property
    def _strictest_mode(self) -> "Mode":
        return max(self.user.values.mode or "edit", self.project.values.mode or "edit", key=_BY_STRICTNESS.index)

    @cached_property
    def _fingerprint(self) -> str:
        fingerprint = sha256(ascii(self.requests).encode())
        for file in chain(*self._skill_files.values()):
            with file.open("rb") as opened:
                fingerprint.update(file_digest(opened, "sha256").digest())
        return fingerprint.hexdigest()


def _skill_files_in(folders: list[Path]) -> dict[Path, list[Path]]:
    """The files that can be read, for each folder of skills that has any."""
    found = {}
    for folder in folders:
        for skills in project_folders(folder):
            if files := [file for file in skill_files(skills) if file.is_file() and os.access(file, os.R_OK)]:
                found[skills] = files
    return found


def _up_to_repository_top(folder: Path) -> list[Path]:
    """The folder, and its parents within its repository. One that holds the home folder does not count."""
    folders = []
    for each in (folder, *folder.parents):
        if each != folder and Path.home().is_relative_to(each):
            break
        folders.append(each)
        if os.path.lexists(each / ".git"):
            return folders
    return [folder]
