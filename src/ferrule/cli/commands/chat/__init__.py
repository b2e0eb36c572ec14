"""`ferrule chat`."""

from dataclasses import replace

import click

from ferrule.cli.agent_options import AgentOptions
from ferrule.cli.options import RunOptions, attach_option, run_options, thread_options
from ferrule.cli.ui.terminal import Exit, can_ask


@click.command()
@click.argument("message", nargs=-1)
@attach_option
@thread_options
@click.option("--resume", "-r", "pick", is_flag=True, help="Pick one of this folder's threads to go on with.")
@run_options
def command(
    message: tuple[str, ...], attach: tuple[str, ...], pick: bool, sources: AgentOptions, options: RunOptions
) -> int:
    """Talk with an agent, beginning with MESSAGE if it is given. With no tools named, it works in the current folder.

    What you type during a turn joins it. Esc stops a turn, Ctrl-D leaves, and /help lists the rest. Piped input is
    taken as one message a line.
    """
    from ferrule.cli import attachments, storage
    from ferrule.cli.commands.chat.picker import pick_thread
    from ferrule.cli.commands.chat.repl import Repl

    media = [attachments.read(path) for path in attach]
    if pick:
        if options.thread or options.continue_latest or not can_ask():
            raise click.UsageError("--resume needs a terminal, and takes the place of --continue and --thread.")
        thread = pick_thread(storage.open_store(options.store, existing=True), sources.workspace)
        if not thread:
            return Exit.DONE
        options = replace(options, thread=thread)
    with Repl(sources, options, media) as repl:
        first = " ".join(message)
        return repl.in_terminal(first) if can_ask() else repl.from_pipe(first)
