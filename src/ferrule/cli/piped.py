"""Text that is piped to a command."""

import sys
from collections.abc import Iterator
from threading import Timer

from ferrule.cli.ui.terminal import note
from ferrule.core.errors import ConfigError

MAX_PIPED = 4_000_000  # bytes: more than the largest context holds


def piped() -> str:
    """All of stdin, unless it is a terminal."""
    if not sys.stdin or sys.stdin.isatty():
        return ""
    hint = Timer(3, note, ["Waiting for the end of the piped input. If there is none, add: < /dev/null"])
    hint.start()
    try:
        data = sys.stdin.buffer.read(MAX_PIPED + 1)
    finally:
        hint.cancel()
    return _decode(data)


def _decode(data: bytes) -> str:
    if len(data) > MAX_PIPED:
        raise ConfigError(f"The piped input is larger than {MAX_PIPED:,} bytes. Put it in a file in the workspace.")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ConfigError(f"The piped input is not UTF-8 text ({error.reason} at byte {error.start}).") from None
    if "\0" in text:
        raise ConfigError("The piped input is not UTF-8 text (it holds NUL bytes).")
    return text.replace("\r\n", "\n")


def lines() -> Iterator[str]:
    """The lines of stdin, each as soon as it comes."""
    while sys.stdin and (line := sys.stdin.buffer.readline(MAX_PIPED + 1)):
        yield _decode(line)
