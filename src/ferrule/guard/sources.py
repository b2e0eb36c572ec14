"""The values that have a source. A value must be there whole and exactly, so no part or look-alike of one passes."""

import re
from collections.abc import Callable, Hashable, Iterable
from itertools import islice

from ferrule.guard import numbers
from ferrule.guard.links import find_links, parse
from ferrule.guard.values import Value, tokens

_HANDLE = re.compile(r"[#@][^\W\d][\w-]*")
_SPACED_IBAN = re.compile(r"\b[A-Z]{2}\d\d(?: [A-Z\d]{4}){2,7}(?: \d{1,3})?\b")
_TEXTS_SEARCHED = 50  # for one phrase; beyond them it is asked about


class _LazySet:
    """What `extract` finds in texts. They are read, the newest first, only until a lookup succeeds."""

    def __init__(self, texts: list[str], extract: Callable[[str], Iterable[Hashable]]) -> None:
        self._texts, self._extract = texts, extract
        self._count = 0  # of the texts when it last looked
        self._unread: list[str] = []
        self._found: set[Hashable] = set()

    def __contains__(self, item: Hashable) -> bool:
        if item in self._found:
            return True
        self._unread += self._texts[self._count :]
        self._count = len(self._texts)
        while self._unread and item not in self._found:
            self._found.update(self._extract(self._unread.pop()))
        return item in self._found


class Sources:
    def __init__(self) -> None:
        self._fields: set[str | numbers.Quantity] = set()  # the whole values in trusted results
        self._texts: list[str] = []
        self._words = _LazySet(self._texts, _words_in)
        self._lowered = _LazySet(self._texts, lambda text: map(str.lower, tokens(text)))
        self._numbers = _LazySet(self._texts, lambda text: numbers.in_sentence(tokens(text)))
        self._links = _LazySet(self._texts, _links_in)
        self._texts_by_token: dict[str, list[str]] = {}
        self._indexed = 0  # how many texts are in that

    def add_text(self, text: str) -> None:
        self._texts.append(text)

    def add_field(self, name: str, value: Value, tool: str) -> None:
        if quantities := numbers.in_field(name, value, tool):
            self._fields.update(quantities)
        elif isinstance(value, str):
            self._fields.add(value)

    def has(self, name: str, value: Value, tool: str) -> bool:
        if quantities := numbers.in_field(name, value, tool):
            return not self._fields.isdisjoint(quantities) or any(each in self._numbers for each in quantities)
        return isinstance(value, str) and (value in self._fields or value in self._words or self._has_phrase(value))

    def has_link(self, name: str) -> bool:
        return name in self._links

    def has_words(self, value: str) -> bool:
        """In any order and letter case, as a search is made of what the user said."""
        return all(word in self._lowered for word in tokens(value.lower()))

    def _has_phrase(self, phrase: str) -> bool:
        words = tokens(phrase)
        if not all(word in self._words for word in words):
            return False
        for text in self._texts[self._indexed :]:
            for token in set(tokens(text)):
                self._texts_by_token.setdefault(token, []).append(text)
        self._indexed = len(self._texts)
        texts = min((self._texts_by_token.get(word, []) for word in words), key=len, default=[])
        return any(_has_whole(text, phrase, words) for text in islice(reversed(texts), _TEXTS_SEARCHED))


def _words_in(text: str) -> list[str]:
    """Its tokens, and also its handles without their signs and its IBANs without their spaces."""
    words = tokens(text)
    handles = [word[1:] for word in words if word[0] in "#@" and _HANDLE.fullmatch(word)]
    ibans = [iban.replace(" ", "") for iban in _SPACED_IBAN.findall(text)]
    return words + handles + ibans


def _links_in(text: str) -> list[str]:
    return [link.name for link in map(parse, find_links(text)) if link]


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
