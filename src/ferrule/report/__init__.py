"""A thread as one HTML page, with no script and no use of the network."""

from collections.abc import Sequence

from ferrule.core.entries import Entry
from ferrule.core.errors import ConfigError
from ferrule.core.protocols import Store
from ferrule.report.layout import notebook, render
from ferrule.report.timeline import child_threads

__all__ = ["notebook", "page", "read", "render"]


async def page(store: Store, thread: str) -> str:
    """The page of a stored thread."""
    entries = await store.read(thread)
    if not entries:
        raise ConfigError(f"There is no thread {thread!r}.")
    return render(thread, await read(store, thread, entries))


async def read(store: Store, thread: str, entries: Sequence[Entry]) -> dict[str, Sequence[Entry]]:
    """These entries and those of every child agent under them, by thread."""
    journals = {thread: entries}
    for child in child_threads(thread, entries):
        journals |= await read(store, child, await store.read(child))
    return journals
