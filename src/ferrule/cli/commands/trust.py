"""`ferrule trust`."""

import click

from ferrule.cli.options import folder_option
from ferrule.cli.ui.terminal import Exit, can_ask, note, print_json


@click.command()
@folder_option
@click.option("--yes", "-y", is_flag=True, help="Agree without being asked.")
@click.option("--revoke", is_flag=True, help="Take the agreement back.")
def command(root: str, yes: bool, revoke: bool) -> int:
    """Show what a project's own settings, servers and skills ask for, and agree to it. That holds until they change."""
    from ferrule.cli.ui.trust import agrees
    from ferrule.settings import Settings

    if yes and revoke:
        raise click.UsageError("Give --yes or --revoke, not both.")
    settings = Settings(root)
    if not settings.requests:
        note("This project has no settings or skills that need your agreement.", "")
        return Exit.DONE
    if revoke:
        settings.trust(False)
    elif can_ask() and not yes:
        settings.trust(agrees(settings))
    else:
        print_json(settings.requests, indent=2)
        if yes:
            settings.trust()
        elif not settings.trusted:
            note("To agree to this: ferrule trust --yes", "yellow")
            return Exit.PAUSED
    note(f"The project's settings and skills are {'in use' if settings.trusted else 'not used'}.", "")
    return Exit.DONE
