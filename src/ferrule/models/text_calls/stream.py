"""Keeping calls that are written as text from a stream's reader."""

import re

from ferrule.core.events import Event, Reset, TextDelta
from ferrule.core.protocols import Sink
from ferrule.models.text_calls import forms
from ferrule.models.text_calls.forms import Tools

_CALL_START = re.compile(
    rf"(?P<markup>{forms.MARKUP})|{forms.JSON_START}(?:{'|'.join(forms.JSON_KEYS)})[\"']"
    rf"|^[ \t]{{0,12}}{forms.NAME_START}",
    re.MULTILINE,
)
# An ending that the next piece could turn into the start of a call.
_UNSETTLED = re.compile(
    r"(?:<(?:\S[\s\S]{0,90})?"  # a tag, or gpt-oss's several
    r"""|[\[{][\s{]{0,42}["']?\w{0,16}"""  # JSON, up to its first key
    r"|(?:assistant)?(?:commentary|analysis)? [\w=]{1,12}"  # gpt-oss's words before a name
    r"|^[ \t]*Action:[^\n]{0,130}(?:\n[\w ]{0,13})?"
    r"|print\((?:[\w.-]{1,150}+)?"
    r"|\[?[A-Za-z_][\w.=:-]{0,150}+(?: |[\[<]\w{0,8})?)\Z",  # a name
    re.MULTILINE | re.ASCII,
)
_ONLY_A_FENCE = re.compile(r"\s*+(?:`{1,2}|(?:```|~~~)[^\n]{0,20}\s*+|~{1,2})?")
_TAIL = 320  # characters, more than any unsettled ending has


class CallFilter:
    """A sink that passes words on until a call may have begun, and holds the rest back.

    Only the whole message shows whether that was a call, so `finish` then sends what has turned out to be words.
    """

    def __init__(self, sink: Sink, tools: Tools, bare: bool) -> None:
        self._sink, self._tools, self._bare = sink, tools, bare
        self._start_again()

    def _start_again(self) -> None:
        self._sent: list[str] = []
        self._waiting = ""
        self._holding = False

    def emit(self, event: Event) -> None:
        if type(event) is not TextDelta:
            if type(event) is Reset:
                self._start_again()
            self._sink.emit(event)
        elif not self._holding:
            self._waiting += event.text
            self._pass_on()

    async def drain(self) -> None:
        await self._sink.drain()

    def finish(self, words: str) -> None:
        sent = "".join(self._sent)
        if not words.startswith(sent):
            self._sink.emit(Reset("Some of the text was part of a call."))
            sent = ""
        if len(words) > len(sent):
            self._sink.emit(TextDelta(words[len(sent) :]))

    def _pass_on(self) -> None:
        before = self._sent[-1][-1] if self._sent else ""  # so that the start of a line is known
        text, start = before + self._waiting, len(before)
        starts = (found for found in _CALL_START.finditer(text, start) if self._may_be_call(found))
        if call := next(starts, None):
            end, self._holding = call.start(), True
        else:
            unsettled = _UNSETTLED.search(text, max(start, len(text) - _TAIL))
            end = unsettled.start() if unsettled else len(text)
        words = text[start:end].rstrip()  # the space before a call goes with it
        if words and (self._sent or not _ONLY_A_FENCE.fullmatch(words)):
            self._sent.append(words)
            self._waiting = self._waiting[len(words) :]
            self._sink.emit(TextDelta(words))
        elif len(self._waiting) > 4 * _TAIL:  # only space, which must not be searched again for each piece
            self._holding = True

    def _may_be_call(self, found: re.Match[str]) -> bool:
        return bool(found["markup"]) or (self._bare and (not found["name"] or found["name"] in self._tools))
