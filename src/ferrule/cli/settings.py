"""The options of the commands that run an agent."""

from dataclasses import dataclass

import click

from ferrule.cli.data import store_option
from ferrule.cli.options import gather, model_option, options, tool_options


@dataclass(frozen=True)
class Settings:
    store: str | None = None
    thread: str | None = None
    go_on: bool = False
    json: bool = False
    verbose: bool = False
    max_steps: int | None = None
    max_cost: float | None = None


verbose_option = click.option("--verbose", "-v", is_flag=True, help="Show reasoning, whole results and tracebacks.")
thread_options = options(
    click.option("--continue", "-c", "go_on", is_flag=True, help="Go on with this folder's latest thread."),
    click.option("--thread", metavar="NAME", help="Go on with this thread, or start one of this name."),
)
# These, and `thread_options` if the command has them, arrive as the arguments `sources` and `settings`.
run_options = options(
    model_option,
    tool_options,
    store_option,
    click.option("--max-steps", type=click.IntRange(1), metavar="N", help="Stop a turn after N model requests."),
    click.option(
        "--max-cost", type=click.FloatRange(0, min_open=True), metavar="USD", help="Stop a turn at this cost."
    ),
    click.option("--json", is_flag=True, help="Print each event as a line of JSON, and ask no questions."),
    verbose_option,
    gather(Settings, "settings"),
)
