"""`ferrule context`."""

from typing import TYPE_CHECKING, Any

import click

from ferrule.cli import storage
from ferrule.cli.agent_options import AgentOptions
from ferrule.cli.options import model_option, store_option, tool_options
from ferrule.cli.ui.terminal import out, print_json, say, say_lines

if TYPE_CHECKING:
    from ferrule.agent import Agent
    from ferrule.core.state import State

_COLOURS = ("magenta", "blue", "cyan", "yellow", "red", "green")
_EIGHTHS = " ▏▎▍▌▋▊▉"


@click.command()
@click.argument("thread", required=False)
@click.option(
    "--task", default="", metavar="TEXT", help="The first message, by which the tools of a large set are chosen."
)
@model_option
@tool_options
@store_option
@click.option("--json", is_flag=True, help="Print the figures as JSON.")
def command(thread: str | None, task: str, store: str | None, json: bool, sources: AgentOptions) -> None:
    """Draw where the tokens go: in a stored THREAD, or else in an agent's first request. No model is asked."""
    from ferrule._runtime.sync_bridge import run_sync
    from ferrule.cli.startup import model_or_placeholder
    from ferrule.core.fold import replay
    from ferrule.prompt.breakdown import sizes
    from ferrule.prompt.window import window

    if thread and (sources.has_tools or task):
        raise click.UsageError("A thread has its own tools and task. Give either THREAD or those options.")
    if thread:
        opened, thread = storage.open_thread(store, thread)
        state = replay(storage.read_thread(opened, thread))
        size = window(sources.bare_agent().model, state) if sources.model else None
    else:
        with sources.with_default_workspace().agent() as agent:
            model = model_or_placeholder(agent)
            state = run_sync(first_request(agent.replace(config=model), task))
            size = window(model, state)
    if json:
        print_json({"tokens": sizes(state.messages, state.offered), "window": size})
    else:
        draw(state, size)


async def first_request(agent: "Agent[Any]", task: str = "") -> "State":
    """The state of a new thread just before the model is asked."""
    from ferrule.loop.journal import Journal
    from ferrule.loop.model_step import next_request
    from ferrule.loop.prompts import start_turn, user_message
    from ferrule.loop.run import Run

    run = Run(agent.setup(), Journal(""))
    if task.strip():
        start_turn(run, user_message(task))
    await next_request(run)
    return run.state


def draw(state: "State", window: int | None) -> None:
    from rich.text import Text

    from ferrule.prompt.breakdown import sizes

    found = sizes(state.messages, state.offered)
    total = sum(found.values())
    room = min(max(out().width - 34, 10), 50)  # for the longest bar
    lines = []
    for (kind, tokens), colour in zip(found.items(), _COLOURS, strict=True):
        share = tokens / total if total else 0
        label = "tool definitions" if kind == "tools" else kind
        figures = f"{label:17}{tokens:>9,} {share:>4.0%}"
        lines.append(Text.assemble(figures, (f" {_bar(room * share)}" if tokens else "", colour)))
    of_window = f", {total / window:.1%} of a window of {window:,}" if window else ""
    lines.append(Text(f"{'total':17}{total:>9,} tokens by estimate{of_window}", "bold"))
    say_lines(lines)
    if state.searching:
        say("The tools are too many to send, so the model gets the best matches and a way to search for the rest.")


def _bar(columns: float) -> str:
    """To the nearest eighth of a column, and never too short to see."""
    whole, eighths = divmod(max(round(8 * columns), 1), 8)
    return ("█" * whole + _EIGHTHS[eighths]).rstrip()
