"""What the command line keeps between runs, in the user's data folder."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from ferrule.cli.terminal import note

if TYPE_CHECKING:
    from ferrule.core.entries import Entry
    from ferrule.stores import SQLStore

store_option = click.option(
    "--store",
    envvar="FERRULE_STORE",
    metavar="FILE|URL",
    help="An SQLite file or a postgresql:// address. Default: FERRULE_STORE, else a file in your data folder.",
)


def folder() -> Path:
    """Private to its owner, since it holds whatever was said."""
    from platformdirs import user_data_path

    path = user_data_path("ferrule", appauthor=False)
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path


def private_file(name: str) -> Path:
    (path := folder() / name).touch(mode=0o600)
    return path


def write_output(path: Path, text: str) -> None:
    """Write a page or an export. A slip of the hand must not replace a store with it."""
    from ferrule.core.errors import ConfigError

    if path.is_file():
        with path.open("rb") as file:
            if file.read(16) == b"SQLite format 3\0":
                raise ConfigError(f"{path} is a database, and was left as it is. Name another file to write.")
    path.touch(mode=0o600)
    path.write_text(text, encoding="utf-8")
    note(f"Wrote {path}")


def open_store(location: str | None, *, existing: bool = False) -> "SQLStore":
    """With `existing`, a file that the user named must be there: a slip would otherwise read as an empty store."""
    from ferrule import stores
    from ferrule.core.errors import ConfigError

    store = stores.open_store(location or folder() / "threads.db")
    if existing and location and not store.exists():
        raise ConfigError(f"There is no store at {location}.")
    return store


def read_thread(store: "SQLStore", thread: str) -> "list[Entry]":
    from ferrule.bridge import run_sync
    from ferrule.core.errors import ConfigError

    if entries := run_sync(store.read(thread)):
        return entries
    raise ConfigError(f"There is no thread {thread!r} in {store!r}. See: ferrule threads list")
