"""From text to words, and from a word to its stems, in any script and without being told the language."""

import re
import threading
import unicodedata
from itertools import pairwise

import Stemmer

from ferrule.search.lexicon import EMPTY

# Thai, Lao, Burmese, Khmer, kana and Han have no spaces, and Korean joins its particles to the word.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff"
_INDIC = "\u0900-\u0963\u0966-\u0dff"  # their vowel signs are not letters to `\w`
_TOKEN = re.compile(rf"[{_UNSPACED}]+|(?:[^\W_{_UNSPACED}]+|[{_INDIC}]+)+")
_RUN = re.compile(rf"[{_UNSPACED}]")
_ASCII_SPACES = bytes(code if chr(code).isalnum() else 32 for code in range(256))
_HUMP = re.compile(r"(?<=[a-zа-яё])(?=[A-ZА-ЯЁ])|(?<=[A-Z])(?=[A-Z][a-z]{2})|(?<=\d)(?=\D)|(?<=\D)(?=\d)")
# Writers leave these out at will: stress marks and Hebrew and Arabic vowels; Latin and Greek accents and ё's dots.
_LOOSE_MARKS = re.compile("[\u0300-\u036f\u0591-\u05bd\u064b-\u0652]")
_ACCENTS = re.compile("(?<=[a-zα-ωе])[\u0300-\u036f]+")
_LANGUAGES = {"CYRILLIC": "russian", "ARABIC": "arabic", "DEVANAGARI": "hindi"}
# The Indonesian prefixes meN- and peN- swallow a root's first letter: kirim → mengirim, tulis → menulis.
_SWALLOWED = re.compile(r"[mp]e(ng|n|m)[aeiou]")
_RESTORED = {"ng": "k", "n": "t", "m": "p"}
_stemmers = threading.local()  # a stemmer keeps state while it works


def tokens(text: str) -> list[str]:
    """Runs of letters and digits, as written. This is the only step that sees all of a catalogue's text."""
    if text.isascii():
        return text.encode().translate(_ASCII_SPACES).decode().split()
    return _TOKEN.findall(_LOOSE_MARKS.sub("", unicodedata.normalize("NFKC", text)))


def parts(token: str) -> list[str]:
    """A token's words in order: `getHTTPStatus` has three."""
    if token.isascii() and token.isalpha() and token[1:].islower():
        return [token.lower()]
    if _is_unspaced(token):
        return [*token, *map("".join, pairwise(token))]
    return [_fold(part) for part in _HUMP.split(token)]


def words(token: str) -> list[str]:
    """What a token is found by. `GitHub` is also kept whole, since others write it `github`."""
    found = parts(token)
    if len(found) > 1 and not _is_unspaced(token):
        found.append("".join(found))
    return [word for word in found if _is_telling(word)]


def pairs(text: list[str]) -> list[str]:
    """Neighbouring words written as one. They match a phrase, and `node pool` to `nodepool`."""
    found = [part for token in text if not _is_unspaced(token) for part in parts(token) if part not in EMPTY]
    return [first + second for first, second in pairwise(found)]


def spelled_out(name: str) -> str:
    """A name with spaces between its words."""
    return " ".join(_HUMP.sub(" ", token) for token in tokens(name))


def _is_telling(word: str) -> bool:
    return word not in EMPTY and (len(word) > 1 or word.isdigit() or _is_unspaced(word))


def _is_unspaced(word: str) -> bool:
    return not word.isascii() and bool(_RUN.match(word))


def stem(word: str) -> str:
    """By the main language of the word's script. English leaves other scripts as they are."""
    script = "" if word.isascii() else unicodedata.name(word[0], "").partition(" ")[0]
    return _stem(_LANGUAGES.get(script, "english"), word)


def roots(word: str) -> set[str]:
    """What the word would come from if it were Indonesian, whose prefixes hide a word from the other matches."""
    if len(word) < 4 or not word.isascii():
        return set()
    found = {_stem("indonesian", word)}
    if swallowed := _SWALLOWED.match(word):
        found.add(_stem("indonesian", _RESTORED[swallowed[1]] + word[swallowed.end(1) :]))
    return {root for root in found if len(root) >= 4}


def _stem(language: str, word: str) -> str:
    own = vars(_stemmers)
    if language not in own:
        own[language] = Stemmer.Stemmer(language, 0)
    return own[language].stemWord(word)  # type: ignore[no-any-return]


def _fold(word: str) -> str:
    if word.isascii():
        return word.lower()
    return unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFD", word.casefold())))
