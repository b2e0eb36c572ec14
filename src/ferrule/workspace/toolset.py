"""The tools that work on a folder, as the model is told of them."""

import os
import weakref
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import platformdirs
from msgspec import Meta

from ferrule._runtime.thread_pool import in_thread
from ferrule.core.context import RunContext
from ferrule.core.errors import ConfigError, ToolError
from ferrule.core.messages import Media
from ferrule.tools.context import Context
from ferrule.tools.returns import Result
from ferrule.tools.secret_files import SecretFiles
from ferrule.tools.tool import Enabled, Tool
from ferrule.tools.toolset import Toolset, as_patterns, matches
from ferrule.workspace import import_guard
from ferrule.workspace.background import BackgroundCommand
from ferrule.workspace.command_rules import CommandRule
from ferrule.workspace.commands import CommandRunner
from ferrule.workspace.file_tools import FileTools, as_tool_errors
from ferrule.workspace.files import listing, search
from ferrule.workspace.files.repository import Repository
from ferrule.workspace.files.root import Root, within
from ferrule.workspace.instructions import InstructionFile, Instructions
from ferrule.workspace.permissions import Mode, Permissions
from ferrule.workspace.sandbox import toolchains
from ferrule.workspace.sandbox.grants import Env, Grants, PathLike, as_paths
from ferrule.workspace.sandbox.launch import Sandbox
from ferrule.workspace.state_folder import StateFolder
from ferrule.workspace.undo.history import History
from ferrule.workspace.undo.recorder import DEFAULT_LIMIT, Recorder

_EXCLUSIVE: dict[str, Any] = {"exclusive": True, "pinned": True}
_FOR_BACKGROUND = ("command_output", "stop_command")


class Workspace(Toolset):
    """Tools to read, search, edit and run commands in the folder `root`. `history` shows and undoes their changes.

    `mode` says whether edits run, ask or are refused, and `rules` which commands need not ask. `network`, `read`,
    `write` and `env` grant commands more than the sandbox gives. `secrets` adds patterns to the names of secrets
    files, and `protect` paths to the settings files. With `repository=False`, nothing above the root is shown.
    `undo_bytes` is how much of the folder is copied before a command; 0 copies nothing.
    """

    def __init__(
        self,
        root: PathLike,
        commands: Literal["ask", "allow"] = "ask",
        *,
        mode: Mode = "edit",
        rules: Iterable[str | CommandRule] = (),
        network: bool = False,
        read: Iterable[PathLike] = (),
        write: Iterable[PathLike] = (),
        env: Env = (),
        secrets: Iterable[str] = (),
        protect: Iterable[PathLike] = (),
        repository: bool = True,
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
        program = import_guard.program_paths()
        protected = [platformdirs.user_config_path("ferrule"), *as_paths(protect)]
        find_git = partial(toolchains.find_program, "git", writable)
        self._root = Root(
            str(self.root),
            Repository(str(self.root), toolchains.homes(), find_git, repository),
            SecretFiles(as_patterns(secrets)),
            data=[os.path.realpath(state_home), os.path.realpath(data_home)],
            read_only=[path for path in program if not any(within(path, each) for each in grants.write)],
            settings=[os.path.realpath(self.root / os.path.expanduser(path)) for path in protected],
        )
        state = StateFolder(state_home / "workspaces", str(self.root))
        self._sandbox = Sandbox(self._root, grants, sandbox)
        self.sandbox, self.unconfined = self._sandbox.name, self._sandbox.unconfined
        recorder = Recorder(self._root, state, undo_bytes)
        self.history = History(self._root, state, recorder)
        self._permissions = Permissions(self._root, self._sandbox, commands == "allow", mode, rules)
        self._instructions = Instructions(self._root, state)
        self._files = FileTools(self._root, state, recorder, self._permissions)
        self._commands = CommandRunner(self._root, state, recorder, self._sandbox, self._permissions)
        weakref.finalize(self, self._commands.background.abandon)
        self._ripgrep = toolchains.find_program("rg", writable)
        super().__init__(self._tools(), name="workspace", include=include, exclude=exclude, enabled=enabled)

    @property
    def identity(self) -> str:
        return str(self.root)

    @property
    def mode(self) -> Mode:
        """It may be set at any time. Read-only mode ends the background commands, which could go on writing."""
        return self._permissions.mode

    @mode.setter
    def mode(self, mode: Mode) -> None:
        could_write = self.mode != "read-only"
        self._permissions.set_mode(mode)
        if could_write and mode == "read-only":
            self.stop_background()

    @property
    def rules(self) -> list[CommandRule]:
        """A change to this list holds from the next call."""
        return self._permissions.rules

    def suggest_rule(self, arguments: Mapping[str, Any]) -> CommandRule | None:
        """A rule for this call of `run_command` and others like it, to offer as "always". None if none can cover it."""
        return self._permissions.suggest_rule(dict(arguments))

    def background(self, thread: str | None = None) -> list[BackgroundCommand]:
        """The commands that are running in the background, in all conversations or in one."""
        return [process.info for process in self._commands.background.running(thread)]

    def stop_background(self, id: int | None = None, *, thread: str | None = None) -> None:
        """End one background command, a conversation's, or all. It returns when they have ended."""
        self._commands.background.stop(id, thread)

    async def close(self) -> None:
        if self.background():
            await in_thread(self.stop_background)

    def instructions(self, context: RunContext[Any] | None = None) -> str:
        """The folder, the system, the date and the AGENTS.md files. Give it to an agent as `instructions`."""
        return self._instructions.prompt(read_only=self.mode == "read-only")

    def instruction_files(self) -> list[InstructionFile]:
        """The AGENTS.md files that `instructions` takes, outermost first, and those that it cannot read."""
        return self._instructions.files()

    def select(self, tools: Iterable[Tool]) -> tuple[Tool, ...]:
        """The tools for background commands come and go with `run_command`."""
        offered = list(tools)
        names = {tool.name for tool in super().select(offered)}.difference(_FOR_BACKGROUND)
        if "run_command" in names:
            names.update(name for name in _FOR_BACKGROUND if not matches(name, self.exclude))
        return tuple(tool for tool in offered if tool.name in names)

    def __repr__(self) -> str:
        return f"Workspace({str(self.root)!r})"

    def _tools(self) -> list[Tool]:
        asks = self._permissions.command_question
        labels: dict[str, Any] = {
            "confined": self._permissions.is_confined,
            "free": ("reason", "timeout", "background"),
        }
        run = Tool(self._run_command, name="run_command", approval=asks, timeout=None, grace=0, **_EXCLUSIVE, **labels)
        # In the schema, which approvals are bound to: one given for a sandbox does not hold where there is none.
        run.parameters["properties"]["command"]["description"] += " " + self._sandbox.describe()
        changes: dict[str, Any] = {
            **_EXCLUSIVE,
            "approval": self._files.asks_to_change,
            "enabled": lambda _: self.mode != "read-only",
        }
        files = [
            Tool(self._read_file, name="read_file", approval=self._files.asks_to_read, effect="read", pinned=True),
            Tool(self._list_files, name="list_files", effect="read", pinned=True),
            Tool(self._search_files, name="search_files", effect="read", pinned=True),
            Tool(self._edit_file, name="edit_file", **changes),
            Tool(self._write_file, name="write_file", effect="idempotent", **changes),
        ]
        background = [
            Tool(self._command_output, name="command_output", effect="read", timeout=None, pinned=True),
            Tool(self._stop_command, name="stop_command", effect="idempotent", **_EXCLUSIVE),
        ]
        for tool in files + background:
            tool.confined = True
        return [*files, run, *background]

    def _with_instructions(self, context: Context[Any], path: str, result: str) -> str:
        with suppress(ToolError):  # the call has succeeded, whatever has become of its path
            return result + self._instructions.nested(context.thread, self._root.locate(path))
        return result

    def _read_file(
        self,
        context: Context[Any],
        path: str,
        offset: Annotated[int, Meta(ge=0)] = 1,
        limit: Annotated[int, Meta(ge=1)] = 2000,
    ) -> str | Media:
        """Read a text file, or look at a PDF or an image (PNG, JPEG, GIF, WebP). Read a file before you change it.

        Returns each line as its number, a tab and its text. A page holds up to 25,000 characters, and ends with
        the offset to go on from if there is more. Lines are cut at 2,000 characters unless limit is 1. To find
        something in a large file, use search_files first. Secrets files such as .env need the user's approval.

        Args:
            path: The file, relative to the workspace.
            offset: The first line to return, counting from 1.
            limit: The most lines to return.
        """
        with as_tool_errors(path):
            page = self._files.read(context, path, offset, limit)
        return self._with_instructions(context, path, page) if isinstance(page, str) else page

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

    def _search_files(
        self, pattern: str, path: str = ".", glob: str = "", context: Annotated[int, Meta(ge=0, le=20)] = 0
    ) -> str:
        """Find the lines that match a regular expression. Use it to learn where something is defined or used.

        Returns up to 100 lines as path:line: text, long ones cut down to the part around the match. Skips binary
        files, secrets files and what .gitignore covers. To find a file by its name, use list_files.

        Args:
            pattern: Matched within one line, and case-sensitive unless it starts with (?i). Put a backslash
                before ( [ . * + ? | to match them as text.
            path: The folder or the file to search, relative to the workspace.
            glob: Search only these files, such as *.py or src/**/*.{ts,tsx}. With ! in front, all others.
            context: The lines to show before and after each match.
        """
        with as_tool_errors(path):
            return search.search(self._root, self._ripgrep, pattern, path, glob, context)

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
            return self._with_instructions(context, path, self._files.edit(context, path, old, new, replace_all))

    def _write_file(self, context: Context[Any], path: str, content: str) -> str:
        """Create a file, with any folders that it needs, or replace all of one. To change a part, use edit_file.

        A file that exists must have been read first, and keeps its encoding and its line endings. Returns the
        number of lines written.

        Args:
            path: The file, relative to the workspace.
            content: Its whole text.
        """
        with as_tool_errors(path):
            return self._with_instructions(context, path, self._files.write(context, path, content))

    async def _run_command(
        self,
        context: Context[Any],
        command: str,
        timeout: Annotated[float, Meta(gt=0, le=3600)] = 120,
        background: bool = False,
        network: bool = False,
        read: Annotated[tuple[str, ...], Meta(max_length=20)] = (),
        write: Annotated[tuple[str, ...], Meta(max_length=20)] = (),
        reason: str = "",
    ) -> Result[str]:
        """Run a shell command in the workspace: tests, a build, git, moving or deleting files.

        To read, find or edit files, use the other tools. Returns the output with stderr, the files that changed and
        the exit code. There is no input, and each command starts afresh: cd, variables and processes do not carry
        over. One with no ; && | > or $ is less likely to wait for approval.

        Args:
            command: A bash command line.
            timeout: The seconds after which it is ended.
            background: Leave it running, as for a server. Later commands reach it on localhost.
            network: Ask the user for the network, as to install packages.
            read: Hidden paths to ask the user for.
            write: Paths outside the workspace to ask the user for. To commit, ask for ".git".
            reason: Why it needs network, read or write.
        """
        access = {"network": network, "read": read, "write": write, "reason": reason}
        with as_tool_errors("The shell"):
            return await self._commands.run(
                context, {"command": command, "timeout": timeout, "background": background, **access}
            )

    async def _command_output(
        self, context: Context[Any], id: int, wait: Annotated[float, Meta(ge=0, le=600)] = 0, until: str = ""
    ) -> Result[str]:
        """Get what a background command has printed since you last looked, and whether it is still running.

        Args:
            id: The id that run_command gave.
            wait: The most seconds to wait for it to end, or to print `until`.
            until: Text that ends the wait, such as "Listening".
        """
        return await self._commands.read_output(context, id, wait, until)

    def _stop_command(self, context: Context[Any], id: int) -> Result[str]:
        """End a background command and all that it started. Returns the rest of its output.

        Args:
            id: The id that run_command gave.
        """
        return self._commands.stop(context, id)
