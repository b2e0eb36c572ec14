"""Keeping a command from making settings files. Those that exist are read-only, but no mount covers a mere name."""

import os
from collections.abc import Iterable, Iterator
from itertools import count

from ferrule._runtime.logs import log, warn_visibly


class SettingsGuard:
    """It knows the settings files that were there as a command began."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._known = {path: os.path.realpath(path) for path in paths if os.path.lexists(path)}

    def set_aside(self, paths: Iterable[str]) -> Iterator[tuple[str, str]]:
        """Rename those that are new, or that now lead elsewhere. They are kept, since the user may have made them."""
        for path in sorted(set(paths)):
            if os.path.lexists(path) and self._known.get(path) != os.path.realpath(path):
                try:
                    yield path, _rename(path)
                except OSError as error:
                    warn_visibly(log, f"{path!r} appeared while a command ran, and could not be set aside: {error}")


def _rename(path: str) -> str:
    names = (f"{path}.proposed{number if number > 1 else ''}" for number in count(1))
    new = next(name for name in names if not os.path.lexists(name))
    try:
        os.rename(path, new)
    except PermissionError:  # the command closed the folder behind it
        folder = os.path.dirname(path)
        os.chmod(folder, os.stat(folder).st_mode | 0o700)
        os.rename(path, new)
    return new
