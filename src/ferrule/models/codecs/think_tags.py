"""Reasoning that a server has left in the answer's text, between <think> tags."""

from typing import Literal

from msgspec import Struct

from ferrule.core.events import Reset, TextDelta, ThinkingDelta
from ferrule.models.codecs.reader import Emit

OPEN, CLOSE = "<think>", "</think>"


class ThinkTags(Struct):
    """Parts a message's text, as it streams, into reasoning and answer."""

    emit: Emit
    thinking: list[str] = []
    text: list[str] = []
    _held: str = ""  # what may be the start of a tag
    _tagged: bool = False
    _place: Literal["start", "thinking", "after thinking", "answer"] = "start"

    def add(self, piece: str) -> None:
        if self._place == "answer":
            self.text.append(piece)
            self.emit(TextDelta(piece))
        elif self._place == "thinking":
            self._in_thinking(piece)
        elif self._place == "start":
            self._at_start(piece)
        elif piece := piece.lstrip():
            self._answer(piece)

    def finish(self, *, template_may_open: bool) -> None:
        """Where the chat template writes the opening tag, the reasoning shows only by its closing one."""
        if self._place == "thinking":
            self._think(self._held)
        elif self._held:
            self._answer(self._held)
        self._held = ""
        if self._tagged or not (template_may_open and self.text):
            return
        before, tag, after = "".join(self.text).partition(CLOSE)
        if tag and not _quotes_tag(before):
            self.emit(Reset("The text so far was the model's reasoning."))
            self.text = []
            self._think(before)
            self._place = "after thinking"
            self.add(after)

    def _at_start(self, piece: str) -> None:
        start = self._held + piece
        stripped = start.lstrip()
        if stripped.startswith(OPEN):
            self._held, self._tagged, self._place = "", True, "thinking"
            self.add(stripped.removeprefix(OPEN))
        elif OPEN.startswith(stripped) and len(start) < 100:
            self._held = start
        else:
            self._held = ""
            self._answer(start)

    def _in_thinking(self, piece: str) -> None:
        thought, tag, rest = (self._held + piece).partition(CLOSE)
        if tag:
            self._held, self._place = "", "after thinking"
            self._think(thought)
            self.add(rest)
            return
        start = thought.rfind("<")
        if start < 0 or not CLOSE.startswith(thought[start:]):
            start = len(thought)
        self._held = thought[start:]
        self._think(thought[:start])

    def _answer(self, piece: str) -> None:
        self._place = "answer"
        self.add(piece)

    def _think(self, piece: str) -> None:
        if piece := piece if self.thinking else piece.lstrip():
            self.thinking.append(piece)
            self.emit(ThinkingDelta(piece))


def _quotes_tag(before: str) -> bool:
    """Whether a closing tag that follows this text is part of an answer: in a sentence, in code or in JSON."""
    in_json = before.lstrip().startswith(("{", '["', "[{"))
    return OPEN in before or before.endswith((" ", '"', "'", "(")) or before.count("`") % 2 == 1 or in_json
