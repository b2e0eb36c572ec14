"""Giving a stored thread its workspace, model and tools back in a later process.

They are kept in the thread's note. Since loading tools runs code, a note counts only if this user's key signed
it, and a file only while it is as it was: a model may have edited it. A turn's terms hold only for that turn.
"""

import hmac
import os
import shlex
import sys
from collections.abc import Iterable
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from ferrule._runtime.sync_bridge import run_sync
from ferrule.cli import data
from ferrule.cli.loader import split
from ferrule.cli.options import Sources
from ferrule.cli.settings import Settings
from ferrule.core.entries import Entry, Offered
from ferrule.core.errors import ConfigError
from ferrule.models.providers import PROVIDERS
from ferrule.stores import SQLStore

_NOTE = "cli"


class Terms(Struct, frozen=True):
    """What the latest turn's sandbox allowed, and what the turn could cost."""

    network: bool
    read: tuple[str, ...]
    write: tuple[str, ...]
    env: tuple[str, ...]
    cost: float | None


class Recipe(Struct, frozen=True):
    folder: str  # where the command was given
    workspace: str | None
    model: str | None
    address: str | None  # the name of the variable that held the model's address
    files: tuple[str, ...]
    mcp: tuple[str, ...]
    file_digests: dict[str, str]
    mcp_digests: dict[str, str]
    terms: Terms

    @classmethod
    def of(cls, sources: Sources, settings: Settings) -> "Recipe":
        """Make it once the files are loaded, and before a model can change them."""
        files = _absolute(sources.files)
        host = PROVIDERS.get((sources.model or "").partition(":")[0].strip().lower())
        address = host.url_variable if host and os.environ.get(host.url_variable) else None
        digests = _digests(_own_modules(sources)), _digests(sources.mcp)
        grants = sources.allow_network, sources.allow_read, sources.allow_write, sources.allow_env
        terms = Terms(*grants, settings.max_cost)
        return cls(str(Path.cwd()), sources.workspace, sources.model, address, files, sources.mcp, *digests, terms)

    def options(self) -> str:
        """As they would be typed."""
        named = ("--workspace", [self.workspace]), ("--tools", self.files), ("--mcp", self.mcp)
        pairs = (*named, ("--model", [self.model]))
        return shlex.join(word for option, values in pairs for value in values if value for word in (option, value))


def remember(store: SQLStore, recipe: Recipe, thread: str) -> None:
    kept = {"recipe": recipe, "signature": _sign(thread, recipe)}
    run_sync(store.set_note(thread, run_sync(store.note(thread)) | {_NOTE: kept}))


def latest(store: SQLStore, workspace: str | None) -> str:
    """The last thread of this workspace, or with none named, of the current folder."""
    here = workspace or str(Path.cwd())
    for info in run_sync(store.threads()):
        recipe = _read(info.thread, info.note)
        if recipe and (recipe.workspace == here or (not workspace and recipe.folder == here)):
            return info.thread
    raise ConfigError(f"No thread was started in {here}. Name one with --thread; see: ferrule threads list")


def restore(store: SQLStore, thread: str, entries: list[Entry], given: Sources) -> Sources:
    """What the user gave now, and for the rest, what the thread had. Raises `ConfigError` if that will not do.

    It also goes back to the thread's folder, since a relative path in a tool or in an approved call counts from there.
    """
    recipe = _read(thread, run_sync(store.note(thread)))
    if not recipe:
        names = next((entry.names for entry in reversed(entries) if isinstance(entry, Offered)), ())
        if names and not given.has_tools:
            raise ConfigError(
                f"You did not start {thread} from this command line, so its tools ({', '.join(names[:5])}"
                f"{', …' if names[5:] else ''}) are not loaded for you. Name them with --tools, --mcp or --workspace."
            )
        return given
    if fault := _fault(recipe, given):
        raise ConfigError(f"{fault} The thread ran with: {recipe.options()}")
    given = replace(given, files=_absolute(given.files))
    if (recipe.files or recipe.mcp) and Path(recipe.folder).is_dir():
        os.chdir(recipe.folder)
    kept: dict[str, Any] = {
        name: getattr(given, name) or getattr(recipe, name) for name in ("files", "mcp", "workspace", "model")
    }
    return replace(given, **kept)


def with_terms(store: SQLStore, thread: str, sources: Sources, settings: Settings) -> tuple[Sources, Settings]:
    """For going on with a turn: a command was approved for the sandbox as it was then, and runs in no other."""
    if not (recipe := _read(thread, run_sync(store.note(thread)))):
        return sources, settings
    sources = replace(
        sources,
        allow_network=sources.allow_network or recipe.terms.network,
        allow_read=sources.allow_read or recipe.terms.read,
        allow_write=sources.allow_write or recipe.terms.write,
        allow_env=sources.allow_env or recipe.terms.env,
    )
    return sources, replace(settings, max_cost=settings.max_cost or recipe.terms.cost)


def _fault(recipe: Recipe, given: Sources) -> str | None:
    if recipe.workspace and not given.workspace and not Path(recipe.workspace).is_dir():
        return f"The workspace {recipe.workspace} is gone. Name its new place with --workspace."
    if (recipe.files or recipe.mcp) and not (given.files or given.mcp or Path(recipe.folder).is_dir()):
        return f"The folder {recipe.folder} is gone. Go to its new place, and name the tools again."
    if recipe.address and not given.model and not os.environ.get(recipe.address):
        return f"{recipe.address} is no longer set, so the thread would go to another server. Set it, or pass --model."
    for option, named, digests in (
        ("--tools", given.files, recipe.file_digests),
        ("--mcp", given.mcp, recipe.mcp_digests),
    ):
        now = _digests(digests)
        for path in () if named else digests:
            if path not in now:
                return f"{path} is gone. Name its new place with {option}."
            if now[path] != digests[path]:
                return f"{path} has changed since the thread last ran. If you trust it, pass {option} again."
    return None


def _absolute(specs: Iterable[str]) -> tuple[str, ...]:
    return tuple(f"{path}:{name}" if name else str(path) for path, name in map(split, specs))


def _own_modules(sources: Sources) -> list[str]:
    """The files of tools, and the modules that they imported from beside them or from the workspace."""
    paths = [split(spec)[0] for spec in sources.files]
    mine = tuple(os.path.join(folder, "") for path in paths for folder in (path.parent, sources.workspace) if folder)
    installed = tuple(os.path.join(top, "") for top in (sys.prefix, sys.base_prefix, Path(__file__).parents[1]))
    imported = (str(getattr(module, "__file__", "")) for module in list(sys.modules.values()))
    return [*map(str, paths), *(file for file in imported if file.startswith(mine) and not file.startswith(installed))]


def _digests(paths: Iterable[str]) -> dict[str, str]:
    return {path: sha256(Path(path).read_bytes()).hexdigest() for path in paths if Path(path).is_file()}


def _read(thread: str, note: dict[str, Any]) -> Recipe | None:
    try:
        recipe = msgspec.convert(note[_NOTE]["recipe"], Recipe)
        return recipe if hmac.compare_digest(note[_NOTE]["signature"], _sign(thread, recipe)) else None
    except (KeyError, TypeError, msgspec.ValidationError):
        return None


def _sign(thread: str, recipe: Recipe) -> str:
    signed = msgspec.json.encode([thread, recipe], order="deterministic")
    return hmac.new(data.signing_key(), signed, sha256).hexdigest()
