"""Printing what `ferrule eval` found."""

from collections.abc import Sequence

import click

from ferrule.cli.ui.terminal import one_line
from ferrule.evals import metrics
from ferrule.evals.cases import Case
from ferrule.evals.runner import CaseResult

_LISTED = 20


def print_report(results: Sequence[CaseResult], model: str, baseline: metrics.Baseline | None) -> None:
    """The headline comes last, where a terminal leaves it in view."""
    confusions = metrics.confusions(results)
    comparison = metrics.compare(results, baseline) if baseline else None
    _print_section("Wrong", [_miss(result) for result in results if not result.right])
    _print_section(
        "Confused (expected → picked)",
        [f"{expected} → {picked}: {count:,}" for (expected, picked), count in confusions.most_common()],
    )
    if comparison:
        _print_section("Fixed since the baseline", [_where(case) for case in comparison.fixed])
        _print_section("Broken since the baseline", [_where(case) for case in comparison.broken])
    click.echo(f"Model:       {one_line(model)}")
    click.echo(f"Right tool:  {_share(len(results) - confusions.total(), len(results))}")
    click.echo(f"Accuracy:    {_share(sum(result.right for result in results), len(results))}")
    if comparison:
        click.echo(f"Change:      {_change(comparison)}")


def _print_section(title: str, lines: list[str]) -> None:
    if not lines:
        return
    click.echo(title)
    for line in lines[:_LISTED]:
        click.echo(f"  {one_line(line, 200)}")
    if len(lines) > _LISTED:
        click.echo(f"  and {len(lines) - _LISTED:,} more")
    click.echo()


def _share(right: int, total: int) -> str:
    low, high = metrics.interval(right, total)
    return f"{right / total:.1%} ({right:,} of {total:,}; 95% interval {low:.0%} to {high:.0%})"


def _change(comparison: metrics.BaselineComparison) -> str:
    if not comparison.shared:
        return "the baseline has none of these cases"
    fixed, broken = len(comparison.fixed), len(comparison.broken)
    points = (fixed - broken) / comparison.shared * 100
    return (
        f"{points:+.1f} points on {comparison.shared:,} shared cases "
        f"({fixed:,} fixed, {broken:,} broken; sign test p = {metrics.sign_test(fixed, broken):.2g})"
    )


def _miss(result: CaseResult) -> str:
    what = f"{result.picked}: {result.fault}" if result.fault else f"{result.picked}, not {result.expected}"
    return f"{_where(result.case)} → {what}"


def _where(case: Case) -> str:
    return f"line {case.line}: {one_line(case.request, 50)}"
