"""Saying which MCP server is holding things up."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Timer
from typing import TYPE_CHECKING, Any

from ferrule.cli.options import servers
from ferrule.cli.ui.terminal import one_line

if TYPE_CHECKING:
    from ferrule.agent import Agent

PATIENCE = 4.0  # seconds


@contextmanager
def naming_slow_servers(agent: "Agent[Any]") -> Iterator[None]:
    """The library warns only when it gives up waiting, which for an agent's only server takes a minute."""

    def name_them() -> None:
        for server in servers(agent):
            if not (server.ready() or server.error or server.enabled):  # one that is not enabled never starts
                print(f"Waiting for the MCP server {one_line(server.name)} to answer.", file=sys.stderr)

    timer = Timer(PATIENCE, name_them)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
