"""Searching the text of files.

Ripgrep, or without it a quick look at each file, only narrows down where to search. The lines come from one scan
here, so they read the same either way.
"""

import math
import os
import subprocess
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import groupby, islice, pairwise
from time import monotonic
from typing import TextIO

import regex

from ferrule.core.errors import ToolError
from ferrule.workspace.files.gitignore import GitIgnore
from ferrule.workspace.files.listing import glob_filter, is_folder, walk
from ferrule.workspace.files.read import BYTE_ORDER_MARKS, as_text, cut_lines, skip_lines, take_lines
from ferrule.workspace.files.root import Root, escaped
from ferrule.workspace.files.system import run_program

MAX_MATCHES = 100
SECONDS = 60.0
_MARGIN = 100  # characters on each side of a match in a long line
_BLOCK = 1 << 20
_SMALL = 1 << 16
_MAX_REPEATS = 100_000
_RIPGREP = (
    *("--no-config", "--files-with-matches", "--null", "--hidden", "--crlf", "--encoding=utf-8", "--glob=!.git"),
    *("--no-ignore-dot", "--no-ignore-global", "--no-messages", "--no-ignore-messages"),
)


def search(root: Root, ripgrep: str | None, pattern: str, path: str, glob: str, context: int) -> str:
    compiled, start = _compile(pattern), root.locate(path)
    deadline = monotonic() + SECONDS
    try:
        if is_folder(root, start):
            names = _candidates(root, ripgrep, compiled, start, deadline)
            names = filter(_wanted(root, start, glob), names) if glob else names
        elif root.is_secret(start, path):
            raise ToolError(f"{escaped(path)} is a secrets file, which is never searched. read_file asks the user.")
        else:
            names = [start]
        found = (line for name in names for line in _search_file(root, name, compiled, context, deadline))
        lines, more = take_lines(found, MAX_MATCHES)
    except (TimeoutError, subprocess.TimeoutExpired):
        raise ToolError(f"The search took over {SECONDS:g} seconds. Simplify the pattern or narrow the path.") from None
    if more:
        lines.append(f"[Stopped after {len(lines)} matching lines. For the rest, narrow the pattern or the path.]")
    where = f"{escaped(start)}, among files like {escaped(glob)}" if glob else escaped(start)
    return "\n".join(lines).removeprefix("--\n") or (
        f"No matches in {where}. Ignored, binary and secrets files were not searched. "
        "Try a shorter pattern, or start it with (?i) to ignore case."
    )


def _wanted(root: Root, start: str, glob: str) -> Callable[[str], object]:
    matches = glob_filter(root, start, glob.removeprefix("!"))
    return (lambda name: not matches(name)) if glob.startswith("!") else matches


def _compile(pattern: str) -> regex.Pattern[str]:
    # A brace that is no repeat count is meant as text. Ripgrep would refuse it, and `regex` reads {e} as "fuzzy".
    plain = regex.sub(r"\\[pPN]\{|\\.|(\{)(?!\d+,?\d*\})", lambda found: r"\{" if found[1] else found[0], pattern)
    plain = regex.sub(r"\\([<>])|\\.", lambda found: found[1] or found[0], plain)  # a newer ripgrep's word edges
    try:
        # Compiling writes repeats out in full.
        nested = math.prod(max(int(times), 1) for times in regex.findall(r"\)\{(\d+)", plain))
        if nested * max(map(int, regex.findall(r"[^)]\{(\d+)", plain)), default=1) > _MAX_REPEATS:
            raise ValueError("its repeat counts are too large")
        if "\n" in pattern or regex.search(r"(?<!\\|\[\^[^]]*)\\n", pattern):
            raise ToolError("A pattern matches within one line. Search for a single line of the text.")
        return regex.compile(plain, regex.MULTILINE)
    except (regex.error, ValueError, RecursionError) as error:
        raise ToolError(
            f"The pattern is not a valid regular expression: {error}. To match ( [ * + ? as text, put \\ before it."
        ) from None


def _candidates(
    root: Root, ripgrep: str | None, pattern: regex.Pattern[str], start: str, deadline: float
) -> Iterable[str]:
    ignore = GitIgnore(root)
    use_ignore = not ignore.covers(start, True)
    found = _ask_ripgrep(ripgrep, pattern.pattern, root.prefix + start, ignore, use_ignore) if ripgrep else None
    if found is None:
        files = (name for name, entry in walk(root, ignore, start) if entry.is_file(follow_symlinks=False))
        return _prefilter(root, files, pattern, deadline)
    found.sort(key=lambda path: (path.count("/"), path.split("/")))  # the order of a walk
    names = (path[len(root.prefix) :] for path in found)
    return (name for name in names if not (use_ignore and ignore.covers(name, False)))


def _prefilter(root: Root, names: Iterable[str], pattern: regex.Pattern[str], deadline: float) -> Iterator[str]:
    """The files that may match. Most are small and do not, and a full scan costs more."""
    for folder, group in groupby(names, lambda name: name.rpartition("/")[0]):
        try:
            with root.folder(folder) as descriptor:
                for name in group:
                    data = _head(root, descriptor, name)
                    text = data.decode(errors="replace").replace("\r\n", "\n").removesuffix("\n")
                    doubtful = len(data) == _SMALL or data.startswith(tuple(BYTE_ORDER_MARKS)) or "\r" in text
                    if doubtful or pattern.search(text, concurrent=True, timeout=_seconds_left(deadline)):
                        yield name
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            continue


def _head(root: Root, folder: int, name: str) -> bytes:
    with suppress(OSError):
        file = root.open_in(folder, name)
        try:
            return os.read(file, _SMALL)
        finally:
            os.close(file)
    return b""


def _seconds_left(deadline: float) -> float:
    if (seconds := deadline - monotonic()) <= 0:
        raise TimeoutError
    return seconds


def _ask_ripgrep(ripgrep: str, pattern: str, folder: str, ignore: GitIgnore, use_ignore: bool) -> list[str] | None:
    """The files that match, or None if ripgrep cannot tell: it has no look-around, for one."""
    rules = () if ignore.in_repository else ("--no-require-git", "--no-ignore-parent")
    command = [ripgrep, *_RIPGREP, *(rules if use_ignore else ["--no-ignore"]), f"--regexp={pattern}", "--", folder]
    try:
        done = run_program(command, SECONDS)
    except (OSError, ValueError):
        return None
    if done.stderr or done.returncode not in (0, 1, 2):  # 2 with no message: some file could not be read
        return None
    return os.fsdecode(done.stdout).split("\0")[:-1]


def _search_file(root: Root, name: str, pattern: regex.Pattern[str], context: int, deadline: float) -> Iterator[str]:
    """Each match, with the lines around it that no other has shown."""
    if root.is_secret(name) or root.is_private(root.prefix + name):
        return
    try:
        file = root.open(name)
    except OSError:
        return
    with file:
        if not (stream := as_text(file)):
            return
        if not context:
            yield from (f"{escaped(name)}:{number}: {excerpt}" for number, excerpt in _scan(stream, pattern, deadline))
            return
        matches = dict(islice(_scan(stream, pattern, deadline), MAX_MATCHES + 1))
        stream.seek(0)
        yield from _with_context(stream, escaped(name), matches, context)


def _with_context(stream: TextIO, name: str, matches: dict[int, str], context: int) -> Iterator[str]:
    """As grep shows them: a dash for a line that does not match, and -- before each group."""
    shown = 0
    for number, following in pairwise([*matches, math.inf]):
        first, last = max(int(number) - context, shown + 1), int(min(number + context, following - 1))
        rows = ["--"] if first > shown + 1 or not shown else []
        skip_lines(stream, first - shown - 1)
        for each, line in zip(range(first, last + 1), cut_lines(stream, 3 * _MARGIN), strict=False):
            text = line.removeprefix("\ufeff") if each == 1 else line
            rows.append(f"{name}:{each}: {matches[each]}" if each == number else f"{name}-{each}- {text}")
        shown = last
        yield "\n".join(rows)


def _scan(stream: TextIO, pattern: regex.Pattern[str], deadline: float) -> Iterator[tuple[int, str]]:
    """Search a block at a time, which is quicker than a line at a time."""

    def find(start: int, end: int) -> regex.Match[str] | None:
        return pattern.search(block, start, end, concurrent=True, timeout=_seconds_left(deadline))

    number, reported, carried = 1, 0, ""
    while fresh := stream.read(_BLOCK) + stream.readline(4 * _BLOCK):
        block, position, counted = carried + fresh, 0, 0
        size = len(block.removesuffix("\n"))
        while position <= size and (found := find(position, size)):
            start = block.rfind("\n", 0, found.start()) + 1
            end = size if (newline := block.find("\n", start)) < 0 else newline
            number += block.count("\n", counted, start)
            position, counted = end + 1, start
            if found.end() > end:  # it ran on into the next line
                found = find(start, end)
            if found and number > reported:
                reported = number
                yield number, _excerpt(block, start, end, found.start())
        number += block.count("\n", counted)
        carried = block[-10 * _MARGIN :].rpartition("\n")[2]  # a line too long for a block may split a match


def _excerpt(block: str, start: int, end: int, match: int) -> str:
    if end - start <= 3 * _MARGIN:
        return block[start:end]
    left, right = max(start, match - _MARGIN), min(end, match + 2 * _MARGIN)
    before = "…" if left > start else ""
    after = "…" if right < end else ""
    return before + block[left:right] + after
