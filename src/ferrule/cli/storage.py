"""What the command line keeps between runs: the store of threads, and files in the user's data folder."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ferrule.core.entries import Entry
    from ferrule.stores import SQLStore

_ID = re.compile("[0-9a-f]{16}")  # a name that Ferrule gave
_PREFIX = re.compile("[0-9a-f]{4,15}")


def _folder() -> Path:
    """Private to its owner, since it holds whatever was said."""
    from platformdirs import user_data_path

    path = user_data_path("ferrule", appauthor=False)
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path


def private_file(name: str) -> Path:
    path = _folder() / name
    path.touch(mode=0o600)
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
    """With `existing`, a file that the user named must be there: a typo would otherwise read as an empty store."""
    from ferrule import stores
    from ferrule.core.errors import ConfigError

    store = stores.open_store(location or _folder() / "threads.db")
    if existing and location and not store.exists():
        raise ConfigError(f"There is no store at {location}.")
    return store


def by_prefix(given: str, threads: Iterable[str]) -> str | None:
    """The id that begins with these four or more characters. A name that a user chose is only ever found whole."""
    from ferrule.core.errors import ConfigError

    if not _PREFIX.fullmatch(given):
        return None
    found = sorted(thread for thread in threads if thread.startswith(given) and _ID.fullmatch(thread))
    if len(found) > 1:
        raise ConfigError(f"{given} could mean {' or '.join(found[:5])}. Give more of the id.")
    return found[0] if found else None


def complete_name(store: "SQLStore", given: str) -> str:
    """The thread of that name if there is one, else that whose id begins so, else the name."""
    if not _PREFIX.fullmatch(given) or store.info_sync(given):
        return given
    return by_prefix(given, (info.thread for info in store.threads_sync())) or given


def find_thread(store: "SQLStore", given: str) -> str:
    """The whole name of a thread that exists."""
    from ferrule.core.errors import ConfigError

    thread = complete_name(store, given)
    if not store.info_sync(thread):
        raise ConfigError(f"There is no thread {thread!r} in {store!r}. See: ferrule threads list")
    return thread


def open_thread(location: str | None, given: str) -> "tuple[SQLStore, str]":
    """The store, and the whole name of a thread in it."""
    store = open_store(location, existing=True)
    return store, find_thread(store, given)


def read_thread(store: "SQLStore", thread: str) -> "list[Entry]":
    from ferrule._runtime.sync_bridge import run_sync
    from ferrule.core import format1

    return run_sync(format1.read_thread(store, thread))
