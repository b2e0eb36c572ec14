"""Scoring tools by how near their vectors are to a query's."""

import math
from array import array
from collections.abc import Sequence
from operator import mul

from ferrule.search import packed_scores
from ferrule.search.bm25 import ToolDocument
from ferrule.search.embedders import CachedEmbedder, Embedder, Vector
from ferrule.search.tokenizer import split_name

MAX_TEXT = 500  # bytes, so under the 512 tokens past which llama.cpp refuses a text
_SCALE = 1 << 14  # a vector's numbers become integers up to this
_ONE = _SCALE * _SCALE
_OFFSET = _ONE * 5 // 4  # keeps a negative cosine, with its rounding, above zero


class VectorIndex:
    def __init__(self, documents: Sequence[ToolDocument], embedder: Embedder) -> None:
        self._embedder = embedder if isinstance(embedder, CachedEmbedder) else CachedEmbedder(embedder, "", cache=False)
        self._size = len(documents)
        numbers = array("I")
        for vector in self._embedder.cached([_text(document) for document in documents]):
            numbers.extend([round(number * _SCALE) + _SCALE for number in vector])
        width = len(numbers) // self._size
        self._ones = packed_scores.pack(array("I", [1]) * self._size)
        self._columns = [packed_scores.pack(numbers[axis::width]) - _SCALE * self._ones for axis in range(width)]
        self._centroid = [sum(numbers[axis::width]) / self._size / _SCALE - 1 for axis in range(width)]
        # Some models put all texts within a narrow cone. Dividing by its width makes every model weigh the same.
        self._spread = max(1 - math.hypot(*self._centroid) ** 2, 0.05)

    def score(self, queries: Sequence[str]) -> list["Similarities"]:
        vectors = self._embedder([_truncated(query) for query in queries])
        return [self._similarities(vector) for vector in vectors]

    def _similarities(self, vector: Vector) -> "Similarities":
        weights = [round(number * _SCALE) for number in vector]
        packed = sum(map(mul, self._columns, weights), _OFFSET * self._ones)
        mean = _OFFSET / _ONE + sum(map(mul, self._centroid, vector))
        return Similarities(packed, self._size, mean, self._spread)


class Similarities(packed_scores.PackedScores):
    """How far each tool's cosine similarity is above the mean."""

    def __init__(self, packed: int, size: int, mean: float, spread: float) -> None:
        super().__init__(packed, size, 2 * _OFFSET, _ONE)
        self._mean, self._spread = mean, spread

    def __getitem__(self, position: int) -> float:
        return (super().__getitem__(position) - self._mean) / self._spread


def _text(tool: ToolDocument) -> str:
    name = tool.name if tool.name.startswith(tool.source) else f"{tool.source} {tool.name}"
    return _truncated(f"{split_name(name)}: {tool.description}")


def _truncated(text: str) -> str:
    return " ".join(text.split()).encode(errors="ignore")[:MAX_TEXT].decode(errors="ignore") or "?"  # APIs refuse ""
