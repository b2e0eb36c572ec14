"""The values that have a source. A value must be there whole and exactly, so no part or look-alike of one passes."""

import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from functools import lru_cache
from itertools import islice
from typing import Any

from ferrule.guard.links import find_links, parse

_TOKEN = re.compile(r"""(?:[^\s"“”«»`<>()\[\]{},;|、。，]|(?<=\d),(?=\d))+""")
_DIGITS = r"-?(?:0|[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d{0,30})(?:\.\d{1,20})?"  # with a leading zero, it is text
_NUMBER = re.compile(rf"(?P<before>[#$€£¥₹]?)(?P<digits>{_DIGITS})(?P<after>[$€£]?)", re.ASCII)
_NAME_PART = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_CURRENCIES = frozenset({"dollar", "euro", "pound", "franc", "usd", "eur", "gbp", "chf", "buck"})
_MONEY = frozenset({"amount", "price", "total", "sum"})
_FILLERS = frozenset({"id", "no", "nr", "num", "number"})
_TEXTS_SEARCHED = 50  # for one phrase; beyond them it is asked about

Leaf = tuple[str, str | int | float | bool]  # a value, with the name that it is under


class Sources:
    def __init__(self) -> None:
        self._texts: dict[str, list[str]] = {}  # by each token in them
        self._exact: set[str] = set()  # whole values, and the names of links
        self._numbers: dict[Decimal, set[str]] = {}  # with the words that say what each counts or names
        self._lowered: set[str] = set()

    def add_text(self, text: str) -> None:
        words = tokens(text)
        for word in set(words):
            self._texts.setdefault(word, []).append(text)
            self._lowered.add(word.lower())
        for place, word in enumerate(words):
            if number := _NUMBER.fullmatch(word):
                self._numbers.setdefault(_decimal(number["digits"]), set()).update(_labels_at(words, place, number))
        self._exact.update(link.name for link in map(parse, find_links(text)) if link)

    def add_value(self, name: str, value: str | int | float | bool, tool: str) -> None:
        """It vouches only for itself, and not for what is inside it."""
        if (number := as_number(value)) is not None:
            self._numbers.setdefault(number, set()).update(labels_of(name, tool))
        elif isinstance(value, str):
            self._exact.add(link.name if (link := parse(value)) else value)
            self._lowered.add(value.lower())
        else:
            self._exact.add(f"{tool}({name}={value})")

    def has(self, name: str, value: str | int | float | bool, tool: str) -> bool:
        if (number := as_number(value)) is not None:
            labels = self._numbers.get(number)
            return labels is not None and (not _is_short(number) or not labels.isdisjoint(labels_of(name, tool)))
        if isinstance(value, str):
            return value in self._exact or self._has_phrase(value)
        return f"{tool}({name}={value})" in self._exact

    def has_link(self, name: str) -> bool:
        return name in self._exact

    def has_words(self, value: str) -> bool:
        """In any order and letter case, as a search is made of what the user said."""
        return value.lower() in self._lowered or self._lowered.issuperset(tokens(value.lower()))

    def _has_phrase(self, phrase: str) -> bool:
        words = tokens(phrase)
        if not words:
            return False
        texts = min((self._texts.get(word, ()) for word in words), key=len)
        if words == [phrase]:
            return bool(texts)
        return any(_has_whole(text, phrase, words) for text in islice(reversed(texts), _TEXTS_SEARCHED))


def tokens(text: str) -> list[str]:
    """Words without the punctuation around them. An address, a path or a date is one."""
    words = (word.lstrip("'‘*").rstrip("'’*.:!?") for word in _TOKEN.findall(text))
    return [word[:-2] if word.endswith(("'s", "’s")) else word for word in words if word]


def leaves(value: Any, name: str = "") -> Iterator[Leaf]:
    """Those that say something: not `None` or empty text."""
    if isinstance(value, dict):
        for key, each in value.items():
            yield from leaves(each, key)
    elif isinstance(value, list):
        for each in value:
            yield from leaves(each, name)
    elif value is not None and value != "":
        yield name, value


def as_number(value: object) -> Decimal | None:
    if isinstance(value, str):
        number = _NUMBER.fullmatch(value) if len(value) < 64 else None
        return _decimal(value) if number and number["digits"] == value else None
    return None if isinstance(value, bool) else Decimal(str(value))


@lru_cache(1024)
def labels_of(name: str, tool: str) -> frozenset[str]:
    """What a number under this name is: `file_id` names a file, and so does the `id` of `delete_file`."""
    words = _nouns(_NAME_PART.findall(name)) or _nouns(_NAME_PART.findall(tool)[-1:])
    return words | _MONEY if words & _MONEY else words


def _nouns(words: Iterable[str]) -> frozenset[str]:
    return frozenset(word.lower().removesuffix("s") for word in words) - _FILLERS


def _labels_at(words: list[str], place: int, number: re.Match[str]) -> frozenset[str]:
    """What a number in a sentence is: "file 13", "file no. 13" and "$13" each say."""
    before = [word for word in words[max(place - 2, 0) : place] if word.lower() not in _FILLERS][-1:]
    after = _nouns(words[place + 1 : place + 2])
    if number["after"] or number["before"] not in ("", "#") or (_nouns(before) | after) & _CURRENCIES:
        return _MONEY | after & _CURRENCIES
    return _nouns(before)


def _is_short(number: Decimal) -> bool:
    """So that it might well be there by chance, as a day, a count or a year is."""
    return number == number.to_integral_value() and (abs(number) < 1000 or 1900 <= number < 2100)


def _decimal(digits: str) -> Decimal:
    return Decimal(digits.replace(",", ""))


def _has_whole(text: str, phrase: str, words: list[str]) -> bool:
    """Whether the phrase is in the text, and not as the end of one word or the start of another."""
    start = text.find(phrase)
    while start >= 0:
        end = start + len(phrase)
        first = tokens(text[max(start - 2, 0) : start] + words[0])[-1:]
        last = tokens(words[-1] + text[end : end + 3])[:1]
        if first == words[:1] and last == words[-1:]:
            return True
        start = text.find(phrase, start + 1)
    return False
