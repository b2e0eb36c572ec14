"""Asking whether a project's own settings, servers and skills may be used."""

from contextlib import suppress
from typing import TYPE_CHECKING

from ferrule.cli.ui.terminal import note

if TYPE_CHECKING:
    from ferrule.settings import Settings


def review(settings: "Settings", ask: bool) -> None:
    """Ask once for each state of the project's files, and say so whenever they are left out."""
    if settings.trusted is None and ask:
        with suppress(EOFError):
            settings.trust(agrees(settings))
    if not settings.trusted:
        note("The project's own settings and skills are not used. To look at them: ferrule trust", "yellow")


def agrees(settings: "Settings") -> bool:
    from ferrule.cli.ui.approval import confirm

    title = f"{settings.project.base} has settings or skills of its own"
    warning = "Servers run outside the sandbox, and [allow] spares questions. You are asked again if these change."
    return confirm(title, warning, settings.requests, "Use them?")
