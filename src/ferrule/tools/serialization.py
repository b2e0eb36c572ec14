"""Turning whatever a tool returns or raises into text for the model."""

import dataclasses
import json
import logging
import traceback
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from copy import copy
from decimal import Decimal
from functools import lru_cache
from os import PathLike
from typing import Any

import msgspec
from msgspec.structs import force_setattr

from ferrule._runtime.logs import FOR_TOOL_AUTHOR, is_heard, log
from ferrule.core.errors import ToolError
from ferrule.core.messages import Media, Text
from ferrule.core.secrets import redact_error

_SCALARS = {str, int, float, bool, type(None), msgspec.UnsetType}


class WithData:
    """A value with data that no model may see, wherever in a result it is."""

    value: Any
    data: Any


Found = list[Media | WithData]  # what has been taken out of a value


def render(value: Any, data: list[Any] | None = None) -> tuple[str, tuple[Media, ...]]:
    """Never raises, and never gives empty text. `data` collects that of each `WithData` in the value."""
    if isinstance(value, str):
        text = str.__str__(value)  # the text itself, also for a member of a str enum
        return (text if text and not text.isspace() else "The tool returned empty text."), ()
    if type(value) is int and value.bit_length() < 64:
        return str(value), ()
    if value is None:
        return "The tool finished and returned nothing.", ()
    if isinstance(value, Media):
        return _caption(value), (value,)
    if isinstance(value, list | tuple) and not _is_row(type(value)) and any(isinstance(part, Media) for part in value):
        parts = [render(part, data) for part in value]
        return "\n".join(text for text, _ in parts), tuple(each for _, media in parts for each in media)
    if isinstance(value, Text):
        return render(value.text)
    if isinstance(value, bytes | bytearray | memoryview):
        return render(_bytes(bytes(value)))
    text, found = _json(value)
    if data is not None:
        data += [each.data for each in found if isinstance(each, WithData)]
    return render(text)[0], tuple(each for each in found if isinstance(each, Media))


def is_text(value: Any) -> bool:
    """Whether JSON has it as a string, though what `render` gives may look like a number or a list."""
    return isinstance(value, str | Text | bytes | bytearray | memoryview | PathLike | Decimal)


def describe(error: BaseException) -> str:
    """The error's type and message, with no traceback."""
    if isinstance(error, BaseExceptionGroup):
        return "\n".join([f"{type(error).__name__}: {error}", *map(describe, error.exceptions[:5])])
    try:
        message = str(error)
    except Exception:
        message = ""
    if isinstance(error, ToolError) and message.strip():
        return message
    if isinstance(error, SystemExit):
        return f"SystemExit: the tool tried to exit with {error.code!r}"
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def log_failure(name: str, error: BaseException, secrets: Iterable[str]) -> None:
    if isinstance(error, ToolError) or not (log.isEnabledFor(logging.WARNING) and is_heard(log)):
        return
    trace = "".join(traceback.format_exception(error))
    if (clean := redact_error(trace, secrets)) == trace:
        log.warning("%s failed", name, exc_info=error, extra=FOR_TOOL_AUTHOR)
    else:
        log.warning("%s failed\n%s", name, clean, extra=FOR_TOOL_AUTHOR)


def _caption(media: Media) -> str:
    return f"[{media.media_type} attached: {media.name}]" if media.name else f"[{media.media_type} attached]"


def _bytes(data: bytes) -> str:
    with suppress(UnicodeDecodeError):
        if b"\0" not in data:
            return data.decode()
    return f"Binary data, {len(data):,} bytes, starting {data[:6]!r}."


def _json(value: Any) -> tuple[str, Found]:
    found: Found = []
    try:
        plain = _builtins(_prepared(value, found), found)
        # The standard encoder keeps NaN and infinity, which msgspec would turn into null.
        return (plain if isinstance(plain, str) else _ENCODER.encode(plain)), found
    except Exception:  # a cycle, a tuple as a key, or a broken method
        try:
            return repr(value), list({id(each): each for each in found}.values())
        except Exception:
            return f"A {type(value).__name__} that cannot be shown as text.", []


def _builtins(value: Any, found: Found) -> Any:
    return msgspec.to_builtins(
        value,
        enc_hook=lambda unknown: _prepared(_plain(unknown), found),
        builtin_types=(bytes, bytearray),
        str_keys=True,
    )


def _prepared(value: Any, found: Found) -> Any:
    """The value with names on its rows, which msgspec would make bare lists, and a caption for each `Media`."""
    cls: Any = type(value)
    if cls in _SCALARS:
        return value
    if isinstance(value, dict):
        if _SCALARS.issuperset(map(type, value.values())):
            return value
        return {key: _prepared(item, found) for key, item in value.items()}
    if isinstance(value, Media):
        found.append(value)
        return _caption(value)
    if isinstance(value, WithData):
        found.append(value)
        return _prepared(value.value, found)
    if _is_row(cls):
        return _prepared(_by_column(value), found)
    if isinstance(value, list | tuple | set | frozenset):
        return value if _SCALARS.issuperset(map(type, value)) else [_prepared(item, found) for item in value]
    if names := _field_names(cls):
        return _with_prepared_fields(value, names, found)
    return _builtins(value, found)  # now, so that media are listed in the order of their captions


def _with_prepared_fields(record: Any, names: list[str], found: Found) -> Any:
    """A copy of the same class, so that msgspec still applies its tags and renames."""
    fields = {name: field for name in names if type(field := getattr(record, name, None)) not in _SCALARS}
    if not fields:
        return record
    record = copy(record)
    set_field = force_setattr if isinstance(record, msgspec.Struct) else object.__setattr__
    for name, field in fields.items():
        set_field(record, name, _prepared(field, found))
    return record


@lru_cache(maxsize=256)
def _field_names(cls: Any) -> list[str]:
    """Those of a struct, a dataclass or an attrs class."""
    if issubclass(cls, msgspec.Struct):
        return list(cls.__struct_fields__)
    if dataclasses.is_dataclass(cls):
        return [field.name for field in dataclasses.fields(cls)]
    return [field.name for field in getattr(cls, "__attrs_attrs__", ()) if not field.name.startswith("_")]


@lru_cache(maxsize=256)
def _is_row(cls: Any) -> bool:
    """A named tuple, or a row of SQLAlchemy, sqlite3, asyncpg or pyodbc."""
    if hasattr(cls, "_asdict") or hasattr(cls, "cursor_description"):
        return True
    return hasattr(cls, "keys") and cls.__name__ in ("Row", "Record", "DictRow") and hasattr(cls, "__getitem__")


def _by_column(row: Any) -> dict[Any, Any]:
    """A join may give two columns one name, and both are kept."""
    if hasattr(row, "_fields"):
        names = list(row._fields)
    elif hasattr(row, "_asdict"):
        return dict(row._asdict())
    elif hasattr(row, "cursor_description"):
        names = [column[0] for column in row.cursor_description]
    else:
        names = list(row.keys())
        if len(set(names)) == len(names):
            return {name: row[name] for name in names}
    columns: dict[Any, Any] = {}
    for position, name in enumerate(names):
        while name in columns:
            name = f"{name}_{position + 1}"
        columns[name] = row[position]
    return columns


def _with_rows(dumped: Any, original: Any) -> Any:
    """pydantic dumps a named tuple as a bare one, and `WithData` as a dict, so both are taken from the original."""
    if isinstance(original, WithData):
        return original
    if isinstance(dumped, dict):
        find = original.get if isinstance(original, dict) else getattr(original, "__dict__", {}).get
        return {key: item if type(item) in _SCALARS else _with_rows(item, find(key)) for key, item in dumped.items()}
    if type(dumped) in (list, tuple) and isinstance(original, list | tuple) and len(dumped) == len(original):
        items = list(map(_with_rows, dumped, original))
        return dict(zip(original._fields, items, strict=True)) if hasattr(original, "_fields") else items
    return dumped


def _plain(value: Any) -> Any:
    """A simpler value for one that msgspec does not know."""
    cls: Any = type(value)
    if hasattr(value, "model_dump"):
        return _with_rows(value.model_dump(), value)
    if hasattr(value, "to_csv"):  # a data frame's own text leaves rows out
        return value.to_csv()
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping) or hasattr(value, "keys"):
        return dict(value)
    if isinstance(value, BaseException):
        return describe(value)
    if isinstance(value, PathLike) or cls.__str__ is not object.__str__:
        return str(value)
    if isinstance(value, Collection) and not isinstance(value, range):
        return list(value)
    if cls.__repr__ is object.__repr__ and hasattr(value, "__dict__"):
        return {key: field for key, field in vars(value).items() if not key.startswith("_")} or cls.__name__
    return repr(value)


_ENCODER = json.JSONEncoder(ensure_ascii=False, default=lambda data: _bytes(bytes(data)))
