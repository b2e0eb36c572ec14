"""Whose a thread is."""

from collections.abc import Sequence
from time import time

from ferrule.core.entries import Entry, Owned
from ferrule.core.errors import ConfigError, NotOwner
from ferrule.loop.journal import Journal


def require_name(what: str, name: object) -> None:
    if not (isinstance(name, str) and name and name.isprintable()):
        raise ConfigError(f"{what} is printable text, which {name!r:.80} is not.")


def require_owner(thread: str, owner: str | None, claimed: str | None) -> None:
    """The error does not say whose the thread is."""
    if owner != claimed:
        advice = " Pass owner=… to use it." if claimed is None else ""
        raise NotOwner(f"The thread {thread!r} has another owner.{advice}")


def take_up(journal: Journal, owner: str | None, past: Sequence[Entry] = ()) -> None:
    """Begin a new thread as `owner`'s, or check that a stored one is theirs."""
    if not journal.length:
        journal.begin_with(past if owner is None else [Owned(owner, time()), *past])
    elif journal.state.owner != owner:
        stored = journal.state.owner
        journal.clear()  # so that nothing of it can be seen
        require_owner(journal.thread, stored, owner)
