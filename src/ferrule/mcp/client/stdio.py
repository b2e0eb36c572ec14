"""A server that runs as a child process, and never outlives this one."""

import asyncio
import os
import signal
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from typing import Any

from mcp.client.stdio import StdioServerParameters, get_default_environment, stdio_client

from ferrule._runtime.process_hooks import in_forked_child
from ferrule.mcp.client.parameters import ServerParameters
from ferrule.mcp.client.transport import ClientTransport, OutgoingCall, log
from ferrule.mcp.framing import MAX_MESSAGE, JSONLineStream

_GRACE_SECONDS = 1.0  # after closing its input
_TERM_SECONDS = 3  # after SIGTERM; the reaper's own grace is shorter, so that it can finish
_DRAIN_SECONDS = 0.2  # for the last output of a process that has exited
_STDERR_BYTES = 2000
_LOCALE = ("LANG", "LC_ALL", "TMPDIR", "TZ")
_REAPER = Path(__file__).parents[2] / "_runtime/reaper.py"
_REAPER_GRACE = "1"  # seconds

# The watchdog's input ends when this process does, however it dies. It then ends the server's whole process group,
# which a parent-death signal would not: launchers such as npx leave the real server as a grandchild.
_WATCHDOG = (
    f'read group || exit; read _; kill -s TERM -- "-$group" && sleep {_TERM_SECONDS} && kill -s KILL -- "-$group"'
)
_watchdog_pipes: set[Any] = set()


class StdioTransport(ClientTransport, asyncio.SubprocessProtocol):
    """Runs in a process group of its own, with a watchdog beside it and, on Linux, a reaper above it."""

    def __init__(self, parameters: ServerParameters) -> None:
        super().__init__(parameters)
        self.lines = JSONLineStream(self._write)
        self._process: asyncio.SubprocessTransport | None = None
        self._exited = asyncio.Event()
        self._drained = asyncio.Event()  # it has exited, and so has every process that shared its output
        self._stderr = b""
        self._written = 0
        self._read: int | None = None  # bytes that the server took in; known once its input is closed

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[tuple[JSONLineStream, JSONLineStream]]:
        # This side keeps the reading end too, to learn what a dead server left unread.
        self._unread, writing = os.pipe()
        with open(self._unread, "rb", 0), open(writing, "wb", 0) as pipe, _Watchdog() as guard:
            self._input, _ = await asyncio.get_running_loop().connect_write_pipe(asyncio.Protocol, pipe)
            try:
                guard.watch(await self._spawn())
                yield self.lines, self.lines
            finally:
                stopping = asyncio.create_task(self._stop())
                try:
                    await asyncio.shield(stopping)
                finally:
                    await stopping  # cut short, it would kill the reaper before its work was done

    async def _spawn(self) -> int:
        """Returns the id of the server's process group."""
        env = {**get_default_environment(), **_inherited(*_LOCALE), **self.parameters.env}
        if sys.platform != "linux" or not _REAPER.exists() or hasattr(sys, "frozen"):  # which has no interpreter
            return await self._execute(self.parameters.command, env)
        settings = [".", *(f"{name}={value}" for name, value in env.items())]
        reading, writing = os.pipe()
        with open(writing, "wb") as pipe:
            with open(reading, "rb", 0):
                reaper = [sys.executable, "-I", "-S", str(_REAPER), _REAPER_GRACE, str(reading)]
                command = [*reaper, *self.parameters.command]
                group = await self._execute(command, _inherited("LD_LIBRARY_PATH", *_LOCALE), reading)
            pipe.write(b"".join(os.fsencode(setting) + b"\0" for setting in settings))
        return group

    async def _execute(self, command: Sequence[str], env: dict[str, str], *descriptors: int) -> int:
        self._process, _ = await asyncio.get_running_loop().subprocess_exec(
            lambda: self,
            *command,
            stdin=self._unread,
            env=env,
            cwd=self.parameters.cwd,
            pass_fds=descriptors,
            start_new_session=True,
        )
        return self._process.get_pid()

    def _write(self, data: bytes) -> None:
        if self._read is not None:
            raise BrokenPipeError
        self._written += len(data)
        self._input.write(data)

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            log.debug("%s: %r", self.parameters.command[0], data)
            self._stderr = (self._stderr + data)[-_STDERR_BYTES:]
        elif self.lines.overflowed:
            self._end()
        else:
            self.lines.feed(data)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1:
            self._end()

    def process_exited(self) -> None:
        self._exited.set()
        asyncio.get_running_loop().call_later(_DRAIN_SECONDS, self._end)  # a grandchild may hold the pipes open

    def connection_lost(self, exc: Exception | None) -> None:
        self._drained.set()

    def _end(self) -> None:
        """Take back whatever the server has not read, so that it never will."""
        if self._read is None:
            self._read = self._written - self._input.get_write_buffer_size()
            os.set_blocking(self._unread, False)
            with suppress(BlockingIOError):
                self._read -= len(os.read(self._unread, 1 << 20))
            self._input.abort()
        self.lines.end()
        self.ended.set()

    async def _stop(self) -> None:
        if self._read is None:
            self._read = self._written
            self._input.abort()
        if not self._process:
            return
        try:
            await _within(_GRACE_SECONDS, self._exited)
            self._signal(signal.SIGTERM)
            await _within(_TERM_SECONDS, self._drained)
        finally:
            self._signal(signal.SIGKILL)
            await _within(_GRACE_SECONDS, self._drained)
            self._process.close()

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.get_pid(), number)  # type: ignore[union-attr]

    def begin(self, call: OutgoingCall) -> None:
        call.offset = self._written

    def never_delivered(self, call: OutgoingCall, error: Exception) -> bool:
        return self._read is not None and self._read <= call.offset

    def fallback(self) -> ServerParameters | None:
        """Some older servers exit on reading anything before the handshake."""
        return replace(self.parameters, handshake=True) if self._read and not self.parameters.handshake else None

    async def explain(self) -> str:
        if self.lines.overflowed:
            return f"It sent a message of more than {MAX_MESSAGE >> 20} MB."
        if not self._process:
            return ""
        await _within(_TERM_SECONDS if self.ended.is_set() else _DRAIN_SECONDS, self._drained)
        sentences = []
        if (code := self._process.get_returncode()) is not None:
            sentences.append(f"It exited with code {code}." if code >= 0 else f"Signal {-code} ended it.")
        if stderr := self._stderr.decode(errors="replace").strip():
            sentences.append(f"Its stderr ends:\n{stderr}")
        return " ".join(sentences)


class WindowsStdioTransport(ClientTransport):
    """The SDK puts it in a job object, which Windows ends along with this process."""

    def streams(self) -> AbstractAsyncContextManager[Any]:
        program, *arguments = self.parameters.command
        env, cwd = dict(self.parameters.env), self.parameters.cwd
        return stdio_client(StdioServerParameters(command=program, args=arguments, env=env, cwd=cwd))


class _Watchdog:
    def __enter__(self) -> "_Watchdog":
        self._shell = Popen(
            ["/bin/sh", "-c", _WATCHDOG],
            bufsize=0,
            stdin=PIPE,
            stdout=DEVNULL,
            stderr=DEVNULL,
            cwd="/",
            env={"PATH": os.defpath},
            start_new_session=True,
        )
        _watchdog_pipes.add(self._shell.stdin)
        return self

    def watch(self, group: int) -> None:
        self._shell.stdin.write(b"%d\n" % group)  # type: ignore[union-attr]

    def __exit__(self, *_: object) -> None:
        _watchdog_pipes.discard(self._shell.stdin)
        with self._shell:
            self._shell.kill()


def _inherited(*names: str) -> dict[str, str]:
    return {name: os.environ[name] for name in names if name in os.environ}


async def _within(seconds: float, event: asyncio.Event) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


@in_forked_child
def _close_watchdog_pipes() -> None:
    """A forked child that held a watchdog's input open would keep the server alive after its parent."""
    while _watchdog_pipes:
        _watchdog_pipes.pop().close()
