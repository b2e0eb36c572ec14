"""A request as labelled pieces of text, which can be masked, stored and compared.

What a provider chooses anew on every run, such as call ids and signatures, is left out.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from difflib import unified_diff
from itertools import takewhile
from operator import eq
from typing import Any, NamedTuple

from ferrule.core.messages import Assistant, Call, Media, Message, Text, ToolResult, ToolSpec, User
from ferrule.core.protocols import Request
from ferrule.core.shrink import media_checksum
from ferrule.testing.chain import Chain, Piece

_PIECES_SHOWN, _LINES_SHOWN, _WIDTH = 3, 20, 160


class Transcript(NamedTuple):
    setup: dict[str, str]  # all but the messages, by label
    messages: Chain


class _LastRequest(NamedTuple):
    given: tuple[object, ...]  # what the setup is made from
    messages: Sequence[Message]
    length: int  # of the messages at the time
    transcript: Transcript


def pretty(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False, sort_keys=True)  # a formatter may sort the file's keys


def transcript_of(agent: str, request: Request, empty: Chain) -> Transcript:
    """A run's list of messages only grows, so only what it has gained since the run's last request is read."""
    given = (agent, request.instructions, request.tools, request.hosted, request.output)
    messages = request.messages
    last: _LastRequest | None = request.memo.get(empty)
    setup = last.transcript.setup if last and last.given == given else _setup(agent, request)
    count, chain = (last.length, last.transcript.messages) if last and last.messages is messages else (0, empty)
    transcript = Transcript(setup, chain.plus(piece for message in messages[count:] for piece in pieces(message)))
    request.memo[empty] = _LastRequest(given, messages, len(messages), transcript)
    return transcript


def _setup(agent: str, request: Request) -> dict[str, str]:
    found = [
        ("agent", agent),
        ("instructions", request.instructions),
        ("tools", "\n".join(tool.name for tool in request.tools)),
        *_definitions(request.tools),
        ("hosted tools", "\n".join(map(repr, request.hosted))),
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
        part.text if isinstance(part, Text) else f"[{part.media_type}, checksum {media_checksum(part):08x}]"
        for part in parts
    )


def nearest(recorded: Sequence[Transcript], now: Transcript) -> Transcript:
    """The recorded request that `now` was most likely meant to be."""
    shared = {now.messages.start(0): 0}
    now.messages.fold(shared, lambda _, link: link.length)

    def rank(each: Transcript) -> tuple[bool, int, int]:
        common = each.messages.fold(shared, lambda length, _: length)
        return (
            each.setup.get("agent") == now.setup.get("agent"),
            common,
            -abs(each.messages.length - now.messages.length),
        )

    def content(each: Transcript) -> set[Piece]:
        return {*each.setup.items(), *each.messages.since(best[1])}

    best = max(map(rank, recorded))
    wanted = content(now)
    return max((each for each in recorded if rank(each) == best), key=lambda each: len(content(each) & wanted))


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
    start = recorded.messages.shared(now.messages)
    old, new = recorded.messages.since(start), now.messages.since(start)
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
    same = max(0, _shared_start(before, after) - 2)
    window = slice(same, same + 500)  # difflib is quadratic, and only the first changes are shown
    lines = list(unified_diff(before[window], after[window], n=2))[3:]
    removed, added = (next((line[1:] for line in lines if line[0] == sign), "") for sign in "-+")
    column = _shared_start(removed, added)
    shown = ["  …" if line[0] == "@" else f"{line[0]} {_excerpt(line[1:], column)}" for line in lines[:_LINES_SHOWN]]
    if len(lines) > _LINES_SHOWN:
        shown.append("  …")
    return "\n".join(shown)


def _shared_start(one: Sequence[str], other: Sequence[str]) -> int:
    return sum(takewhile(bool, map(eq, one, other)))


def _excerpt(line: str, column: int) -> str:
    """The part of a long line around the column at which the first change is."""
    start = max(0, min(column - _WIDTH // 2, len(line) - _WIDTH))
    part = line[start : start + _WIDTH]
    part = part if part.isprintable() and not part.endswith(" ") else repr(part)
    before = "…" if start > 0 else ""
    after = "…" if start + _WIDTH < len(line) else ""
    return f"{before}{part}{after}"
