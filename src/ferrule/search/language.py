"""Noticing that a query is not in the tools' language. Words cannot match across languages, but a model translates."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ferrule.core.text import clip
from ferrule.search import thesaurus
from ferrule.search.tokenizer import ENGLISH_STOP_WORDS, parts, query_tokens, script, stem, tokens

_SAMPLE = 200  # descriptions
_SAMPLE_SIZE = 200  # characters of each
_EXAMPLE_SIZE = 80


class Language(NamedTuple):
    """What most of a catalogue's descriptions are written in."""

    script: str
    is_english: bool
    example: str


def main_language(descriptions: Sequence[str]) -> Language | None:
    step = len(descriptions) // _SAMPLE + 1
    languages = [_language(text[:_SAMPLE_SIZE]) for text in descriptions[::step] if any(map(str.isalpha, text))]
    if not languages:
        return None
    [(commonest, _)] = Counter((each.script, each.is_english) for each in languages).most_common(1)
    return next(each for each in languages if (each.script, each.is_english) == commonest)


def language_hint(query: str, language: Language, is_indexed: Callable[[str], bool]) -> str:
    """What to tell the model if the query seems to be in another language; else nothing."""
    asked = _content_words(query)
    if not asked or not _differs(asked, language, is_indexed):
        return ""
    if language.is_english:
        return "The tools are described in English. If your query is in another language, search again in English."
    return (
        f'The tools are described in the language of this example: "{language.example}" '
        "If your query is in another language, search again in that one."
    )


def _differs(asked: list[str], language: Language, is_indexed: Callable[[str], bool]) -> bool:
    if _main_script(asked) != language.script:
        return True
    if language.script != "LATIN":
        return False
    if not language.is_english and all(map(_is_english, asked)):  # these may be indexed, as the tools' names
        return True
    unknown = [word for word in asked if not (is_indexed(word) or (language.is_english and _is_english(word)))]
    return len(unknown) >= max(len(asked) / 2, 2)  # a single one is more likely a product's name


def _language(text: str) -> Language:
    found = [word for token in tokens(text) for word in parts(token) if word.isalpha()]
    latin = [word for word in found if script(word) == "LATIN"]
    # Tools are full of terms that no word list has, so a part of the words is enough.
    is_english = _main_script(found) == "LATIN" and sum(map(_is_english, latin)) > len(latin) * 0.4
    return Language(_main_script(found), is_english, clip(" ".join(text.split()), _EXAMPLE_SIZE))


def _content_words(query: str) -> list[str]:
    """Without names, numbers and the shortest Latin words, which many languages share."""
    found = []
    for number, token in enumerate(query_tokens(query)):
        if script(token) != "LATIN":
            found += parts(token)
        elif number == 0 or not token[0].isupper():
            found += [word for word in parts(token) if len(word) > 2]
    return [word for word in found if word.isalpha()]


def _main_script(words: Iterable[str]) -> str:
    counts = Counter(map(script, words))
    return max(counts, key=counts.__getitem__, default="")


def _is_english(word: str) -> bool:
    return word in ENGLISH_STOP_WORDS or thesaurus.has(stem(word))
