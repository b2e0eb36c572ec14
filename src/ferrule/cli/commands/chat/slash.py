"""The commands that start with a slash. Each takes the rest of its line, and its docstring is its help."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ferrule._runtime.sync_bridge import run_sync
from ferrule.cli.agent_parts import approvals_of, listing_of, workspaces
from ferrule.cli.commands.chat import templates
from ferrule.cli.commands.undo import redo_turn, turns_of, undo_turn
from ferrule.cli.session import StoredSession
from ferrule.cli.ui.formatting import diff_lines
from ferrule.cli.ui.terminal import Exit, note, one_line, say_lines
from ferrule.core.errors import ConfigError
from ferrule.settings.approvals import in_words

if TYPE_CHECKING:
    from ferrule.workspace import Workspace

COMMAND = re.compile(r"(/[^\s/]*)(?:\s+(.*))?", re.DOTALL)  # a word with a second slash is a path
_MODES = {
    "edit": "Edits run unasked.",
    "ask": "Edits ask first.",
    "read-only": "Nothing in the workspace can be changed.",
}


class SlashCommands:
    def __init__(self, session: StoredSession) -> None:
        self._session = session
        self.table: dict[str, Callable[..., int | None]] = {
            "/undo": self._undo,
            "/redo": self._redo,
            "/diff": self._diff,
            "/resume": self._resume,
            "/model": self._model,
            "/mode": self._mode,
            "/rules": self._rules,
            "/ps": self._ps,
            "/stop": self._stop,
            "/tools": self._tools,
            "/prompts": self._prompts,
            "/context": self._context,
            "/compact": self._compact,
            "/new": self._new,
        }

    def _workspaces(self) -> "list[Workspace]":
        if found := workspaces(self._session.agent):
            return found
        raise ConfigError("This chat has no workspace. Start it with -w to give it one.")

    def _undo(self) -> None:
        """Take back the last turn's changes to files."""
        for workspace in self._workspaces():
            undo_turn(self._session.store, workspace, self._session.conversation.thread)

    def _redo(self) -> None:
        """Take back the last undo."""
        for workspace in self._workspaces():
            redo_turn(self._session.store, workspace, self._session.conversation.thread)

    def _diff(self) -> None:
        """Show all that this thread has changed in files."""
        diff = ""
        for workspace in self._workspaces():
            turns = turns_of(workspace, self._session.conversation.thread)
            diff += workspace.history.diff(change for turn in turns for change in turn)
        say_lines(diff_lines(diff, whole=True))
        if not diff:
            note("This thread has changed no file.", "")

    def _resume(self) -> int:
        """Go on after a limit, a failure, an interruption or an unanswered approval."""
        return Exit.of(self._session.resume().status)

    def _model(self, name: str) -> None:
        """Show the model, or go on with another: /model PROVIDER:NAME"""
        if name:
            self._session.use_model(name)
        note(one_line(f"The model is {self._session.agent.model.name}."), "")

    def _mode(self, mode: Any) -> None:
        """Show the mode, or set it: /mode edit, ask or read-only"""
        found = self._workspaces()
        if mode:
            if mode not in _MODES:
                raise ConfigError(f"There is no mode {mode}. The modes are: {', '.join(_MODES)}.")
            self._session.use_mode(mode)
        note(f"The mode is {found[0].mode}. {_MODES[found[0].mode]}", "")

    def _rules(self, request: str) -> None:
        """List what you have allowed always, or take one back: /rules forget NUMBER"""
        approvals = approvals_of(self._session.agent)
        rules = [*approvals.saved, *approvals.for_now]
        if request:
            numbered = {f"forget {number}": rule for number, rule in enumerate(rules, 1)}
            if not (rule := numbered.get(" ".join(request.split()))):
                raise ConfigError("Write it as /rules forget NUMBER, with a number that /rules lists.")
            approvals.forget(rule)
            return note(one_line(f"No longer allowed: {in_words(rule)}"), "")
        for number, rule in enumerate(rules, 1):
            scope = "saved" if rule in approvals.saved else "for now"
            note(f"{number:>3}  {scope:7}  {one_line(in_words(rule))}", "")
        if not rules:
            note('You have answered no question with "always".', "")

    def _ps(self) -> None:
        """List the commands that run in the background."""
        running = [each for workspace in self._workspaces() for each in workspace.background()]
        for each in running:
            note(f"{each.id:>3}  {one_line(each.command, 200)}", "")
        if not running:
            note("Nothing runs in the background.", "")

    def _stop(self, id: str) -> None:
        """End them all, or one: /stop ID"""
        running = [(workspace, each) for workspace in self._workspaces() for each in workspace.background()]
        chosen = [(workspace, each) for workspace, each in running if not id or id == str(each.id)]
        if not chosen:
            raise ConfigError("No such command runs in the background. See /ps.")
        for workspace, each in chosen:
            workspace.stop_background(each.id)
            self._session.remarks.append(f"(I stopped the background command {each.id}.)")
            note(f"Stopped {one_line(each.command, 200)}", "")

    def _tools(self) -> None:
        """List the tools."""
        from ferrule.cli.commands.tools import print_tools

        agent = self._session.agent
        print_tools(listing_of(agent), approvals_of(agent))

    def _prompts(self) -> None:
        """List the skills and the servers' prompts, which are commands too."""
        templates.print_all(self._session.agent)

    def _context(self) -> None:
        """Draw where the tokens go."""
        from ferrule.cli.commands.context import draw, first_request
        from ferrule.prompt.window import window

        agent = self._session.agent
        state = self._session.stored_state() or run_sync(first_request(agent))
        draw(state, window(agent.model, state))

    def _compact(self) -> None:
        """Replace the conversation so far with a summary."""
        freed = self._session.compact()
        note(f"Summarised, to free about {freed:,} tokens." if freed else "There was nothing to gain.", "")

    def _new(self) -> None:
        """Start a new thread."""
        for workspace in workspaces(self._session.agent):  # the new thread could not reach them
            workspace.stop_background()
        self._session.new_thread()
        note("This is a new thread.", "")
