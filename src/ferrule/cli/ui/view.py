"""Showing a run as it happens: to a person, or as JSON to a program."""

import shlex
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace
from rich.text import Text

from ferrule import events
from ferrule.cli.ui import approval
from ferrule.cli.ui.formatting import call_line, diff_lines, has_failed, next_steps, paths, result_lines, usage_line
from ferrule.cli.ui.screen import Screen
from ferrule.cli.ui.terminal import can_ask, err, note, one_line, out, print_json, safe, say
from ferrule.conversation import Reply
from ferrule.core.entries import CHILD_THREAD
from ferrule.core.messages import Call
from ferrule.core.planner import REPEATED

if TYPE_CHECKING:
    from ferrule.workspace import Change, Workspace


class View:
    def __init__(self) -> None:
        self.screen = Screen(err(), animated=False)
        self.in_chat = False  # where /undo and /resume take the place of commands
        self.workspaces: list[Workspace] = []
        self.earlier_calls: dict[str, Call] = {}  # by id, those that an earlier process left open
        self._marks: list[int] = []

    def begin(self) -> None:
        """A turn starts."""
        self._marks = [workspace.history.mark() for workspace in self.workspaces]

    def show(self, event: events.Event, thread: str) -> None:
        """Take a thread's next event."""

    def finish(self, reply: Reply[Any]) -> None:
        """The turn has ended, well or not."""

    def _changes(self, **which: Any) -> "list[tuple[Workspace, list[Change]]]":
        """Those of this turn, for each workspace that has any."""
        found = []
        for workspace, mark in zip(self.workspaces, self._marks, strict=True):
            if changes := workspace.history.changes(mark, **which):
                found.append((workspace, changes))
        return found

    def _diff(self, thread: str, call_id: str) -> str:
        found = self._changes(thread=thread, call_id=call_id)
        return "".join(workspace.history.diff(changes) for workspace, changes in found)


class JsonView(View):
    def show(self, event: events.Event, thread: str) -> None:
        print_json(event)
        thread, event = _unwrapped(thread, event)
        if isinstance(event, events.ToolResult) and (diff := self._diff(thread, event.call_id)):
            print_json({"type": "Diff", "call_id": event.call_id, "text": diff})

    def finish(self, reply: Reply[Any]) -> None:
        sums = ("requests", "input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "cost")
        ending = {name: getattr(reply, name) for name in ("status", "reason", "thread", "pending")}
        ending["text"] = reply.text if reply.status == "done" else None
        print_json({"type": "Reply", **ending, "usage": {name: getattr(reply.usage, name) for name in sums}})


class CallView(View):
    """For a single call, whose result is printed by the command."""

    def __init__(self) -> None:
        super().__init__()
        self.screen = Screen(err(), animated=sys.stderr.isatty())
        self.screen.activity = "Running"

    def show(self, event: events.Event, thread: str) -> None:
        thread, event = _unwrapped(thread, event)
        if isinstance(event, events.Progress):
            self.screen.detail = _progress(event)
        elif isinstance(event, events.ToolResult):
            for line in diff_lines(self._diff(thread, event.call_id)):
                self.screen.print(Text.assemble("  ", line))


class TextView(View):
    """In a terminal the model's text streams in. Elsewhere stdout gets the answer alone, and stderr the rest."""

    def __init__(self, verbose: bool, store: str | None, has_cost_limit: bool) -> None:
        super().__init__()
        streams = sys.stdout.isatty() and sys.stderr.isatty()
        self.screen = Screen(out() if streams else err(), animated=sys.stderr.isatty(), streams=streams)
        self._verbose = verbose
        # Loading the price list is a good part of a short run, so a script that does not ask for costs is spared it.
        self._shows_cost = verbose or has_cost_limit or sys.stderr.isatty()
        self._store = store
        self._here = Path.cwd()  # the user's shell stays here, whatever folder the thread works in
        self._thoughts = ""
        self._answered = False  # the latest message has streamed in
        self._calls: dict[tuple[str, str], Text] = {}  # those under way, by thread and id
        self._last_call: tuple[str, str] | None = None  # while its line is the last one printed

    def begin(self) -> None:
        super().begin()
        self._thoughts = ""
        self._answered = False
        self._calls.clear()
        self.screen.activity, self.screen.detail = "Thinking", ""
        self.screen.queued.clear()

    def show(self, event: events.Event, thread: str) -> None:
        match event:
            case events.ThinkingDelta():
                self._thoughts += event.text
            case events.TextDelta():
                self._print_thoughts()
                self.screen.text += event.text
                self._answered = self.screen.streams
            case events.Reset():
                self.screen.text = self._thoughts = ""
                self._answered = False
                self._print(Text(f"Trying again. {one_line(event.reason)}", "yellow"))
            case events.StepFinished():
                self._print_thoughts()
                self.screen.end_message()
            case events.Pending():
                self.screen.flush()
            case _:
                self._answered = False
                self._show_work(event, thread)
                self.screen.activity = "Running" if self._calls else "Thinking"

    def _show_work(self, event: events.Event, thread: str) -> None:
        margin = "    " * _depth(event)
        thread, event = _unwrapped(thread, event)
        match event:
            case events.ToolCall():
                self._calls[thread, event.id] = call_line(event.name, event.arguments, self._verbose, event.source)
                self._print(self._calls[thread, event.id], margin)
                self._last_call = thread, event.id
            case events.ToolResult():
                self._show_result(event, thread, margin)
            case events.Progress():
                self.screen.detail = _progress(event)
            case events.Steered():
                with suppress(ValueError):  # it may have come from elsewhere, or in an earlier turn
                    self.screen.queued.remove(event.text)
                self._print(Text(f"› {one_line(event.text)}", "bold"), margin)
            case events.Compaction():
                what = "Summarised old turns" if event.summarised else "Cleared old results"
                self._print(Text(f"{what} to free about {event.freed_tokens:,} tokens.", "dim"), margin)

    def _show_result(self, result: events.ToolResult, thread: str, margin: str) -> None:
        earlier = self.earlier_calls.get(result.call_id)
        call = self._calls.pop((thread, result.call_id), None)
        call = call or call_line(result.name, earlier.arguments if earlier else "", self._verbose)
        if self._last_call != (thread, result.call_id):  # calls ran side by side, so say whose result this is
            self._print(Text(f"○{call.plain[1:]}", "dim"), margin)
        diff = self._diff(thread, result.call_id)
        if diff and result.name == "edit_file" and not self._verbose:
            result = replace(result, text="Edited:")  # it quotes the new text, which the diff shows better
        for line in result_lines(result, self._verbose):
            if result.status == "ok" and not (self._verbose or has_failed(result)):
                line.truncate(self.screen.console.width - len(margin), overflow="ellipsis")
            self._print(line, margin)
        for line in diff_lines(diff, self._verbose, self.in_chat):
            self._print(line, f"{margin}    ")
        if self.in_chat and result.status == "denied" and REPEATED.text in result.text:
            self._print(Text("To have it run again all the same, say so after the answer.", "yellow"), f"{margin}    ")
        self.screen.detail = ""

    def _print(self, line: Text, margin: str = "") -> None:
        self.screen.print(Text.assemble(margin, line))
        self._last_call = None

    def _print_thoughts(self) -> None:
        thoughts, self._thoughts = self._thoughts.strip(), ""
        if thoughts and self._verbose:
            self._print(Text(safe(thoughts), "dim italic"))

    def finish(self, reply: Reply[Any]) -> None:
        if reply.status == "done" and not self._answered:
            if self.screen.streams:
                self.screen.text = reply.text
            else:
                self.screen.text = ""
                say(reply.text)
        self.screen.print(Text())
        if not can_ask():
            for ask in reply.pending:
                approval.show(ask, err())
        if reply.reason == "cancelled":
            note("Stopped.", "yellow")
        elif reply.status == "limit":
            note(f"Stopped at {reply.reason}.", "yellow")
        for workspace, changes in self._changes():
            note(one_line(f"Changed {paths(changes)}. To take it back: {self._undo_command(workspace)}"))
        running = [each.command for workspace in self.workspaces for each in workspace.background()]
        if running and self.in_chat:
            note(one_line(f"In the background: {'; '.join(running)}", 200) + " (/ps, /stop)")
        if self.screen.queued:
            note("What you typed has not been read yet. It goes to the model when this thread goes on.", "yellow")
        if reply.usage.requests:
            usage = usage_line(reply.usage, with_cost=self._shows_cost)
            note(usage if self.in_chat else f"{usage} · thread {reply.thread}")
        if not self.in_chat:
            for step in next_steps(reply.thread, reply.status, reply.pending, self._store):
                note(step, "")
        elif reply.status in ("paused", "limit") or reply.reason == "cancelled":
            note("/resume goes on from here.")

    def _undo_command(self, workspace: "Workspace") -> str:
        if self.in_chat:
            return "/undo"
        if workspace.root == self._here:
            return "ferrule undo"
        return f"ferrule undo -w {shlex.quote(str(workspace.root))}"


def _unwrapped(thread: str, event: events.Event) -> tuple[str, events.Event]:
    """The event itself, and the thread of the agent that it belongs to."""
    below = thread
    while isinstance(event, events.ChildEvent):
        below = f"{below}{CHILD_THREAD}{event.call_id}"
        if not event.by_code:  # a program's calls belong to the agent that wrote it
            thread = below
        event = event.event
    return thread, event


def _depth(event: events.Event) -> int:
    return 1 + _depth(event.event) if isinstance(event, events.ChildEvent) else 0


def _progress(event: events.Progress) -> str:
    amount = ""
    if event.done is not None:
        amount = f"{event.done:g}/{event.total:g}" if event.total else f"{event.done:g}"
    return one_line(f"{event.message[:200]} {amount}")
