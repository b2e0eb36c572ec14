"""Reading a file as text or media, a page at a time, in memory that does not grow with the file.

Text is UTF-8, or UTF-16 behind its byte order mark.
"""

import codecs
import io
import os
import re
from collections.abc import Iterable, Iterator
from typing import BinaryIO, TextIO

from ferrule.core.errors import ToolError
from ferrule.core.file_formats import page_count
from ferrule.core.messages import Media
from ferrule.core.text import count
from ferrule.workspace.files.root import escaped

MAX_RESULT = 25_000  # characters, which leaves room for a notice under the loop's own limit
HEAD = 8192
BYTE_ORDER_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
MAX_LINE = 2000
MAX_IMAGE = 3_750_000  # 5 MB once it is base64, which is the most that Anthropic's API takes
MAX_PDF, MAX_PAGES = 10_000_000, 100  # it goes out again with every request
_BLOCK = 1 << 20
_IMAGES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a(?=.*\x00)",
    "image/webp": rb"RIFF....WEBP",
}


def encoding_of(head: bytes) -> tuple[bytes, str] | None:
    """A file's byte order mark and encoding, or None if it is binary."""
    mark = next((mark for mark in BYTE_ORDER_MARKS if head.startswith(mark)), b"")
    encoding = BYTE_ORDER_MARKS.get(mark, "utf-8")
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


def take_lines(lines: Iterable[str], limit: int) -> tuple[list[str], bool]:
    """As many lines as one result holds, and whether there were more."""
    taken: list[str] = []
    room = MAX_RESULT
    for line in lines:
        room -= len(line) + 1
        if len(taken) == limit or room < 0:
            return taken, True
        taken.append(line)
    return taken, False


def read(file: BinaryIO, name: str, offset: int, limit: int) -> str | Media:
    size = os.fstat(file.fileno()).st_size
    file.seek(0)
    head = file.read(1024)
    for media_type, magic in _IMAGES.items():
        if re.match(magic, head, re.DOTALL):
            if size > MAX_IMAGE:
                raise ToolError(
                    f"{escaped(name)} is {size:,} bytes; an image may be {MAX_IMAGE:,}. Read a smaller copy."
                )
            return Media(head + file.read(MAX_IMAGE), media_type, escaped(name))
    if head.startswith(b"%PDF-"):
        return _pdf(file, escaped(name), size)
    if not (stream := as_text(file)):
        return f"{escaped(name)} is a binary file of {size:,} bytes, not text. A command may be able to inspect it."
    return _page(stream, escaped(name), max(offset, 1), limit)


def _pdf(file: BinaryIO, name: str, size: int) -> Media:
    advice = "Take its text or some of its pages with a command, such as pdftotext."
    if size > MAX_PDF:
        raise ToolError(f"{name} is {size:,} bytes; a PDF may be {MAX_PDF:,}. {advice}")
    file.seek(0)
    pdf = Media(file.read(MAX_PDF), "application/pdf", name)
    if (pages := page_count(pdf.data)) > MAX_PAGES:
        raise ToolError(f"{name} has {pages:,} pages; a PDF may have {MAX_PAGES}. {advice}")
    return pdf


def _page(stream: TextIO, name: str, offset: int, limit: int) -> str:
    skipped = skip_lines(stream, offset - 1)
    width = MAX_RESULT - 200 if limit == 1 else MAX_LINE
    lines, more = take_lines(
        (numbered(number, line) for number, line in enumerate(cut_lines(stream, width), offset)), limit
    )
    if not lines and not skipped:
        return f"{name} is empty."
    if not lines:
        raise ToolError(f"{name} has only {count(skipped, 'line')}. Give an offset from 1 to {skipped}.")
    if more:
        last = offset + len(lines) - 1
        lines.append(f"[Lines {offset} to {last}. There are more: go on with offset={last + 1}.]")
    return "\n".join(lines)


def skip_lines(stream: TextIO, lines: int) -> int:
    """Pass over that many lines, and return how many of them there were."""
    passed, last = 0, "\n"
    # A line has at least one character, so a block this short cannot reach past the last line to skip.
    while passed < lines and (block := stream.read(min(_BLOCK, lines - passed - 1)) + stream.readline(_BLOCK)):
        passed += block.count("\n")
        last = block[-1]
    return passed if last == "\n" else passed + 1


def cut_lines(stream: TextIO, width: int) -> Iterator[str]:
    while line := stream.readline(width + 1):
        if len(line) <= width or line.endswith("\n"):
            yield line.removesuffix("\n")
            continue
        length, rest = len(line), line
        while not rest.endswith("\n") and (rest := stream.readline(_BLOCK)):
            length += len(rest.removesuffix("\n"))
        yield f"{line[:width]}… [line cut: it has {length:,} characters; search_files shows any part of it]"
