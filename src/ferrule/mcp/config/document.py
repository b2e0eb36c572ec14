"""A config file as data, and the places in it where clients list their servers."""

import json
import math
import os
import re
import tomllib
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec

from ferrule.core.errors import ConfigError, MissingExtra

_LISTS = ("mcp.servers", "servers", "mcpServers", "context_servers")


@lru_cache(1024)
def plain_key(key: str) -> str:
    """Clients spell one key as `includeTools`, `include_tools` or `include-tools`."""
    return re.sub(r"[-_.\s]", "", key).lower()


class Section:
    """An object of the file, whose keys may be in any spelling. It knows which of them nobody has read."""

    def __init__(self, values: dict[str, Any]) -> None:
        self.values = values
        self._unread = dict(values)

    def all(self, kind: Any, *names: str) -> list[Any]:
        """The values of these keys. Raises `ConfigError` for one of the wrong kind."""
        wanted, found = set(map(plain_key, names)), []
        for key, value in self.values.items():
            if plain_key(key) in wanted and value is not None:
                self._unread.pop(key, None)
                try:
                    found.append(msgspec.convert(value, kind, strict=False))
                except msgspec.ValidationError as error:
                    raise ConfigError(f'"{key}" is not valid. {error}.') from None
        return found

    def get(self, kind: Any, *names: str) -> Any:
        """The value of the one key among these that is given."""
        found = self.all(kind, *names)
        if any(value != found[0] for value in found):
            raise ConfigError(f'"{names[0]}" is given twice, in two spellings.')
        return found[0] if found else None

    def ignore(self, *names: str) -> None:
        """Count these keys as read."""
        self.all(Any, *names)

    def refuse_unread(self, restricting: re.Pattern[str]) -> None:
        for key, value in self._unread.items():
            if restricting.search(plain_key(key)) and value not in (None, [], {}, ""):
                raise ConfigError(
                    f'"{key}" may restrict what runs, and Ferrule cannot honour it. Remove it, or say the same in a '
                    'server\'s entry with "ferrule": {"include": […], "exclude": […], "approval": […]}.'
                )


def read_text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ConfigError(f"{file} is not UTF-8. Save it in that encoding.") from None
    except OSError as error:
        raise ConfigError(f"{file} cannot be read: {error.strerror}.") from None


def read_document(file: Path) -> Any:
    try:
        import jsonc  # type: ignore[import-untyped]
    except ImportError:
        raise MissingExtra("MCP", "mcp") from None
    text = read_text(file)
    try:
        if file.suffix.lower() == ".toml":
            return tomllib.loads(text, parse_float=_finite)
        return jsonc.loads(text, object_pairs_hook=_unique, parse_constant=_finite, parse_float=_finite)
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{file} is not valid TOML. {error}.") from None
    except json.JSONDecodeError as error:
        if not text.strip():
            raise ConfigError(f"{file} is not valid JSON: it is empty.") from None
        aside = "" if text.startswith(error.doc[: error.pos]) else ", not counting comments"
        raise ConfigError(f"{file} is not valid JSON. {error.msg}: line {error.lineno}{aside}.") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{file} cannot be read: {error}.") from None


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a finite number. If it is meant as text, put it in quotes")
    return number


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if found.setdefault(key, value) != value:
            raise ValueError(f"{key!r} is given twice")
    return found


def split(document: Any) -> tuple[dict[str, Any], list[Section]]:
    """The servers' entries by name, and the sections of settings that apply to them all."""
    unlisted = ConfigError('It must map names to servers under "mcpServers" or "servers".')
    if not isinstance(document, dict):
        raise unlisted
    named = {name: entry for name, entry in document.items() if _is_entry(entry)}
    lists: list[Any] = []
    settings: dict[str, Any] = {}
    for key, value in document.items():
        group = plain_key(key)
        if group in ("mcp", "tools", "admin") and isinstance(value, dict) and key not in named:
            entries = {name: entry for name, entry in value.items() if group == "mcp" and _is_entry(entry)}
            if entries:  # opencode's
                lists.append(entries)
            settings |= {f"{key}.{inner}": each for inner, each in value.items() if inner not in entries}
        settings[key] = value
    sections = [Section(settings)]
    projects = document.get("projects")
    if isinstance(projects, dict) and isinstance(project := projects.get(os.getcwd()), dict):  # Claude Code's
        sections.append(Section(project))
    lists += [found for section in sections for name in _LISTS for found in section.all(Any, name)]
    if not lists and named:  # a plugin's file holds nothing else
        return {name: entry for name, entry in document.items() if isinstance(entry, dict)}, sections
    if not lists or not all(isinstance(found, dict) for found in lists):
        raise unlisted
    listed = (each for found in lists for each in found.items())
    return {name: entry for name, entry in listed if not _is_comment(name, entry)}, sections


def _is_comment(name: str, value: Any) -> bool:
    """JSON has none, so people write `"_comment": "…"`."""
    return isinstance(value, str) and (name.startswith(("_", "//", "#", "$")) or name.lower() == "comment")


def _is_entry(value: Any) -> bool:
    keys = ("command", "url", "serverurl", "httpurl", "enabled")
    return isinstance(value, dict) and any(
        plain_key(key) in keys and not isinstance(each, dict) for key, each in value.items()
    )
