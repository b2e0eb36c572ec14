"""One skill, and the only way to its files."""

import os
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Self

from msgspec import Struct

from ferrule.core.errors import ToolError
from ferrule.core.file_formats import media_type_of
from ferrule.core.messages import Media
from ferrule.core.text import clip, printable
from ferrule.skills import front_matter
from ferrule.tools.secret_files import SecretFiles

_MAX_FILE = 10_000_000  # bytes
SKIPPED_FOLDERS = (".git", ".venv", "__pycache__", "node_modules")
_MAX_NAME = 200
_MAX_LISTED = 100
_SECRETS = SecretFiles()


class Skill(Struct, frozen=True):
    name: str
    description: str
    folder: Path  # absolute, with no link in it
    file: str = "SKILL.md"  # as it is spelt there
    for_model: bool = True  # false if only a person may choose it

    @classmethod
    def read(cls, file: Path) -> Self:
        """From its SKILL.md. Raises `ValueError` with the reason why it is no skill."""
        folder = file.parent.resolve()
        fields, _ = _read_instructions(folder, file.name)
        name = " ".join(fields.get("name", "").split()) or file.parent.name
        if len(name) > _MAX_NAME or not name.isprintable():
            raise ValueError(f"Its name must be up to {_MAX_NAME} printable characters, not {name!r:.80}.")
        if not (description := " ".join(fields.get("description", "").split())):
            raise ValueError("Its front matter has no description, by which a model would choose it.")
        is_manual = fields.get("disable-model-invocation", "").lower() not in ("", "false", "no", "off", "0")
        return cls(name, description, folder, file.name, not is_manual)

    def instructions(self) -> str:
        """What follows the front matter, as it is now. Raises `ToolError`."""
        try:
            return _read_instructions(self.folder, self.file)[1]
        except ValueError as error:
            raise ToolError(f"The skill {self.name} can no longer be loaded. {error}") from None

    def files(self) -> list[str]:
        """The first of its other files, by their paths in its folder."""
        found: list[str] = []
        for parent, folders, names in islice(os.walk(self.folder), 10 * _MAX_LISTED):
            folders[:] = sorted(name for name in folders if name not in SKIPPED_FOLDERS and not name.startswith("."))
            paths = (Path(parent, name).relative_to(self.folder) for name in sorted(names) if not name.startswith("."))
            found += (printable(path.as_posix()) for path in paths if str(path) != self.file)
            if len(found) > _MAX_LISTED:
                return [*found[:_MAX_LISTED], "and more"]
        return found

    def read_file(self, path: str) -> str | Media:
        """Raises `ToolError`."""
        try:
            data = _read(self.folder, path)
        except ValueError as error:
            raise ToolError(f"{error} The skill's files: {', '.join([self.file, *self.files()])}") from None
        if not data.startswith(b"%PDF-"):
            with suppress(ValueError):
                return _text(data) or f"{path} is empty."
        if media_type := media_type_of(data):
            return Media(data, media_type, path)
        return f"{path} has {len(data):,} bytes that are not UTF-8 text."


def _read_instructions(folder: Path, name: str) -> tuple[dict[str, str], str]:
    return front_matter.split(_text(_read(folder, name)))


def _text(data: bytes) -> str:
    if b"\0" in data:
        raise ValueError("It has NUL bytes, so it is not UTF-8 text. Save it in that encoding.")
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError:
        raise ValueError("It is not UTF-8. Save it in that encoding.") from None


def _read(folder: Path, given: str) -> bytes:
    """A regular file within the folder, that holds no secrets. Raises `ValueError`."""
    shown = repr(clip(given, 200))
    if "\0" in given or len(given) > 4096:
        raise ValueError(f"{shown} is not a valid path.")
    try:
        spelt = folder / given.replace("\\", "/")
        real = Path(os.path.realpath(spelt))
        if not real.is_relative_to(folder):
            raise ValueError(f"{shown} leads outside the skill's folder.")
        parents = real.relative_to(folder).parts[:-1]
        in_secret_folder = any(name.lower() == ".git" or _SECRETS.is_folder(name) for name in parents)
        if in_secret_folder or any(_SECRETS.is_file(str(real), name) for name in (spelt.name, real.name)):
            raise ValueError(f"{shown} may hold secrets, so it is not read.")
        if not real.is_file():  # a pipe would block
            raise ValueError(f"{shown} is not a file.")
        if real.stat().st_size > _MAX_FILE:
            raise ValueError(f"{shown} has more than {_MAX_FILE:,} bytes.")
        return real.read_bytes()
    except OSError as error:
        raise ValueError(f"{shown} cannot be read: {error.strerror}.") from None
