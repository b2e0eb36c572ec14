"""What a user has agreed to for a project. It is in their data folder, out of reach of a clone and of a model."""

import os
from hashlib import sha256
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import TYPE_CHECKING, Any, TypeAlias

import msgspec
import platformdirs
from msgspec import Struct

from ferrule.core.errors import ConfigError

if TYPE_CHECKING:
    from ferrule.workspace import CommandRule


class ToolRule(Struct, frozen=True, tag="tool"):
    """Any call of one tool runs unasked. `identity` ties it to the tool's schema and to where its calls go."""

    name: str
    server: str
    identity: str
    reason: str = ""  # for a tool that asks by itself: only when it asks this


class HintRule(Struct, frozen=True, tag="hints"):
    """The tools that one server marks as read-only run unasked."""

    server: str
    origin: str


class CallRule(Struct, frozen=True):
    """A call with exactly these arguments runs unasked. It is never saved."""

    name: str
    source: str
    reason: str
    arguments: str


Rule: TypeAlias = "CommandRule | ToolRule | HintRule | CallRule"


class Records:
    """The trust and the saved rules of one folder."""

    def __init__(self, folder: Path) -> None:
        self._data = platformdirs.user_data_path("ferrule", appauthor=False)
        self._folder = self._data / "projects" / sha256(os.fsencode(folder)).hexdigest()[:32]

    def trust(self, fingerprint: str) -> bool | None:
        """What the user has said of this state of the project's files. `None` if they were not asked."""
        try:
            answer, _, given_for = (self._folder / "trust").read_text(errors="replace").partition(" ")
        except FileNotFoundError:
            return None
        return answer == "yes" if given_for == fingerprint else None

    def set_trust(self, fingerprint: str, trusted: bool) -> None:
        self._write(self._folder / "trust", f"{'yes' if trusted else 'no'} {fingerprint}".encode())

    def rules(self) -> list[Rule]:
        return [_read_rule(path) for path in sorted(self._folder.glob("*.json"))]

    def save(self, rule: Rule) -> None:
        self._write(self._path(rule), msgspec.json.encode(rule))

    def forget(self, rule: Rule) -> None:
        self._path(rule).unlink(missing_ok=True)

    def _path(self, rule: Rule) -> Path:
        """A file for each, so that two chats side by side lose none."""
        return self._folder / f"{sha256(msgspec.json.encode(rule)).hexdigest()[:32]}.json"

    def _write(self, path: Path, data: bytes) -> None:
        self._data.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with NamedTemporaryFile(dir=self._folder, delete=False) as draft:
            draft.write(data)
        os.replace(draft.name, path)


def _read_rule(path: Path) -> Rule:
    try:
        fields = msgspec.json.decode(path.read_bytes(), type=dict[str, Any])
        if "prefix" in fields:
            from ferrule.workspace import CommandRule

            return msgspec.convert(fields, CommandRule)
        return msgspec.convert(fields, ToolRule | HintRule)
    except msgspec.DecodeError as error:
        raise ConfigError(f"The saved rule {path} is damaged ({error}). Delete it.") from None
