"""The options that say where an agent's tools and model come from, and the agent that they make."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from ferrule.agent import Agent
    from ferrule.tools.catalog import Listing

Command = Callable[..., Any]


@dataclass(frozen=True)
class Sources:
    """Loading is done on use, so that a command's help need not wait for it."""

    files: tuple[str, ...] = ()  # each FILE.py or FILE.py:NAME
    mcp: tuple[str, ...] = ()
    workspace: str | None = None
    allow_commands: bool = False
    model: str | None = None

    @property
    def has_tools(self) -> bool:
        return bool(self.files or self.mcp or self.workspace)

    def agent(self) -> "Agent[Any]":
        """The agent in the files, or else a plain one, with all the other tools added. `model` overrides its own."""
        from ferrule.agent import Agent
        from ferrule.cli.files import load

        loaded = [load(file) for file in self.files]
        own = next((item for item in loaded if isinstance(item, Agent)), None)
        agent = (own or Agent("ferrule")).replace(**{"config": self.model} if self.model else {})
        agent.add([item for item in loaded if item is not own], self.toolsets())
        return agent

    def toolsets(self) -> list[Any]:
        """The workspace and the MCP servers. No server starts until it is used."""
        found: list[Any] = []
        if self.workspace:
            from ferrule.workspace import Workspace

            found.append(Workspace(self.workspace, commands="allow" if self.allow_commands else "ask"))
        for file in self.mcp:
            from ferrule.mcp import load

            found += load(file)
        return found

    def listing(self) -> "Listing":
        """The tools under the names that a model sees. Servers are started to list theirs, and closed again."""
        from ferrule.loop.bridge import run_sync

        with self.agent() as agent:
            return run_sync(agent.catalog.open())


_TOOL_OPTIONS = (
    click.option(
        "--tools",
        "-t",
        "files",
        multiple=True,
        metavar="FILE.py[:NAME]",
        help="Your own tools or agent. May be repeated.",
    ),
    click.option(
        "--mcp",
        multiple=True,
        type=click.Path(exists=True, dir_okay=False, resolve_path=True),
        help="Start the MCP servers in this config file. May be repeated.",
    ),
    click.option(
        "--workspace",
        "-w",
        type=click.Path(exists=True, file_okay=False, resolve_path=True),
        help="The folder in which to read, edit and run commands.",
    ),
    click.option("--allow-commands", is_flag=True, help="Run sandboxed commands without asking."),
)

model_option = click.option(
    "--model", "-m", metavar="PROVIDER:NAME", help="The model. Default: the agent's own, else FERRULE_MODEL."
)


def tool_options(command: Command) -> Command:
    """Add --tools, --mcp, --workspace and --allow-commands. They, and --model if given, arrive as `sources`."""

    @wraps(command)
    def gathered(**values: Any) -> Any:
        given = {field.name: values.pop(field.name) for field in fields(Sources) if field.name in values}
        return command(sources=Sources(**given), **values)

    for option in reversed(_TOOL_OPTIONS):
        gathered = option(gathered)  # type: ignore[assignment]
    return gathered


def or_here(sources: Sources) -> Sources:
    """With no tools named, the workspace is the current folder."""
    from dataclasses import replace

    return sources if sources.has_tools else replace(sources, workspace=str(Path.cwd()))
