"""The rules of .gitignore files. Git itself is never run: its configuration can name programs."""

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

import regex
from wcmatch import fnmatch, glob

from ferrule.core.errors import ToolError
from ferrule.workspace.files.read import as_text
from ferrule.workspace.files.root import Root

GLOB = glob.GLOBSTAR | glob.DOTGLOB | glob.FORCEUNIX
_MAX_RULES = 1 << 20  # characters


def any_of(sources: Iterable[str]) -> regex.Pattern[str]:
    """Translated globs as one pattern. With none, it matches nothing."""
    return regex.compile("|".join(sources) or "(?!)")


def match_glob(pattern: regex.Pattern[str], name: str) -> object:
    """A glob with many stars could take for ever on a long name."""
    try:
        return pattern.match(name, concurrent=False, timeout=1)
    except TimeoutError:
        raise ToolError("The pattern, or a .gitignore rule, takes too long to match. Give it fewer stars.") from None


class _IgnoreRule:
    def __init__(self, line: str) -> None:
        self.ignores = not line.startswith("!")
        self.folders_only = line.endswith("/")
        pattern = line.removeprefix("!").removesuffix("/")
        self.anchored = "/" in pattern
        if self.anchored:
            self.sources = glob.translate(pattern.removeprefix("/"), flags=GLOB)[0]
        else:
            self.sources = fnmatch.translate(pattern, flags=fnmatch.DOTMATCH | fnmatch.FORCEUNIX)[0]
        self.pattern = any_of(self.sources)


class _IgnoreFile:
    """One file's rules. Most paths match none, which two joined patterns tell quickly."""

    def __init__(self, text: str) -> None:
        lines = (regex.sub(r"(?<!\\) +$", "", line) for line in text.split("\n"))
        self.rules = [_IgnoreRule(line) for line in lines if line and not line.startswith("#")]
        self._paths = any_of(source for rule in self.rules if rule.anchored for source in rule.sources)
        self._bases = any_of(source for rule in self.rules if not rule.anchored for source in rule.sources)

    def ignores(self, path: str, base: str, is_folder: bool) -> bool | None:
        if match_glob(self._bases, base) or match_glob(self._paths, path):
            for rule in reversed(self.rules):
                if (is_folder or not rule.folders_only) and match_glob(rule.pattern, path if rule.anchored else base):
                    return rule.ignores
        return None


_compiled = lru_cache(256)(_IgnoreFile)
_Chain = tuple[tuple[int, _IgnoreFile], ...]  # innermost first, each with the length of its folder's path


class GitIgnore:
    """The rules as they stand now. Each file is read once, so make a new one for each walk."""

    def __init__(self, root: Root) -> None:
        self._root = root
        self._chains: dict[str, _Chain] = {}
        self._outer: _Chain = ()
        self.in_repository = self._read_repository()

    def matches(self, name: str, is_folder: bool) -> bool:
        """Whether a rule ignores this very entry."""
        folder, _, base = name.rpartition("/")
        match = _matches_remembered if is_folder else _matches
        return match(self._chain(folder), self._root.prefix + name, base, is_folder)

    def covers(self, name: str, is_folder: bool) -> bool:
        """Whether a rule ignores this entry or a folder above it."""
        return bool(name) and (self.covers(name.rpartition("/")[0], True) or self.matches(name, is_folder))

    def _chain(self, folder: str) -> _Chain:
        if (chain := self._chains.get(folder)) is None:
            chain = self._chain(folder.rpartition("/")[0]) if folder else self._outer
            prefix = folder and folder + "/"
            if os.access(f"{self._root.prefix}{prefix}.gitignore", os.F_OK):  # most have none, and this is quicker
                with suppress(OSError), self._root.open(prefix + ".gitignore") as file:
                    chain = _link(self._root.prefix + prefix, file) + chain
            self._chains[folder] = chain
        return chain

    def _read_repository(self) -> bool:
        """Take the rules of the repository that holds the root, unless they ignore the root itself."""
        root = Path(self._root.path)
        top = next((folder for folder in (root, *root.parents) if os.path.exists(folder / ".git")), None)
        if top is None:
            return False
        chain, folder = _read(top, ".git/info/exclude"), top
        for part in root.relative_to(top).parts:
            chain = _read(folder, ".gitignore") + chain
            folder /= part
            if _matches(chain, str(folder), part, True):
                return False
        self._outer = chain
        return True


def _matches(chain: _Chain, path: str, base: str, is_folder: bool) -> bool:
    for start, rules in chain:
        if (ignored := rules.ignores(path[start:], base, is_folder)) is not None:
            return ignored
    return False


_matches_remembered = lru_cache(1 << 14)(_matches)  # every command asks about every folder


def _read(folder: Path, name: str) -> _Chain:
    with suppress(OSError):
        if (folder / name).is_file():
            with open(folder / name, "rb") as file:
                return _link(os.path.join(folder, ""), file)
    return ()


def _link(prefix: str, file: BinaryIO) -> _Chain:
    stream = as_text(file)
    rules = _compiled(stream.read(_MAX_RULES) if stream else "")
    return ((len(prefix), rules),) if rules.rules else ()
