"""What the command line keeps between runs: the store of threads, and files in the user's data folder."""

import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ferrule.core.entries import Entry
    from ferrule.stores import SQLStore


def _folder() -> Path:
    """Private to its owner, since it holds whatever was said."""
    from platformdirs import user_data_path

    path = user_data_path("ferrule", appauthor=False)
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path


def private_file(name: str) -> Path:
    (path := _folder() / name).touch(mode=0o600)
    return path


def signing_key() -> bytes:
    """This user's own, made on first use."""
    from tempfile import NamedTemporaryFile

    path = _folder() / "key"
    if not path.exists():
        # Linked into place, so that of two first runs side by side, both read the same whole key.
        with NamedTemporaryFile(dir=path.parent, buffering=0) as draft, suppress(FileExistsError):
            draft.write(os.urandom(32))
            os.link(draft.name, path)
    return path.read_bytes()


def open_store(location: str | None, *, existing: bool = False) -> "SQLStore":
    """With `existing`, a file that the user named must be there: a slip would otherwise read as an empty store."""
    from ferrule import stores
    from ferrule.core.errors import ConfigError

    store = stores.open_store(location or _folder() / "threads.db")
    if existing and location and not store.exists():
        raise ConfigError(f"There is no store at {location}.")
    return store


def read_thread(store: "SQLStore", thread: str) -> "list[Entry]":
    from ferrule._runtime.sync_bridge import run_sync
    from ferrule.core import format1
    from ferrule.core.errors import ConfigError

    if entries := run_sync(format1.read_thread(store, thread)):
        return entries
    raise ConfigError(f"There is no thread {thread!r} in {store!r}. See: ferrule threads list")
