"""Writing to a terminal, where text from a model, a tool or a file must stay text."""

import re
import sys
from enum import IntEnum
from functools import cache
from typing import TYPE_CHECKING, TextIO

import click

if TYPE_CHECKING:
    from rich.console import Console

# What a terminal obeys or what reorders a line: C0 and C1 controls but for tab and newline, the overrides of
# direction, and line separators. Lone surrogates cannot be written at all.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class Exit(IntEnum):
    DONE = 0
    FAILED = 1
    MISTAKE = 2  # in the command, a setting or a file that it names
    PAUSED = 3
    LIMIT = 4
    INTERRUPTED = 130


def safe(text: str) -> str:
    """Spell out control characters, as in `\\x1b`. Lines and tabs stay."""
    return _ACTIVE.sub(lambda found: spelled(found[0]), text.replace("\r\n", "\n"))


def one_line(text: str, size: int | None = None) -> str:
    """Safe text with no line breaks, cut to `size` characters."""
    line = safe(" ".join(text.split()))
    return line if size is None or len(line) <= size else f"{line[: size - 1]}…"


def spelled(character: str) -> str:
    return character.encode("unicode_escape").decode()


def out() -> "Console":
    """The console for results. It takes no markup: pass text through `safe`, and style it with `rich.text.Text`."""
    return _console(sys.stdout)


def err() -> "Console":
    """The same, for progress and questions."""
    return _console(sys.stderr)


@cache
def _console(stream: TextIO) -> "Console":
    from rich.console import Console

    return Console(file=stream, markup=False, emoji=False, highlight=False)


def complain(message: str) -> None:
    click.echo(f"{click.style('ferrule:', fg='red', bold=True)} {one_line(message)}", err=True)


def explain(error: Exception) -> tuple[str, int]:
    """What to tell the user of an error, and the exit code."""
    from ferrule.core.errors import ConfigError, FerruleError, ResumeError

    if isinstance(error, click.UsageError) and error.ctx:
        return f"{error.format_message()} See: {error.ctx.command_path} --help", Exit.MISTAKE
    if isinstance(error, click.ClickException):
        return error.format_message(), error.exit_code
    if isinstance(error, FerruleError):
        return str(error), Exit.MISTAKE if isinstance(error, ConfigError | ResumeError) else Exit.FAILED
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}.", Exit.FAILED
    return f"{type(error).__name__}: {error} (FERRULE_DEBUG=1 shows the traceback.)", Exit.FAILED
