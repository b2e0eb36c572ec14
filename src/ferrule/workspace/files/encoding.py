"""Files as text: UTF-8, or UTF-16 behind its byte order mark."""

import codecs
import io
from collections.abc import Iterable
from typing import BinaryIO, TextIO

MAX_RESULT = 25_000  # characters, which leaves room for a notice under the loop's own limit
HEAD = 8192
MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


def encoding_of(head: bytes) -> tuple[bytes, str] | None:
    """A file's byte order mark and encoding, or None if it is binary."""
    mark, encoding = next((pair for pair in MARKS.items() if head.startswith(pair[0])), (b"", "utf-8"))
    if head.startswith(b"%PDF-") or "\0" in head[:HEAD].decode(encoding, "replace"):
        return None
    return mark, encoding


def as_text(file: BinaryIO) -> TextIO | None:
    """The file as the model sees it, with every line ending as "\\n". None if it is binary."""
    file.seek(0)
    if not (found := encoding_of(file.read(HEAD))):
        return None
    file.seek(len(found[0]))
    return io.TextIOWrapper(file, found[1], "replace")


def numbered(number: int, line: str) -> str:
    return f"{number}\t{line}"


def take(lines: Iterable[str], limit: int) -> tuple[list[str], bool]:
    """As many lines as one result holds, and whether there were more."""
    taken: list[str] = []
    room = MAX_RESULT
    for line in lines:
        room -= len(line) + 1
        if len(taken) == limit or room < 0:
            return taken, True
        taken.append(line)
    return taken, False
