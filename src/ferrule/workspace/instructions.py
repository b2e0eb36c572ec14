"""What the model is told of where it works: the folder, the system, the date and the project's AGENTS.md files."""

import os
import platform
from contextlib import suppress
from datetime import date
from hashlib import sha256
from pathlib import Path

from msgspec import Struct

from ferrule._runtime.logs import log, warn_visibly
from ferrule.core.errors import StoreError, ToolError
from ferrule.workspace.files.read import as_text
from ferrule.workspace.files.root import Root, escaped, is_git, within
from ferrule.workspace.state_folder import StateFolder

NAME = "AGENTS.md"
_MAX_IN_PROMPT = 32_000  # characters of each file
_MAX_IN_RESULT = 4_000


class InstructionFile(Struct, frozen=True):
    """An AGENTS.md. `path` is relative to the root. If it cannot be read, `problem` says why."""

    path: str
    text: str = ""
    problem: str = ""


class Instructions:
    def __init__(self, root: Root, state: StateFolder) -> None:
        self._root, self._state = root, state
        self._reported: set[InstructionFile] = set()

    def files(self) -> list[InstructionFile]:
        """Those of the root and the project's folders above it, outermost first."""
        root = Path(self._root.path)
        folders = [folder for folder in (root, *root.parents) if folder.is_relative_to(self._top)]
        return [file for folder in reversed(folders) if (file := self._read(folder, _MAX_IN_PROMPT))]

    def prompt(self, read_only: bool) -> str:
        system = "macOS" if platform.system() == "Darwin" else platform.system()
        with suppress(OSError):
            system += f" ({platform.freedesktop_os_release()['PRETTY_NAME']})"
        facts = [f"The workspace is {escaped(self._root.path)}, on {system}. Today is {date.today():%A, %Y-%m-%d}."]
        if (top := self._root.repository.top) != self._root.path:
            facts.append(f"It is part of the project in {escaped(top)}, which commands can read.")
        if read_only:
            facts.append("It is in read-only mode: you can change nothing.")
        return "\n\n".join([" ".join(facts), *map(self._shown, self.files())])

    def nested(self, thread: str, name: str) -> str:
        """Those below the root that apply to a file, unless the conversation has been given them."""
        parts = []
        for folder in reversed(Path(name).parents[:-1]):
            file = self._read(Path(self._root.path, folder), _MAX_IN_RESULT)
            if file and file.path != name and self._is_unseen(thread, file):
                parts.append(f"\n\n{self._shown(file)}")
        return "".join(parts)

    @property
    def _top(self) -> str:
        return self._root.repository.checkout or self._root.repository.top

    def _is_unseen(self, thread: str, file: InstructionFile) -> bool:
        key, content = f"/{file.path}", sha256(repr(file).encode()).digest()  # no file's name starts with /
        with suppress(StoreError):
            if self._state.last_read(thread, key) == content:
                return False
            self._state.record_read(thread, key, content)
        return True

    def _shown(self, file: InstructionFile) -> str:
        if not file.problem:
            return f"The project's {escaped(file.path)} says:\n\n{file.text}"
        sentence = f"The project's {escaped(file.path)} cannot be read: {file.problem}."
        if file not in self._reported:
            self._reported.add(file)
            warn_visibly(log, sentence)
        return sentence

    def _read(self, folder: Path, size: int) -> InstructionFile | None:
        if not os.path.lexists(folder / NAME):
            return None
        path = os.path.relpath(folder / NAME, self._root.path)
        try:
            text = self._text(os.path.realpath(folder / NAME), size + 1)
        except (OSError, ToolError) as error:
            return InstructionFile(path, problem=getattr(error, "strerror", None) or str(error))
        if len(text) > size:
            text = f"{text[:size]}\n[{NAME} goes on. Read the rest in {escaped(path)}.]"
        return InstructionFile(path, text.strip()) if text.strip() else None

    def _text(self, path: str, size: int) -> str:
        top = self._top
        if not within(path, top):
            raise ToolError("it is a link that leads out of the project")
        name = os.path.relpath(path, top)
        if self._root.secrets.is_path(path, top) or self._root.is_private(path) or any(map(is_git, name.split("/"))):
            raise ToolError("it is a link to a private file")
        with Root(top, self._root.repository, self._root.secrets).open(name) as file:
            if not (stream := as_text(file)):
                raise ToolError("it is not text in UTF-8 or UTF-16")
            return stream.read(size)
