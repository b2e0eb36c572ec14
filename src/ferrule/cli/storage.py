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


def by_prefix(given: str, threads: Iterable[str]) -> str | None:
    """The id that begins with these four or more characters. A name that a user chose is only ever found whole."""
    from ferrule.core.errors import ConfigError

    found = sorted(thread for thread in threads if _ID.fullmatch(thread) and thread.startswith(given))
    if not (found and _PREFIX.fullmatch(given)):
        return None
    if found[1:]:
        raise ConfigError(f"{given} could mean {' or '.join(found[:5])}. Give more of the id.")
    return found[0]


def complete_name(store: "SQLStore", given: str) -> str:
    """The thread of that name if there is one, else that whose id begins so, else the name."""
    from ferrule._runtime.sync_bridge import run_sync

    if not _PREFIX.fullmatch(given) or run_sync(store.info(given)):
        return given
    return by_prefix(given, (info.thread for info in run_sync(store.threads()))) or given


def find_thread(store: "SQLStore", given: str) -> str:
    """The whole name of a thread that exists."""
    read_thread(store, thread := complete_name(store, given))
    return thread


def read_thread(store: "SQLStore", thread: str) -> "list[Entry]":
    from ferrule._runtime.sync_bridge import run_sync
    from ferrule.core import format1
    from ferrule.core.errors import ConfigError

    if entries := run_sync(format1.read_thread(store, thread)):
        return entries
    raise ConfigError(f"There is no thread {thread!r} in {store!r}. See: ferrule threads list")
