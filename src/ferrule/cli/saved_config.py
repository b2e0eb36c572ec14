"""Giving a stored thread its workspace, model and tools back in a later process.

They are kept in the thread's note. Since loading tools runs code, a note counts only if this user's key signed
it, and a file only while it is as it was: a model may have edited it. `TurnOptions` hold only for their turn.
"""

import hmac
import os
import shlex
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct, field, structs

from ferrule.cli import storage
from ferrule.cli.agent_options import AgentOptions
from ferrule.cli.loader import split
from ferrule.cli.options import RunOptions
from ferrule.core.entries import Offered
from ferrule.core.errors import ConfigError
from ferrule.models.providers import named_by
from ferrule.stores import SQLStore, ThreadInfo

_NOTE = "cli"


class TurnOptions(Struct, frozen=True):
    """What the latest turn's sandbox allowed, and what the turn could cost."""

    network: bool
    read: tuple[str, ...]
    write: tuple[str, ...]
    env: tuple[str, ...]
    cost: float | None


class SavedAPIs(Struct, frozen=True):
    specs: tuple[str, ...]
    digests: dict[str, str]
    base_url: str | None
    headers: tuple[str, ...]  # only their names, since the values may be credentials


class SavedConfig(Struct, frozen=True, omit_defaults=True):
    """Its JSON is what is signed, so the stored names and their order must stay."""

    folder: str  # where the command was given
    workspace: str | None
    model: str | None
    address: str | None  # the name of the variable that held the model's address
    files: tuple[str, ...]
    mcp: tuple[str, ...]
    file_digests: dict[str, str]
    mcp_digests: dict[str, str]
    turn: TurnOptions = field(name="terms")
    apis: SavedAPIs | None = None
    code: bool = False
    skills: tuple[str, ...] = ()
    mode: Literal["edit", "ask", "read-only"] | None = None

    @classmethod
    def of(cls, sources: AgentOptions, options: RunOptions) -> "SavedConfig":
        """Make it once the files are loaded, and before a model can change them."""
        return cls(
            folder=str(Path.cwd()),
            workspace=sources.workspace,
            model=sources.model,
            address=_address_variable(sources.model),
            files=_absolute(sources.files),
            mcp=sources.mcp,
            file_digests=_digests(_own_modules(sources)),
            mcp_digests=_digests(sources.mcp),
            code=sources.code,
            turn=TurnOptions(
                network=sources.allow_network,
                read=sources.allow_read,
                write=sources.allow_write,
                env=sources.allow_env,
                cost=options.max_cost,
            ),
            apis=_saved_apis(sources),
            skills=sources.skills,
            mode=sources.mode,
        )

    def with_model(self, name: str) -> "SavedConfig":
        return structs.replace(self, model=name, address=_address_variable(name))

    def as_typed(self) -> str:
        """The options, for a command line."""
        given = {
            "--workspace": [self.workspace],
            "--tools": self.files,
            "--mcp": self.mcp,
            "--model": [self.model],
            "--skills": self.skills,
        }
        if self.apis:
            given |= {"--openapi": self.apis.specs, "--base-url": [self.apis.base_url]}
        words = []
        for option, values in given.items():
            for value in filter(None, values):
                words += [option, value]
        return shlex.join([*words, "--code"] if self.code else words)


def save(store: SQLStore, saved: SavedConfig, thread: str) -> None:
    signed = {"recipe": saved, "signature": _sign(thread, saved, storage.signing_key())}
    store.set_note_sync(thread, store.note_sync(thread) | {_NOTE: signed})


def load(store: SQLStore, thread: str) -> SavedConfig | None:
    """`None` unless this user's command line saved one."""
    return _verified(thread, store.note_sync(thread), storage.signing_key())


def threads_here(store: SQLStore, workspace: str | None) -> Iterator[ThreadInfo]:
    """The threads of this workspace, or with none named, of the current folder. The latest comes first."""
    here = workspace or str(Path.cwd())
    key = storage.signing_key()
    for info in store.threads_sync():
        saved = _verified(info.thread, info.note, key)
        if saved and (saved.workspace == here or (not workspace and saved.folder == here)):
            yield info


def latest_thread(store: SQLStore, workspace: str | None) -> str:
    if latest := next(threads_here(store, workspace), None):
        return latest.thread
    here = workspace or Path.cwd()
    raise ConfigError(f"No thread was started in {here}. Name one with --thread; see: ferrule threads list")


def restore(store: SQLStore, thread: str, given: AgentOptions) -> AgentOptions:
    """What the user gave now, and for the rest, what the thread had. Raises `ConfigError` if that will not do.

    It also goes back to the thread's folder, since a relative path in a tool or in an approved call counts from there.
    """
    saved = load(store, thread)
    if not saved:
        if not given.has_tools:
            _require_no_tools(store, thread)
        return given
    if reason := _why_not_restorable(saved, given):
        raise ConfigError(f"{reason} The thread ran with: {saved.as_typed()}")
    given = replace(given, files=_absolute(given.files))
    if (saved.files or saved.mcp) and Path(saved.folder).is_dir():
        os.chdir(saved.folder)
    names = ("files", "mcp", "workspace", "model", "code", "mode")
    kept: dict[str, Any] = {name: getattr(given, name) or getattr(saved, name) for name in names}
    kept["skills"] = given.skills or tuple(filter(os.path.isdir, saved.skills))
    if saved.apis:
        kept["openapi"] = given.openapi or saved.apis.specs
        if kept["openapi"] == saved.apis.specs:
            kept["base_url"] = given.base_url or saved.apis.base_url
    return replace(given, **kept)


def restore_turn_options(
    store: SQLStore, thread: str, sources: AgentOptions, options: RunOptions
) -> tuple[AgentOptions, RunOptions]:
    """For going on with a turn: a command was approved for the sandbox as it was then, and runs in no other."""
    saved = load(store, thread)
    if not saved:
        return sources, options
    sources = replace(
        sources,
        allow_network=sources.allow_network or saved.turn.network,
        allow_read=sources.allow_read or saved.turn.read,
        allow_write=sources.allow_write or saved.turn.write,
        allow_env=sources.allow_env or saved.turn.env,
    )
    return sources, replace(options, max_cost=options.max_cost or saved.turn.cost)


def _require_no_tools(store: SQLStore, thread: str) -> None:
    offers = [entry for entry in store.read_sync(thread) if isinstance(entry, Offered)]
    if offers and (names := offers[-1].names):
        listed = ", ".join(names[:5]) + (", …" if len(names) > 5 else "")
        raise ConfigError(
            f"You did not start {thread} from this command line, so its tools ({listed}) are not loaded for you. "
            "Name them with --tools, --mcp, --openapi or --workspace."
        )


def _why_not_restorable(saved: SavedConfig, given: AgentOptions) -> str | None:
    if saved.workspace and not given.workspace and not Path(saved.workspace).is_dir():
        return f"The workspace {saved.workspace} is gone. Name its new place with --workspace."
    if (saved.files or saved.mcp) and not (given.files or given.mcp or Path(saved.folder).is_dir()):
        return f"The folder {saved.folder} is gone. Go to its new place, and name the tools again."
    if saved.address and not given.model and not os.environ.get(saved.address):
        return f"{saved.address} is no longer set, so the thread would go to another server. Set it, or pass --model."
    if saved.apis and saved.apis.headers and not (given.headers or given.openapi):
        return f"Headers are not stored. Pass --header again for {', '.join(saved.apis.headers)}."
    for option, named, digests in (
        ("--tools", given.files, saved.file_digests),
        ("--mcp", given.mcp, saved.mcp_digests),
        ("--openapi", given.openapi, saved.apis.digests if saved.apis else {}),
    ):
        if named:
            continue
        now = _digests(digests)
        for path in digests:
            if path not in now:
                return f"{path} is gone. Name its new place with {option}."
            if now[path] != digests[path]:
                return f"{path} has changed since the thread last ran. If you trust it, pass {option} again."
    return None


def _address_variable(model: str | None) -> str | None:
    prefix, _, name = (model or "").partition(":")
    provider = named_by(prefix.strip().lower(), name)
    return provider.url_variable if provider and os.environ.get(provider.url_variable) else None


def _saved_apis(sources: AgentOptions) -> SavedAPIs | None:
    if not sources.openapi:
        return None
    header_names = tuple(name for name, _ in sources.headers)
    return SavedAPIs(sources.openapi, _digests(sources.openapi), sources.base_url, header_names)


def _absolute(specs: Iterable[str]) -> tuple[str, ...]:
    return tuple(f"{path}:{name}" if name else str(path) for path, name in map(split, specs))


def _own_modules(sources: AgentOptions) -> list[str]:
    """The files of tools, and the modules that they imported from beside them or from the workspace."""
    paths = [split(spec)[0] for spec in sources.files]
    if not paths:
        return []
    own = _as_prefixes(sources.workspace, *(path.parent for path in paths))
    installed = _as_prefixes(sys.prefix, sys.base_prefix, Path(__file__).parents[1])
    imported = (str(getattr(module, "__file__", "")) for module in list(sys.modules.values()))
    neighbours = [file for file in imported if file.startswith(own) and not file.startswith(installed)]
    return [*map(str, paths), *neighbours]


def _as_prefixes(*folders: str | Path | None) -> tuple[str, ...]:
    return tuple(os.path.join(folder, "") for folder in folders if folder)


def _digests(paths: Iterable[str]) -> dict[str, str]:
    return {path: sha256(Path(path).read_bytes()).hexdigest() for path in paths if Path(path).is_file()}


def _verified(thread: str, note: dict[str, Any], key: bytes) -> SavedConfig | None:
    try:
        saved = msgspec.convert(note[_NOTE]["recipe"], SavedConfig)
        return saved if hmac.compare_digest(note[_NOTE]["signature"], _sign(thread, saved, key)) else None
    except (KeyError, TypeError, msgspec.ValidationError):
        return None


def _sign(thread: str, saved: SavedConfig, key: bytes) -> str:
    text = msgspec.json.encode([thread, saved], order="deterministic")
    return hmac.new(key, text, sha256).hexdigest()
