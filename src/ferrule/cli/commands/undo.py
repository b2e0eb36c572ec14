"""`ferrule undo` and `ferrule redo`."""

import os
from typing import TYPE_CHECKING

import click

from ferrule.cli import storage
from ferrule.cli.options import folder_option
from ferrule.cli.ui.terminal import Exit, local_time, note, one_line, say

if TYPE_CHECKING:
    from ferrule.workspace import Change, Undone, Workspace


@click.command()
@folder_option
@click.option("--thread", metavar="NAME", help="Consider only this thread's turns.")
@click.option("--dry-run", "-n", is_flag=True, help="Show the changes that would be taken back, and do nothing.")
@click.option("--list", "listing", is_flag=True, help="List the turns that can be undone, the latest first.")
def command(root: str, thread: str | None, dry_run: bool, listing: bool) -> int:
    """Take back the last turn's changes to files, by edits and by commands. Repeat it to go further back.

    A file that you have changed since is left alone, and the exit code is then 1. `ferrule redo` takes back an undo.
    """
    from ferrule.cli.ui.formatting import diff_lines, paths
    from ferrule.workspace import Workspace

    workspace = Workspace(root)
    thread = _whole_name(workspace, thread)
    turns = turns_of(workspace, thread)
    if turns and listing:
        for turn in reversed(turns):
            say("  ".join(map(one_line, (local_time(turn[-1].at), turn[0].thread, paths(turn)))))
    elif turns and dry_run:
        for line in diff_lines(workspace.history.diff(turns[-1]), whole=True):
            say(line)
    elif (undone := take_back(workspace, thread)) and undone.skipped:
        return Exit.FAILED
    return Exit.DONE


@click.command()
@folder_option
@click.option("--thread", metavar="NAME", help="Consider only undos of this thread's turns.")
def redo(root: str, thread: str | None) -> int:
    """Take back the last undo: put back all that it replaced. Repeat it for earlier undos.

    A file that you have changed since is left alone, and the exit code is then 1.
    """
    from ferrule.workspace import Workspace

    workspace = Workspace(root)
    return Exit.FAILED if put_back(workspace, _whole_name(workspace, thread)).skipped else Exit.DONE


def _whole_name(workspace: "Workspace", thread: str | None) -> str | None:
    if not thread or turns_of(workspace, thread):
        return thread
    known = {turn[0].thread for turn in workspace.history.turns()}
    if found := storage.by_prefix(thread, known):
        return found
    return storage.complete_name(storage.open_store(os.environ.get("FERRULE_STORE")), thread)


def turns_of(workspace: "Workspace", thread: str | None) -> "list[list[Change]]":
    from ferrule.core.entries import CHILD_THREAD

    return [turn for turn in workspace.history.turns() if thread in (None, turn[0].thread.partition(CHILD_THREAD)[0])]


def take_back(workspace: "Workspace", thread: str | None) -> "Undone | None":
    """Undo the last turn, and say what became of each file."""
    if not (turns := turns_of(workspace, thread)):
        _report_nothing("undo", workspace, thread)
        return None
    undone = workspace.history.undo(turns[-1])
    _report("Undid", undone)
    return undone


def put_back(workspace: "Workspace", thread: str | None) -> "Undone":
    """Take back the last undo, and say what became of each file."""
    redone = workspace.history.redo(thread=thread)
    if not redone.restored and not redone.skipped:
        _report_nothing("redo", workspace, thread)
    _report("Redid", redone)
    return redone


def _report_nothing(verb: str, workspace: "Workspace", thread: str | None) -> None:
    subject = "This thread has" if thread else "There is"
    note(one_line(f"{subject} nothing to {verb} in {workspace.root}."), "")


def _report(verb: str, undone: "Undone") -> None:
    for path in undone.restored:
        say(one_line(f"{verb} the changes to {path}"))
    for path, why in undone.skipped.items():
        note(one_line(f"Left {path} alone: {why}"), "yellow")
