"""Scoring tools by the words that they share with a query: BM25 over weighted fields."""

import math
from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import islice
from os.path import commonprefix
from typing import NamedTuple

from ferrule.core.schemas import walk
from ferrule.search import lexicon, packed_scores
from ferrule.search.tokenizer import pairs, roots, stem, tokens, words
from ferrule.tools.tool import Tool

# What an occurrence counts for in: the name, the description and source, parameter names and choices, their texts.
FIELDS = (3.0, 1.0, 0.7, 0.3)
SATURATION = 1.2  # BM25's k1
LENGTH = 0.7  # BM25's b
WHOLE_NAME = 2.0  # the reward for matching all of a name, shared among its words by their rarity
# What a match counts for, against 1 for the very word that was asked for:
OTHER_FORM = 0.8  # `sends` for `send`
RELATIVE = 0.4  # a synonym, or a word with the same beginning or root
VAGUE = 0.6  # one of the lexicon's vague words
PHRASE = 0.2  # two words that are neighbours in a name too

NEIGHBOURS = 20  # on each side of a word in the dictionary, among which its relatives are sought
MAX_SCHEMAS = 10_000  # read in one tool; a schema whose references were inlined may hold itself
KEPT_ROWS = 1024  # each takes 4 bytes a tool
_UNIT = 1024  # a score of 1, in a lane
_VAGUE = frozenset(map(stem, lexicon.VAGUE))
_ALIKE = [frozenset(map(stem, group)) for group in lexicon.ALIKE]

Places = list[int]  # of tools in the catalogue, once for each occurrence
Occurrences = list[tuple[int, Places]]  # with the number of the field


class Term(NamedTuple):
    """A stem, the tools that have it, and how strongly each does."""

    rarity: float
    places: "array[int]"
    strengths: "array[float]"


class Keywords:
    def __init__(self, tools: Sequence[Tool]) -> None:
        self._size = len(tools)
        self._occurrences, lengths = _read(tools)
        self._terms = _terms(self._occurrences, lengths)
        self._phrases: dict[str, Places] = defaultdict(list)
        for place, tool in enumerate(tools):
            for pair in set(pairs(tokens(tool.name))):
                self._phrases[stem(pair)].append(place)
        self._families: dict[str, set[str]] = defaultdict(set)  # stems by Indonesian root
        self._dictionary = [(word, stem(word)) for word in sorted(self._occurrences)]
        for word, key in self._dictionary:
            for root in roots(word):
                self._families[root].add(key)
        self._row = lru_cache(KEPT_ROWS)(self._make_row)

    def score(self, query: str) -> packed_scores.Scores:
        text = tokens(query)
        asked = {stem(word): word for token in text for word in words(token)}
        joined = {stem(pair) for pair in pairs(text)} - asked.keys()
        rows = [self._row(key, word) for key, word in asked.items()]
        rows += [self._row(key, "") for key in joined if key in self._terms or key in self._phrases]
        return packed_scores.Scores(sum(row for row, _ in rows), self._size, sum(peak for _, peak in rows), _UNIT)

    def _make_row(self, key: str, word: str) -> tuple[int, int]:
        """Each tool's best match for one word, packed, and a bound on them. `word` is empty for a pair of words."""
        row, peak = packed_scores.zeros(self._size), 0
        own = self._terms.get(key)
        if own:
            peak = math.ceil(_raise(row, own, own.rarity * OTHER_FORM) / OTHER_FORM)
            for place in set().union(*(places for _, places in self._occurrences.get(word, ()))):
                row[place] = int(row[place] / OTHER_FORM)
        if places := self._phrases.get(key):
            phrase = Term(_rarity(len(places), self._size), array("I", places), array("f", [1]) * len(places))
            peak = max(peak, _raise(row, phrase, phrase.rarity * PHRASE))
        for other in map(self._terms.__getitem__, self._relatives(key, word) if word else ()):
            # A rare relative of a common word is no better evidence than the word itself.
            peak = max(peak, _raise(row, other, min(other.rarity, (own or other).rarity) * RELATIVE))
        return packed_scores.pack(row) if peak else 0, peak

    def _relatives(self, key: str, word: str) -> set[str]:
        """The stems of synonyms, and of words that stemming does not join, such as `financial` and `finance`."""
        found = {other for group in _ALIKE if key in group for other in group if other in self._terms}
        found.update(*(self._families.get(root, ()) for root in roots(word)))
        if len(word) >= 4 and not word.isdigit():
            entry = bisect_left(self._dictionary, (word,))
            for other, other_key in self._dictionary[max(entry - NEIGHBOURS, 0) : entry + NEIGHBOURS]:
                if not other.startswith(word[:4]):
                    continue
                shared = len(commonprefix((word, other)))  # noqa: RUF071
                if shared + (shared >= 5) >= min(len(key), len(other_key)):  # a long stem's last letter may differ
                    found.add(other_key)
        return found - {key}


def _raise(row: "array[int]", term: Term, weight: float) -> int:
    """Lift each lane to its tool's score for the term, if that is higher. Returns the highest such score."""
    weight *= _UNIT
    for place, strength in zip(term.places, term.strengths, strict=True):
        if (score := strength * weight) > row[place]:
            row[place] = math.ceil(score)
    return math.ceil(max(term.strengths) * weight)


def _read(tools: Sequence[Tool]) -> tuple[dict[str, Occurrences], list[float]]:
    """Where each word occurs, and each tool's length. A token is split into words once, however often it occurs."""
    fields: list[dict[str, Places]] = [defaultdict(list) for _ in FIELDS]
    lengths = []
    for place, tool in enumerate(tools):
        length = 0.0
        for weight, seen, text in zip(FIELDS, fields, _texts(tool), strict=True):
            length += weight * len(text)
            for token in tokens(text):
                seen[token].append(place)
        lengths.append(length)
    occurrences = defaultdict(list)
    for field, seen in enumerate(fields):
        for token, places in seen.items():
            for word in words(token):
                occurrences[word].append((field, places))
    return occurrences, lengths


def _texts(tool: Tool) -> tuple[str, str, str, str]:
    names: list[object] = []
    texts: list[str] = []
    for schema in islice(walk(tool.parameters), MAX_SCHEMAS):
        if isinstance(properties := schema.get("properties"), dict):
            names += properties
        if isinstance(choices := schema.get("enum"), list):
            names += choices
        if isinstance(description := schema.get("description"), str):
            texts.append(description)
    spelled = " ".join([name for name in names if isinstance(name, str)])
    return tool.name, f"{tool.source} {tool.description}", spelled, " ".join(texts)


def _terms(occurrences: dict[str, Occurrences], lengths: list[float]) -> dict[str, Term]:
    by_stem: dict[str, Occurrences] = defaultdict(list)
    for word, found in occurrences.items():
        by_stem[stem(word)] += found
    mean = sum(lengths) / max(len(lengths), 1) or 1
    halves = [SATURATION * (1 - LENGTH + LENGTH * length / mean) for length in lengths]  # the count that scores 0.5
    terms, named = {}, []
    name_weights = [0.0] * len(lengths)
    for key, found in by_stem.items():
        counts, in_names = _count(found)
        rarity = _rarity(len(counts), len(lengths)) * (VAGUE if key in _VAGUE else 1)
        strengths = array("f", [count / (count + halves[place]) for place, count in counts.items()])
        terms[key] = Term(rarity, array("I", counts), strengths)
        named.append((terms[key], len(in_names)))
        for place in in_names:
            name_weights[place] += rarity
    for term, count in named:
        for number, place in enumerate(term.places[:count]):
            term.strengths[number] += WHOLE_NAME / max(name_weights[place], 1)
    return terms


def _count(found: Occurrences) -> tuple[dict[int, float], set[int]]:
    """A stem's weighted count in each tool, and the tools that have it in their name, which come first."""
    in_names: set[int] = set().union(*(places for field, places in found if field == 0))
    counts = dict.fromkeys(in_names, 0.0)
    for field, places in found:
        weight = FIELDS[field]
        for place in places:
            counts[place] = counts.get(place, 0) + weight
    return counts, in_names


def _rarity(holders: int, size: int) -> float:
    return math.log(1 + (size - holders + 0.5) / (holders + 0.5))
