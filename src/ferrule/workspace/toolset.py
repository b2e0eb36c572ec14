"""The six tools that work on a folder, as the model is told of them."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

import platformdirs
from msgspec import Meta

from ferrule.core.errors import ConfigError, ToolError
from ferrule.core.messages import Media
from ferrule.tools.context import Context
from ferrule.tools.secret_files import SecretFiles
from ferrule.tools.tool import Enabled, Tool
from ferrule.tools.toolset import Toolset, as_patterns
from ferrule.workspace import import_guard
from ferrule.workspace.commands import CommandRunner
from ferrule.workspace.file_tools import FileTools, as_tool_errors
from ferrule.workspace.files import listing, search
from ferrule.workspace.files.read import as_text
from ferrule.workspace.files.root import Root, within
from ferrule.workspace.sandbox import toolchains
from ferrule.workspace.sandbox.grants import Env, Grants, PathLike
from ferrule.workspace.sandbox.launch import Sandbox
from ferrule.workspace.state_folder import StateFolder
from ferrule.workspace.undo.history import History
from ferrule.workspace.undo.recorder import DEFAULT_LIMIT, Recorder

_MAX_INSTRUCTIONS = 32_000
_EXCLUSIVE: dict[str, Any] = {"exclusive": True, "pinned": True}


class Workspace(Toolset):
    """Tools to read, search, edit and run commands in the folder `root`. `history` shows and undoes their changes.

    `network`, `read`, `write` and `env` grant commands more than the sandbox gives. `secrets` adds patterns to
    the names of secrets files. `undo_bytes` is how much of the folder is copied before a command; 0 copies nothing.
    """

    def __init__(
        self,
        root: PathLike,
        commands: Literal["ask", "allow"] = "ask",
        *,
        network: bool = False,
        read: Iterable[PathLike] = (),
        write: Iterable[PathLike] = (),
        env: Env = (),
        secrets: Iterable[str] = (),
        sandbox: bool = True,
        undo_bytes: int = DEFAULT_LIMIT,
        include: Iterable[str] | None = None,
        exclude: Iterable[str] = (),
        enabled: Enabled | None = None,
    ) -> None:
        if commands not in ("ask", "allow"):
            raise ConfigError(f'commands must be "ask" or "allow", not {commands!r}.')
        if not isinstance(undo_bytes, int) or undo_bytes < 0:
            raise ConfigError(f"undo_bytes must be a whole number of bytes, or 0, not {undo_bytes!r}.")
        self.root = Path(os.path.realpath(os.path.expanduser(root)))
        if not self.root.is_dir():
            raise ConfigError(f"The workspace must be a folder that exists, and {os.fspath(root)} is not.")
        grants = Grants.of(self.root, network, read, write, env)
        writable = (str(self.root), *grants.write)
        import_guard.guard_imports(writable)
        state_home, data_home = platformdirs.user_state_path("ferrule"), platformdirs.user_data_path("ferrule")
        read_only = [
            path for path in import_guard.program_paths() if not any(within(path, each) for each in grants.write)
        ]
        own_data = [os.path.realpath(state_home), os.path.realpath(data_home)]
        self._root = Root(str(self.root), SecretFiles(as_patterns(secrets)), own_data, read_only)
        state = StateFolder(state_home / "workspaces", str(self.root))
        confinement = Sandbox(self._root, state, grants, sandbox)
        self.sandbox, self.unconfined = confinement.name, confinement.unconfined
        recorder = Recorder(self._root, state, undo_bytes)
        self.history = History(self._root, state, recorder)
        self._files = FileTools(self._root, state, recorder)
        self._commands = CommandRunner(self._root, state, recorder, confinement, commands == "allow")
        self._ripgrep = toolchains.find_program("rg", writable)
        super().__init__(self._tools(confinement), name="workspace", include=include, exclude=exclude, enabled=enabled)

    @property
    def identity(self) -> str:
        return str(self.root)

    def instructions(self) -> str:
        """The text of AGENTS.md, unless it is a link that leads out of the workspace or to a secrets file."""
        with suppress(ToolError, OSError):
            name = self._root.locate("AGENTS.md")
            with self._root.open(name) as file:
                if not self._root.is_secret(name) and (stream := as_text(file)):
                    text = stream.read(_MAX_INSTRUCTIONS).strip()
                    return f"{text}\n[AGENTS.md goes on. Read the rest with read_file.]" if stream.read(1) else text
        return ""

    def __repr__(self) -> str:
        return f"Workspace({str(self.root)!r})"

    def _tools(self, sandbox: Sandbox) -> list[Tool]:
        asks = self._files.needs_approval
        run = Tool(
            self._run_command,
            name="run_command",
            approval=self._commands.needs_approval,
            timeout=None,
            grace=0,
            **_EXCLUSIVE,
        )
        # In the schema, which approvals are bound to: one given for a sandbox does not hold where there is none.
        run.parameters["properties"]["command"]["description"] += " " + sandbox.describe()
        return [
            Tool(self._read_file, name="read_file", approval=asks, effect="read", pinned=True),
            Tool(self._list_files, name="list_files", effect="read", pinned=True),
            Tool(self._search_files, name="search_files", effect="read", pinned=True),
            Tool(self._edit_file, name="edit_file", approval=asks, **_EXCLUSIVE),
            Tool(self._write_file, name="write_file", approval=asks, effect="idempotent", **_EXCLUSIVE),
            run,
        ]

    def _read_file(
        self,
        context: Context[Any],
        path: str,
        offset: Annotated[int, Meta(ge=0)] = 1,
        limit: Annotated[int, Meta(ge=1)] = 2000,
    ) -> str | Media:
        """Read a text file, or look at an image (PNG, JPEG, GIF, WebP). Read a file before you change it.

        Returns each line as its number, a tab and its text. A page holds up to 25,000 characters, and ends with
        the offset to go on from if there is more. Lines are cut at 2,000 characters unless limit is 1. To find
        something in a large file, use search_files first. Secrets files such as .env need the user's approval.

        Args:
            path: The file, relative to the workspace.
            offset: The first line to return, counting from 1.
            limit: The most lines to return.
        """
        with as_tool_errors(path):
            return self._files.read(context, path, offset, limit)

    def _list_files(self, path: str = ".", pattern: str = "") -> str:
        """List the files in a folder and the folders below it. Use it to see the layout, or to find a file by name.

        Returns up to 500 paths relative to the workspace, those nearest the top if there are more. Folders end
        in /. What .gitignore covers is left out, unless path is itself an ignored folder.

        Args:
            path: The folder, relative to the workspace.
            pattern: A glob to keep only some, such as *menu*, *.{ts,tsx} or tests/**/*.py. With no slash it
                matches names at any depth.
        """
        with as_tool_errors(path):
            return listing.list_files(self._root, path, pattern)

    def _search_files(self, pattern: str, path: str = ".") -> str:
        """Find the lines that match a regular expression. Use it to learn where something is defined or used.

        Returns up to 100 lines as path:line: text, long ones cut down to the part around the match. Skips binary
        files, secrets files and what .gitignore covers. To find a file by its name, use list_files.

        Args:
            pattern: Matched within one line, and case-sensitive unless it starts with (?i). Put a backslash
                before ( [ . * + ? | to match them as text.
            path: The folder or the file to search, relative to the workspace.
        """
        with as_tool_errors(path):
            return search.search(self._root, self._ripgrep, pattern, path)

    def _edit_file(self, context: Context[Any], path: str, old: str, new: str, replace_all: bool = False) -> str:
        """Replace a piece of text in a file, and leave the rest as it is. Use it for any change short of a rewrite.

        Returns the changed lines. Nothing is changed if `old` is missing or occurs more than once, or if the
        file has changed since you read it. The file keeps its encoding and its line endings.

        Args:
            path: The file, relative to the workspace.
            old: The exact text to replace, with its indentation and without read_file's line numbers. Include
                enough around it to make it unique.
            new: The text to put there. Empty deletes it.
            replace_all: Replace every occurrence, as for a rename.
        """
        with as_tool_errors(path):
            return self._files.edit(context, path, old, new, replace_all)

    def _write_file(self, context: Context[Any], path: str, content: str) -> str:
        """Create a file, with any folders that it needs, or replace all of one. To change a part, use edit_file.

        A file that exists must have been read first, and keeps its encoding and its line endings. Returns the
        number of lines written.

        Args:
            path: The file, relative to the workspace.
            content: Its whole text.
        """
        with as_tool_errors(path):
            return self._files.write(context, path, content)

    async def _run_command(
        self, context: Context[Any], command: str, timeout: Annotated[float, Meta(gt=0, le=3600)] = 120
    ) -> str:
        """Run a shell command in the workspace: tests, a build, git status, moving or deleting files.

        To read, find or edit files, use the other tools. Returns the output, the files that changed and the exit
        code. There is no input, and each command starts afresh: cd, variables, temporary files and background
        processes do not carry over.

        Args:
            command: A bash command line.
            timeout: The seconds after which it is ended.
        """
        with as_tool_errors("The shell"):
            return await self._commands.run(context, command, timeout)
