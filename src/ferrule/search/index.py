"""The index of a catalogue: it ranks tools for a whole request and for each of its sentences."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from ferrule.core.errors import ConfigError
from ferrule.search.bm25 import BM25, ToolDocument
from ferrule.search.embedders import Embedder
from ferrule.search.packed_scores import PackedScores
from ferrule.search.semantic import VectorIndex
from ferrule.tools.tool import Tool

MAX_QUERY = 4000  # characters; of a longer one, both ends are searched
MAX_SENTENCES = 12
CANDIDATES = 10  # from each ranking
FAIR_MATCH = 7.0  # a keyword score; where the best is far below it, keywords have little say
EMBEDDING_WEIGHT = 1.2  # against 1 for keywords
_SENTENCE_END = re.compile(r"(?<=[.?!;])\s+|\n|(?<=[。？！；])")


class ToolIndex:
    """Finds tools by their words, and by their meaning too if it has an embedder.

    It reads the tools once, when it is made, and any number of threads may then search it. With an embedder, both
    steps block, and raise what the embedder raises.
    """

    def __init__(self, tools: Iterable[Tool], embedder: Embedder | None = None) -> None:
        self.tools = tuple(tools)
        for tool in self.tools:
            if not isinstance(tool, Tool):
                raise ConfigError(f"ToolIndex takes Tools, not {tool!r:.80}. Use Tool(function) or Tool.define(…).")
        documents = documents_of(self.tools)
        self._ranker = Ranker(documents)
        self._vectors = VectorIndex(documents, embedder) if embedder is not None and documents else None

    def search(self, query: str, k: int = 5) -> list[Tool]:
        """At most `k` tools, the best first. With no embedder, those unrelated to the query's words are left out."""
        if not isinstance(query, str):
            raise ConfigError(f"The query must be text, not {type(query).__name__}.")
        if not isinstance(k, int) or k < 0:
            raise ConfigError(f"k must be a whole number, 0 or more, not {k!r}.")
        return [self.tools[position] for position in self._ranker.best(query, k, self._vectors)]


class Ranker:
    """Ranks documents by position. It holds no tool, so it may outlive them."""

    def __init__(self, documents: Sequence[ToolDocument]) -> None:
        self._by_name: dict[str, list[int]] = defaultdict(list)
        for position, document in enumerate(documents):
            self._by_name[document.name].append(position)
        self.keywords = BM25(documents)

    def best(self, query: str, k: int, vectors: VectorIndex | None = None, mask: int | None = None) -> list[int]:
        """A tool of that very name comes first, whatever the mask."""
        query = query.strip()
        if not query or not k:
            return []
        exact = self._by_name.get(query, [])
        ranked = self._rank(_texts(query), max(k, CANDIDATES), vectors, mask)
        return list(dict.fromkeys(exact + ranked))[:k]

    def _rank(self, texts: Sequence[str], count: int, vectors: VectorIndex | None, mask: int | None) -> list[int]:
        rankings: list[list[PackedScores]] = [[self.keywords.score(text)] for text in texts]
        if vectors:
            for ranking, similarities in zip(rankings, vectors.score(texts), strict=True):
                ranking.append(similarities)
        candidates = sorted({each for ranking in rankings for scores in ranking for each in scores.best(count, mask)})
        if not candidates:
            return []
        whole, *sentences = (_mix(candidates, *ranking) for ranking in rankings)
        totals = dict(zip(candidates, _fuse(whole, sentences), strict=True))
        return sorted(candidates, key=totals.__getitem__, reverse=True)


def documents_of(tools: Iterable[Tool]) -> list[ToolDocument]:
    return [ToolDocument(tool.name, tool.source, tool.description, tool.parameters) for tool in tools]


def _texts(query: str) -> list[str]:
    """The query, and then its sentences if it has several."""
    if len(query) > MAX_QUERY:
        query = f"{query[: MAX_QUERY // 2]}\n{query[-MAX_QUERY // 2 :]}"
    sentences = list(dict.fromkeys(filter(None, map(str.strip, _SENTENCE_END.split(query)))))
    if len(sentences) < 2:
        return [query]
    step = math.ceil(len(sentences) / MAX_SENTENCES)
    return [query, *(" ".join(sentences[start : start + step]) for start in range(0, len(sentences), step))]


def _mix(positions: list[int], keywords: PackedScores, similarities: PackedScores | None = None) -> list[float]:
    scores = [keywords[position] for position in positions]
    scale = max(scores) + FAIR_MATCH
    if similarities is None:
        return [score / scale for score in scores]
    return [
        score / scale + EMBEDDING_WEIGHT * similarities[position]
        for position, score in zip(positions, scores, strict=True)
    ]


def _fuse(whole: list[float], sentences: list[list[float]]) -> list[float]:
    """A request often asks for several things, and one of them can fill the top, so each sentence lifts its own best.

    The cube keeps a sentence's runners-up from crowding out the best of another.
    """
    peak = max(whole)
    if peak <= 0:
        return whole
    lifts = [0.0] * len(whole)
    for scores in sentences:
        if (best := max(scores)) > 0:
            weight = (best / peak) ** 0.5
            lifts = [max(lift, weight * (score / best) ** 3) for lift, score in zip(lifts, scores, strict=True)]
    return [score / peak + lift for score, lift in zip(whole, lifts, strict=True)]
