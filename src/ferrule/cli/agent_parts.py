"""Finding an agent's tools, workspaces, servers and approvals, and saying which server holds it up."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Timer
from typing import TYPE_CHECKING, Any

from ferrule.cli.ui.terminal import one_line

if TYPE_CHECKING:
    from ferrule.agent import Agent
    from ferrule.mcp import MCPServer
    from ferrule.settings import Approvals
    from ferrule.tools.listing import Listing
    from ferrule.tools.toolset import Toolset
    from ferrule.workspace import Workspace

_SLOW_SECONDS = 4.0


def toolsets_of(agent: "Agent[Any]") -> "list[Toolset]":
    """Those inside other toolsets too."""
    toolsets = agent.registry.toolsets.copy()
    for toolset in toolsets:
        if inner := getattr(toolset, "registry", None):  # as `Code` has
            toolsets += inner.toolsets
    return toolsets


def workspaces(agent: "Agent[Any]") -> "list[Workspace]":
    module = sys.modules.get("ferrule.workspace")  # if it is not loaded there is none, and no need to pay for it
    return [each for each in toolsets_of(agent) if module and isinstance(each, module.Workspace)]


def servers(agent: "Agent[Any]") -> "list[MCPServer]":
    module = sys.modules.get("ferrule.mcp")
    return [each for each in toolsets_of(agent) if module and isinstance(each, module.MCPServer)]


def approvals_of(agent: "Agent[Any]") -> "Approvals":
    """The policy that `AgentOptions.agent` added last."""
    return policies(agent)[-1]  # type: ignore[no-any-return]


def policies(agent: "Agent[Any]") -> list[Any]:
    return [agent.policy] if callable(agent.policy) else list(agent.policy or ())


def listing_of(agent: "Agent[Any]") -> "Listing":
    """Its tools. This starts its servers."""
    from ferrule._runtime.sync_bridge import run_sync

    with naming_slow_servers(agent):
        return run_sync(agent.registry.open())


@contextmanager
def naming_slow_servers(agent: "Agent[Any]") -> Iterator[None]:
    """The library warns only when it gives up waiting, which for an agent's only server takes a minute."""

    def name_slow_servers() -> None:
        for server in servers(agent):
            if not (server.ready() or server.error or server.enabled):  # one that is not enabled never starts
                print(f"Waiting for the MCP server {one_line(server.name)} to answer.", file=sys.stderr)

    timer = Timer(_SLOW_SECONDS, name_slow_servers)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
