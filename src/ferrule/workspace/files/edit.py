"""Working out a file's new bytes. Nothing here touches the disk.

The model sees text with "\\n" and no byte order mark, so that is what it matches and writes. The file keeps its
own encoding and line endings, and every byte outside the match.
"""

import re
from bisect import bisect_left
from difflib import SequenceMatcher, get_close_matches
from heapq import nlargest
from itertools import chain, islice, repeat

from ferrule.core.errors import ToolError
from ferrule.core.text import clip, count
from ferrule.workspace.files.read import encoding_of, numbered

_ENDING = re.compile(r"\r\n|\r|\n")
_UNDECODABLE = re.compile("[\udc80-\udcff]")  # bytes that are not UTF-8, as surrogateescape holds them
_WORD = re.compile(r"\w+")
_MAX_REPLACEMENTS = 100_000
MAX_FILE = 50_000_000


class _TextFile:
    def __init__(self, data: bytes, mark: bytes, encoding: str) -> None:
        self._mark, self._encoding = mark, encoding
        self._errors = "surrogateescape" if encoding == "utf-8" else "surrogatepass"
        try:
            self.text = data[len(mark) :].decode(encoding, self._errors)
        except UnicodeDecodeError:
            raise ToolError("The file's UTF-16 is cut short, so it cannot be changed safely. Tell the user.") from None
        self._line_end, self._ending = -1, "\n"

    def ending_near(self, position: int) -> str:
        """Ask in rising order. The last answer is kept, since a minified file has many matches on one line."""
        if position > self._line_end:
            found = _ENDING.search(self.text, position)
            self._line_end = found.start() if found else len(self.text)
            if not found:
                found = _ENDING.search(self.text)
            if found:
                self._ending = found[0]
        return self._ending

    def encode(self, text: str, addition: str) -> bytes:
        """`addition` is the part of `text` that the model wrote."""
        if not addition.isascii() and _UNDECODABLE.search(self.text):  # there is no telling which encoding it is
            raise ToolError(
                "Nothing was changed: the file is not UTF-8, and text outside ASCII would damage it. Use "
                "edit_file on ASCII parts only, or convert the file with a command such as iconv."
            )
        return self._mark + text.encode(self._encoding, self._errors)


def overwrite(data: bytes, content: str) -> bytes:
    """The bytes for new content, in the manner of the `data` that it replaces."""
    if not (found := encoding_of(data)):
        return content.encode()
    file = _TextFile(data, *found)
    text = content.removeprefix("\ufeff") if found[0] else content
    return file.encode(text if "\r" in text else text.replace("\n", file.ending_near(0)), text)


def edit(data: bytes, old: str, new: str, replace_all: bool) -> tuple[bytes, str]:
    """The new bytes, and a report of what changed."""
    if not (found := encoding_of(data)):
        raise ToolError("The file is binary, and edit_file changes only text. Use a command.")
    if not old:
        raise ToolError("`old` is empty. Give the text to replace, or use write_file for a whole file.")
    if old == new:
        raise ToolError("`old` and `new` are the same, so nothing would change. Put the changed text in `new`.")
    file = _TextFile(data, *found)
    text = file.text
    exact = "\r" in old and old in text  # the model means these very line endings
    seen = text
    if not exact:
        seen, old = _with_newlines(text), _with_newlines(old)
    starts = _find(seen, old, replace_all)
    if len(data) + len(starts) * (len(new) - len(old)) > MAX_FILE:
        raise ToolError(f"Nothing was changed: the file would grow past {MAX_FILE:,} bytes. Use a command.")
    # Where `seen` has one character for the file's two, positions shift by one.
    shifts = [] if exact else [pair.start() - index for index, pair in enumerate(re.finditer("\r\n", text))]
    pieces, done = [], 0
    for at in starts:
        start, end = (position + bisect_left(shifts, position) for position in (at, at + len(old)))
        pieces += [text[done:start], new if exact else _with_endings(new, file, start, end)]
        done = end
    result = "".join([*pieces, text[done:]])
    report = _report(_with_newlines(result), _with_newlines(seen[: starts[0]]), new, len(starts))
    return file.encode(result, new), report


def _with_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _find(text: str, old: str, replace_all: bool) -> list[int]:
    starts: list[int] = []
    at = text.find(old)
    while at >= 0:
        starts.append(at)
        if len(starts) > _MAX_REPLACEMENTS:
            raise ToolError(f"Nothing was changed: `old` occurs over {_MAX_REPLACEMENTS:,} times. Give more text.")
        may_overlap = not replace_all and len(starts) == 1  # a second match that overlaps is ambiguous too
        at = text.find(old, at + (1 if may_overlap else len(old)))
    if not starts:
        raise ToolError(f"Nothing was changed: `old` was not found. {_nearest_passage(text, old)}")
    if len(starts) > 1 and not replace_all:
        lines = ", ".join(str(text.count("\n", 0, start) + 1) for start in starts[:10])
        if len(starts) > 10:
            lines += ", …"
        raise ToolError(
            f"Nothing was changed: `old` occurs {len(starts)} times (lines {lines}). "
            "Add the text around it until it is unique, or set replace_all."
        )
    return starts


def _with_endings(new: str, file: _TextFile, start: int, end: int) -> str:
    """Give `new` the endings of the lines that it replaces, one by one, since a file may mix them."""
    first, *rest = _ENDING.split(new)
    if not rest:
        return new
    replaced = _ENDING.findall(file.text, start, end)
    endings = chain(replaced, repeat(replaced[-1] if replaced else file.ending_near(end)))
    return first + "".join(ending + line for line, ending in zip(rest, endings, strict=False))


def _report(text: str, before: str, new: str, times: int) -> str:
    line = before.count("\n")
    lines = _excerpt(text, max(line - 2, 0), min(line, 2) + new.count("\n") + 3)
    return f"Replaced {count(times, 'occurrence')}. From line {max(line - 1, 1)} it now reads:\n{lines}"


def _nearest_passage(text: str, old: str) -> str:
    """Find the passage most like `old`, by way of the lines that are like its longest."""
    wanted = [line.strip()[:200] for line in old.split("\n")]
    anchor = max(wanted, key=len)
    lines = [line.strip()[:200] for line in text.split("\n")]
    close = get_close_matches(anchor, _shortlist(anchor, lines), 5, 0.3)
    starts = islice((max(index - wanted.index(anchor), 0) for index, line in enumerate(lines) if line in close), 50)

    def likeness(start: int) -> float:
        return sum(
            SequenceMatcher(None, *pair).ratio() for pair in zip(wanted, lines[start : start + 20], strict=False)
        )

    if (best := max(starts, key=likeness, default=None)) is None:
        return "Nothing in the file is like it. Read the file again, and copy the text without the line numbers."
    advice = "Copy it exactly, with its tabs and spaces and without the line numbers."
    if "\ufffd" in old:
        advice = "\ufffd stands for a byte that is not UTF-8 and cannot be matched: choose text beside it."
    return f"The nearest text is below. {advice}\n{_excerpt(text, best, len(wanted))}"


def _shortlist(anchor: str, lines: list[str]) -> list[str]:
    """Comparing every line in full is slow, so keep those that share words, and then runs of three characters."""
    words = set(_WORD.findall(anchor.lower()))
    runs = {anchor[index : index + 3].lower() for index in range(max(len(anchor) - 2, 1))}
    some = nlargest(2000, dict.fromkeys(lines), lambda line: len(words.intersection(_WORD.findall(line.lower()))))
    return nlargest(20, some, lambda line: (sum(map(line.lower().__contains__, runs)), -len(line)))


def _excerpt(text: str, start: int, size: int) -> str:
    end = start + min(size, 30)
    lines = text.removesuffix("\n").split("\n", end)[start:end]
    return "\n".join(
        numbered(at, _UNDECODABLE.sub("\ufffd", clip(line, 300))) for at, line in enumerate(lines, start + 1)
    )
