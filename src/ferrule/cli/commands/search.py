"""`ferrule tools search`: what a model's search would return."""

import click

from ferrule.cli.options import Sources, or_here, tool_options
from ferrule.cli.ui.terminal import Exit, note, one_line, out, print_json


@click.command()
@click.argument("query", nargs=-1, required=True)
@click.option("--limit", "-k", default=5, type=click.IntRange(1), show_default=True, help="How many tools to show.")
@click.option("--json", "as_json", is_flag=True, help="Print the definitions, as the model gets them.")
@tool_options
def command(query: tuple[str, ...], limit: int, as_json: bool, sources: Sources) -> int:
    """Show which tools a model would find for QUERY, the best first. Exits with 1 if none matches."""
    from ferrule._runtime.sync_bridge import run_sync
    from ferrule.search.meta_tools import NOTHING_FOUND, Finder

    with or_here(sources).agent() as agent:
        embedder = agent.tool_search if callable(agent.tool_search) else None
        found = run_sync(Finder.of(run_sync(agent.registry.open()), embedder).find(" ".join(query), limit))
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
