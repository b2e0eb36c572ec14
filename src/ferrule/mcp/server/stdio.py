"""Serving on this process's standard input and output."""

import asyncio
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from typing import TYPE_CHECKING, BinaryIO

if TYPE_CHECKING:
    from ferrule.mcp.server.handlers import ToolServer

_claimed: list[tuple[int, BinaryIO]] = []


@contextmanager
def private_stdio() -> Iterator[tuple[int, BinaryIO]]:
    """Keep the protocol's pipes from tools and their children, whose input is then empty and whose output is stderr.

    It may be entered early, before the tools are imported.
    """
    if _claimed:
        yield _claimed[0]
        return
    # The input stays open afterwards, since a thread may still be reading it.
    incoming, outgoing = os.dup(0), open(os.dup(1), "wb")  # noqa: SIM115
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    _claimed.append((incoming, outgoing))
    try:
        with redirect_stdout(sys.stderr):
            yield incoming, outgoing
    finally:
        _claimed.clear()
        sys.stdout.flush()  # what was printed before serving began is no message either
        os.dup2(incoming, 0)
        os.dup2(outgoing.fileno(), 1)
        with suppress(OSError):
            outgoing.close()


async def serve_stdio(server: "ToolServer") -> None:
    from ferrule.mcp.framing import JSONLineStream

    loop = asyncio.get_running_loop()
    with private_stdio() as (incoming, outgoing):

        def write(data: bytes) -> None:
            outgoing.write(data)
            outgoing.flush()

        def read() -> None:
            """On a thread, since an event loop cannot wait on a file, or on Windows's standard input."""
            with suppress(RuntimeError):  # the loop has closed
                with suppress(OSError):
                    while data := os.read(incoming, 1 << 16):
                        loop.call_soon_threadsafe(lines.feed, data)
                loop.call_soon_threadsafe(lines.end)

        lines = JSONLineStream(write)
        threading.Thread(target=read, name="ferrule-stdin", daemon=True).start()
        await server.run(lines, lines, server.create_initialization_options())
