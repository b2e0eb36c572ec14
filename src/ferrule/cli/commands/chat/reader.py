"""The prompt between turns, with its history and completion."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from prompt_toolkit import PromptSession
from prompt_toolkit.application import get_app
from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition
from prompt_toolkit.history import FileHistory
from prompt_toolkit.input import Input
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.output import create_output

from ferrule.cli import storage
from ferrule.cli.ui.terminal import one_line

Commands = Callable[[str], Iterable[tuple[str, str]]]  # from what has been typed, to names and their meanings

_COMMAND = re.compile(r"/\S*")
_MENTION = re.compile(r"(?<!\S)@((?:\\ |\S)*)\Z")


class _Completer(Completer):
    def __init__(self, commands: Commands, folder: Callable[[], Path]) -> None:
        self._commands, self._folder = commands, folder
        self._paths = PathCompleter(get_paths=lambda: [str(folder())], expanduser=True)

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        typed = document.text_before_cursor
        if _COMMAND.fullmatch(typed):
            for name, meaning in self._commands(typed):
                if name.startswith(typed):
                    yield Completion(name, -len(typed), display_meta=one_line(meaning, 80))
        elif mention := _MENTION.search(typed):
            begun = mention[1].replace("\\ ", " ")
            for found in self._paths.get_completions(Document(begun), complete_event):
                if os.path.basename(begun) or not found.text.startswith("."):
                    slash = "/" if os.path.isdir(self._folder() / os.path.expanduser(begun + found.text)) else ""
                    yield Completion(found.text.replace(" ", "\\ ") + slash, display=found.display)


def make_prompt(input: Input, commands: Commands, folder: Callable[[], Path]) -> PromptSession[str]:
    @Condition
    def is_naming() -> bool:
        typed = get_app().current_buffer.document.text_before_cursor
        return bool(_COMMAND.fullmatch(typed) or _MENTION.search(typed))

    keys = KeyBindings()
    keys.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))
    return PromptSession[str](
        [("", "\n"), ("bold ansicyan", "› ")],
        history=FileHistory(storage.private_file("history")),
        completer=_Completer(commands, folder),
        complete_while_typing=is_naming,
        complete_in_thread=True,  # a server may be slow to list its prompts
        key_bindings=keys,
        input=input,
        output=create_output(sys.stderr),
    )
