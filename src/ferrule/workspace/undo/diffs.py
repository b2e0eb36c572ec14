"""Showing a person how a file changed."""

import re
import sqlite3
import stat
from difflib import unified_diff
from io import BytesIO

from ferrule.workspace.files.read import as_text
from ferrule.workspace.files.root import escaped
from ferrule.workspace.undo.versions import FileVersion, chunks, digests

_MAX_CHUNKS = 2
_MAX_LINES = 5000  # between the first change and the last; difflib's time can grow with the square of it
_CONTEXT = 3


def of_ignored_folder(name: str) -> str:
    return f"--- a/{escaped(name)}/\n+++ b/{escaped(name)}/\n(an ignored folder, which undo cannot put back)\n"


def diff(
    database: sqlite3.Connection, name: str, old: FileVersion | None, new: FileVersion | None, why_hidden: str
) -> str:
    name = escaped(name)
    header = f"--- {f'a/{name}' if old else '/dev/null'}\n+++ {f'b/{name}' if new else '/dev/null'}\n"
    if old and new and old.mode != new.mode:
        header = f"old mode {old.mode:06o}\nnew mode {new.mode:06o}\n{header}"
    if old and new and (old.content, old.stamp) == (new.content, new.stamp):
        return header
    if why_hidden:
        return f"{header}({why_hidden}, not shown)\n"
    before, after = _lines(database, old), _lines(database, new)
    if before is None or after is None:
        return f"{header}(a binary or large file, not shown)\n"
    if old and new and before == after:
        return f"{header}(only the encoding or the line endings changed)\n"
    return header + _hunks(before, after)


def _lines(database: sqlite3.Connection, version: FileVersion | None) -> list[str] | None:
    if not version:
        return []
    if version.stamp or len(list(digests(version.content))) > _MAX_CHUNKS:
        return None
    stream = as_text(BytesIO(b"".join(chunks(database, version))))
    if stream and stat.S_ISLNK(version.mode):
        return [f"(a link to {stream.read()!r})\n"]
    return stream.readlines() if stream else None


def _hunks(before: list[str], after: list[str]) -> str:
    """Compare only what lies between the lines that the two start and end with."""
    start = max(_shared(before, after) - _CONTEXT, 0)
    before, after = before[start:], after[start:]
    end = max(_shared(before[: _CONTEXT - 1 : -1], after[: _CONTEXT - 1 : -1]) - _CONTEXT, 0)
    before, after = before[: len(before) - end], after[: len(after) - end]
    if min(len(before), len(after)) > _MAX_LINES:
        return f"({len(before):,} lines became {len(after):,}: too many to compare)\n"
    lines = list(unified_diff(before, after, n=_CONTEXT))[2:]
    return "".join(_shifted(line, start) if line.startswith("@@") else _ended(line) for line in lines)


def _shared(one: list[str], other: list[str]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((index for index, (left, right) in pairs if left != right), min(len(one), len(other)))


def _shifted(header: str, lines: int) -> str:
    return re.sub(r"(?<=[-+])\d+", lambda found: str(int(found[0]) + lines), header)


def _ended(line: str) -> str:
    return line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
