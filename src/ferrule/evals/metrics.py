"""What `ferrule eval` makes of its results: accuracy, confusions, and the change against a baseline."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from math import sqrt
from pathlib import Path
from typing import Literal

import msgspec

from ferrule.core.errors import ConfigError
from ferrule.evals.cases import Case
from ferrule.evals.runner import CaseResult

_Z = 1.959964  # for 95%


class Baseline(msgspec.Struct):
    """The file that `--save` writes."""

    ferrule_eval: Literal[1]
    model: str
    results: list[CaseResult]


class BaselineComparison(msgspec.Struct):
    shared: int = 0  # cases that the baseline has too
    fixed: list[Case] = []
    broken: list[Case] = []


def load(path: Path) -> Baseline:
    try:
        return msgspec.json.decode(path.read_text("utf-8-sig"), type=Baseline)
    except ValueError as error:
        raise ConfigError(f"{path} is not a file that `ferrule eval --save` wrote: {error}.") from None


def prepare_to_save(path: Path) -> None:
    """Raises `ConfigError` if `save` would fail, or would overwrite anything but an earlier save."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise ConfigError(f"{path} cannot be written.")
    if path.is_file() and path.stat().st_size:
        load(path)


def save(path: Path, model: str, results: list[CaseResult]) -> None:
    path.write_bytes(msgspec.json.format(msgspec.json.encode(Baseline(1, model, results)), indent=2) + b"\n")


def accuracy(results: Sequence[CaseResult]) -> float:
    return sum(result.right for result in results) / len(results)


def interval(right: int, total: int) -> tuple[float, float]:
    """Wilson's 95% interval, which holds up with few cases and near 0% or 100%."""
    middle = right + _Z**2 / 2
    spread = _Z * sqrt(right * (total - right) / total + _Z**2 / 4)
    return max((middle - spread) / (total + _Z**2), 0), min((middle + spread) / (total + _Z**2), 1)


def sign_test(fixed: int, broken: int) -> float:
    """The chance of so uneven a split if a case were as likely to flip one way as the other."""
    flips = fixed + broken
    tail, ways = 0, 1
    for count in range(min(fixed, broken) + 1):
        tail += ways
        ways = ways * (flips - count) // (count + 1)  # the next binomial coefficient, far quicker than `math.comb`
    return min(1.0, 2 * tail / (1 << flips))


def confusions(results: Sequence[CaseResult]) -> Counter[tuple[str, str]]:
    """How often each wrong tool was picked, by (expected, picked)."""
    return Counter((result.expected, result.picked) for result in results if result.expected != result.picked)


def compare(results: Sequence[CaseResult], baseline: Baseline) -> BaselineComparison:
    """Only the cases that both have are compared, wherever in the file they are now."""
    before = defaultdict(list)
    for result in reversed(baseline.results):
        before[_identity(result.case)].append(result.right)
    comparison = BaselineComparison()
    for result in results:
        earlier = before[_identity(result.case)]
        if not earlier:
            continue
        was_right = earlier.pop()
        comparison.shared += 1
        if result.right and not was_right:
            comparison.fixed.append(result.case)
        elif was_right and not result.right:
            comparison.broken.append(result.case)
    return comparison


def _identity(case: Case) -> bytes:
    return msgspec.json.encode([case.request, case.tool, case.arguments], order="sorted")
