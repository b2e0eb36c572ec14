"""What the user types while an agent works."""

import asyncio
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from prompt_toolkit.input import create_input
from prompt_toolkit.input.typeahead import get_typeahead
from prompt_toolkit.key_binding import KeyPress
from prompt_toolkit.keys import Keys

_ESCAPE_SECONDS = 0.1  # after which Esc is not the start of another key's code
_PAUSE_SECONDS = 2.0
_ENTER = (Keys.ControlM, Keys.ControlJ)


class Keyboard:
    """`draft` is the line so far. It outlasts the turn, so that the next prompt begins with it."""

    def __init__(self) -> None:
        self.draft = ""
        self.input = create_input()
        self._typed_at = 0.0

    @contextmanager
    def listening(self, on_line: Callable[[str], None], on_interrupt: Callable[[], None]) -> Iterator[None]:
        """Read keys on the running event loop."""
        loop = asyncio.get_running_loop()
        flush: asyncio.TimerHandle | None = None

        def handle(presses: list[KeyPress]) -> None:
            with_alt = False
            for press in presses:
                if press.key == Keys.ControlC or (press.key == Keys.Escape and press is presses[-1]):
                    on_interrupt()
                elif press.key in _ENTER and not with_alt:
                    line, self.draft = self.draft.strip(), ""
                    if line:
                        on_line(line)
                else:
                    self._edit(press, with_alt)
                with_alt = press.key == Keys.Escape

        def read() -> None:
            nonlocal flush
            if flush:
                flush.cancel()
            handle(self.input.read_keys())
            flush = loop.call_later(_ESCAPE_SECONDS, lambda: handle(self.input.flush_keys()))

        with self.input.raw_mode(), self.input.attach(read):
            handle(get_typeahead(self.input))  # what the prompt had read past its Enter
            try:
                yield
            finally:
                if flush:
                    flush.cancel()
                self.input.flush_keys()

    async def pause(self) -> None:
        """Wait while a line is being typed, so that its end is not taken for the answer to a question."""
        while self.draft and monotonic() - self._typed_at < _PAUSE_SECONDS:
            await asyncio.sleep(0.05)

    def _edit(self, press: KeyPress, with_alt: bool) -> None:
        self._typed_at = monotonic()
        is_character = not isinstance(press.key, Keys) and not with_alt
        if press.key in _ENTER:
            self.draft += "\n"
        elif press.key == Keys.ControlW or (press.key == Keys.Backspace and with_alt):
            self.draft = re.sub(r"(?<!\S)\S+\s*\Z", "", self.draft)
        elif press.key == Keys.Backspace:
            self.draft = self.draft[:-1]
        elif press.key == Keys.ControlU:
            self.draft = ""
        elif press.key in (Keys.BracketedPaste, Keys.Tab) or is_character:
            self.draft += press.data.replace("\r\n", "\n").replace("\r", "\n")
