"""`ferrule threads`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ferrule.cli import storage
from ferrule.cli.agent_options import AgentOptions
from ferrule.cli.options import RunOptions, run_options, store_option
from ferrule.cli.ui.terminal import (
    Exit,
    can_ask,
    json_text,
    local_time,
    note,
    one_line,
    out,
    print_json,
    say,
    say_lines,
)
from ferrule.core.text import count

if TYPE_CHECKING:
    from ferrule.core.events import Pending
    from ferrule.core.state import State
    from ferrule.stores import SQLStore

_OUTPUT = click.Path(dir_okay=False, path_type=Path)
_STYLES = {"done": "green", "running": "cyan", "failed": "red"}


@click.group("threads")
def command() -> None:
    """List, show, approve and resume stored runs. Every run and chat is a thread."""


@command.command("list")
@click.option("--limit", "-n", type=click.IntRange(1), metavar="N", help="Only the latest N.")
@click.option("--json", is_flag=True, help="Print a JSON list.")
@store_option
def list_threads(limit: int | None, json: bool, store: str | None) -> None:
    """List the threads, the latest first."""
    from rich.text import Text

    infos = storage.open_store(store, existing=True).threads_sync(limit)
    if json:
        names = ("thread", "status", "prompt", "created", "updated", "entries")
        return print_json([{name: getattr(info, name) for name in names} for info in infos], indent=2)
    width = min(max((len(info.thread) for info in infos), default=0), 32)
    room = max(out().width - width - 33, 20)  # for the prompt
    lines = []
    for info in infos:
        line = Text(f"{one_line(info.thread):{width}}  ")
        line.append(f"{info.status:13}", _STYLES.get(info.status, "yellow"))
        line.append(local_time(info.updated), "dim")
        line.append(f"  {one_line(info.prompt, room)}")
        lines.append(line)
    say_lines(lines)
    if not infos:
        note("There are no threads yet.")


@command.command()
@click.argument("thread")
@click.option("--html", type=_OUTPUT, metavar="OUT", help="Write a page that needs no network, instead.")
@click.option("--verbose", "-v", is_flag=True, help="Show reasoning, and whole arguments and results.")
@store_option
def show(thread: str, html: Path | None, verbose: bool, store: str | None) -> None:
    """Show what was said and done, and the calls that wait for approval."""
    from ferrule._runtime.sync_bridge import run_sync

    opened, thread = storage.open_thread(store, thread)
    if html:
        from ferrule.report import page

        _write(html, run_sync(page(opened, thread)))
    else:
        from ferrule.cli.ui.transcript import print_transcript

        print_transcript(thread, storage.read_thread(opened, thread), opened.info_sync(thread), store, verbose)


@command.command()
@click.argument("thread")
@click.option("--output", "-o", type=_OUTPUT, metavar="OUT", help="Write to this file. Default: stdout.")
@store_option
def export(thread: str, output: Path | None, store: str | None) -> None:
    """Print the whole journal as JSON, child agents included."""
    opened, thread = storage.open_thread(store, thread)
    whole = opened.export_sync(thread)
    if output:
        _write(output, json_text(whole, indent=2) + "\n")
    else:
        print_json(whole, indent=2)


@command.command()
@click.argument("name", metavar="THREAD")
@run_options
def resume(name: str, sources: AgentOptions, options: RunOptions) -> int:
    """Go on after an approval, a limit, a failure or a crash.

    The thread gets back its workspace, model, tools, sandbox and --max-cost, unless options name others.
    Commands and servers' tools ask again, unless you pass --allow-commands or --allow-tools.
    """
    from ferrule.cli.saved_config import restore_turn_options
    from ferrule.cli.startup import open_session

    store, name = storage.open_thread(options.store, name)
    sources, options = restore_turn_options(store, name, sources, replace(options, thread=name))
    with open_session(sources, options) as session:
        return Exit.of(session.resume().status)


@command.command()
@click.argument("thread")
@click.argument("calls", nargs=-1, metavar="[CALL]...")
@click.option("--all", "every", is_flag=True, help="Approve every call that waits.")
@click.option("--arguments", metavar="JSON", help="Run the one call with these arguments instead.")
@store_option
def approve(thread: str, calls: tuple[str, ...], every: bool, arguments: str | None, store: str | None) -> None:
    """Approve calls by their ids, or with none given, one by one in the terminal. They run on resuming."""
    from ferrule.cli.ui.approval import decide
    from ferrule.core.json_repair import Unreadable, read_object

    if every and calls:
        raise click.UsageError("Give ids or --all, not both.")
    if arguments is not None and len(calls) != 1:
        raise click.UsageError("--arguments needs the id of exactly one call.")
    try:
        edited = None if arguments is None else read_object(arguments)[0]
    except Unreadable as error:
        raise click.UsageError(f"--arguments cannot be read: {error}.") from None
    opened, thread = storage.open_thread(store, thread)
    waiting = _waiting(opened, thread)
    if calls or every:
        _decide(opened, thread, dict.fromkeys(calls or waiting, edited), {}, store)
    elif can_ask():
        approved, denied = decide(list(waiting.values()))
        _decide(opened, thread, dict.fromkeys(approved), denied, store)
    else:
        raise click.UsageError(f"Name the calls to approve, or pass --all. These wait: {', '.join(waiting)}.")


@command.command()
@click.argument("thread")
@click.argument("calls", nargs=-1, metavar="[CALL]...")
@click.option("--reason", "-r", metavar="TEXT", help="Why not. The model reads it.")
@click.option("--all", is_flag=True, expose_value=False, hidden=True)
@store_option
def deny(thread: str, calls: tuple[str, ...], reason: str | None, store: str | None) -> None:
    """Deny calls by their ids, or with none given, all that wait. The model is told on resuming."""
    opened, thread = storage.open_thread(store, thread)
    waiting = _waiting(opened, thread)
    _decide(opened, thread, {}, dict.fromkeys(calls or waiting, reason), store)


@command.command()
@click.argument("threads", nargs=-1, required=True, metavar="THREAD...")
@store_option
def delete(threads: tuple[str, ...], store: str | None) -> None:
    """Delete threads for good. Their changes to files stay, and can still be undone."""
    opened = storage.open_store(store, existing=True)
    found = [storage.find_thread(opened, thread) for thread in threads]  # a typo in one name deletes none
    for thread in dict.fromkeys(found):
        opened.delete_sync(thread)
        say(one_line(f"Deleted {thread}"))


def _waiting(store: "SQLStore", thread: str) -> "dict[str, Pending]":
    from ferrule.core.errors import ResumeError
    from ferrule.core.fold import replay

    if waiting := _pending(replay(storage.read_thread(store, thread))):
        return waiting
    raise ResumeError(f"No call of {thread} waits for a decision.")


def _pending(state: "State") -> "dict[str, Pending]":
    from ferrule.core.lasting_events import pending

    return {call.id: call for call in pending(state)}


def _decide(
    store: "SQLStore", thread: str, approve: dict[str, Any], deny: dict[str, str | None], location: str | None
) -> None:
    """Record the decisions. An approval may have edited arguments, and a denial a reason."""
    from ferrule._runtime.sync_bridge import run_sync
    from ferrule.cli.ui.formatting import call_line, command_for
    from ferrule.loop.decisions import decide
    from ferrule.loop.stored_journal import StoredJournal

    journal = StoredJournal(thread, store)

    async def record() -> "dict[str, Pending]":
        async with journal.writing():
            waiting = _pending(journal.state)
            decide(journal, approve, deny)
            await journal.save()
            return waiting

    for id, call in run_sync(record()).items():
        if id in approve or id in deny:
            edited = approve.get(id)
            arguments = call.arguments if edited is None else edited
            line = call_line(call.name, arguments, whole=True, source=call.source).plain.removeprefix("● ")
            say(f"Denied {line}" if id in deny else f"Approved {line}")
    if left := len(_pending(journal.state)):
        note(f"{count(left, 'call')} left to decide: {command_for('show', thread, location)}")
    note(f"To go on: {command_for('resume', thread, location)}")


def _write(path: Path, text: str) -> None:
    """Write a page or an export. A typo must not replace a store with it."""
    from ferrule.core.errors import ConfigError

    if path.is_file():
        with path.open("rb") as file:
            if file.read(16) == b"SQLite format 3\0":
                raise ConfigError(f"{path} is a database, and was left as it is. Name another file to write.")
    path.touch(mode=0o600)
    path.write_text(text, encoding="utf-8")
    note(f"Wrote {path}")
