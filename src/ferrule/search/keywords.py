"""Scoring tools by the words that they share with a query: BM25 over weighted fields.

Indexing only notes where each token occurs. A word's scores are worked out when it is first asked for, and kept.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import repeat
from os.path import commonprefix

from ferrule.core.schemas import walk
from ferrule.search import lanes, lexicon
from ferrule.search.words import pairs, roots, stem, tokens, words
from ferrule.tools.tool import Tool

# What an occurrence counts for in: the name, the description and source, parameter names and choices, their texts.
FIELDS = (3.0, 1.0, 0.7, 0.3)
SATURATION = 1.2  # BM25's k1
LENGTH = 0.7  # BM25's b
WHOLE_NAME = 2.0  # the reward for matching all of a name, shared among its words by their rarity
OTHER_FORM = 0.8  # what `sends` counts for when `send` was asked for
RELATIVE = 0.5  # the same for a synonym, or for a word with the same beginning or root
VAGUE = 0.6  # the same for one of the lexicon's vague words
PHRASE = 0.2  # the same for two words that are neighbours in a name too
UNIT = 1024  # a score of 1, in a lane
MEMORY = 64 << 20  # bytes of kept scores

_VAGUE = frozenset(map(stem, lexicon.VAGUE))
_ALIKE = [frozenset(map(stem, group)) for group in lexicon.ALIKE]
Places = list[int]  # of tools in the catalogue, once for each occurrence


class Keywords:
    def __init__(self, tools: Sequence[Tool]) -> None:
        self._size = len(tools)
        self._row = lru_cache(MEMORY // (4 * self._size + 1000))(self._make_row)
        self._occurrences: dict[str, list[tuple[int, Places]]] = defaultdict(list)  # by word, with the field
        self._phrases: dict[str, Places] = defaultdict(list)  # by the stem of two words of a name
        self._read(tools)
        self._forms: dict[str, list[str]] = defaultdict(list)  # words by stem
        self._families: dict[str, list[str]] = defaultdict(list)  # words by Indonesian root
        self._beginnings: dict[str, list[str]] = defaultdict(list)  # words by their first four letters
        for word in self._occurrences:
            self._forms[stem(word)].append(word)
            self._beginnings[word[:4]].append(word)
            for root in roots(word):
                self._families[root].append(word)
        self._rarities = {key: self._count_rarity(key) for key in self._forms}
        self._name_weights = self._weigh_names()

    def _read(self, tools: Sequence[Tool]) -> None:
        fields: list[dict[str, Places]] = [defaultdict(list) for _ in FIELDS]
        lengths = []
        for place, tool in enumerate(tools):
            length = 0.0
            for weight, seen, text in zip(FIELDS, fields, _texts(tool), strict=True):
                length += weight * len(text)
                for token in tokens(text):
                    seen[token].append(place)
            lengths.append(length)
            for pair in pairs(tokens(tool.name)):
                self._phrases[stem(pair)].append(place)
        for field, seen in enumerate(fields):
            for token, places in seen.items():
                for word in words(token):
                    self._occurrences[word].append((field, places))
        mean = sum(lengths) / max(self._size, 1) or 1
        # The count at which a word earns half of what it can.
        self._halves = [SATURATION * (1 - LENGTH + LENGTH * length / mean) for length in lengths]

    def _weigh_names(self) -> list[float]:
        weights = [0.0] * self._size
        for key, forms in self._forms.items():
            rarity = self._rarities[key]
            for place in self._named(forms):
                weights[place] += rarity
        return weights

    def _named(self, forms: Sequence[str]) -> set[int]:
        return set().union(*(places for word in forms for field, places in self._occurrences[word] if field == 0))

    def _count_rarity(self, key: str) -> float:
        holders = set().union(*(places for word in self._forms[key] for _, places in self._occurrences[word]))
        return self._rarity(len(holders)) * (VAGUE if key in _VAGUE else 1)

    def _rarity(self, holders: int) -> float:
        return math.log(1 + (self._size - holders + 0.5) / (holders + 0.5))

    def score(self, query: str) -> lanes.Scores:
        text = tokens(query)
        asked = {stem(word): word for token in text for word in words(token)}
        joined = {stem(pair) for pair in pairs(text)} - asked.keys()
        rows = [self._row(key, word) for key, word in asked.items()]
        rows += [self._row(key, "") for key in joined if key in self._forms or key in self._phrases]
        return lanes.Scores(sum(row for row, _ in rows), self._size, sum(peak for _, peak in rows), UNIT)

    def _make_row(self, key: str, word: str) -> tuple[int, int]:
        """Each tool's best match for one stem, packed, and the highest of them. `word` is empty for a pair."""
        row = lanes.zeros(self._size)
        peak = 0
        for place, score in self._matches(key, word):
            if (value := int(score * UNIT) + 1) > row[place]:
                row[place] = value
                if value > peak:
                    peak = value
        return lanes.pack(row), peak

    def _matches(self, key: str, word: str) -> Iterator[tuple[int, float]]:
        if own := self._rarities.get(key):
            yield from self._bm25(key, word, own)
        if places := set(self._phrases.get(key, ())):
            yield from zip(places, repeat(PHRASE * self._rarity(len(places))))
        for other in self._relatives(key, word) if word else ():
            # A rare relative of a common word is no better evidence than the word itself.
            yield from self._bm25(other, "", RELATIVE * min(self._rarities[other], own or math.inf))

    def _relatives(self, key: str, word: str) -> set[str]:
        """The stems of synonyms, and of words that stemming does not join, such as `financial` and `finance`."""
        found = {other for group in _ALIKE if key in group for other in group if other in self._forms}
        found |= {stem(other) for root in roots(word) for other in self._families.get(root, ())}
        if len(word) >= 4 and not word.isdigit():
            for other in self._beginnings.get(word[:4], ()):
                shared, other_key = len(commonprefix((word, other))), stem(other)
                if shared + (shared >= 5) >= min(len(key), len(other_key)):
                    found.add(other_key)
        return found - {key}

    def _bm25(self, key: str, exact: str, rarity: float) -> Iterator[tuple[int, float]]:
        counts: dict[int, float] = defaultdict(float)
        for word in self._forms[key]:
            for field, places in self._occurrences[word]:
                weight = FIELDS[field]
                for place in places:
                    counts[place] += weight
        named = self._named(self._forms[key])
        same = set().union(*(places for _, places in self._occurrences.get(exact, ())))
        for place, count in counts.items():
            score = count / (count + self._halves[place])
            if place in named:
                score += WHOLE_NAME / max(self._name_weights[place], 1)
            yield place, rarity * score * (1 if place in same else OTHER_FORM)


def _texts(tool: Tool) -> tuple[str, str, str, str]:
    names: list[str] = []
    texts: list[str] = []
    for schema in walk(tool.parameters):
        if isinstance(properties := schema.get("properties"), dict):
            names += properties
        if isinstance(choices := schema.get("enum"), list):
            names += [choice for choice in choices if isinstance(choice, str)]
        if isinstance(description := schema.get("description"), str):
            texts.append(description)
    return tool.name, f"{tool.source} {tool.description}", " ".join(names), " ".join(texts)
