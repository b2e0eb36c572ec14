"""`ferrule chat`."""

import click

from ferrule.cli.options import Sources
from ferrule.cli.settings import Settings, run_options, thread_options


@click.command()
@thread_options
@run_options
def command(sources: Sources, settings: Settings) -> int:
    """Talk with an agent. With no tools named, it works in the current folder.

    Ctrl-C stops a turn, Ctrl-D leaves, and /help lists the rest. Piped input is taken as one message a line.
    """
    from ferrule.cli.opening import open_session
    from ferrule.cli.ui.approval import can_ask
    from ferrule.cli.ui.repl import Talk

    with open_session(sources, settings) as session:
        talk = Talk(session)
        return talk.in_terminal() if can_ask() else talk.from_pipe()
