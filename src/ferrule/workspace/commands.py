"""Running a command: ask, take a snapshot, confine it, and record what it changed."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from typing import Any

from ferrule._runtime.thread_pool import in_thread
from ferrule.core.errors import StoreError, ToolError
from ferrule.tools.context import Context
from ferrule.workspace.files.root import Root, escaped
from ferrule.workspace.sandbox.launch import Sandbox
from ferrule.workspace.sandbox.output import follow
from ferrule.workspace.state_folder import StateFolder
from ferrule.workspace.undo.history import file_changes
from ferrule.workspace.undo.recorder import Recorder
from ferrule.workspace.undo.tables import source_of

_MAX_BYTES = 100_000  # Linux takes 128 KB as one argument
_MAX_NAMED = 10


class CommandRunner:
    def __init__(self, root: Root, state: StateFolder, recorder: Recorder, sandbox: Sandbox, allowed: bool) -> None:
        self._root, self._state, self._recorder, self._sandbox = root, state, recorder, sandbox
        self._allowed = allowed and not sandbox.unconfined

    def needs_approval(self, arguments: dict[str, Any]) -> bool | str:
        return not self._allowed and self._sandbox.question()

    async def run(self, context: Context[Any], command: str, seconds: float) -> str:
        if self._sandbox.unconfined and not context.approved:
            raise ToolError(
                f"Not run: {self._sandbox.unconfined}, so each command needs the user's approval. Ask them."
            )
        if not command.strip() or "\0" in command or len(command.encode()) > _MAX_BYTES:
            raise ToolError(
                f"Not run: give a command of 1 to {_MAX_BYTES:,} bytes with no NUL. Put a script in a file."
            )
        stop = threading.Event()
        work = asyncio.ensure_future(in_thread(self._run, context, command, seconds, stop))
        try:
            return await asyncio.shield(work)
        finally:
            # When cancelled, wait for the processes to end and for their changes to be recorded.
            stop.set()
            await asyncio.gather(work, return_exceptions=True)

    def _run(self, context: Context[Any], command: str, seconds: float, stop: threading.Event) -> str:
        source = source_of(context, "run_command", command)
        with self._command_lock(context, stop), self._recorder.command(source) as at_risk:
            uncopied = [self._root.prefix + name for name in at_risk]
            if stop.is_set():
                raise ToolError("Not run: it was cancelled.")
            with self._sandbox.start(command, uncopied) as process:
                output, code = follow(process, seconds, stop, context.progress)
            lines = [self._sandbox.redact(output.text()) or "(no output)", self._record()]
        if code is None:
            why = "was cancelled" if stop.is_set() else f"timed out after {seconds:g} seconds"
            lines.append(f"The command {why} and was ended. If it needs longer, raise timeout.")
            raise ToolError("\n".join(filter(None, lines)))
        if code and uncopied and self._sandbox.name:
            lines.append(f"Read-only, being too large to undo: {_first_few([escaped(path) for path in uncopied])}.")
        return "\n".join(filter(None, [*lines, f"Exit code {code}."]))

    @contextmanager
    def _command_lock(self, context: Context[Any], stop: threading.Event) -> Iterator[None]:
        """One at a time. A second command could move a secrets file while the first's sandbox is being built."""
        with ExitStack() as stack:
            for attempt in count():
                with suppress(BlockingIOError):
                    stack.enter_context(self._state.lock("commands", wait=False))
                    break
                if not attempt:
                    context.progress("Waiting for another command in this workspace to end")
                if stop.wait(0.02):
                    raise ToolError("Not run: it was cancelled.")
            yield

    def _record(self) -> str:
        try:
            found = self._recorder.finish()
        except (StoreError, ToolError, OSError) as error:  # it has run, so its output must still get through
            return f"What the command changed was not recorded, and cannot be undone. {error}"
        files: list[str] = []
        folders = [f"{escaped(name)[:100]}/ (created)" for name in found.new_ignored_folders]
        for file in file_changes(found.deltas):
            (folders if file.path.endswith("/") else files).append(f"{escaped(file.path)[:100]} ({file.kind})")
        lines = []
        if files:
            lines.append(f"Files: {_first_few(files)}.")
        if folders:
            lines.append(f"Ignored folders, which undo does not cover: {_first_few(folders)}.")
        return "\n".join(lines)


def _first_few(items: list[str]) -> str:
    more = len(items) - _MAX_NAMED
    return ", ".join(items[:_MAX_NAMED]) + (f" and {more:,} more" if more > 0 else "")
