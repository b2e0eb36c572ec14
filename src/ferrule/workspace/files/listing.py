"""Walking the workspace: to list it, and to find the file that a wrong path was meant to be."""

import os
import stat
from collections import deque
from collections.abc import Callable, Iterator
from difflib import get_close_matches
from itertools import islice
from operator import attrgetter
from unicodedata import normalize

from wcmatch import glob

from ferrule.core.errors import ToolError
from ferrule.workspace.files.gitignore import GLOB, GitIgnore, any_of, match_glob
from ferrule.workspace.files.read import take_lines
from ferrule.workspace.files.root import Root, as_typed, escaped, is_git

MAX_ENTRIES = 500
_MAX_CANDIDATES = 20_000


def walk(
    root: Root, ignore: GitIgnore, start: str = "", skipped: set[str] | None = None
) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Every entry under `start` that is not ignored, shallowest first. Links are not followed.

    Whoever starts in an ignored folder wants to see what is in it, so no rule applies there. What a rule leaves
    out, and any folder that cannot be read, is added to `skipped`.
    """
    skipped = set() if skipped is None else skipped
    use_ignore = not ignore.covers(start, True)
    queue, private = deque([start]), set(root.private)
    while queue:
        folder = queue.popleft()
        try:
            with root.folder(folder) as descriptor:
                for entry in sorted(os.scandir(descriptor), key=attrgetter("name")):
                    name = f"{folder}/{entry.name}" if folder else entry.name
                    is_folder = entry.is_dir(follow_symlinks=False)
                    if is_git(entry.name) or root.prefix + name in private:
                        continue
                    if use_ignore and ignore.matches(name, is_folder):
                        skipped.add(name)
                        continue
                    yield name, entry
                    if is_folder:
                        queue.append(name)
        except OSError:
            skipped.add(folder)


def list_files(root: Root, path: str, pattern: str) -> str:
    start = root.locate(path)
    if not is_folder(root, start):
        return f"{escaped(start)} is a file, not a folder. Read it with read_file."
    wanted = glob_filter(root, start, pattern)
    ignored: set[str] = set()
    names = (
        _label(root, name) + ("/" if entry.is_dir(follow_symlinks=False) else "")
        for name, entry in walk(root, GitIgnore(root), start, ignored)
        if wanted(name)
    )
    lines, more = take_lines(names, MAX_ENTRIES)
    lines.sort()
    if more:
        lines.append(f"[These are the {len(lines)} nearest the top. For the rest, give a deeper path or a pattern.]")
    elif not lines:
        advice = "Try a wider pattern, such as *name*."
        lines.append(f"Nothing in {escaped(start)} matches {pattern}. {advice}" if pattern else "No files to list.")
    if ignored and not more:
        some = ", ".join(escaped(name)[:100] for name in sorted(ignored, key=lambda name: (name.count("/"), name))[:5])
        if len(ignored) > 5:
            some += ", …"
        lines.append(f"[Left out, as ignored or unreadable: {some}]")
    return "\n".join(lines)


def _label(root: Root, name: str) -> str:
    """Of two names that look the same, the one that a model would not type is spelt out."""
    usual = normalize("NFC", name)
    if usual != name:
        own, twin = root.status(name), root.status(usual)
        if own and twin and not os.path.samestat(own, twin):
            return ascii(name)
    return escaped(name)


def glob_filter(root: Root, start: str, pattern: str) -> Callable[[str], object]:
    """A glob with no slash matches a name at any depth. Any other may begin at `start` or at the root."""
    pattern = pattern.removeprefix(root.prefix) or "*"
    flags = GLOB | glob.BRACE | glob.MATCHBASE
    if pattern.islower():
        flags |= glob.IGNORECASE
    try:
        sources = glob.translate(as_typed(pattern).removeprefix("./").strip("/"), flags=flags, limit=100)[0]
    except Exception as error:  # the class for too many braces is private to wcmatch
        raise ToolError(f"The pattern cannot be used: {error}. Give a simpler one, such as *.py.") from None
    compiled = any_of(sources)

    def matches(name: str) -> object:
        names = (name.removeprefix(f"{start}/"), name) if start else (name,)
        return any(match_glob(compiled, as_typed(each)) for each in names)

    return matches


def is_folder(root: Root, name: str) -> bool:
    """Raises unless it is a folder or a file that can be read."""
    if not (status := root.status(name)):
        raise missing(root, name)
    with root.folder(name) if stat.S_ISDIR(status.st_mode) else root.open(name):
        return stat.S_ISDIR(status.st_mode)


def missing(root: Root, name: str) -> ToolError:
    similar = ", ".join(map(escaped, _similar(root, name)))
    advice = f"Similar names: {similar}. " if similar else ""
    return ToolError(f"There is no such file or folder: {escaped(name)}. {advice}Use list_files to see what exists.")


def _similar(root: Root, name: str) -> list[str]:
    """Entries whose name, less its suffix, is like this one's or holds it."""
    by_stem: dict[str, list[str]] = {}
    for other, entry in islice(walk(root, GitIgnore(root)), _MAX_CANDIDATES):
        by_stem.setdefault(_stem(entry.name), []).append(other)
    stem = _stem(os.path.basename(name))
    stems = get_close_matches(stem, by_stem, 5, 0.7) + [other for other in by_stem if len(stem) > 2 and stem in other]
    found = (get_close_matches(name, by_stem[each][:200], 5, 0) for each in dict.fromkeys(stems))
    return list(islice((other for group in found for other in group), 5))


def _stem(base: str) -> str:
    return os.path.splitext(base)[0].lower()
