"""`ferrule run`."""

import click

from ferrule.cli.options import FILE, AgentOptions, RunOptions, run_options, thread_options
from ferrule.cli.ui.terminal import read_piped


@click.command()
@click.argument("task", nargs=-1)
@click.option("--attach", "-a", multiple=True, type=FILE, help="An image or a PDF to send with the task.")
@thread_options
@run_options
def command(task: tuple[str, ...], attach: tuple[str, ...], sources: AgentOptions, settings: RunOptions) -> int:
    """Carry out one task and print the answer. Piped input joins the task.

    With no tools named, the agent works in the current folder. --tools and --mcp may be repeated.

    Exit codes: 0 done, 1 failed, 2 a mistake in the command, 3 waiting for approval, 4 a limit, 130 interrupted.
    """
    from ferrule.cli.session import EXITS, open_session
    from ferrule.core.messages import Media

    media = [Media.from_file(path) for path in attach]
    for each in media:
        if not each.media_type.startswith(("image/", "application/pdf")):
            raise click.UsageError(f"--attach takes an image or a PDF, which {each.name} is not. Pipe text in.")
    text = "\n\n".join(part for part in (" ".join(task), read_piped()) if part.strip())
    if not text:
        raise click.UsageError('There is no task. Write one, as in: ferrule run "fix the failing test".')
    with open_session(sources, settings) as session:
        return EXITS[session.say([text, *media]).status]
