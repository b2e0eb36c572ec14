"""The index of a catalogue: it ranks tools for a whole request and for each of its sentences."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from ferrule.core.errors import ConfigError
from ferrule.search.bm25 import Keywords
from ferrule.search.embedders import Embedder
from ferrule.search.packed_scores import Scores
from ferrule.search.semantic import Meanings
from ferrule.tools.tool import Tool

MAX_QUERY = 4000  # characters; of a longer one, both ends are searched
MAX_SENTENCES = 12
CANDIDATES = 10  # from each ranking
FAIR_MATCH = 10.0  # a keyword score; where the best is far below it, keywords have little say
MEANING = 1.4  # the weight of embeddings, against 1 for keywords
_SENTENCE_END = re.compile(r"(?<=[.?!;])\s+|\n|(?<=[。？！；])")


class ToolIndex:
    """Finds tools by their words, and by their meaning too if it has an embedder.

    It reads the tools once, when it is made, and any number of threads may then search it. With an embedder, both
    steps block, and raise what the embedder raises.
    """

    def __init__(self, tools: Iterable[Tool], embedder: Embedder | None = None) -> None:
        self.tools = tuple(tools)
        self._named: dict[str, list[int]] = defaultdict(list)
        for place, tool in enumerate(self.tools):
            if not isinstance(tool, Tool):
                raise ConfigError(f"ToolIndex takes Tools, not {tool!r:.80}. Use Tool(function) or Tool.define(…).")
            self._named[tool.name].append(place)
        self._keywords = Keywords(self.tools)
        self._meanings = Meanings(self.tools, embedder) if embedder is not None and self.tools else None

    def search(self, query: str, k: int = 5) -> list[Tool]:
        """At most `k` tools, the best first. With no embedder, those that share no word with the query are left out."""
        if not isinstance(query, str):
            raise ConfigError(f"The query must be text, not {type(query).__name__}.")
        if not isinstance(k, int) or k < 0:
            raise ConfigError(f"k must be a whole number, 0 or more, not {k!r}.")
        query = query.strip()
        ranked = self._rank(_texts(query), max(k, CANDIDATES)) if query and k else []
        return [self.tools[place] for place in dict.fromkeys([*self._named.get(query, ()), *ranked])][:k]

    def _rank(self, texts: Sequence[str], count: int) -> list[int]:
        rankings: list[list[Scores]] = [[self._keywords.score(text)] for text in texts]
        if self._meanings:
            for ranking, nearness in zip(rankings, self._meanings.score(texts), strict=True):
                ranking.append(nearness)
        places = sorted({place for ranking in rankings for scores in ranking for place in scores.best(count)})
        if not places:
            return []
        whole, *sentences = (_mix(places, *ranking) for ranking in rankings)
        totals = dict(zip(places, _fuse(whole, sentences), strict=True))
        return sorted(places, key=totals.__getitem__, reverse=True)


def _texts(query: str) -> list[str]:
    """The query, and then its sentences if it has several."""
    if len(query) > MAX_QUERY:
        query = f"{query[: MAX_QUERY // 2]}\n{query[-MAX_QUERY // 2 :]}"
    sentences = list(dict.fromkeys(filter(None, map(str.strip, _SENTENCE_END.split(query)))))
    if len(sentences) < 2:
        return [query]
    step = -(-len(sentences) // MAX_SENTENCES)
    return [query, *(" ".join(sentences[start : start + step]) for start in range(0, len(sentences), step))]


def _mix(places: list[int], keywords: Scores, nearness: Scores | None = None) -> list[float]:
    scores = [keywords[place] for place in places]
    scale = max(scores) + FAIR_MATCH
    if nearness is None:
        return [score / scale for score in scores]
    return [score / scale + MEANING * nearness[place] for place, score in zip(places, scores, strict=True)]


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
            say = (best / peak) ** 0.5
            lifts = [max(lift, say * (score / best) ** 3) for lift, score in zip(lifts, scores, strict=True)]
    return [score / peak + lift for score, lift in zip(whole, lifts, strict=True)]
