"""Arithmetic on one number for each tool at the speed of C, without NumPy.

A row of numbers is packed into one Python integer, 32 bits a lane. Adding two rows, or multiplying a row by a number,
then works on every lane at once, as long as the lanes of the result stay between 0 and 2**32.
"""

import sys
from array import array
from collections.abc import Iterable
from itertools import compress

LIMIT = 2**32 - 1
_HIGH_BYTE = 3 if sys.byteorder == "little" else 0


def zeros(size: int) -> "array[int]":
    return array("I", [0]) * size


def pack(values: "array[int]") -> int:
    return int.from_bytes(values, sys.byteorder)


def mask_of(wanted: Iterable[bool]) -> int:
    return int.from_bytes(bytes(255 if each else 0 for each in wanted))


class PackedScores:
    """A packed row, opened for reading. `bound` is at least its largest lane, and a lane of `unit` means 1."""

    def __init__(self, packed: int, size: int, bound: int, unit: int) -> None:
        stretch = LIMIT // max(bound, 1)  # to fill the lanes, so that their high bytes rank them roughly
        data = (packed * stretch).to_bytes(4 * size, sys.byteorder)
        self._unit = unit * stretch
        self._values = memoryview(data).cast("I")
        self._levels = data[_HIGH_BYTE::4]

    def __getitem__(self, position: int) -> float:
        return self._values[position] / self._unit

    def best(self, count: int, mask: int | None = None) -> list[int]:
        """The positions of the `count` highest lanes that are not zero, highest first; among equals, the earliest.

        With a `mask_of` some positions, only those are looked at.
        """
        size, levels = len(self._levels), self._levels
        if mask is not None:
            levels = (int.from_bytes(levels) & mask).to_bytes(size)
        found: list[int] = []
        for level in filter(levels.__contains__, range(255, 0, -1)):
            position = levels.find(level)
            while position >= 0:
                found.append(position)
                position = levels.find(level, position + 1)
            if len(found) >= count:
                break
        else:
            positions = range(size) if mask is None else compress(range(size), mask.to_bytes(size))
            found = list(filter(self._values.__getitem__, positions))
        return sorted(found, key=self._values.__getitem__, reverse=True)[:count]
