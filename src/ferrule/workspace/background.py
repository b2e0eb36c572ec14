"""Commands that go on after their call, such as a server. Each belongs to one conversation."""

import math
import threading
from collections.abc import Callable
from concurrent.futures import Future
from itertools import count
from time import monotonic

from msgspec import Struct

from ferrule.core.errors import ToolError
from ferrule.workspace.sandbox.bubblewrap import Loopback
from ferrule.workspace.sandbox.launch import Launch, Sandbox
from ferrule.workspace.sandbox.mounts import Confinement
from ferrule.workspace.sandbox.processes import CommandOutput, follow

MAX_RUNNING = 8  # in one conversation
_CLEANUP_SECONDS = 2.0
_MAX_ENDED = 20  # whose last output nobody has read


class BackgroundCommand(Struct, frozen=True):
    """One that is running. `thread` is its conversation."""

    id: int
    thread: str
    command: str


class BackgroundProcess:
    """It has a thread of its own, which starts it, takes in its output and cleans up after it."""

    launch: Launch

    def __init__(self, info: BackgroundCommand, confinement: Confinement, loopback: Loopback | None) -> None:
        self.info, self.confinement, self.loopback = info, confinement, loopback
        self.output = CommandOutput()
        self.exit_code: int | None = None  # also None if it was stopped
        self.is_running = True
        self.stopping = threading.Event()
        self.ended = threading.Event()  # and what it changed is recorded

    def start(self, sandbox: Sandbox, on_end: Callable[[], None]) -> None:
        started: Future[None] = Future()
        name = f"ferrule-background-{self.info.id}"
        threading.Thread(target=self._run, args=(sandbox, started, on_end), name=name, daemon=True).start()
        started.result()

    def _run(self, sandbox: Sandbox, started: Future[None], on_end: Callable[[], None]) -> None:
        try:
            with sandbox.start(self.info.command, self.confinement, self.loopback) as self.launch:
                started.set_result(None)
                self.exit_code = follow(
                    self.launch.process, self.output, math.inf, self.stopping, self.launch.check_settings
                )
        except Exception as error:
            if started.done():
                raise
            started.set_exception(error)
        finally:
            self.is_running, self.loopback = False, None
            try:
                on_end()
            finally:
                self.ended.set()


class BackgroundCommands:
    """`on_end` is called, on the command's own thread, whenever one has ended."""

    def __init__(self, sandbox: Sandbox, on_end: Callable[[], None]) -> None:
        self._sandbox, self._on_end = sandbox, on_end
        self._processes: dict[int, BackgroundProcess] = {}
        self._ids = count(1)

    def running(self, thread: str | None = None) -> list[BackgroundProcess]:
        known = list(self._processes.values())
        return [each for each in known if each.is_running and thread in (None, each.info.thread)]

    def loopback(self, thread: str) -> Loopback | None:
        """The network in which a conversation's servers are. No other conversation can reach it."""
        return next(filter(None, (each.loopback for each in self.running(thread))), None)

    def start(self, thread: str, command: str, confinement: Confinement) -> BackgroundProcess:
        """Call it under the lock on commands."""
        if len(self.running(thread)) >= MAX_RUNNING:
            raise ToolError(f"Not run: stop one with stop_command first. {self._listing(thread)}")
        for old in [each for each in list(self._processes.values()) if each.ended.is_set()][:-_MAX_ENDED]:
            self.forget(old)
        loopback = None
        if not self._sandbox.has_network(confinement):
            loopback = self.loopback(thread) or self._sandbox.new_loopback()
        process = BackgroundProcess(BackgroundCommand(next(self._ids), thread, command), confinement, loopback)
        self._processes[process.info.id] = process  # first, so that closing the workspace now would stop it
        try:
            process.start(self._sandbox, self._on_end)
        except BaseException:
            self.forget(process)
            process.ended.set()
            raise
        return process

    def find(self, thread: str, id: int) -> BackgroundProcess:
        process = self._processes.get(id)
        if not process or process.info.thread != thread:
            raise ToolError(f"There is no background command {id}, or it has ended. {self._listing(thread)}")
        return process

    def forget(self, process: BackgroundProcess) -> None:
        self._processes.pop(process.info.id, None)

    def stop(self, id: int | None = None, thread: str | None = None) -> None:
        """Returns once they have ended."""
        chosen = [each for each in self.running(thread) if id in (None, each.info.id)]
        for process in chosen:
            process.stopping.set()
        for process in chosen:
            process.ended.wait()

    def abandon(self) -> None:
        """Stop them as the workspace is dropped or the program ends. That may be on any thread: wait briefly."""
        running, deadline = self.running(), monotonic() + _CLEANUP_SECONDS
        for process in running:
            process.stopping.set()
        for process in running:
            process.ended.wait(deadline - monotonic())

    def _listing(self, thread: str) -> str:
        running = "; ".join(f"{each.info.id}: {each.info.command[:60]}" for each in self.running(thread))
        return f"These are running: {running}" if running else "None is running."
