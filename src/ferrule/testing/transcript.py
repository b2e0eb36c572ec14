"""A request as labelled pieces of text, which can be masked, stored and compared.

What a provider chooses anew on every run, such as call ids and signatures, is left out.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator
from difflib import unified_diff
from typing import Any, NamedTuple
from zlib import crc32

from ferrule.core.messages import Assistant, Call, Media, Message, Text, ToolResult, ToolSpec, User
from ferrule.core.protocols import Request
from ferrule.core.text import is_secret, redact

Piece = tuple[str, str]  # a label such as "description of add", and the text

IGNORED = "<ignored>"
_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)$", re.IGNORECASE)
_KEY_SHAPE = re.compile(
    r"\b(?:(?:sk|xox[abp])-(?=[\w-]{0,64}\d)[\w-]{20,}|AIza[\w-]{35}|AKIA[A-Z\d]{16}|(?:gh[opsu]|hf)_[A-Za-z\d]{30,})"
)
_PIECES_SHOWN, _LINES_SHOWN, _WIDTH = 3, 20, 160


class Transcript(NamedTuple):
    setup: dict[str, str]  # all but the messages, by label
    messages: tuple[Piece, ...]


def pretty(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False, sort_keys=True)  # a formatter may sort the file's keys


def setup_of(agent: str, request: Request) -> dict[str, str]:
    found = [
        ("agent", agent),
        ("instructions", request.instructions),
        ("tools", "\n".join(tool.name for tool in request.tools)),
        *_definitions(request.tools),
        ("output schema", pretty(request.output) if request.output else ""),
    ]
    return {label: text for label, text in found if text}


def pieces(message: Message) -> list[Piece]:
    if isinstance(message, User):
        return [("note" if message.note else "user", _text(message.parts))]
    if isinstance(message, ToolResult):
        status = "" if message.status == "ok" else f" ({message.status})"
        return [(f"result of {message.name}{status}", _text([Text(message.text), *message.media]))]
    if isinstance(message, Assistant):
        said = [("answer", message.text)] if message.text else []
        return said + [(f"call of {part.name}", part.arguments) for part in message.parts if type(part) is Call]
    return list(_definitions(message.tools))


def _definitions(tools: Iterable[ToolSpec]) -> Iterator[Piece]:
    for tool in tools:
        yield f"description of {tool.name}", tool.description
        yield f"schema of {tool.name}", pretty(tool.parameters)


def _text(parts: Iterable[Text | Media]) -> str:
    return "\n".join(
        part.text if isinstance(part, Text) else f"[{part.media_type}, checksum {crc32(part.data):08x}]"
        for part in parts
    )


class Mask:
    """Takes secrets, and the values that a test ignores, out of text. Masking twice changes nothing more."""

    def __init__(self) -> None:
        self._secrets: list[str] = []
        self._patterns: list[re.Pattern[str]] = []
        self._labels: set[str] = set()
        self._done: dict[Piece, Piece] = {}

    def ignore(self, patterns: Iterable[str | re.Pattern[str]] = (), labels: Iterable[str] = ()) -> None:
        self._patterns += map(re.compile, patterns)
        self._labels.update(labels)
        self._done = {}

    def hide(self, keys: Iterable[str]) -> None:
        """Hide these keys, and those in the environment now."""
        found = {
            *keys,
            *(value for name, value in os.environ.items() if _SECRET_NAME.search(name) and is_secret(value)),
        }
        found |= {json.dumps(key)[1:-1] for key in found}  # as they are spelt inside arguments and results
        if not found.issubset(self._secrets):
            self._secrets = sorted(found.union(self._secrets), key=len, reverse=True)
            self._done = {}

    def without_secrets(self, text: str) -> str:
        text = redact(text, self._secrets)
        return redact(text, _KEY_SHAPE.findall(text))

    def __call__(self, transcript: Transcript) -> Transcript:
        return Transcript(dict(self.apply(transcript.setup.items())), self.apply(transcript.messages))

    def apply(self, pieces: Iterable[Piece]) -> tuple[Piece, ...]:
        done = self._done
        return tuple([done.get(piece) or done.setdefault(piece, self._masked(*piece)) for piece in pieces])

    def _masked(self, label: str, text: str) -> Piece:
        if label in self._labels:
            return label, IGNORED
        text = self.without_secrets(text)
        for pattern in self._patterns:
            text = IGNORED.join(pattern.sub(lambda found: found[0] and IGNORED, part) for part in text.split(IGNORED))
        return label, text


def shared_start(one: Iterable[Any], other: Iterable[Any]) -> int:
    """How many items the two have in common before they part."""
    count = 0
    for mine, theirs in zip(one, other, strict=False):
        if mine != theirs:
            break
        count += 1
    return count


def differences(recorded: Transcript, now: Transcript) -> str:
    """A short account of what has changed."""
    changes = [*_setup_changes(recorded.setup, now.setup), *_message_changes(recorded, now)]
    shown = [f"The {label} changed:\n{_diff(old, new)}" for label, old, new in changes[:_PIECES_SHOWN]]
    if rest := [label for label, _, _ in changes[_PIECES_SHOWN:]]:
        shown.append(f"And {len(rest):,} more: {', '.join(rest[:10])}{', …' if rest[10:] else '.'}")
    return "\n\n".join(shown)


def _setup_changes(old: dict[str, str], new: dict[str, str]) -> Iterator[tuple[str, str, str]]:
    come_or_gone = set(old.get("tools", "").split("\n")) ^ set(new.get("tools", "").split("\n"))
    for label in new | old:
        tool = label.partition(" of ")[2]
        if old.get(label) != new.get(label) and not (tool and tool in come_or_gone):  # the list of tools tells of those
            yield label, old.get(label, ""), new.get(label, "")


def _message_changes(recorded: Transcript, now: Transcript) -> Iterator[tuple[str, str, str]]:
    start = shared_start(recorded.messages, now.messages)
    old, new = recorded.messages[start:], now.messages[start:]
    if [label for label, _ in old] == [label for label, _ in new]:
        for (label, before), (_, after) in zip(old, new, strict=True):
            if before != after:
                yield "user's message" if label == "user" else label, before, after
    else:
        before, after = ("\n".join(f"{label}: {text}" for label, text in side) for side in (old, new))
        yield "conversation", before, after


def _diff(old: str, new: str) -> str:
    # Split on "\n" alone and spell the rest out, so that a change in white space can be seen.
    before, after = (text.split("\n") if text else [] for text in (old, new))
    same = max(0, shared_start(before, after) - 2)
    window = slice(same, same + 500)  # difflib is quadratic, and only the first changes are shown
    lines = list(unified_diff(before[window], after[window], n=2))[3:]
    removed, added = (next((line[1:] for line in lines if line[0] == sign), "") for sign in "-+")
    column = shared_start(removed, added)
    shown = ["  …" if line[0] == "@" else f"{line[0]} {_excerpt(line[1:], column)}" for line in lines[:_LINES_SHOWN]]
    return "\n".join(shown + ["  …"] * (len(lines) > _LINES_SHOWN))


def _excerpt(line: str, column: int) -> str:
    """The part of a long line around the column at which the first change is."""
    start = max(0, min(column - _WIDTH // 2, len(line) - _WIDTH))
    part = line[start : start + _WIDTH]
    part = part if part.isprintable() and not part.endswith(" ") else repr(part)
    return f"{'…' * (start > 0)}{part}{'…' * (start + _WIDTH < len(line))}"
