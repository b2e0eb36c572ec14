"""What a thread's journal says of where text came from. A summary is never read, so compaction changes nothing."""

import re
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from msgspec import json

from ferrule.entries import Asked, Decided, Entry, Nested, Offered, Started
from ferrule.guard.links import find_links
from ferrule.guard.sources import Sources, Value, leaves, tokens
from ferrule.messages import Assistant, Media, Native, Text, ToolResult, User

CallPath = tuple[str, ...]

_WORD = re.compile(r"[a-z0-9]+|[^\W_a-z0-9]+")


class Evidence:
    def __init__(self) -> None:
        self.sources = Sources()
        # An approval holds for one argument of one tool: to pass an account in a memo is not to pay it.
        self.approved: set[tuple[str, str, Value]] = set()
        self.untrusted = ""  # the first thing that an outsider may have written, in words
        self.length = 0  # of the journal so far
        self.last: Entry | None = None
        self._open: dict[CallPath, Started | Asked] = {}
        self._is_imported = True  # until a request is made here
        self._unindexed: deque[tuple[str, str]] = deque()  # untrusted texts, each after what it is
        self._origins: dict[str, list[tuple[str, str]]] = {}  # those by each word, in lower case

    def read(self, start: int, entries: Sequence[Entry]) -> None:
        """Take the entries from the index `start` on, but for those that it has had."""
        for entry in entries[self.length - start :]:
            path, plain = (entry.path, entry.entry) if isinstance(entry, Nested) else ((), entry)
            self._take(path, plain)
            self.length, self.last = self.length + 1, entry

    def origin(self, value: Value) -> str | None:
        """The untrusted text in which the value first appeared."""
        while self._unindexed:  # only now, since most results are never asked about
            what, text = self._unindexed.popleft()
            seen = what, _readable(text).lower()
            for word in set(_WORD.findall(seen[1])):
                self._origins.setdefault(word, []).append(seen)
        wanted = str(value).lower()
        words = _WORD.findall(wanted)
        if isinstance(value, float):  # 86.4 may be written 86.40
            wanted, words = wanted.removesuffix(".0"), words[:1]
        texts = min((self._origins.get(word, []) for word in words), key=len, default=[])
        return next((what for what, text in texts[:50] if wanted in text), None)

    def _take(self, path: CallPath, entry: Entry) -> None:
        match entry:
            case User():
                self._take_words(path, entry)
            case Assistant():
                if self._is_imported and entry.text:  # it may repeat a result that the history leaves out
                    self._distrust("an answer in the given history", entry.text)
                for part in entry.parts:
                    if isinstance(part, Native) and part.hosted:
                        self._distrust(f"the result of the provider's {part.hosted.name}", str(part.hosted.output))
                    elif isinstance(part, Text) and part.citations:
                        self._distrust("the provider's search", " ".join(each.url for each in part.citations))
            case Offered():
                self._is_imported = False
            case Asked() | Started():
                self._open[(*path, entry.call_id)] = entry
            case Decided() if entry.approved and not entry.result:
                asked = self._open[(*path, entry.call_id)]
                for name, value in leaves(_value(entry.arguments or asked.arguments), "argument", fields=()):
                    self.approved.update((asked.name, name, each) for each in (value, *find_links(str(value))))
            case ToolResult():
                self._take_result(self._open.pop((*path, entry.call_id), None), entry)

    def _take_words(self, path: CallPath, message: User) -> None:
        if not (path or message.note):  # a child's task is written by a model
            self.sources.add_text(message.text)
        elif message.note and self._is_imported and not (path or message.role):
            self._distrust("a note in the given history", message.text)
        for part in message.parts:
            if isinstance(part, Media):
                self._distrust(f"the attachment {part.name or part.media_type}", "")

    def _take_result(self, call: Started | Asked | None, result: ToolResult) -> None:
        text = result.whole or result.text
        started = call if isinstance(call, Started) else None
        if result.handoff or (started and started.builtin):  # these only repeat what the thread or its tools say
            return
        if not (started or self._is_imported or (isinstance(call, Asked) and call.kind == "result")):  # it never ran
            return
        if not (started and started.trusted):
            self._distrust(f"the result of {result.name} (call {result.call_id})", text)
        elif result.status == "ok" and started.effect != "composite":
            self._vouch(started, text)

    def _vouch(self, call: Started, text: str) -> None:
        """A result that echoes its arguments may be only what a misled model put in."""
        given = [each for _, each in leaves(_value(call.arguments))] if self.untrusted else []
        unsourced = [each for each in given if isinstance(each, str) and not self.sources.has_words(each)]
        suspects = set(tokens(" ".join(unsourced).lower()))
        written = _readable(text).lower() if suspects else ""
        if len(suspects) > 100 or any(word in written for word in suspects):
            return
        echoes = {word for each in given for word in (str(each), *tokens(str(each)))}
        for name, leaf in leaves(_value(text)):
            if str(leaf) in echoes:
                continue
            self.sources.add_field(name, leaf, call.name)
            if isinstance(leaf, str):
                words = tokens(leaf)
                own = [word for word in words if word not in echoes]
                self.sources.add_text(leaf if own == words else " ".join(own))

    def _distrust(self, what: str, text: str) -> None:
        self.untrusted = self.untrusted or what
        self._unindexed.append((what, text))


def _value(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.decode(text)
    return text


def _readable(text: str) -> str:
    """Without JSON's escapes."""
    return "\n".join(str(leaf) for _, leaf in leaves(_value(text))) if "\\" in text else text
