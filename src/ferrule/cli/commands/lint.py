"""`ferrule tools lint`: what makes tools hard for a model to use, each with a fix."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

import click
from rich.text import Text

from ferrule.cli.agent_options import AgentOptions
from ferrule.cli.agent_parts import listing_of
from ferrule.cli.options import tool_options
from ferrule.cli.ui.terminal import Exit, one_line, print_json, say_lines
from ferrule.core.text import count
from ferrule.search.lint import MAX_TOKENS, RULES, Finding, lint, weight

if TYPE_CHECKING:
    from ferrule.tools.tool import Tool

_HEAVIEST = 5


@click.command()
@click.option("--ignore", multiple=True, type=click.Choice(RULES), help="Leave out a rule.")
@click.option("--max-tokens", default=MAX_TOKENS, type=click.IntRange(1), show_default=True, help="For one definition.")
@click.option("--json", "as_json", is_flag=True, help="Print each finding as a line of JSON.")
@tool_options
def command(ignore: tuple[str, ...], max_tokens: int, as_json: bool, sources: AgentOptions) -> int:
    """Find what makes tools hard for a model to use. Exits with 1 if there is a finding."""
    with sources.with_default_workspace().agent() as agent:
        tools = listing_of(agent).tools
        unread = agent.registry.down
    if not tools:
        raise click.ClickException("There are no tools to check.")
    findings = [finding for finding in lint(tools, max_tokens) if finding.rule not in ignore]
    if as_json:
        for finding in findings:
            print_json(finding)
    else:
        say_lines(_finding_lines(findings))
        say_lines(_summary_lines(tools, findings))
    if unread:
        raise click.ClickException(f"The tools of {', '.join(unread)} could not be checked.")
    return Exit.FAILED if findings else Exit.DONE


def _finding_lines(findings: Sequence[Finding]) -> Iterator[Text]:
    for name, own in groupby(findings, lambda finding: finding.tool):
        yield Text(name, "bold")
        for finding in own:
            yield Text(f"  {finding.rule}: {one_line(finding.problem, 500)}")
            yield Text(f"    Fix: {one_line(finding.fix)}", "dim")
        yield Text()


def _summary_lines(tools: Mapping[str, "Tool"], findings: Sequence[Finding]) -> Iterator[Text]:
    weights = Counter({name: weight(name, tool) for name, tool in tools.items()})
    heaviest = ", ".join(f"{name} ({tokens:,})" for name, tokens in weights.most_common(_HEAVIEST))
    yield Text(f"The definitions take about {weights.total():,} tokens. The heaviest: {heaviest}.")
    found = count(len(findings), "finding") if findings else "No findings"
    yield Text(f"{found} in {count(len(tools), 'tool')}.", "bold")
