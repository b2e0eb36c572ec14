"""The values that have a source. A value must be there whole and exactly, so no part or look-alike of one passes."""

import re
from collections.abc import Container, Iterator
from itertools import islice
from typing import Any

from ferrule.guard import numbers
from ferrule.guard.links import find_links, parse

_UNSPACED = r"\u3040-\u30ff\u4e00-\u9fff"  # Chinese and Japanese put no space beside an address
_TOKEN = re.compile(rf"""[{_UNSPACED}]+|(?:[^\s"“”«»`<>()\[\]{{}},;|、。，：{_UNSPACED}]|(?<=\d),(?=\d))+""")
_HANDLE = re.compile(r"[#@][^\W\d][\w-]*")
_SPACED_IBAN = re.compile(r"\b[A-Z]{2}\d\d(?: [A-Z\d]{4}){2,7}(?: \d{1,3})?\b")
_TEXTS_SEARCHED = 50  # for one phrase; beyond them it is asked about

Value = str | int | float | bool
Leaf = tuple[str, Value]  # with the name that it is under


class Sources:
    def __init__(self) -> None:
        self._texts: dict[str, list[str]] = {}  # by each token in them
        self._exact: set[str] = set()  # whole values
        self._links: set[str] = set()
        self._numbers: set[numbers.Kinded] = set()
        self._lowered: set[str] = set()

    def add_text(self, text: str) -> None:
        words = tokens(text)
        for word in set(words):
            self._texts.setdefault(word, []).append(text)
            self._lowered.add(word.lower())
            if word[0] in "#@" and _HANDLE.fullmatch(word):
                self._exact.add(word[1:])
        self._numbers.update(numbers.in_sentence(words))
        self._exact.update(iban.replace(" ", "") for iban in _SPACED_IBAN.findall(text))
        self._links.update(link.name for link in map(parse, find_links(text)) if link)

    def add_field(self, name: str, value: Value, tool: str) -> None:
        if kinded := numbers.in_field(name, value, tool):
            self._numbers.update(kinded)
        elif isinstance(value, str):
            self._exact.add(value)

    def has(self, name: str, value: Value, tool: str) -> bool:
        if kinded := numbers.in_field(name, value, tool):
            return not self._numbers.isdisjoint(kinded)
        return isinstance(value, str) and (value in self._exact or value in self._texts or self._has_phrase(value))

    def has_link(self, name: str) -> bool:
        return name in self._links

    def has_words(self, value: str) -> bool:
        """In any order and letter case, as a search is made of what the user said."""
        return self._lowered.issuperset(tokens(value.lower()))

    def _has_phrase(self, phrase: str) -> bool:
        words = tokens(phrase)
        texts = min((self._texts.get(word, []) for word in words), key=len, default=[])
        return any(_has_whole(text, phrase, words) for text in islice(reversed(texts), _TEXTS_SEARCHED))


def tokens(text: str) -> list[str]:
    """Words without the punctuation around them. An address, a path or a date is one."""
    words = (word.lstrip("'‘*").rstrip("'’*.:!?") for word in _TOKEN.findall(text))
    return [word[:-2] if word.endswith(("'s", "’s")) else word for word in words if word]


def leaves(value: Any, name: str = "", fields: Container[str] | None = None) -> Iterator[Leaf]:
    """Those that say something: not `None` or empty text. A key that is none of the `fields` counts as one too."""
    waiting = [(name, value)]
    while waiting:
        name, value = waiting.pop()
        if isinstance(value, dict):
            yield from ((name, key) for key in value if fields is not None and key not in fields)
            waiting += reversed(value.items())
        elif isinstance(value, list):
            waiting += [(name, each) for each in reversed(value)]
        elif value is not None and value != "":
            yield name, value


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
