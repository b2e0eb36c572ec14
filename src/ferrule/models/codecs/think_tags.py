"""Reasoning that a server has left in the answer's text, between <think> tags."""

from ferrule.core.events import Reset, TextDelta, ThinkingDelta
from ferrule.models.codecs.reader import Emit

OPEN, CLOSE = "<think>", "</think>"


class ThinkTags:
    """Parts a message's text, as it streams, into reasoning and answer."""

    def __init__(self, emit: Emit) -> None:
        self.thinking: list[str] = []
        self.text: list[str] = []
        self._emit = emit
        self._held = ""  # what may be the start of a tag
        self._tagged = False
        self.add = self._at_start

    def finish(self, *, template_may_open: bool) -> None:
        """Where the chat template writes the opening tag, the reasoning shows only by its closing one."""
        if self.add == self._in_thinking:
            self._think(self._held)
        elif self._held:
            self._in_answer(self._held)
        self._held = ""
        if self._tagged or not template_may_open:
            return
        before, tag, after = "".join(self.text).partition(CLOSE)
        if tag and not _quotes_tag(before):
            self._emit(Reset("The text so far was the model's reasoning."))
            self.text = []
            self._think(before)
            self._after_thinking(after)

    def _at_start(self, piece: str) -> None:
        start = self._held + piece
        stripped = start.lstrip()
        if stripped.startswith(OPEN):
            self._held, self._tagged, self.add = "", True, self._in_thinking
            self.add(stripped.removeprefix(OPEN))
        elif OPEN.startswith(stripped) and len(start) < 100:
            self._held = start
        else:
            self._held, self.add = "", self._in_answer
            self.add(start)

    def _in_thinking(self, piece: str) -> None:
        thought, tag, rest = (self._held + piece).partition(CLOSE)
        if tag:
            self._held, self.add = "", self._after_thinking
            self._think(thought)
            self.add(rest)
            return
        start = thought.rfind("<")
        if start < 0 or not CLOSE.startswith(thought[start:]):
            start = len(thought)
        self._held = thought[start:]
        self._think(thought[:start])

    def _after_thinking(self, piece: str) -> None:
        if piece := piece.lstrip():
            self.add = self._in_answer
            self.add(piece)

    def _in_answer(self, piece: str) -> None:
        self.text.append(piece)
        self._emit(TextDelta(piece))

    def _think(self, piece: str) -> None:
        if piece := piece if self.thinking else piece.lstrip():
            self.thinking.append(piece)
            self._emit(ThinkingDelta(piece))


def _quotes_tag(before: str) -> bool:
    """Whether a closing tag that follows this text is part of an answer: in a sentence, in code or in JSON."""
    in_json = before.lstrip().startswith(("{", '["', "[{"))
    return OPEN in before or before.endswith((" ", '"', "'", "(")) or before.count("`") % 2 == 1 or in_json
