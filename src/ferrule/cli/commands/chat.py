"""`ferrule chat`."""

import click

from ferrule.cli.options import AgentOptions, RunOptions, run_options, thread_options
from ferrule.cli.ui.terminal import can_ask


@click.command()
@thread_options
@run_options
def command(sources: AgentOptions, settings: RunOptions) -> int:
    """Repl with an agent. With no tools named, it works in the current folder.

    Ctrl-C stops a turn, Ctrl-D leaves, and /help lists the rest. Piped input is taken as one message a line.
    """
    from ferrule.cli.commands.repl import Repl
    from ferrule.cli.session import open_session

    with open_session(sources, settings) as session:
        repl = Repl(session)
        return repl.in_terminal() if can_ask() else repl.from_pipe()
