"""Scoring tools by how near their vectors are to a query's."""

import math
from array import array
from collections.abc import Sequence
from operator import mul

from ferrule.search import packed_scores
from ferrule.search.embedders import CachedEmbedder, Embedder, Vector
from ferrule.search.tokenizer import spelled_out
from ferrule.tools.tool import Tool

MAX_TEXT = 500  # bytes, so under the 512 tokens past which llama.cpp refuses a text
_SCALE = 1 << 14  # a vector's numbers become integers up to this
_ONE = _SCALE * _SCALE
_LIFT = _ONE * 5 // 4  # keeps a negative cosine, with its rounding, above zero


class Meanings:
    def __init__(self, tools: Sequence[Tool], embedder: Embedder) -> None:
        self._embedder = embedder if isinstance(embedder, CachedEmbedder) else CachedEmbedder(embedder, "", cache=False)
        self._size = len(tools)
        numbers = array("I")
        for vector in self._embedder.cached([_text(tool) for tool in tools]):
            numbers.extend([round(number * _SCALE) + _SCALE for number in vector])
        width = len(numbers) // self._size
        self._ones = packed_scores.pack(array("I", [1]) * self._size)
        self._columns = [packed_scores.pack(numbers[axis::width]) - _SCALE * self._ones for axis in range(width)]
        self._centre = [sum(numbers[axis::width]) / self._size / _SCALE - 1 for axis in range(width)]
        # Some models put all texts within a narrow cone. Dividing by its width makes every model weigh the same.
        self._spread = max(1 - math.hypot(*self._centre) ** 2, 0.05)

    def score(self, queries: Sequence[str]) -> list["Nearness"]:
        vectors = self._embedder([_start(query) for query in queries])
        return [self._nearness(vector) for vector in vectors]

    def _nearness(self, vector: Vector) -> "Nearness":
        weights = [round(number * _SCALE) for number in vector]
        packed = sum(map(mul, self._columns, weights), _LIFT * self._ones)
        usual = _LIFT / _ONE + sum(map(mul, self._centre, vector))
        return Nearness(packed, self._size, usual, self._spread)


class Nearness(packed_scores.Scores):
    """How much nearer each tool is than the average one."""

    def __init__(self, packed: int, size: int, usual: float, spread: float) -> None:
        super().__init__(packed, size, 2 * _LIFT, _ONE)
        self._usual, self._spread = usual, spread

    def __getitem__(self, place: int) -> float:
        return (super().__getitem__(place) - self._usual) / self._spread


def _text(tool: Tool) -> str:
    name = tool.name if tool.name.startswith(tool.source) else f"{tool.source} {tool.name}"
    return _start(f"{spelled_out(name)}: {tool.description}")


def _start(text: str) -> str:
    return " ".join(text.split()).encode(errors="ignore")[:MAX_TEXT].decode(errors="ignore") or "?"  # APIs refuse ""
