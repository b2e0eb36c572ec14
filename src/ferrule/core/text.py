"""Making text fit to leave the process: valid Unicode, bounded, and names that every API takes."""

import re
from collections.abc import Iterable
from functools import lru_cache
from heapq import nlargest
from urllib.parse import urlsplit
from zlib import crc32

# Printable to Python, yet drawn as nothing.
_BLANK = {0x034F, 0x115F, 0x1160, 0x17B4, 0x17B5, 0x2800, 0x3164, 0xFFA0, *range(0x180B, 0x1810)}
_BLANK |= {*range(0xFE00, 0xFE10), *range(0xE0100, 0xE01F0)}  # variation selectors
_SHORTLIST = 200
_LEGAL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


def valid_unicode(text: str) -> str:
    """Spell out lone surrogates, which no API accepts."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


def is_visible(character: str) -> bool:
    """False for one that could steer a terminal, or hide in a question put to a person."""
    return character.isprintable() and ord(character) not in _BLANK


def printable(text: str) -> str:
    """Spell out the characters that could steer a terminal or hide text."""
    return "".join(c if is_visible(c) or c in "\n\t" else ascii(c)[1:-1] for c in text)


def clip(text: str, size: int) -> str:
    """Shorten a value for a message."""
    return text if len(text) <= size else f"{text[:size]}… ({len(text):,} characters)"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:  # as for "https://host:port"
        return False


def close_matches(text: str, known: Iterable[str], count: int) -> list[str]:
    """What may have been meant. difflib is slow, so it sees only those that share the most trigrams with the text."""
    from difflib import get_close_matches

    trigrams = {text[start : start + 3] for start in range(len(text) - 2)}
    likely = nlargest(_SHORTLIST, known, key=lambda each: sum(map(each.__contains__, trigrams)))
    return get_close_matches(text, likely, count)


def head_and_tail(text: str, size: int, advice: str = "") -> str:
    """Keep both ends of a long text: a listing starts with what matters, and a log ends with it."""
    if len(text) <= size:
        return text
    tail = size // 3
    notice = f"{len(text) - size:,} of {len(text):,} characters left out."
    if advice:
        notice += f" {advice}"
    return f"{text[: size - tail]}\n[… {notice} …]\n{text[len(text) - tail :]}"


@lru_cache(maxsize=1024)
def legal_name(name: str) -> str:
    """A stable name that all four APIs accept; a legal one is returned as it is."""
    if _LEGAL_NAME.fullmatch(name):
        return name
    plain = re.sub(r"[^A-Za-z0-9_-]+", "_", name).strip("_")
    if not plain[:1].isalpha():
        plain = f"tool_{plain}".rstrip("_")
    return plain if name.isascii() and len(plain) <= 64 else tagged(plain, name)


def tagged(name: str, source: str) -> str:
    """Set a legal name apart from its twins with a checksum of `source`."""
    return f"{name[:55]}_{crc32(source.encode('utf-8', 'replace')):08x}"
