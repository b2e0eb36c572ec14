"""Taking JSON apart into values, and text into tokens."""

import re
from collections.abc import Container, Iterator
from contextlib import suppress
from typing import Any

import msgspec

_UNSPACED = r"\u3040-\u30ff\u4e00-\u9fff"  # Chinese and Japanese put no space beside an address
_TOKEN = re.compile(rf"""[{_UNSPACED}]+|(?:[^\s"“”«»`<>()\[\]{{}},;|、。，：{_UNSPACED}]|(?<=\d),(?=\d))+""")

Value = str | int | float | bool
Leaf = tuple[str, Value]  # with the name that it is under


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


def decoded(text: str) -> Any:
    """The text itself, unless it is JSON."""
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(text)
    return text


def unescaped(text: str) -> str:
    """Without JSON's escapes."""
    return "\n".join(str(leaf) for _, leaf in leaves(decoded(text))) if "\\" in text else text
