"""`ferrule run`."""

import click

from ferrule.cli.agent_options import AgentOptions
from ferrule.cli.options import RunOptions, attach_option, run_options, thread_options
from ferrule.cli.ui.terminal import Exit, read_piped


@click.command()
@click.argument("task", nargs=-1)
@attach_option
@thread_options
@run_options
def command(task: tuple[str, ...], attach: tuple[str, ...], sources: AgentOptions, options: RunOptions) -> int:
    """Carry out one task and print the answer. Piped input joins the task.

    With no tools named, the agent works in the current folder. --tools and --mcp may be repeated.

    Exit codes: 0 done, 1 failed, 2 a mistake in the command, 3 waiting for approval, 4 a limit, 130 interrupted.
    """
    from ferrule.cli import attachments
    from ferrule.cli.startup import open_session

    media = [attachments.read(path) for path in attach]
    text = "\n\n".join(part for part in (" ".join(task), read_piped()) if part.strip())
    if not text:
        raise click.UsageError('There is no task. Write one, as in: ferrule run "fix the failing test".')
    with open_session(sources, options) as session:
        return Exit.of(session.send([text, *media]).status)
