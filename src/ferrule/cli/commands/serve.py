"""`ferrule serve`: offer tools, a workspace, an agent or other MCP servers to any MCP client."""

import signal
import sys
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import click

from ferrule.cli.agent_options import AgentOptions
from ferrule.cli.agent_parts import workspaces
from ferrule.cli.options import model_option, source_options


@click.command()
@click.argument("specs", nargs=-1, metavar="[FILE.py[:NAME]]...")
@source_options
@model_option
@click.option(
    "--search/--no-search", default=None, help="Show a search in place of the tools. Default: with --mcp or --openapi."
)
@click.option("--port", type=click.IntRange(0, 65535), help="Serve HTTP on this port, not stdio. 0 takes a free one.")
@click.option("--host", metavar="ADDRESS", help="Default: 127.0.0.1. Any but loopback needs a token.")
@click.option("--token", envvar="FERRULE_MCP_TOKEN", show_envvar=True, help="The bearer token that clients must send.")
@click.option("--origin", "origins", multiple=True, metavar="URL", help="Let this site's pages call. May be repeated.")
@click.option("--result-size", type=click.IntRange(1), metavar="N", help="Cut results to N characters. Default: 30000.")
def command(specs: tuple[str, ...], sources: AgentOptions, search: bool | None, **given: Any) -> None:
    """Serve tools over MCP.

    A file's functions are served as tools, and its agent as one tool that takes a task. With --mcp, this is a
    gateway: the servers of a config file are offered behind a search. With --code, the client calls the tools from
    Python programs.
    """
    sources = replace(sources, files=(*specs, *sources.files))
    if not sources.has_tools:
        raise click.UsageError("Name what to serve: FILE.py, --workspace, --openapi, --skills or --mcp.")
    import asyncio

    from ferrule.mcp.server.stdio import private_stdio

    if search is None:
        search = bool(sources.mcp or sources.openapi) and not sources.code
    options = {name: value for name, value in given.items() if value is not None}
    options |= {"search": search, "code": sources.code}
    with nullcontext() if "port" in options else private_stdio():  # a file may print while it is imported
        asyncio.run(_serve(_tools(sources), sources.files, options))


async def _serve(tools: list[Any], files: tuple[str, ...], options: dict[str, Any]) -> None:
    import asyncio

    from ferrule.cli.loader import make_deps
    from ferrule.mcp import serve_async

    if "port" not in options and sys.platform != "win32":  # the HTTP server sees to this itself
        # Exit between the loop's tasks: inside one, the SDK would report it as a crash.
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, sys.exit, 128 + signal.SIGTERM)
    await serve_async(tools, deps=await make_deps(files, "mcp"), **options)


def _tools(sources: AgentOptions) -> list[Any]:
    from ferrule.agent import Agent
    from ferrule.cli.loader import forget_folders, load
    from ferrule.mcp.elicitation import relay

    loaded = [load(file) for file in sources.files]
    if sources.model:
        loaded = [item.replace(config=sources.model) if isinstance(item, Agent) else item for item in loaded]
    tools = [loaded, sources.toolsets(on_question=relay)]
    for holder in (Agent("served", tools=tools), *(item for item in loaded if isinstance(item, Agent))):
        for workspace in workspaces(holder):
            forget_folders(sources.files, workspace.root)
    return tools
