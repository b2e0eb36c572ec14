"""`ferrule tools list`, `show`, `search` and `call`."""

from typing import TYPE_CHECKING, Any

import click

from ferrule.cli.agent_options import AgentOptions
from ferrule.cli.agent_parts import approvals_of, listing_of
from ferrule.cli.options import tool_options, verbose_option
from ferrule.cli.ui.terminal import Exit, err, note, one_line, out, print_json, read_piped, say, say_lines

if TYPE_CHECKING:
    from ferrule.conversation import Reply
    from ferrule.settings import Approvals
    from ferrule.tools.listing import Listing
    from ferrule.tools.tool import Tool


@click.command()
@tool_options
@click.option("--json", is_flag=True, help="Print the definitions as a JSON list.")
def list_tools(json: bool, sources: AgentOptions) -> int:
    """List the tools under the names that a model sees. With none named, those of the current folder.

    The exit code is 1 if an MCP server did not start.
    """
    with sources.with_default_workspace().agent() as agent:
        listing, down = listing_of(agent), agent.registry.down
    if json:
        print_json(listing.specs, indent=2)
    else:
        print_tools(listing, approvals_of(agent))
    return Exit.FAILED if down else Exit.DONE


def print_tools(listing: "Listing", approvals: "Approvals") -> None:
    from rich.text import Text

    width = min(max(map(len, listing.tools), default=0), 30)
    room = out().width if out().is_terminal else None
    lines = []
    for name, tool in listing.tools.items():
        summary = one_line(tool.description.strip().partition("\n\n")[0], 200)
        line = Text.assemble((f"{name:{width}}  ", "bold"), (f"{_traits(tool, approvals):19}  ", "dim"), summary)
        if room:
            line.truncate(room, overflow="ellipsis")
        lines.append(line)
    say_lines(lines)


def _traits(tool: "Tool", approvals: "Approvals") -> str:
    """Its effect, and whether it asks. "read?" means that only its server says that it reads."""
    effect = "read?" if tool.read_only_hint and tool.effect == "write" else tool.effect
    if approvals.asks(tool):
        return f"{effect}, asks"
    if callable(tool.approval):
        return f"{effect}, may ask"
    return f"{effect}, asks" if tool.approval else effect


@click.command()
@click.argument("name")
@tool_options
def show(name: str, sources: AgentOptions) -> None:
    """Print all that a model is told of one tool, as JSON. How it is run goes to stderr."""
    from ferrule.core.errors import ConfigError, ToolError

    with sources.with_default_workspace().agent() as agent:
        listing = listing_of(agent)
    try:
        tool = listing.find(name)
    except ToolError as error:
        raise ConfigError(str(error)) from None
    print_json(listing.by_name[listing.name_of(tool)], indent=2)
    timeout = f"timeout {tool.timeout:g} s" if tool.timeout else "no timeout"
    flags = (flag for flag in ("exclusive", "pinned") if getattr(tool, flag))
    note(", ".join([_traits(tool, approvals_of(agent)), timeout, *flags]))


@click.command()
@click.argument("query", nargs=-1, required=True)
@click.option("--limit", "-k", default=5, type=click.IntRange(1), show_default=True, help="How many tools to show.")
@click.option("--json", "as_json", is_flag=True, help="Print the definitions, as the model gets them.")
@tool_options
def search(query: tuple[str, ...], limit: int, as_json: bool, sources: AgentOptions) -> int:
    """Show which tools a model would find for QUERY, the best first. Exits with 1 if none matches."""
    from ferrule._runtime.sync_bridge import run_sync
    from ferrule.search.finder import Finder
    from ferrule.search.meta_tools import NOTHING_FOUND

    with sources.with_default_workspace().agent() as agent:
        finder = Finder.of(listing_of(agent), agent.tool_search)
        found = run_sync(finder.find(" ".join(query), limit))
    if not found:
        note(NOTHING_FOUND)
        return Exit.FAILED
    width = max(len(spec.name) for spec in found)
    for spec in found:
        if as_json:
            print_json(spec)
        else:
            summary = one_line(spec.description, max(out().width - width - 2, 40))
            click.echo(f"{click.style(spec.name.ljust(width), bold=True)}  {summary}".rstrip())
    return Exit.DONE


@click.command()
@click.argument("name")
@click.argument("arguments", metavar="[JSON]", default="{}")
@click.option("--yes", "-y", is_flag=True, help="Approve this call, should it need approval.")
@tool_options
@click.option("--json", is_flag=True, help="Print the result, its status and the repairs as JSON.")
@verbose_option
def call(name: str, arguments: str, yes: bool, json: bool, verbose: bool, sources: AgentOptions) -> int:
    """Call a tool exactly as a model would, and print exactly what the model would get back.

    JSON is an object of arguments, or - to read it from stdin. Exit codes: 0 ok, 1 any other result, 3 the call
    needs approval and there is no terminal to ask in.
    """
    from ferrule.cli.startup import open_call_session
    from ferrule.core.messages import Call

    scripted = Call("call_1", name, read_piped() if arguments == "-" else arguments)
    with open_call_session(sources, scripted, verbose, ask=not yes) as session:
        reply = session.ask(f"Call {name}.")
        asked = (ask.id for ask in reply.pending if ask.kind == "approval")
        if yes and scripted.id in asked:  # a child agent's calls are not this call
            reply = session.resume(scripted.id)
        return _report(reply, json)


def _report(reply: "Reply[Any]", json: bool) -> int:
    from ferrule.cli.ui import approval
    from ferrule.core.entries import Started
    from ferrule.core.messages import ToolResult

    result = next((entry for entry in reply.entries if isinstance(entry, ToolResult)), None)
    if not result and any(ask.kind == "result" for ask in reply.pending):
        note("The arguments are valid. Not run: the tool has no code here, and its result comes from outside.")
        return Exit.PAUSED
    if not result:
        for ask in reply.pending:
            approval.show(ask, err())
        note("Not run. Approve it with --yes, or in a terminal." if reply.pending else str(reply), "yellow")
        return Exit.PAUSED if reply.pending else Exit.LIMIT
    repairs = [repair for entry in reply.entries if isinstance(entry, Started) for repair in entry.repairs]
    if json:
        print_json({"status": result.status, "text": result.text, "media": result.media, "repairs": repairs})
    else:
        for repair in repairs:
            note(one_line(f"Repaired the arguments: {repair}"))
        say(result.text)
    return Exit.DONE if result.status == "ok" else Exit.FAILED
