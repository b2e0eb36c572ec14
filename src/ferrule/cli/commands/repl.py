"""The loop of a chat: messages, and the commands that start with a slash."""

import re
import sys
from collections.abc import Callable

from ferrule._runtime.sync_bridge import run_sync
from ferrule.cli import storage
from ferrule.cli.options import workspaces
from ferrule.cli.session import EXITS, Session
from ferrule.cli.ui.terminal import Exit, note, one_line, piped_lines, print_error
from ferrule.core.errors import ConfigError, FerruleError
from ferrule.core.messages import Assistant, User
from ferrule.core.text import count

_COMMAND = re.compile(r"/[a-z]+")
_KEYS = "Enter sends, Alt-Enter starts a new line, Up and Ctrl-R recall, Ctrl-C stops a turn, Ctrl-D leaves."


class Repl:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._undone: list[str] = []  # files that the model has not yet been told of
        self._redone: list[str] = []
        self._commands: dict[str, tuple[Callable[[], int | None], str]] = {
            "/undo": (self._undo, "Take back the last turn's changes to files."),
            "/redo": (self._redo, "Take back the last undo."),
            "/resume": (self._resume, "Go on after a limit, a failure or an unanswered approval."),
            "/tools": (self._tools, "List the tools."),
            "/context": (self._context, "Draw where the tokens go."),
            "/new": (session.new_thread, "Start a new thread."),
            "/help": (self._help, "Show this."),
            "/exit": (self._exit, "Leave."),
        }

    def from_pipe(self) -> int:
        """Stops at a turn that does not finish, since the next message may count on it."""
        try:
            for line in piped_lines():
                if code := self._handle(line):
                    return code
        except EOFError:
            pass
        return Exit.DONE

    def in_terminal(self) -> int:
        read = _reader(list(self._commands))
        self._session.view.in_chat = True
        self._greet()
        while True:
            try:
                self._handle(read())
            except KeyboardInterrupt:
                pass
            except FerruleError as error:
                print_error(str(error))
                if error.reply:
                    note("/resume tries again.")
            except EOFError:
                if self._session.stored():
                    note("To come back to this thread: ferrule chat --continue")
                return Exit.DONE

    def _handle(self, line: str) -> int | None:
        if not (line := line.strip()):
            return None
        if _COMMAND.fullmatch(line):
            line = "/exit" if line == "/quit" else line
            if line not in self._commands:
                raise ConfigError(f"There is no command {line}. The commands are: {' '.join(self._commands)}")
            return self._commands[line][0]()
        if self._redone:
            line += f"\n\n(I put back your changes to {', '.join(self._redone)}.)"
        if self._undone:
            line += f"\n\n(I undid your changes to {', '.join(self._undone)}.)"
        self._undone, self._redone = [], []
        return EXITS[self._session.say(line).status]

    def _greet(self) -> None:
        agent = self._session.agent
        places = (str(workspace.root) for workspace in workspaces(agent))
        note(one_line(" · ".join([agent.name, agent.model.name, *places, "/help"])))
        state = self._session.stored()
        if not state:
            return
        said = [message for message in state.messages if isinstance(message, User) and not message.note]
        note(f"Thread {self._session.conversation.thread}, after {count(len(said), 'message')} of yours.")
        for message in (*said[-1:], *state.messages[-1:]):
            if isinstance(message, User | Assistant) and message.text:
                note(f"{'›' if isinstance(message, User) else ' '} {one_line(message.text, 300)}")
        if not (state.finished and state.finished.status == "done"):
            note("Its last turn is unfinished. /resume goes on with it; a new message drops it.", "yellow")

    def _undo(self) -> None:
        from ferrule.cli.commands.undo import take_back, turns_of

        if not (found := workspaces(self._session.agent)):
            raise ConfigError("This chat has no workspace, so there is nothing to undo.")
        for workspace in found:
            if undone := take_back(workspace, turns_of(workspace, self._session.conversation.thread)):
                self._undone += undone.restored

    def _redo(self) -> None:
        from ferrule.cli.commands.undo import put_back

        if not (found := workspaces(self._session.agent)):
            raise ConfigError("This chat has no workspace, so there is nothing to redo.")
        for workspace in found:
            for path in put_back(workspace, self._session.conversation.thread).restored:
                if path in self._undone:
                    self._undone.remove(path)
                else:
                    self._redone.append(path)

    def _resume(self) -> int:
        return EXITS[self._session.resume().status]

    def _tools(self) -> None:
        from ferrule.cli.commands.tools import print_tools

        print_tools(run_sync(self._session.agent.registry.open()))

    def _context(self) -> None:
        from ferrule.cli.commands.context import draw, first_request
        from ferrule.prompt.window import window

        agent = self._session.agent
        state = self._session.stored() or run_sync(first_request(agent))
        draw(state, window(agent.model, state))

    def _help(self) -> None:
        for name, (_, meaning) in self._commands.items():
            note(f"{name:10}{meaning}", "")
        note(_KEYS, "")

    def _exit(self) -> None:
        raise EOFError


def _reader(commands: list[str]) -> Callable[[], str]:
    from prompt_toolkit import PromptSession
    from prompt_toolkit.completion import WordCompleter
    from prompt_toolkit.history import FileHistory
    from prompt_toolkit.key_binding import KeyBindings
    from prompt_toolkit.output import create_output

    keys = KeyBindings()
    keys.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))
    session = PromptSession[str](
        [("", "\n"), ("bold ansicyan", "› ")],
        history=FileHistory(storage.private_file("history")),
        completer=WordCompleter(commands, sentence=True),
        complete_while_typing=False,
        key_bindings=keys,
        output=create_output(sys.stderr),
    )
    return session.prompt
