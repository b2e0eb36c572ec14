"""Finding the untrusted text in which a value first appeared, to say so in a question."""

import re
from collections import deque

from ferrule.guard.values import Value, unescaped

_WORD = re.compile(r"[a-z0-9]+|[^\W_a-z0-9]+")
_TEXTS_SEARCHED = 50  # for one value


class Origins:
    """Texts are indexed only as far as a search needs, since most are never asked about."""

    def __init__(self) -> None:
        self._unindexed: deque[tuple[str, str]] = deque()  # each after its description, the oldest first
        self._by_word: dict[str, list[tuple[str, str]]] = {}  # in lower case

    def add(self, description: str, text: str) -> None:
        self._unindexed.append((description, text))

    def find(self, value: Value) -> str | None:
        """The text's description."""
        wanted = str(value).lower()
        words = _WORD.findall(wanted)
        if isinstance(value, float):  # 86.4 may be written 86.40
            wanted, words = wanted.removesuffix(".0"), words[:1]
        found = self._search(wanted, words)
        while not found and self._unindexed:
            if wanted in self._index_next():
                found = self._search(wanted, words)
        return found

    def _search(self, wanted: str, words: list[str]) -> str | None:
        texts = min((self._by_word.get(word, []) for word in words), key=len, default=[])
        return next((description for description, text in texts[:_TEXTS_SEARCHED] if wanted in text), None)

    def _index_next(self) -> str:
        description, text = self._unindexed.popleft()
        text = unescaped(text).lower()
        described = description, text
        for word in set(_WORD.findall(text)):
            self._by_word.setdefault(word, []).append(described)
        return text
