"""Running a command: take a snapshot, confine it, record what it changed, and tell the model how it went."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from time import monotonic
from typing import Any

from msgspec import structs

from ferrule._runtime.logs import log, warn_visibly
from ferrule._runtime.thread_pool import in_thread
from ferrule.core.entries import root_thread
from ferrule.core.errors import Denied, StoreError, ToolError
from ferrule.tools.context import Context
from ferrule.tools.returns import Result
from ferrule.workspace.background import BackgroundCommands, BackgroundProcess
from ferrule.workspace.files.root import Root, escaped, first_few
from ferrule.workspace.permissions import Permissions
from ferrule.workspace.sandbox.launch import Launch, Sandbox
from ferrule.workspace.sandbox.mounts import Confinement
from ferrule.workspace.sandbox.processes import CommandOutput, follow
from ferrule.workspace.state_folder import StateFolder
from ferrule.workspace.undo.history import file_changes
from ferrule.workspace.undo.recorder import Recorder
from ferrule.workspace.undo.tables import BACKGROUND, ChangeSource, source_of

START_SECONDS = 2.0  # for which a background command's call waits, to see whether it fails at once
_POLL_SECONDS = 0.02
_MAX_BYTES = 100_000  # Linux takes 128 KB as one argument
_NOT_BEGUN = "Not run: it was cancelled before it began."
_STOPPED = "The command was stopped before it finished, so its work may be half done."
_TERMINATED = 143  # the exit code that a shell reports after SIGTERM


class CommandRunner:
    def __init__(
        self, root: Root, state: StateFolder, recorder: Recorder, sandbox: Sandbox, permissions: Permissions
    ) -> None:
        self._root, self._state, self._recorder = root, state, recorder
        self._sandbox, self._permissions = sandbox, permissions
        self.background = BackgroundCommands(sandbox, self._watch_background)

    async def run(self, context: Context[Any], arguments: dict[str, Any]) -> Result[str]:
        command = arguments["command"]
        if not command.strip() or "\0" in command or len(command.encode()) > _MAX_BYTES:
            raise ToolError(
                f"Not run: give a command of 1 to {_MAX_BYTES:,} bytes with no NUL. Put a script in a file."
            )
        stop = threading.Event()
        work = asyncio.ensure_future(in_thread(self._run, context, arguments, stop))
        try:
            return await asyncio.shield(work)
        except asyncio.CancelledError:
            # Wait for the processes to end and for their changes to be recorded.
            stop.set()
            [ending] = await asyncio.gather(work, return_exceptions=True)
            # A known ending takes the place of the cancellation, which would leave the call in doubt.
            if isinstance(ending, Denied):
                raise ending from None
            if isinstance(ending, Result) and context.call_id:  # outside a run, the caller must see its cancellation
                return ending
            raise
        finally:
            stop.set()

    async def read_output(self, context: Context[Any], id: int, seconds: float, until: str) -> Result[str]:
        process = self.background.find(root_thread(context.thread), id)
        deadline = monotonic() + seconds
        while not process.ended.is_set() and monotonic() < deadline:
            if until and process.output.holds(until):
                break
            await asyncio.sleep(5 * _POLL_SECONDS)
        return await in_thread(self._background_result, process)

    def stop(self, context: Context[Any], id: int) -> Result[str]:
        process = self.background.find(root_thread(context.thread), id)
        self.background.stop(id)
        return self._background_result(process)

    def _run(self, context: Context[Any], arguments: dict[str, Any], stop: threading.Event) -> Result[str]:
        command, seconds = arguments["command"], arguments["timeout"]
        with self._command_lock(context, stop), ExitStack() as stack:
            confinement = self._confinement(context, arguments)
            if not confinement.read_only:
                if confinement.background or self.background.running():
                    stack.callback(self._watch_background)
                at_risk = stack.enter_context(self._recorder.command(source_of(context, "run_command", command)))
                confinement = structs.replace(confinement, uncopied=tuple(self._root.prefix + name for name in at_risk))
            if stop.is_set():
                raise Denied(_NOT_BEGUN)
            if confinement.background:
                return self._in_background(context, command, confinement, min(seconds, START_SECONDS), stop)
            return self._in_foreground(context, command, confinement, seconds, stop)

    def _confinement(self, context: Context[Any], arguments: dict[str, Any]) -> Confinement:
        """Checked again here, since the mode or a path may have changed since the call was let through."""
        extra = self._permissions.access(arguments)
        could_escape = extra or self._sandbox.unconfined
        if could_escape and not context.approved and (question := self._permissions.command_question(arguments)):
            raise ToolError(f"Not run: it needs the user's approval. Ask them. {question}")
        return Confinement(extra, self._permissions.mode == "read-only", arguments["background"])

    def _in_foreground(
        self, context: Context[Any], command: str, confinement: Confinement, seconds: float, stop: threading.Event
    ) -> Result[str]:
        output, reported = CommandOutput(), ""

        def report() -> None:
            nonlocal reported
            if (line := output.last_line()) != reported:
                reported = line
                context.progress(launch.redact(line))

        with self._sandbox.start(command, confinement, self.background.loopback(root_thread(context.thread))) as launch:
            context.partial_result = lambda: launch.redact(output.text())
            code = follow(launch.process, output, seconds, stop, report)
        changes = self._record(confinement)
        if code is not None:
            return self._result(launch, confinement, command, output.text(), changes, code, f"Exit code {code}.")
        if stop.is_set() and not (self._sandbox.has_network(confinement) or confinement.extra):
            # It could reach nobody, so its output and its changes are the whole of what happened.
            return self._result(launch, confinement, command, output.text(), changes, _TERMINATED, _STOPPED)
        why = "was cancelled" if stop.is_set() else f"timed out after {seconds:g} seconds"
        ending = f"The command {why} and was ended. If it needs longer, raise timeout; for a server, use background."
        text = output.text()
        blocks = self._sandbox.blocks(launch, confinement, command, text)
        lines = [launch.redact(text) or "(no output)", *launch.take_notes(), *changes]
        context.partial_result = lambda: "\n".join(lines)
        raise ToolError("\n".join([*lines, *blocks.values(), ending]))

    def _in_background(
        self, context: Context[Any], command: str, confinement: Confinement, seconds: float, stop: threading.Event
    ) -> Result[str]:
        process = self.background.start(root_thread(context.thread), command, confinement)
        context.partial_result = lambda: process.launch.redact(process.output.text())
        deadline = monotonic() + seconds
        while monotonic() < deadline and not stop.is_set() and not process.ended.wait(_POLL_SECONDS):
            pass
        changes = self._record(confinement)
        if stop.is_set():  # the model would never learn its id
            self.background.stop(process.info.id)
            raise ToolError("It was cancelled.")
        if process.is_running and confinement.extra.network:
            changes.append("It is on the host's network: the user can reach it, and so can commands with network=true.")
        return self._background_result(process, changes)

    def _background_result(self, process: BackgroundProcess, changes: list[str] | None = None) -> Result[str]:
        id, is_running = process.info.id, process.is_running
        code = None if is_running else process.exit_code
        text = process.output.take()
        if is_running:
            process.launch.rescan()
            ending = f"Running in the background with id {id}. Use command_output and stop_command."
        else:
            self.background.forget(process)
            ending = "It was stopped." if code is None else f"Exit code {code}."
        result = self._result(
            process.launch, process.confinement, process.info.command, text, changes or [], code, ending
        )
        result.data["background"] = id
        return result

    def _result(
        self,
        launch: Launch,
        confinement: Confinement,
        command: str,
        output: str,
        changes: list[str],
        code: int | None,
        ending: str,
    ) -> Result[str]:
        lines = [launch.redact(output) or "(no output)", *launch.take_notes(), *changes]
        blocks = self._sandbox.blocks(launch, confinement, command, output) if code else {}
        if code and confinement.uncopied and launch.view:
            lines.append(f"Read-only, being too large to undo: {first_few(list(map(escaped, confinement.uncopied)))}.")
        data = {"exit_code": code, "blocked": list(blocks), "background": None}
        return Result("\n".join([*lines, *blocks.values(), ending]), data)

    @contextmanager
    def _command_lock(self, context: Context[Any], stop: threading.Event) -> Iterator[None]:
        """One at a time, so that each change to a file is known to be one command's."""
        with ExitStack() as stack:
            for attempt in count():
                with suppress(BlockingIOError):
                    stack.enter_context(self._state.lock("commands", wait=False))
                    break
                if not attempt:
                    context.progress("Waiting for another command in this workspace to end")
                if stop.wait(_POLL_SECONDS):
                    raise Denied(_NOT_BEGUN)
            yield

    def _record(self, confinement: Confinement) -> list[str]:
        if confinement.read_only:
            return []
        try:
            found = self._recorder.finish()
        except (StoreError, ToolError, OSError) as error:  # it has run, so its output must still get through
            return [f"What the command changed was not recorded, and cannot be undone. {error}"]
        files: list[str] = []
        folders = [f"{escaped(name)[:100]}/ (created)" for name in found.new_ignored_folders]
        for file in file_changes(found.deltas):
            (folders if file.path.endswith("/") else files).append(f"{escaped(file.path)[:100]} ({file.kind})")
        lines = []
        if files:
            lines.append(f"Files: {first_few(files)}.")
        if folders:
            lines.append(f"Ignored folders, which undo does not cover: {first_few(folders)}.")
        return lines

    def _watch_background(self) -> None:
        """Record what changes between commands for as long as any goes on in the background."""
        writers = [each.info for each in self.background.running() if not each.confinement.read_only]
        source = None
        if writers:
            source = ChangeSource(writers[0].thread, "", "", BACKGROUND, writers[0].command[:1000])
        try:
            self._recorder.watch(source)
        except (StoreError, ToolError, OSError) as error:
            warn_visibly(log, f"What background commands change is not recorded. {error}")
