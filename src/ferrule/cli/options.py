"""The options that commands share."""

import os
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import wraps
from typing import Any

import click

from ferrule.cli.agent_options import AgentOptions

Command = Callable[..., Any]


@dataclass(frozen=True)
class RunOptions:
    """How a run is stored, limited and shown."""

    store: str | None = None
    thread: str | None = None
    continue_latest: bool = False
    json: bool = False
    verbose: bool = False
    max_steps: int | None = None
    max_cost: float | None = None


def _combine(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Several options as one decorator."""

    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def _as_argument(cls: type, name: str) -> Callable[[Command], Command]:
    """Pass the options that are fields of a dataclass as one argument."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def gathered(**values: Any) -> Any:
            given = {each.name: values.pop(each.name) for each in fields(cls) if each.name in values}
            return command(**values, **{name: cls(**given)})

        return gathered

    return decorate


_FOLDER = click.Path(exists=True, file_okay=False, resolve_path=True)
_FILE = click.Path(exists=True, dir_okay=False, resolve_path=True)


def _absolute_paths(context: click.Context, option: click.Parameter, paths: tuple[str, ...]) -> tuple[str, ...]:
    """Links are left as they are, for the workspace to check."""
    return tuple(os.path.abspath(os.path.expanduser(path)) for path in paths)


def _specs(context: click.Context, option: click.Parameter, specs: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(spec if "://" in spec else str(_FILE.convert(spec, option, context)) for spec in specs)


def _headers(context: click.Context, option: click.Parameter, lines: tuple[str, ...]) -> tuple[tuple[str, str], ...]:
    headers = []
    for line in lines:
        name, colon, value = line.partition(":")
        if not colon:
            raise click.BadParameter("write it as 'NAME: VALUE'.")
        headers.append((name.strip(), value))
    return tuple(headers)


_GRANT: dict[str, Any] = {"multiple": True, "metavar": "PATH", "callback": _absolute_paths}
model_option = click.option(
    "--model", "-m", metavar="PROVIDER:NAME", help="The model. Default: the agent's own, else FERRULE_MODEL."
)
# These, and --model if the command has it, arrive as the argument `sources`.
source_options = _combine(
    click.option(
        "--tools",
        "-t",
        "files",
        multiple=True,
        metavar="FILE.py[:NAME]",
        help="Your own tools or agent, or a JSON file of definitions.",
    ),
    click.option("--mcp", multiple=True, type=_FILE, help="Start the MCP servers in this config file."),
    click.option("--openapi", multiple=True, metavar="FILE|URL", callback=_specs, help="Call the API of this spec."),
    click.option("--base-url", metavar="URL", help="Where that API is. Default: the spec's server."),
    click.option(
        "--header",
        "headers",
        multiple=True,
        metavar="'NAME: VALUE'",
        callback=_headers,
        help="Send this header to that API.",
    ),
    click.option("--skills", multiple=True, type=_FOLDER, help="Offer the skills in this folder too."),
    click.option("--workspace", "-w", type=_FOLDER, help="The folder in which to read, edit and run commands."),
    click.option(
        "--mode", type=click.Choice(["edit", "ask", "read-only"]), help="Whether edits run, ask first or are refused."
    ),
    click.option("--allow-commands", is_flag=True, help="Run sandboxed commands without asking."),
    click.option("--allow-network", is_flag=True, help="Let commands use the network."),
    click.option("--allow-read", **_GRANT, help="Let commands read this too."),
    click.option("--allow-write", **_GRANT, help="Let commands write here too."),
    click.option("--allow-env", multiple=True, metavar="NAME", help="Let commands see this variable."),
    click.option("--code", is_flag=True, help="Have the model call the tools from Python programs."),
    _as_argument(AgentOptions, "sources"),
)
# The same, for a command that asks before it calls a server.
tool_options = _combine(
    source_options,
    click.option("--allow-tools", is_flag=True, help="Run the tools of MCP servers and APIs without asking."),
    click.option("--allow-tool", multiple=True, metavar="[SERVER:]TOOL", help="The same for one, or for a pattern."),
    click.option("--trust-hints", multiple=True, metavar="SERVER", help="The same for those that it marks read-only."),
)
store_option = click.option(
    "--store",
    envvar="FERRULE_STORE",
    metavar="FILE|URL",
    help="An SQLite file or a postgresql:// address. Default: FERRULE_STORE, else a file in your data folder.",
)
folder_option = click.option(
    "--workspace", "-w", "root", type=_FOLDER, default=".", help="The folder. Default: the current one."
)
attach_option = click.option("--attach", "-a", multiple=True, type=_FILE, help="An image, a PDF or text to send along.")
verbose_option = click.option("--verbose", "-v", is_flag=True, help="Show reasoning, whole results and tracebacks.")
thread_options = _combine(
    click.option("--continue", "-c", "continue_latest", is_flag=True, help="Go on with this folder's latest thread."),
    click.option("--thread", metavar="NAME", help="Go on with this thread, or start one of this name."),
)
# These, and `thread_options` if the command has them, arrive as the arguments `sources` and `options`.
run_options = _combine(
    model_option,
    tool_options,
    store_option,
    click.option("--max-steps", type=click.IntRange(1), metavar="N", help="Stop a turn after N model requests."),
    click.option(
        "--max-cost", type=click.FloatRange(0, min_open=True), metavar="USD", help="Stop a turn at this cost."
    ),
    click.option("--json", is_flag=True, help="Print each event as a line of JSON, and ask no questions."),
    verbose_option,
    _as_argument(RunOptions, "options"),
)
