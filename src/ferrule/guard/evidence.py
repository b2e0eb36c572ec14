"""What a thread's journal says of where text came from. A summary is never read, so compaction changes nothing."""

from collections.abc import Sequence

from ferrule.core.entries import Asked, Decided, Entry, Nested, Offered, Path, Started
from ferrule.guard.links import find_links
from ferrule.guard.origins import Origins
from ferrule.guard.sources import Sources
from ferrule.guard.values import Value, decoded, leaves, tokens, unescaped
from ferrule.messages import Assistant, Media, Native, Text, ToolResult, User

_MAX_SUSPECTS = 100  # words; a result of a call with more is not searched for them, and is no source


class Evidence:
    def __init__(self) -> None:
        self.sources = Sources()
        self.origins = Origins()
        # An approval holds for one argument of one tool: to pass an account in a memo is not to pay it.
        self.approved: set[tuple[str, str, Value]] = set()
        self.untrusted = ""  # describes the first thing that an outsider may have written
        self.length = 0  # of the journal so far
        self.last: Entry | None = None
        self._open: dict[tuple[Path, str], Started | Asked] = {}  # the calls with no result yet
        self._is_imported = True  # until a request is made here

    def read(self, start: int, entries: Sequence[Entry]) -> None:
        """Take the entries from the index `start` on, but for those that it has had."""
        for entry in entries[self.length - start :]:
            if isinstance(entry, Nested):
                self._take(entry.path, entry.entry)
            else:
                self._take((), entry)
            self.length += 1
            self.last = entry

    def _take(self, path: Path, entry: Entry) -> None:
        """The commonest kinds come first. A `match` would be slower over a long journal."""
        if isinstance(entry, Assistant):
            self._take_answer(entry)
        elif isinstance(entry, (Started, Asked)):
            self._open[path, entry.call_id] = entry
        elif isinstance(entry, ToolResult):
            self._take_result(self._open.pop((path, entry.call_id), None), entry)
        elif isinstance(entry, User):
            self._take_prompt(path, entry)
        elif isinstance(entry, Offered):
            self._is_imported = False
        elif isinstance(entry, Decided) and entry.approved and not entry.result:
            asked = self._open[path, entry.call_id]
            for name, value in leaves(decoded(entry.arguments or asked.arguments), "argument", fields=()):
                self.approved.update((asked.name, name, each) for each in (value, *find_links(str(value))))

    def _take_answer(self, answer: Assistant) -> None:
        if self._is_imported and answer.text:  # it may repeat a result that the history leaves out
            self._distrust("an answer in the given history", answer.text)
        for part in answer.parts:
            if isinstance(part, Native) and part.hosted:
                self._distrust(f"the result of the provider's {part.hosted.name}", str(part.hosted.output))
            elif isinstance(part, Text) and part.citations:
                self._distrust("the provider's search", " ".join(each.url for each in part.citations))

    def _take_prompt(self, path: Path, message: User) -> None:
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
        is_from_outside = isinstance(call, Asked) and call.kind == "result"
        if not (started or self._is_imported or is_from_outside):  # it never ran
            return
        if not (started and started.trusted):
            self._distrust(f"the result of {result.name} (call {result.call_id})", text)
        elif result.status == "ok" and started.effect != "composite":
            self._trust(started, text)

    def _trust(self, call: Started, text: str) -> None:
        """A result that echoes its arguments may be only what a misled model put in."""
        given = [each for _, each in leaves(decoded(call.arguments))] if self.untrusted else []
        unsourced = [each for each in given if isinstance(each, str) and not self.sources.has_words(each)]
        suspects = set(tokens(" ".join(unsourced).lower()))
        written = unescaped(text).lower() if suspects else ""
        if len(suspects) > _MAX_SUSPECTS or any(word in written for word in suspects):
            return
        echoes = {word for each in given for word in (str(each), *tokens(str(each)))}
        for name, leaf in leaves(decoded(text)):
            if str(leaf) in echoes:
                continue
            self.sources.add_field(name, leaf, call.name)
            if isinstance(leaf, str):
                self.sources.add_text(_without(echoes, leaf))

    def _distrust(self, what: str, text: str) -> None:
        self.untrusted = self.untrusted or what
        self.origins.add(what, text)


def _without(echoes: set[str], text: str) -> str:
    words = tokens(text) if echoes else []
    return text if echoes.isdisjoint(words) else " ".join(word for word in words if word not in echoes)
