"""Reading a JSON value while it is still being written."""

import json
import re
from enum import Enum
from typing import Any

from ferrule.core.json_repair import MAX_DEPTH, MAX_SIZE
from ferrule.core.reasoning import THINK_TAGS


class Nothing(Enum):
    NOTHING = "nothing"


NOTHING = Nothing.NOTHING  # `None` is a JSON value

_TOKEN = re.compile(r'\s+|\[/?THINK\]|["{}\[\],:]|(?P<word>[^\s"{}\[\],:][^\s"{}\[\],:<>]{0,400}>?)')
# Stops before the closing quote, and before an escape or a surrogate pair that is not yet whole.
_STRING_BODY = re.compile(r'(?:[^"\\]++|\\[^u]|\\u(?![dD][89a-fA-F])\w{4}|\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w)*+')
_LONGEST_ESCAPE = 12
_CLOSERS = {"{": "}", "[": "]"}
_GROWTH = 256  # a value is made anew once its text has grown by this part, so all together cost linear time
_decode = json.JSONDecoder(strict=False).decode


class PartialJson:
    """The first object or array in a stream of text, passing over any words and reasoning before it.

    A string shows as far as it has come. A number shows once it is whole, and a key once its value has begun.
    """

    def __init__(self, openers: str = "{[") -> None:
        self._openers = openers
        self._unread = ""
        self._restart()

    def _restart(self) -> None:
        self._pieces: list[str] = []
        self._size = 0
        self._closers = ""  # of the open containers, innermost first
        self._last_mark = ""
        self._in_string = False
        self._is_key = False
        self._stopped = False  # the value has ended, is not JSON, or is still to come after the model's reasoning
        self._showable = (0, "")  # how much of the text is valid JSON once closed, and what closes it
        self._shown = 0

    def feed(self, delta: str) -> Any:
        """Take the next piece of text. Returns the value so far, or `NOTHING` if there is no more of it to show."""
        self._scan(self._unread + delta)
        size, closers = self._showable
        if size == self._shown or (closers and size - self._shown < size // _GROWTH):
            return NOTHING
        self._shown = size
        self._pieces = ["".join(self._pieces)]
        try:
            return _decode(self._pieces[0][:size] + closers)
        except ValueError:
            self._stopped = True
            return NOTHING

    def _scan(self, text: str) -> None:
        position = 0
        while position < len(text):
            end = self._scan_string(text, position) if self._in_string else self._scan_token(text, position)
            if end is None:
                break
            position = end
            if self._size > MAX_SIZE or len(self._closers) > MAX_DEPTH:
                self._restart()
                self._stopped = True
        self._unread = text[position:]

    def _scan_string(self, text: str, start: int) -> int | None:
        """Returns where to go on, or `None` to wait for more text."""
        body = _STRING_BODY.match(text, start)
        assert body
        end = body.end()
        if text.startswith('"', end):
            end += 1
            self._in_string = False
        elif end == start:
            if len(text) - start < _LONGEST_ESCAPE:
                return None
            self._in_string, self._stopped = False, True
            return start
        self._add(text[start:end], showable=not self._is_key)
        return end

    def _scan_token(self, text: str, start: int) -> int | None:
        match = _TOKEN.match(text, start)
        assert match
        token = match[0]
        if match["word"] and match.end() == len(text):
            return None
        if token == "[" and not self._closers and _may_become_tag(text[start : start + 10]):
            return None
        if token in THINK_TAGS or token in THINK_TAGS.values():
            self._restart()
            self._stopped = token in THINK_TAGS
        elif not self._stopped and not token.isspace() and (self._closers or token in self._openers):
            self._take(token)
        return match.end()

    def _take(self, token: str) -> None:
        if token == '"':
            self._in_string = True
            self._is_key = self._closers[0] == "}" and self._last_mark != ":"
            self._add(token, showable=not self._is_key)
            return
        if token in _CLOSERS:
            self._closers = _CLOSERS[token] + self._closers
        elif token in ("}", "]"):
            self._closers = self._closers[1:]
            self._stopped = not self._closers
        self._last_mark = token
        self._add(token, showable=token not in (",", ":"))

    def _add(self, text: str, showable: bool) -> None:
        self._pieces.append(text)
        self._size += len(text)
        if showable:
            self._showable = (self._size, '"' + self._closers if self._in_string else self._closers)


def _may_become_tag(text: str) -> bool:
    return any(tag.startswith(text) for pair in THINK_TAGS.items() for tag in pair)
