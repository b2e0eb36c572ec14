"""The index of a catalogue of tools."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from ferrule.search.embedders import Embedder
from ferrule.tools.tool import Tool


class ToolIndex:
    def __init__(self, tools: Iterable[Tool], embedder: Embedder | None = None) -> None:
        self.tools = tuple(tools)
        self._postings: dict[str, Counter[int]] = defaultdict(Counter)
        for number, tool in enumerate(self.tools):
            for word in _words(f"{tool.name} {tool.name} {tool.source} {tool.description}"):
                self._postings[word][number] += 1

    def search(self, query: str, k: int = 5) -> list[Tool]:
        """At most `k` tools, the best first. Tools that share nothing with the query are left out."""
        scores: dict[int, float] = defaultdict(float)
        for word in _words(query):
            counts = self._postings.get(word) or Counter()
            for number, count in counts.items():
                scores[number] += math.log(1 + len(self.tools) / len(counts)) * count / (count + 1.2)
        return [self.tools[number] for number in sorted(scores, key=lambda number: -scores[number])[:k]]


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower())
