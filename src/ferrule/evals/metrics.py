"""What `ferrule eval` makes of its results: accuracy, confusions, and the change against a baseline."""

import os
from collections import Counter, defaultdict
from collections.abc import Generator, Iterator, Sequence
from math import comb, sqrt
from pathlib import Path
from typing import Literal

import msgspec

from ferrule.cli.ui.terminal import one_line
from ferrule.core.errors import ConfigError
from ferrule.evals.cases import Case
from ferrule.evals.runner import Result

_Z = 1.959964  # for 95%
_LISTED = 20


class Saved(msgspec.Struct):
    ferrule_eval: Literal[1]
    model: str
    results: list[Result]


def load(path: Path) -> Saved:
    try:
        return msgspec.json.decode(path.read_text("utf-8-sig"), type=Saved)
    except ValueError as error:
        raise ConfigError(f"{path} is not a file that `ferrule eval --save` wrote: {error}.") from None


def prepare_to_save(path: Path) -> None:
    """Raises `ConfigError` if `save` would fail, or would overwrite anything but an earlier save."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise ConfigError(f"{path} cannot be written.")
    if path.is_file() and path.stat().st_size:
        load(path)


def save(path: Path, model: str, results: list[Result]) -> None:
    path.write_bytes(msgspec.json.format(msgspec.json.encode(Saved(1, model, results)), indent=2) + b"\n")


def accuracy(results: Sequence[Result]) -> float:
    return sum(result.right for result in results) / len(results)


def interval(right: int, total: int) -> tuple[float, float]:
    """Wilson's 95% interval, which holds up with few cases and near 0% or 100%."""
    middle = right + _Z**2 / 2
    spread = _Z * sqrt(right * (total - right) / total + _Z**2 / 4)
    return max((middle - spread) / (total + _Z**2), 0), min((middle + spread) / (total + _Z**2), 1)


def sign_test(fixed: int, broken: int) -> float:
    """The chance of so uneven a split if a case were as likely to flip one way as the other."""
    flips = fixed + broken
    return min(1.0, 2 * sum(comb(flips, count) for count in range(min(fixed, broken) + 1)) / (1 << flips))


def report(results: Sequence[Result], model: str, baseline: Saved | None) -> Iterator[str]:
    """The lines to print, with the headline last, where a terminal leaves it in view."""
    yield from _section("Wrong", [_miss(result) for result in results if not result.right])
    confused = Counter((result.expected, result.picked) for result in results if result.expected != result.picked)
    yield from _section(
        "Confused (expected → picked)",
        [f"{expected} → {picked}: {count:,}" for (expected, picked), count in confused.most_common()],
    )
    change = (yield from _compare(results, baseline)) if baseline else None
    yield f"Model:       {one_line(model)}"
    yield f"Right tool:  {_share(len(results) - confused.total(), len(results))}"
    yield f"Accuracy:    {_share(sum(result.right for result in results), len(results))}"
    if change:
        yield f"Change:      {change}"


def _share(right: int, total: int) -> str:
    low, high = interval(right, total)
    return f"{right / total:.1%} ({right:,} of {total:,}; 95% interval {low:.0%} to {high:.0%})"


def _miss(result: Result) -> str:
    what = f"{result.picked}: {result.fault}" if result.fault else f"{result.picked}, not {result.expected}"
    return f"{_where(result.case)} → {what}"


def _where(case: Case) -> str:
    return f"line {case.line}: {one_line(case.request, 50)}"


def _section(title: str, lines: list[str]) -> Iterator[str]:
    if lines:
        yield title
        yield from (f"  {one_line(line, 200)}" for line in lines[:_LISTED])
        if lines[_LISTED:]:
            yield f"  and {len(lines) - _LISTED:,} more"
        yield ""


def _compare(results: Sequence[Result], baseline: Saved) -> Generator[str, None, str]:
    """Only the cases that both have are compared, wherever in the file they are now."""
    before = defaultdict(list)
    for result in reversed(baseline.results):
        before[_identity(result.case)].append(result.right)
    pairs = [(earlier.pop(), result) for result in results if (earlier := before[_identity(result.case)])]
    if not pairs:
        return "the baseline has none of these cases"
    fixed = [_where(result.case) for was_right, result in pairs if result.right and not was_right]
    broken = [_where(result.case) for was_right, result in pairs if was_right and not result.right]
    yield from _section("Fixed since the baseline", fixed)
    yield from _section("Broken since the baseline", broken)
    points, chance = (len(fixed) - len(broken)) / len(pairs) * 100, sign_test(len(fixed), len(broken))
    return (
        f"{points:+.1f} points on {len(pairs):,} shared cases "
        f"({len(fixed):,} fixed, {len(broken):,} broken; sign test p = {chance:.2g})"
    )


def _identity(case: Case) -> bytes:
    return msgspec.json.encode([case.request, case.tool, case.arguments], order="sorted")
