"""English words of related meaning, so that "rain" finds a weather tool with no model at hand.

scripts/make_thesaurus.py makes the table; thesaurus.NOTICE credits its sources. A line has a stem, and then a column
of its nearest stems for each of `SIMILARITIES`, with tabs between.
"""

import gzip
from functools import cache
from pathlib import Path

PATH = Path(__file__).with_name("thesaurus.txt.gz")
SIMILARITIES = (0.45, 0.55, 0.65, 0.75, 0.85)  # cosines, to the nearest of these


def related(stem: str) -> list[tuple[float, list[str]]]:
    """Each similarity, with the other stems that are so similar to this one."""
    columns = _lines().get(stem, "").split("\t")
    return list(zip(SIMILARITIES, map(str.split, columns), strict=False))


def has(stem: str) -> bool:
    return stem in _lines()


@cache
def _lines() -> dict[str, str]:
    lines = gzip.decompress(PATH.read_bytes()).decode().splitlines()
    return dict(line.split("\t", 1) for line in lines)
