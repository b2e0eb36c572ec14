"""A thread as one HTML page, with no script and no use of the network."""

from ferrule.core.entries import by_thread
from ferrule.core.errors import ConfigError
from ferrule.core.format1 import read_thread
from ferrule.core.protocols import Store
from ferrule.report.layout import notebook, render

__all__ = ["notebook", "page", "render"]


async def page(store: Store, thread: str) -> str:
    """The page of a stored thread."""
    entries = await read_thread(store, thread)
    if not entries:
        raise ConfigError(f"There is no thread {thread!r}.")
    return render(thread, by_thread(thread, entries))
