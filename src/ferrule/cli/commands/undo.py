"""`ferrule undo` and `ferrule redo`."""

from typing import TYPE_CHECKING

import click

from ferrule.cli import storage
from ferrule.cli.options import folder_option, store_option
from ferrule.cli.ui.terminal import Exit, local_time, note, one_line, say, say_lines

if TYPE_CHECKING:
    from ferrule.stores import SQLStore
    from ferrule.workspace import Change, Undone, Workspace


@click.command()
@folder_option
@click.option("--thread", metavar="NAME", help="Consider only this thread's turns.")
@click.option("--dry-run", "-n", is_flag=True, help="Show the changes that would be taken back, and do nothing.")
@click.option("--list", "listing", is_flag=True, help="List the turns that can be undone, the latest first.")
@store_option
def command(root: str, thread: str | None, dry_run: bool, listing: bool, store: str | None) -> int:
    """Take back the last turn's changes to files, by edits and by commands. Repeat it to go further back.

    A file that you have changed since is left alone, and the exit code is then 1. `ferrule redo` takes back an undo.
    """
    from ferrule.cli.ui.formatting import diff_lines, paths
    from ferrule.workspace import Workspace

    workspace, opened = Workspace(root), storage.open_store(store)
    thread = _whole_name(opened, workspace, thread)
    turns = turns_of(workspace, thread)
    if turns and listing:
        for turn in reversed(turns):
            say("  ".join(map(one_line, (local_time(turn[-1].at), turn[0].thread, paths(turn)))))
    elif turns and dry_run:
        say_lines(diff_lines(workspace.history.diff(turns[-1]), whole=True))
    else:
        return undo_turn(opened, workspace, thread)
    return Exit.DONE


@click.command()
@folder_option
@click.option("--thread", metavar="NAME", help="Consider only undos of this thread's turns.")
@store_option
def redo(root: str, thread: str | None, store: str | None) -> int:
    """Take back the last undo: put back all that it replaced. Repeat it for earlier undos.

    A file that you have changed since is left alone, and the exit code is then 1.
    """
    from ferrule.workspace import Workspace

    workspace, opened = Workspace(root), storage.open_store(store)
    return redo_turn(opened, workspace, _whole_name(opened, workspace, thread))


def _whole_name(store: "SQLStore", workspace: "Workspace", thread: str | None) -> str | None:
    if not thread or turns_of(workspace, thread):
        return thread
    known = {turn[0].thread for turn in workspace.history.turns()}
    if found := storage.by_prefix(thread, known):
        return found
    return storage.complete_name(store, thread)


def turns_of(workspace: "Workspace", thread: str | None) -> "list[list[Change]]":
    from ferrule.core.entries import root_thread

    return [turn for turn in workspace.history.turns() if thread in (None, root_thread(turn[0].thread))]


def undo_turn(store: "SQLStore", workspace: "Workspace", thread: str | None) -> Exit:
    """Undo the last turn, and say what became of each file."""
    _require_idle(store, workspace, thread)
    if turns := turns_of(workspace, thread):
        return _report("Undid", workspace.history.undo(turns[-1]))
    return _report_nothing("undo", workspace, thread)


def redo_turn(store: "SQLStore", workspace: "Workspace", thread: str | None) -> Exit:
    """Take back the last undo, and say what became of each file."""
    _require_idle(store, workspace, thread)
    redone = workspace.history.redo(thread=thread)
    if redone.restored or redone.skipped:
        return _report("Redid", redone)
    return _report_nothing("redo", workspace, thread)


def _require_idle(store: "SQLStore", workspace: "Workspace", thread: str | None) -> None:
    """A run that is under way would lose half of its turn, and go on as if its files were as it left them."""
    from ferrule.cli import saved_config
    from ferrule.core.errors import ConfigError

    for info in store.threads_sync():
        if info.status != "running":
            continue
        saved = saved_config.load(store, info.thread)
        works_here = saved and saved.workspace == str(workspace.root)
        # A thread that the library or the chat page started is known here only by its changes.
        if works_here or info.thread == thread or turns_of(workspace, info.thread):
            raise ConfigError(
                f"The thread {info.thread} is at work in {workspace.root}, in another process. "
                "Stop it there, or wait for its turn to end."
            )


def _report_nothing(verb: str, workspace: "Workspace", thread: str | None) -> Exit:
    subject = "This thread has" if thread else "There is"
    note(one_line(f"{subject} nothing to {verb} in {workspace.root}."), "")
    return Exit.DONE


def _report(verb: str, undone: "Undone") -> Exit:
    for path in undone.restored:
        say(one_line(f"{verb} the changes to {path}"))
    for path, why in undone.skipped.items():
        note(one_line(f"Left {path} alone: {why}"), "yellow")
    return Exit.FAILED if undone.skipped else Exit.DONE
