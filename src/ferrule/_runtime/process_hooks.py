"""The one place where Ferrule hooks into its process's exit and forks.

A module registers when it is first imported. Exit hooks run in reverse, so a module ends before those that it uses.
"""

import atexit
import os
from collections.abc import Callable
from typing import TypeVar

Hook = TypeVar("Hook", bound=Callable[[], object])


def at_exit(hook: Hook) -> Hook:
    atexit.register(hook)
    return hook


def in_forked_child(hook: Hook) -> Hook:
    """A forked child has its parent's objects, but none of its threads, and shares its sockets."""
    around_fork(_nothing, _nothing, hook)
    return hook


def around_fork(before: Callable[[], object], in_parent: Callable[[], object], in_child: Callable[[], object]) -> None:
    if hasattr(os, "register_at_fork"):  # not on Windows
        os.register_at_fork(before=before, after_in_parent=in_parent, after_in_child=in_child)


def _nothing() -> None:
    pass
