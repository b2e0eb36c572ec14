"""Turning whatever a tool returns or raises into text for the model."""

import json
import logging
import traceback
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from decimal import Decimal
from os import PathLike
from typing import Any

import msgspec

from ferrule.core.errors import ToolError
from ferrule.core.messages import Media, Text
from ferrule.core.secrets import redact_error, redact_record

log = logging.getLogger("ferrule")
log.addHandler(logging.NullHandler())
log.addFilter(redact_record)
_TRACEBACK = {"call_traceback": True}  # lets a program that shows the call's result filter the record out


def render(value: Any) -> tuple[str, tuple[Media, ...]]:
    """Never raises, and never gives empty text."""
    if isinstance(value, str):
        text = str.__str__(value)  # the text itself, also for a member of a str enum
        return (text if text and not text.isspace() else "The tool returned empty text."), ()
    if type(value) is int and value.bit_length() < 64:
        return str(value), ()
    if value is None:
        return "The tool finished and returned nothing.", ()
    parts = value if isinstance(value, list | tuple) else [value]
    if media := tuple(part for part in parts if isinstance(part, Media)):
        return "\n".join(_caption(part) if isinstance(part, Media) else render(part)[0] for part in parts), media
    if isinstance(value, Text):
        return render(value.text)
    if isinstance(value, bytes | bytearray | memoryview):
        return render(_bytes(bytes(value)))
    return render(_json(value))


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
    if isinstance(error, ToolError) or not log.isEnabledFor(logging.WARNING):
        return
    trace = "".join(traceback.format_exception(error))
    if (clean := redact_error(trace, secrets)) == trace:
        log.warning("%s failed", name, exc_info=error, extra=_TRACEBACK)
    else:
        log.warning("%s failed\n%s", name, clean, extra=_TRACEBACK)


def _caption(media: Media) -> str:
    return f"[{media.media_type} attached: {media.name}]" if media.name else f"[{media.media_type} attached]"


def _bytes(data: bytes) -> str:
    with suppress(UnicodeDecodeError):
        if b"\0" not in data:
            return data.decode()
    return f"Binary data, {len(data):,} bytes, starting {data[:6]!r}."


def _json(value: Any) -> str:
    try:
        plain = msgspec.to_builtins(_named(value), enc_hook=_plain, builtin_types=(bytes, bytearray), str_keys=True)
        # The standard encoder keeps NaN and infinity, which msgspec would turn into null.
        return plain if isinstance(plain, str) else _ENCODER.encode(plain)
    except Exception:  # a cycle, a tuple as a key, or a broken method
        try:
            return repr(value)
        except Exception:
            return f"A {type(value).__name__} that cannot be shown as text."


def _named(value: Any) -> Any:
    """msgspec would make a named tuple a bare list. Rows and fields are where they are found."""
    if isinstance(value, list):
        return [_named(item) for item in value] if value and isinstance(value[0], tuple) else value
    if isinstance(value, dict):
        return {key: _named(item) for key, item in value.items()}
    return value._asdict() if isinstance(value, tuple) and hasattr(value, "_asdict") else value


def _plain(value: Any) -> Any:
    """A simpler value for one that msgspec does not know."""
    cls: Any = type(value)
    if hasattr(value, "model_dump"):
        return value.model_dump()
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
