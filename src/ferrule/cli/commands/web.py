"""`ferrule web`: a chat page for trying an agent."""

import sys
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from ferrule.cli import storage
from ferrule.cli.agent_options import AgentOptions
from ferrule.cli.options import model_option, store_option, tool_options
from ferrule.cli.ui.terminal import note, one_line

if TYPE_CHECKING:
    from ferrule.agent import Agent


@click.command()
@click.argument("specs", nargs=-1, metavar="[FILE.py[:NAME]]...")
@tool_options
@model_option
@store_option
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="Default: a free one.")
@click.option("--open/--no-open", "opens", default=None, help="Open a browser. Default: if run in a terminal.")
def command(specs: tuple[str, ...], sources: AgentOptions, store: str | None, port: int, opens: bool | None) -> None:
    """Try the agent or the tools in FILE.py on a chat page.

    Only this machine can reach it, at the address that is printed. Threads go in --store, else in the agent's own
    store, else in your data folder. A module-level `deps` in the file is given to the tools.
    """
    sources = replace(sources, files=(*specs, *sources.files))
    if not sources.has_tools:
        raise click.UsageError("Name what to try: FILE.py, --workspace, --openapi or --mcp.")
    import asyncio

    agent = sources.agent(for_run=True)
    if store or not agent.store:
        agent.store = storage.open_store(store)
    asyncio.run(_serve(agent, sources.files, port, sys.stdout.isatty() if opens is None else opens))


async def _serve(agent: "Agent[Any]", files: tuple[str, ...], port: int, opens: bool) -> None:
    import threading
    import webbrowser

    from ferrule.cli.loader import make_deps
    from ferrule.web.local import serve_locally

    def ready(address: str) -> None:
        note(one_line(f"Serving {agent.name} on {model.name or 'its model'}. Press Ctrl-C to stop."))
        print(address, flush=True)
        if opens:  # a browser in the terminal does not return
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()

    model = agent.model  # a missing key is said here, not at the first message
    async with agent:
        await serve_locally(agent, port, lambda request: make_deps(files, "web"), ready)
