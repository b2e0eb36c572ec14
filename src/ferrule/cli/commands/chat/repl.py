"""The loop of a chat: what each line is, and where it goes."""

import inspect
import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Self

from ferrule.cli import attachments, storage
from ferrule.cli.agent_options import AgentOptions
from ferrule.cli.agent_parts import approvals_of, naming_slow_servers, workspaces
from ferrule.cli.commands.chat import templates
from ferrule.cli.commands.chat.picker import pick_thread
from ferrule.cli.commands.chat.shell import run_own_command
from ferrule.cli.commands.chat.slash import COMMAND, SlashCommands
from ferrule.cli.options import RunOptions
from ferrule.cli.startup import open_session
from ferrule.cli.ui.formatting import chat_command
from ferrule.cli.ui.keyboard import Keyboard
from ferrule.cli.ui.terminal import Exit, note, one_line, piped_lines, print_error
from ferrule.core.errors import ConfigError, FerruleError
from ferrule.core.messages import Assistant, Media, User
from ferrule.core.text import close_matches, count

_SHELL = re.compile(r"!(?!\[.*\]\()\s*(\S.*)", re.DOTALL)  # but not a pasted Markdown image
_KEYS = """\
@FILE     Attach a file or an image. Tab completes its name.
!COMMAND  Run it yourself, outside the sandbox. The model sees it with your next message.
Enter sends, Alt-Enter starts a new line, Up and Ctrl-R recall, Ctrl-D leaves.
What you type during a turn joins it, or with a file or a command, waits for its end.
Esc or Ctrl-C stops a turn."""


class Repl:
    def __init__(self, sources: AgentOptions, options: RunOptions, attached: Sequence[Media] = ()) -> None:
        self._sources, self._options = sources, options
        self._attached = attached
        self._keyboard: Keyboard | None = None
        self._closing = ExitStack()

    def __enter__(self) -> Self:
        self._open(self._options)
        self._session.attached += self._attached
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.close()

    def from_pipe(self, first: str) -> int:
        """Stops at a turn that does not finish, since the next message may count on it.

        Piped text may be anyone's, so it can neither run a `!command` nor attach a file.
        """
        try:
            if code := self._handle(first, may_attach=True):
                return code
            for line in piped_lines():
                if code := self._handle(line):
                    return code
        except EOFError:
            pass
        return Exit.DONE

    def in_terminal(self, first: str) -> int:
        from ferrule.cli.commands.chat.reader import make_prompt

        self._keyboard = keyboard = Keyboard()
        prompt = make_prompt(keyboard.input, self._completions, self._folder)
        self._greet()
        while True:
            may_run = not first  # an argument may have been pasted together by a script
            held = self._session.view.screen.held
            try:
                if first or held:
                    line = first or held.pop(0)
                    first = ""
                    note(f"\n› {one_line(line)}", "bold")
                else:
                    draft, keyboard.draft = keyboard.draft, ""
                    line = prompt.prompt(default=draft)
                self._handle(line, may_attach=True, may_run=may_run)
            except KeyboardInterrupt:
                pass
            except FerruleError as error:
                print_error(str(error))
                if error.reply:
                    note("/resume tries again.")
            except OSError as error:
                if not error.filename:
                    raise
                print_error(f"{error.filename}: {error.strerror}.")
            except EOFError:
                if self._session.status() != "new":
                    way_back = chat_command(self._session.conversation.thread, self._options.store)
                    note(f"To come back to this thread: {way_back}")
                return Exit.DONE

    def _open(self, options: RunOptions) -> None:
        """The old session stays unless the new one opens."""
        with ExitStack() as opening:
            self._session = opening.enter_context(open_session(self._sources, options))
            old, self._closing = self._closing, opening.pop_all()
        old.close()
        self._commands: dict[str, Callable[..., int | None]] = SlashCommands(self._session).table | {
            "/threads": self._threads,
            "/help": self._help,
            "/exit": self._exit,
        }

    def _folder(self) -> Path:
        return next((workspace.root for workspace in workspaces(self._session.agent)), Path.cwd())

    def _handle(self, line: str, *, may_attach: bool = False, may_run: bool = False) -> int | None:
        line = line.strip()
        if not line:
            return None
        if may_run and (shell := _SHELL.fullmatch(line)):
            output = run_own_command(shell[1], self._folder())
            self._session.attached.append(attachments.of_text(output, "a command that I ran"))
            return None
        if may_run and line in ("exit", "quit"):
            self._exit()
        if command := COMMAND.fullmatch(line):
            return self._command("/exit" if command[1] == "/quit" else command[1], command[2] or "")
        return self._send([line, *self._attachments(line)] if may_attach else [line])

    def _attachments(self, line: str) -> list[Media]:
        found, missing = attachments.mentioned(line, self._folder())
        files = [attachments.read_mentioned(path, name) for path, name in found.items()]
        if missing:
            note(one_line(f"Not attached, since there is no such file: {', '.join(missing)}", 300), "yellow")
        if files:
            note(one_line(f"Attached {', '.join(file.name for file in files)}"))
        return files

    def _must_wait(self, line: str) -> bool:
        """Whether a line that is typed during a turn waits for its end. Only words can join a turn."""
        if COMMAND.fullmatch(line) or _SHELL.fullmatch(line):
            return True
        files, _ = attachments.mentioned(line, self._folder())
        return bool(files)

    def _command(self, name: str, rest: str) -> int | None:
        agent = self._session.agent
        if command := self._commands.get(name):
            if inspect.signature(command).parameters:
                return command(rest)
            if rest:
                raise ConfigError(f"{name} takes nothing after it.")
            return command()
        if skill := templates.skills(agent).get(name):
            return self._send(templates.fill_skill(skill, rest))
        with naming_slow_servers(agent):
            parts = templates.fill_prompt(agent, name, rest)
        if parts is not None:
            return self._send(parts)
        near = close_matches(name[:100], [*self._commands, *templates.skills(agent)], 1)
        advice = f"Did you mean {near[0]}?" if near else "/help lists them."
        raise ConfigError(f"There is no command {name}, and nothing was sent. {advice}")

    def _send(self, parts: list[str | Media]) -> int:
        return Exit.of(self._session.send(parts).status)

    def _completions(self, typed: str) -> list[tuple[str, str]]:
        own = [(name, command.__doc__ or "") for name, command in self._commands.items()]
        return own + templates.completions(self._session.agent, typed)

    def _greet(self) -> None:
        session = self._session
        if not self._keyboard:
            return
        session.listen(self._keyboard, self._must_wait)
        facts = [session.agent.name, session.agent.model.name]
        for workspace in workspaces(session.agent):
            facts.append(str(workspace.root))
            if workspace.mode != "edit":
                facts.append(f"{workspace.mode} mode")
            facts += [file.path for file in workspace.instruction_files() if not file.problem]
        note(one_line(" · ".join([*facts, "/help"])))
        state = session.stored_state()
        if not state:
            return
        said = [message for message in state.messages if isinstance(message, User) and not message.note]
        note(f"Thread {session.conversation.thread}, after {count(len(said), 'message')} of yours.")
        if said:
            note(f"› {one_line(said[-1].text, 300)}")
        if state.messages and isinstance(last := state.messages[-1], Assistant) and last.text:
            note(f"  {one_line(last.text, 300)}")
        if (status := session.status()) == "running":
            note("It is at work in another process. Wait for its turn to end, or start another with /new.", "yellow")
        elif status == "paused":
            note("A call waits for your approval. /resume shows it; a new message drops it.", "yellow")
        elif status != "done":
            note("Its last turn is unfinished. /resume goes on with it; a new message drops it.", "yellow")

    def _threads(self, name: str) -> None:
        """Pick another of this folder's threads, or name one: /threads ID"""
        store = self._session.store
        if not (name or self._keyboard):
            raise ConfigError("Name the thread: /threads ID")
        thread = storage.find_thread(store, name) if name else pick_thread(store, self._sources.workspace)
        if not thread:
            return
        old, old_folder = self._session, self._folder()
        self._open(replace(self._options, thread=thread, continue_latest=False))
        self._session.attached = old.attached
        self._session.view.screen.held = old.view.screen.held
        if self._folder() == old_folder:
            for rule in approvals_of(old.agent).for_now:
                approvals_of(self._session.agent).add(rule)
        self._greet()

    def _help(self) -> None:
        """Show this."""
        for name, command in self._commands.items():
            note(f"{name:10}{command.__doc__}", "")
        note(_KEYS, "")

    def _exit(self) -> None:
        """Leave."""
        raise EOFError
