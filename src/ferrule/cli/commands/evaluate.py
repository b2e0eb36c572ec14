"""`ferrule eval`: does the model pick the right tool?"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ferrule.cli.agent_options import AgentOptions
from ferrule.cli.agent_parts import listing_of
from ferrule.cli.options import model_option
from ferrule.cli.ui.terminal import Exit, err, print_error

if TYPE_CHECKING:
    from ferrule.agent import Agent
    from ferrule.evals.cases import Case
    from ferrule.evals.runner import CaseResult

_EXISTING = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@click.argument("file", metavar="FILE.py[:NAME]")
@click.argument("cases_file", metavar="CASES", type=_EXISTING)
@model_option
@click.option("--baseline", type=_EXISTING, help="Compare with results that were saved earlier.")
@click.option("--save", type=click.Path(dir_okay=False, path_type=Path), help="Save the results here, as JSON.")
@click.option("--min-accuracy", type=click.FloatRange(0, 1), default=0, help="Exit with 1 below this, such as 0.9.")
@click.option("--jobs", "-j", type=click.IntRange(1), default=8, show_default=True, help="Cases asked at once.")
def command(
    file: str,
    cases_file: Path,
    model: str | None,
    baseline: Path | None,
    save: Path | None,
    min_accuracy: float,
    jobs: int,
) -> int:
    """Measure whether a model picks the right tools. None of them is run.

    CASES is JSON Lines or YAML. A case has a request, the expected tool (or null), and any arguments that matter:

    \b
    {"request": "Is it wet in Oslo?", "tool": "get_weather", "arguments": {"city": "Oslo"}}
    """
    from ferrule._runtime.sync_bridge import run_sync
    from ferrule.cli.ui.eval_report import print_report
    from ferrule.evals import cases, metrics

    # Whatever can be wrong with a file comes out before any request is paid for.
    earlier = metrics.load(baseline) if baseline else None
    if save:
        metrics.prepare_to_save(save)
    with AgentOptions(files=(file,), model=model).bare_agent() as agent:
        asked = cases.read(cases_file, listing_of(agent))
        results, failures = run_sync(_ask_all(agent, asked, jobs))
        name = agent.model.name
    if results:
        print_report(results, name, earlier)
    if failures:
        case, error = failures[0]
        print_error(f"Stopped with {len(results):,} of {len(asked):,} cases answered. Line {case.line} failed: {error}")
        return Exit.FAILED
    if save:
        metrics.save(save, name, results)
    if metrics.accuracy(results) >= min_accuracy:
        return Exit.DONE
    print_error(f"The accuracy is below {min_accuracy * 100:g}%.")
    return Exit.FAILED


async def _ask_all(
    agent: "Agent[Any]", cases: "list[Case]", jobs: int
) -> "tuple[list[CaseResult], list[tuple[Case, Exception]]]":
    """A failed request says nothing of the model's choice, so it is not scored, and no further case is begun."""
    import asyncio

    from rich.progress import MofNCompleteColumn, Progress

    from ferrule.core.errors import ProviderError
    from ferrule.evals.runner import run_case

    setup, queue = agent.setup(), enumerate(cases)
    results: dict[int, CaseResult] = {}
    failures: list[tuple[Case, Exception]] = []
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    progress = Progress(*columns, console=err(), transient=True, disable=not err().is_terminal)
    bar = progress.add_task("Asking", total=len(cases))

    async def worker() -> None:
        for index, case in queue:
            if failures:
                return
            try:
                results[index] = await run_case(setup, case)
            except ProviderError as error:
                failures.append((case, error))
            progress.advance(bar)

    with progress:
        await asyncio.gather(*(worker() for _ in cases[:jobs]))
    return [results[index] for index in sorted(results)], failures
