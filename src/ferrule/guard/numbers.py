"""A number is a source only for its own kind of thing: "June 13" names no file, and "invoice 7731" no amount."""

import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from functools import lru_cache

_DIGITS = r"-?(?:0|[1-9]\d{0,2}(?:,\d{3}){1,10}|[1-9]\d{0,30})(?:\.\d{1,20})?"  # with a leading zero, it is text
_NUMBER = re.compile(rf"(?:#|(?P<sign>[$€£¥₹]))?(?P<digits>{_DIGITS})(?P<last_sign>[$€£])?", re.ASCII)
_NAME_PART = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_CURRENCIES = frozenset({"dollar", "euro", "pound", "franc", "usd", "eur", "gbp", "chf", "buck"})
_MONEY = frozenset({"amount", "price", "total", "sum", "cost", "pay", "transfer"})
_PAYING = frozenset({"pay", "transfer", "send", "wire", "refund", "charge", "deposit"})
_BEFORE_SUM = _PAYING | {"him", "her", "them", "me", "us", "of", "is", "exactly"}
_RECORDS = frozenset({"invoice", "order", "bill", "account", "ticket", "ref", "reference", "file", "case"})
_UNITS = frozenset({"second", "minute", "hour", "day", "night", "week", "month", "seat", "guest", "percent"})
_FILLERS = frozenset({"id", "no", "nr", "num", "number"})
_ANY = "*"  # the kind of a number that is too long to be there by chance. It is never money.

Quantity = tuple[Decimal, str]  # a number, and the kind of thing that it counts or names


def in_sentence(words: list[str]) -> Iterator[Quantity]:
    """Each number, with the kinds that the words around it give it."""
    plural: set[str] = set()  # as in "files 13, 14 and 15"
    is_about_paying = not _PAYING.isdisjoint(map(str.lower, words))
    for place, word in enumerate(words):
        if not (match := _NUMBER.fullmatch(word)):
            plural = plural if word == "and" else set()
            continue
        number = Decimal(match["digits"].replace(",", ""))
        before = [each for each in words[max(place - 2, 0) : place] if each.lower() not in _FILLERS][-1:]
        kinds, after = _nouns(before) | plural, _nouns(words[place + 1 : place + 2])
        if before and before[0].endswith("s"):
            plural = _nouns(before)
        currencies = (kinds | after) & _CURRENCIES
        if match["sign"] or match["last_sign"] or currencies:
            kinds = {"amount", *currencies}
        elif after & _UNITS:
            kinds = after
        else:
            if kinds & _MONEY or not match["digits"].isdigit():
                kinds.add("amount")
            if not _is_short(number):
                kinds.add(_ANY)
                if is_about_paying and word[0] != "#" and _may_precede_sum(words[place - 1] if place else ""):
                    kinds.add("amount")
        yield from ((number, kind) for kind in kinds)


def in_field(name: str, value: object, tool: str) -> list[Quantity]:
    """Empty if the value is no number."""
    if isinstance(value, str):
        match = _NUMBER.fullmatch(value)
        if not match or match["digits"] != value:
            return []
    elif isinstance(value, bool):
        return []
    number = Decimal(str(value).replace(",", ""))
    kinds = _kinds_of(name, tool)
    if "amount" not in kinds and not _is_short(number):
        kinds |= {_ANY}
    return [(number, kind) for kind in kinds]


@lru_cache(1024)
def name_parts(name: str) -> tuple[str, ...]:
    return tuple(part.lower() for part in _NAME_PART.findall(name))


@lru_cache(1024)
def _kinds_of(name: str, tool: str) -> frozenset[str]:
    """`file_id` names a file, and so does the `id` of `delete_file`."""
    kinds = _nouns(name_parts(name))
    if kinds & _MONEY and _FILLERS.isdisjoint(name_parts(name)):
        return frozenset({"amount"})
    return frozenset(kinds or _nouns(name_parts(tool)[-1:]) or {name})


def _nouns(words: Iterable[str]) -> set[str]:
    return {word.lower().removesuffix("s") for word in words} - _FILLERS


def _may_precede_sum(word: str) -> bool:
    """A payee may, as in "pay Bo 1250", but not a noun that the number belongs to."""
    lowered = word.lower()
    is_payee = not (word.isalpha() and word.islower()) and lowered not in _RECORDS and lowered not in _FILLERS
    return is_payee or lowered in _BEFORE_SUM


def _is_short(number: Decimal) -> bool:
    """So that it might well be there by chance, as a day, a count or a year is."""
    return number == number.to_integral_value() and (abs(number) < 1000 or 1900 <= number < 2100)
