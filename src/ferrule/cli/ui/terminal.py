"""Standard input and output. In a terminal, text from a model, a tool or a file must stay text."""

import os
import re
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import IntEnum
from functools import cache
from typing import TYPE_CHECKING, Any, TextIO

import click

from ferrule.core.secrets import redact_error

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

# What a terminal obeys or what reorders a line: C0 and C1 controls but for tab and newline, the overrides of
# direction, and line separators. Lone surrogates cannot be written at all.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_PRINTING_LOGGERS = ("ferrule.mcp", "ferrule.openapi", "ferrule.skills")  # they print their own warnings
MAX_PIPED = 4_000_000  # bytes: more than the largest context holds


class Exit(IntEnum):
    DONE = 0
    FAILED = 1
    MISTAKE = 2  # in the command, a setting or a file that it names
    PAUSED = 3
    LIMIT = 4
    INTERRUPTED = 130

    @classmethod
    def of(cls, status: str) -> "Exit":
        """For a reply's status, each of which has a code of its name."""
        return cls[status.upper()]


def safe(text: str) -> str:
    """Spell out control characters, as in `\\x1b`. Lines and tabs stay."""
    return _ACTIVE.sub(lambda found: escaped(found[0]), text.replace("\r\n", "\n"))


def one_line(text: str, size: int | None = None) -> str:
    """Safe text with no line breaks, cut to `size` characters."""
    line = safe(" ".join(text.split()))
    return line if size is None or len(line) <= size else f"{line[: size - 1]}…"


def json_text(value: Any, indent: int = -1) -> str:
    """JSON with no character that a terminal obeys."""
    from msgspec import json

    text = json.format(json.encode(value), indent=indent).decode()
    return _ACTIVE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def print_json(value: Any, indent: int = -1) -> None:
    out().file.buffer.write(f"{json_text(value, indent)}\n".encode())  # type: ignore[attr-defined]
    out().file.flush()


def escaped(character: str) -> str:
    return character.encode("unicode_escape").decode()


def out() -> "Console":
    """The console for results. It takes no markup: pass text through `safe`, and style it with `rich.text.Text`."""
    return _console(getattr(sys.stdout, "rich_proxied_file", sys.stdout))


def err() -> "Console":
    """The same, for progress and questions."""
    return _console(getattr(sys.stderr, "rich_proxied_file", sys.stderr))


@cache
def _console(stream: TextIO) -> "Console":
    from rich.console import Console

    return Console(file=stream, markup=False, emoji=False, highlight=False)


def say(text: str) -> None:
    """A result, on stdout and not wrapped."""
    print(safe(text).removesuffix("\n"), file=out().file, flush=True)


def say_lines(lines: "Iterable[Text]") -> None:
    """The same for styled lines, which must already be safe. As segments they skip rich's layout, which is slow."""
    from rich.segment import Segment, Segments

    console = out()
    segments: list[Segment] = []
    for line in lines:
        if line.spans:
            segments += line.render(console)
        else:  # `render` would drop its style
            segments.append(Segment(line.plain, console.get_style(line.style)))
        segments.append(Segment.line())
    console.print(Segments(segments), soft_wrap=True)


def note(message: str, style: str = "dim") -> None:
    """A line beside the results, left whole so that a command in it can be copied."""
    err().print(safe(message), style=style, soft_wrap=True)


def local_time(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))


def set_up_logging() -> None:
    """Show warnings, safely: they quote servers and tools. A program that sets up its own logging is left to it."""
    import logging

    class Formatter(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            return safe(super().format(record))

    if handler := logging.lastResort:
        handler.setFormatter(Formatter())
        handler.addFilter(lambda record: not logging.root.handlers and record.name not in _PRINTING_LOGGERS)
        logging.getLogger("ferrule").addHandler(handler)


def hide_what_is_shown(*, verbose: bool) -> None:
    """Drop the log records of what a view shows anyway. With `verbose`, keep those that help a tool's programmer."""
    import logging

    def is_wanted(record: logging.LogRecord) -> bool:
        if hasattr(record, "failed_thread"):
            return False
        if hasattr(record, "for_tool_author"):
            return verbose or bool(os.environ.get("FERRULE_DEBUG"))
        return True

    if handler := logging.lastResort:
        handler.addFilter(is_wanted)


def print_error(message: str) -> None:
    click.echo(f"{click.style('ferrule:', fg='red', bold=True)} {one_line(redact_error(message))}", err=True)


def can_ask() -> bool:
    return bool(sys.stdin and sys.stdin.isatty() and sys.stderr.isatty())


def read_line(question: str) -> str:
    """The answer. Raises `EOFError` for Ctrl-D, and `KeyboardInterrupt` for Ctrl-C and Esc."""
    from prompt_toolkit import PromptSession
    from prompt_toolkit.input.typeahead import clear_typeahead
    from prompt_toolkit.key_binding import KeyBindings
    from prompt_toolkit.output import create_output

    keys = KeyBindings()
    keys.add("escape", eager=True)(lambda event: event.app.exit(exception=KeyboardInterrupt))
    session = PromptSession[str]([("bold ansiyellow", question)], key_bindings=keys, output=create_output(sys.stderr))

    def drop_early_keys() -> None:
        """Keys pressed before the question was shown are no answer to it."""
        with suppress(ImportError):
            import termios

            termios.tcflush(sys.stdin, termios.TCIFLUSH)

    clear_typeahead(session.input)
    return session.prompt(pre_run=drop_early_keys).strip()


def read_piped() -> str:
    """All of stdin, unless it is a terminal."""
    from threading import Timer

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
    from ferrule.core.errors import ConfigError

    if len(data) > MAX_PIPED:
        raise ConfigError(f"The piped input is larger than {MAX_PIPED:,} bytes. Put it in a file in the workspace.")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ConfigError(f"The piped input is not UTF-8 text ({error.reason} at byte {error.start}).") from None
    if "\0" in text:
        raise ConfigError("The piped input is not UTF-8 text (it holds NUL bytes).")
    return text.replace("\r\n", "\n")


def piped_lines() -> Iterator[str]:
    """The lines of stdin, each as soon as it comes."""
    while sys.stdin and (line := sys.stdin.buffer.readline(MAX_PIPED + 1)):
        yield _decode(line)
