"""Keeping the lines of hidden secrets files out of a command's output.

A sandbox covers such a file, but not its copy in git's history, nor one that the user saves while the command runs.
"""

import os
from collections.abc import Iterable
from contextlib import suppress

from ferrule.workspace.files.read import as_text
from ferrule.workspace.files.system import open_file

_REMOVED = "[a line of a secrets file]"
_SHORTEST = 8  # a shorter line, such as a brace, would be found everywhere
_MAX_CHARACTERS = 1 << 16  # of each file


def lines_of(paths: Iterable[str]) -> set[str]:
    """A line that a file shares with its template is no secret."""
    return {line for path in paths for line in _lines(path) - _lines(f"{path}.example") if len(line) >= _SHORTEST}


def _lines(path: str) -> set[str]:
    if os.path.isfile(path):
        with suppress(OSError), open_file(path) as file:
            if stream := as_text(file):
                return {line.strip() for line in stream.read(_MAX_CHARACTERS).split("\n")}
    return set()


def without(lines: set[str], output: str) -> str:
    """A line is known by the end of an output line, since git and grep put their own marks in front."""
    if not lines:
        return output
    by_ending: dict[str, list[str]] = {}
    for line in sorted(lines, key=len, reverse=True):
        by_ending.setdefault(line[-_SHORTEST:], []).append(line)
    rows = output.split("\n")
    for index, row in enumerate(map(str.rstrip, rows)):
        for line in by_ending.get(row[-_SHORTEST:], ()):
            if row.endswith(line):
                rows[index] = row.removesuffix(line) + _REMOVED
                break
    return "\n".join(rows)
