"""The foot of the terminal while an agent works: the block of Markdown being written, and a spinner."""

import asyncio
import sys
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager, redirect_stderr, redirect_stdout
from functools import cached_property
from typing import TYPE_CHECKING, Any, TextIO

from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from ferrule.cli.ui.terminal import one_line, safe

if TYPE_CHECKING:  # these and Markdown load only in a terminal, so that a script starts sooner
    from rich.live import Live
    from rich.spinner import Spinner

_FRAME_SECONDS = 0.1
_WAITING_SHOWN = 3


class Screen:
    """A finished block is printed once and never drawn again, so a long answer costs no more than its length.

    Unless it `streams`, the model's text waits until it is clear whether that is the answer, which goes elsewhere.
    No text from a model or a tool reaches the first column, so none can pass for an approval's frame.
    """

    def __init__(self, console: Console, *, animated: bool, streams: bool = False) -> None:
        self.console = console
        self.streams = streams
        self.text = ""  # the model's, not yet printed
        self.activity = "Thinking"
        self.detail = ""
        self.queued: list[str] = []  # what the user has said, until the run takes it
        self.held: list[str] = []  # what they have said that waits for the turn's end
        self.draft: Callable[[], str] | None = None  # what they are typing
        self._animated = animated
        self._live: Live | None = None
        self._asking = asyncio.Lock()

    def print(self, line: Text) -> None:
        self.flush()
        self._print(line)

    def _print(self, line: Text) -> None:
        line.expand_tabs(4)
        if self._animated and line.cell_len > self.console.width:
            line = Text("\n      ").join(line.wrap(self.console, max(self.console.width - 6, 10)))
        self.console.print(line, soft_wrap=True)

    def _print_indented(self, text: str) -> None:
        for line in safe(text).split("\n"):
            self._print(Text(f"  {line}"))

    def end_message(self) -> None:
        if self.streams:
            self.flush()
        else:
            self.text += "\n"

    def flush(self, keep: str = "") -> None:
        """Print the model's text, except for its end `keep`."""
        text, self.text = self.text.removesuffix(keep), keep
        if not text.strip():
            return
        if self.streams:
            self._draw()  # or the old frame would be drawn again under the text
            self.console.print(_indented(_markdown(text)))
        else:
            self._print_indented(text.strip())

    @contextmanager
    def capturing_prints(self) -> Iterator[None]:
        """What a tool prints is progress, not the answer, and may quote the model."""
        stdout: Any = _LineBuffer(sys.stdout, self._print_indented)
        stderr: Any = _LineBuffer(sys.stderr, self._print_indented)
        try:
            with redirect_stdout(stdout), redirect_stderr(stderr):
                yield
        finally:
            stdout.end_line()
            stderr.end_line()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        if not self._animated:
            yield
            return
        self._start()
        animation = asyncio.create_task(self._animate())
        try:
            yield
        finally:
            animation.cancel()
            self._stop()

    @asynccontextmanager
    async def interrupted(self) -> AsyncIterator[None]:
        """Leave the terminal to one question at a time."""
        async with self._asking:
            was_drawing = self._live is not None
            self._stop()
            yield
            if was_drawing:
                self._start()

    @cached_property
    def _spinner(self) -> "Spinner":
        from rich.spinner import Spinner

        return Spinner("dots", style="cyan")

    def _start(self) -> None:
        from rich.live import Live

        self._live = Live(
            console=self.console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
        )
        self._live.start()

    def _stop(self) -> None:
        live, self._live = self._live, None
        if live:
            live.update(self._spinner)
            live.stop()

    async def _animate(self) -> None:
        while True:
            if self.streams and self.text:
                from ferrule.cli.ui.markdown import unfinished

                self.flush(keep=unfinished(self.text))
            self._draw(refresh=True)
            await asyncio.sleep(_FRAME_SECONDS)

    def _draw(self, refresh: bool = False) -> None:
        if self._live:
            self._live.update(self._frame(), refresh=refresh)

    def _frame(self) -> RenderableType:
        if not self.draft:
            return self._progress()
        waiting = [f"queued: {text}" for text in self.queued[-_WAITING_SHOWN:]]
        waiting += [f"after this turn: {text}" for text in self.held[-_WAITING_SHOWN:]]
        lines = [Text(f"  {one_line(text, max(self.console.width - 4, 2))}", "dim") for text in waiting]
        typed = one_line(f"{self.draft()[-1000:]}▌")[-max(self.console.width - 3, 1) :]
        hint = "" if self.draft() else " Type to steer, Esc to stop"
        return Group(self._progress(), *lines, Text.assemble(("› ", "bold cyan"), typed, (hint, "dim")))

    def _progress(self) -> RenderableType:
        status = Text(f"{'Writing' if self.text.strip() else self.activity}… {self.detail}", "dim")
        status.truncate(self.console.width - 3, overflow="ellipsis")
        self._spinner.update(text=status)
        if not (self.streams and self.text.strip()):
            return self._spinner
        # Only what is on the screen can be erased, so a tall block shows its last lines.
        room = max(self.console.height // 2, 1)
        lines = self.text[-room * self.console.width :].split("\n")[-room:]
        tail = "\n".join(lines)
        block = _markdown(tail) if tail == self.text else Text(safe(tail))  # part of a block would parse wrongly
        return Group(_indented(block), self._spinner)


def _markdown(text: str) -> RenderableType:
    from ferrule.cli.ui.markdown import render

    return render(text)


def _indented(block: RenderableType) -> RenderableType:
    return Group("", Padding.indent(block, 2))


class _LineBuffer:
    """Stands in for a stream, and hands on its text by whole lines."""

    def __init__(self, stream: TextIO, on_lines: Callable[[str], None]) -> None:
        self.rich_proxied_file = stream  # the name under which a console looks for the real one
        self._on_lines = on_lines
        self._partial = ""

    def write(self, text: str) -> int:
        whole, newline, self._partial = (self._partial + text).rpartition("\n")
        if newline:
            self._on_lines(whole)
        elif "\r" in self._partial[:-1]:  # a progress bar, of which only the last state matters
            self._partial = self._partial.rpartition("\r")[2]
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def end_line(self) -> None:
        if self._partial:
            self.write("\n")

    def isatty(self) -> bool:
        return False

    def __getattr__(self, name: str) -> Any:
        return getattr(self.rich_proxied_file, name)
