"""Scoring tools by the words that they share with a query: BM25 over weighted fields."""

import re
import string
from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import islice
from math import ceil, floor, log
from typing import NamedTuple

from ferrule.core.schemas import Schema, walk
from ferrule.search import packed_scores, thesaurus
from ferrule.search.tokenizer import (
    COMMON_WORDS,
    SYNONYMS,
    bigrams,
    indonesian_roots,
    query_tokens,
    stem,
    tokens,
    words,
)

# What an occurrence counts for in: the name, the description and source, parameter names and choices, their texts.
FIELD_WEIGHTS = (3.0, 1.0, 0.7, 0.3)
K1 = 1.2
B = 0.7
WHOLE_NAME = 2.0  # the reward for matching all of a name, shared among its words by their IDF
# What a match counts for, against 1 for the very word that was asked for:
OTHER_FORM = 0.8  # `sends` for `send`
RELATIVE = 0.4  # a synonym, or a word with the same beginning or root
RELATED = 1.2  # times the square of its similarity, for a word from the thesaurus; never more than another form
COMMON_WORD = 0.6  # such as `show` or `information`, and a single letter
PHRASE = 0.2  # two words that are neighbours in a name too

NEIGHBOURS = 20  # on each side of a word in the vocabulary, among which those that begin alike are sought
MAX_SCHEMAS = 10_000  # read in one tool; a schema whose references were inlined may hold itself
CACHED_ROWS = 1024  # each takes 4 bytes a tool
_UNIT = 1024  # a score of 1, in a packed row
_QUOTED = re.compile(r"""(?<!\w)(['"]).{1,200}?\1(?!\w)""")
_NAME_FIELD = 0
_LETTERS = frozenset(string.ascii_lowercase)
_COMMON_STEMS = frozenset(map(stem, COMMON_WORDS))
_SYNONYM_STEMS = [frozenset(map(stem, group)) for group in SYNONYMS]

Positions = list[int]  # of tools in the catalogue, once for each occurrence
Occurrences = list[tuple[int, Positions]]  # with the number of the field


class ToolDocument(NamedTuple):
    """All that is searched of a tool."""

    name: str
    source: str
    description: str
    parameters: Schema


class Postings(NamedTuple):
    """The tools that have a stem, and its weight in each."""

    idf: float
    positions: "array[int]"
    weights: "array[float]"
    peak: float  # the highest weight


class _Row(NamedTuple):
    """Each tool's score for one term of a query."""

    packed: int
    bound: int  # at least the highest score


class BM25:
    def __init__(self, documents: Sequence[ToolDocument]) -> None:
        self._size = len(documents)
        self._occurrences, lengths = _find_words(documents)
        self._postings = _make_postings(self._occurrences, lengths)
        self._phrases: dict[str, Positions] = defaultdict(list)
        for position, document in enumerate(documents):
            for bigram in set(bigrams(tokens(document.name))):
                self._phrases[stem(bigram)].append(position)
        self._vocabulary = [(word, stem(word)) for word in sorted(self._occurrences)]
        self._stems_by_root: dict[str, set[str]] = defaultdict(set)
        for word, word_stem in self._vocabulary:
            for root in indonesian_roots(word):
                self._stems_by_root[root].add(word_stem)
        self._row = lru_cache(CACHED_ROWS)(self._make_row)

    def has(self, word: str) -> bool:
        return stem(word) in self._postings

    def score(self, query: str) -> packed_scores.PackedScores:
        text = query_tokens(query)
        asked = {stem(word): word for token in text for word in words(token)}
        unquoted = set(asked.values())
        if _QUOTED.search(query):
            unquoted = {word for token in query_tokens(_QUOTED.sub(" ", query)) for word in words(token)}
        rows: list[_Row] = []
        value_rows: list[_Row] = []
        for term, word in asked.items():
            is_value = word.isdigit() or word not in unquoted
            if is_value:
                value_rows.append(self._row(term, word))
            else:
                rows.append(self._row(term, word))
        for term in {stem(bigram) for bigram in bigrams(text)} - asked.keys():
            if term in self._postings or term in self._phrases:
                rows.append(self._row(term, ""))
        # Numbers and quoted words are mostly values for a tool's arguments, so the other words count double.
        doubled = sum(row.packed for row in rows if row.bound) << 1
        total = sum((row.packed for row in value_rows if row.bound), doubled)
        bound = 2 * sum(row.bound for row in rows) + sum(row.bound for row in value_rows)
        return packed_scores.PackedScores(total, self._size, bound, 2 * _UNIT)

    def _make_row(self, term: str, word: str) -> _Row:
        """Each tool's best match for a stem. `word` is the query's form of it, and empty for a bigram."""
        scores = packed_scores.zeros(self._size)
        bound = 0
        own = self._postings.get(term)
        if own:
            same_form = set().union(*(positions for _, positions in self._occurrences.get(word, ())))
            bound = _fill(scores, own, same_form)
        if positions := self._phrases.get(term):
            ones = array("f", [1]) * len(positions)
            phrase = Postings(_idf(len(positions), self._size), array("I", positions), ones, 1)
            bound = max(bound, _keep_best(scores, phrase, phrase.idf * PHRASE))
        if word:
            for other_term, weight in self._expand(term, word).items():
                other = self._postings[other_term]
                idf = min(other.idf, own.idf) if own else other.idf  # a rare relative is no better than the word
                bound = max(bound, _keep_best(scores, other, idf * weight))
        return _Row(packed_scores.pack(scores) if bound else 0, bound)

    def _expand(self, term: str, word: str) -> dict[str, float]:
        """The other stems in the index that may stand for a word, and what each counts for."""
        relatives = self._sharing_prefix(term, word)
        for group in _SYNONYM_STEMS:
            if term in group:
                relatives |= group
        for root in indonesian_roots(word):
            relatives.update(self._stems_by_root.get(root, ()))
        indexed = self._postings.keys()
        weights = dict.fromkeys(indexed & relatives, RELATIVE)
        for similarity, others in thesaurus.related(term):
            weight = min(RELATED * similarity**2, OTHER_FORM)
            for other in indexed & others:
                if weight > weights.get(other, 0):
                    weights[other] = weight
        weights.pop(term, None)
        return weights

    def _sharing_prefix(self, term: str, word: str) -> set[str]:
        """The stems of words that stemming does not join to it, such as `financial` for `finance`."""
        if len(word) < 4 or word.isdigit():
            return set()
        found = set()
        middle = bisect_left(self._vocabulary, (word,))
        first = max(middle - NEIGHBOURS, bisect_left(self._vocabulary, (word[:4],)))
        for other_word, other_term in self._vocabulary[first : middle + NEIGHBOURS]:
            if not other_word.startswith(word[:4]):
                break
            needed = min(len(term), len(other_term))
            if needed > 5:
                needed -= 1  # a long stem's last letter may differ
            if len(word) >= needed and other_word.startswith(word[:needed]):
                found.add(other_term)
        return found


def _fill(scores: "array[int]", postings: Postings, same_form: set[int]) -> int:
    """Write each tool's score for a query's own stem. Returns at least the highest of them."""
    factor = postings.idf * OTHER_FORM * _UNIT
    for position, weight in zip(postings.positions, postings.weights, strict=True):
        score = ceil(weight * factor)
        scores[position] = floor(score / OTHER_FORM) if position in same_form else score
    return ceil(ceil(postings.peak * factor) / OTHER_FORM)


def _keep_best(scores: "array[int]", postings: Postings, factor: float) -> int:
    """Raise each tool's score to its score for these postings, if that is higher. Returns the highest of those."""
    factor *= _UNIT
    for position, weight in zip(postings.positions, postings.weights, strict=True):
        score = ceil(weight * factor)
        if score > scores[position]:
            scores[position] = score
    return ceil(postings.peak * factor)


def _find_words(documents: Sequence[ToolDocument]) -> tuple[dict[str, Occurrences], list[float]]:
    """Where each word occurs, and each tool's length. A token is split into words once, however often it occurs."""
    tokens_by_field: list[dict[str, Positions]] = [defaultdict(list) for _ in FIELD_WEIGHTS]
    lengths = []
    for position, document in enumerate(documents):
        length = 0.0
        for weight, seen, text in zip(FIELD_WEIGHTS, tokens_by_field, _fields(document), strict=True):
            length += weight * len(text)
            for token in tokens(text):
                seen[token].append(position)
        lengths.append(length)
    occurrences = defaultdict(list)
    for field, seen in enumerate(tokens_by_field):
        for token, positions in seen.items():
            for word in words(token):
                occurrences[word].append((field, positions))
    return occurrences, lengths


def _fields(document: ToolDocument) -> tuple[str, str, str, str]:
    names: list[object] = []
    descriptions: list[str] = []
    for schema in islice(walk(document.parameters), MAX_SCHEMAS):
        if isinstance(properties := schema.get("properties"), dict):
            names += properties
        if isinstance(choices := schema.get("enum"), list):
            names += choices
        if isinstance(description := schema.get("description"), str):
            descriptions.append(description)
    parameter_names = " ".join([name for name in names if isinstance(name, str)])
    return document.name, f"{document.source} {document.description}", parameter_names, " ".join(descriptions)


def _make_postings(occurrences: dict[str, Occurrences], lengths: list[float]) -> dict[str, Postings]:
    by_stem: dict[str, Occurrences] = defaultdict(list)
    for word, found in occurrences.items():
        by_stem[stem(word)] += found
    mean_length = sum(lengths) / max(len(lengths), 1) or 1
    length_norms = [K1 * (1 - B + B * length / mean_length) for length in lengths]

    unfinished = []
    name_idfs = [0.0] * len(lengths)  # the sum over each name's terms
    for term, found in by_stem.items():
        frequencies, in_names = _term_frequencies(found)
        idf = _idf(len(frequencies), len(lengths))
        if term in _COMMON_STEMS or term in _LETTERS:
            idf *= COMMON_WORD
        weights = [frequency / (frequency + length_norms[position]) for position, frequency in frequencies.items()]
        unfinished.append((term, idf, array("I", frequencies), array("f", weights), len(in_names)))
        for position in in_names:
            name_idfs[position] += idf

    by_term = {}
    for term, idf, positions, totals, name_count in unfinished:
        for number, position in enumerate(positions[:name_count]):
            totals[number] += WHOLE_NAME / max(name_idfs[position], 1)
        by_term[term] = Postings(idf, positions, totals, max(totals))
    return by_term


def _term_frequencies(found: Occurrences) -> tuple[dict[int, float], set[int]]:
    """A stem's weighted count in each tool, and the tools that have it in their name, which come first."""
    in_names: set[int] = set()
    for field, positions in found:
        if field == _NAME_FIELD:
            in_names.update(positions)
    frequencies = dict.fromkeys(in_names, 0.0)
    for field, positions in found:
        weight = FIELD_WEIGHTS[field]
        for position in positions:
            frequencies[position] = frequencies.get(position, 0) + weight
    return frequencies, in_names


def _idf(document_frequency: int, size: int) -> float:
    return log(1 + (size - document_frequency + 0.5) / (document_frequency + 0.5))
