"""Turning journals into the rows of a timeline, each child agent's under the call that started it."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from msgspec import Struct

from ferrule.core.entries import (
    Called,
    Compacted,
    Decided,
    Discarded,
    Entry,
    Finished,
    Forked,
    Hidden,
    Offered,
    Omitted,
    Path,
    Started,
    Withdrawn,
    thread_under,
)
from ferrule.core.fold import fold
from ferrule.core.messages import Assistant, ToolsLoaded, User
from ferrule.core.state import CallState, State
from ferrule.core.usage import Totals
from ferrule.prompt.breakdown import sizes

Journals = Mapping[str, Sequence[Entry]]  # by thread


class StepRow(Struct, dict=True):
    """A model request."""

    depth: int  # of child agents
    number: int
    message: Assistant
    context: dict[str, int]  # tokens by kind
    tools: int  # how many were offered

    @cached_property
    def cost(self) -> float | None:
        return Totals([self.message.usage]).cost


class CallRow(Struct):
    path: Path
    call: CallState
    began: float | None = None
    waits_below: bool = False  # a call under it waits for a person

    @property
    def depth(self) -> int:
        return len(self.path)

    @property
    def name(self) -> str:
        return self.call.name

    @property
    def status(self) -> str:
        if self.call.result:
            return self.call.result.status
        return "waiting" if self.call.waiting or self.waits_below else "open"

    @property
    def failed(self) -> bool:
        return self.call.result is not None and self.call.result.status != "ok"


Noted = User | Withdrawn | Omitted | Forked | Offered | Hidden | ToolsLoaded | Discarded | Compacted | Finished


class NoteRow(Struct):
    """What took no time of its own."""

    depth: int
    entry: Noted


Row = StepRow | CallRow | NoteRow


def rows(thread: str, journals: Journals, path: Path = ()) -> Iterator[Row]:
    for row in _own_rows(journals.get(thread_under(thread, path), ()), path):
        yield row
        if isinstance(row, CallRow):
            for below in rows(thread, journals, (*path, row.call.call.id)):
                row.waits_below |= isinstance(below, CallRow) and below.call.waiting
                yield below


def _own_rows(entries: Sequence[Entry], path: Path) -> list[Row]:
    depth = len(path)
    found: list[Row] = []
    calls: dict[str, CallRow] = {}
    state, steps = State(), 0
    context = _ContextSizes(state)
    for entry in entries:
        if isinstance(entry, Assistant):
            steps += 1
            tools = len(state.loaded.union(state.offered.names if state.offered else ()))
            found.append(StepRow(depth, steps, entry, context.split(entry.usage.input_tokens), tools))
        fold(state, entry)
        if isinstance(entry, Assistant):
            calls = {id: CallRow(path, call) for id, call in state.batch.items()}  # later folds fill them in
            found += calls.values()
        elif isinstance(entry, Called):
            calls[entry.call.id] = CallRow(path, state.batch[entry.call.id])
            found.append(calls[entry.call.id])
        elif isinstance(entry, Started):
            row = calls[entry.call_id]
            if row.began is None or entry.effect != "composite":  # which goes on; any other call starts afresh
                row.began = entry.at
        elif isinstance(entry, Finished) and entry.status == "done":
            pass  # the answer says as much
        elif isinstance(entry, Noted):
            found.append(NoteRow(depth, entry))
    return found


class _ContextSizes:
    """Follows a state's size by kind, measuring each message once."""

    def __init__(self, state: State) -> None:
        self.state = state
        self._messages, self._measured, self._sum = state.messages, 0, Counter[str]()

    def split(self, counted: int) -> dict[str, int]:
        """The estimate, scaled to the provider's count if there is one."""
        if self._messages is not self.state.messages:  # compaction makes a new list
            self._messages, self._measured, self._sum = self.state.messages, 0, Counter()
        self._sum.update(sizes(self._messages[self._measured :]))
        self._measured = len(self._messages)
        estimate = {kind: fixed + self._sum[kind] for kind, fixed in sizes((), self.state.offered).items()}
        scale = counted / max(sum(estimate.values()), 1) or 1
        return {kind: round(tokens * scale) for kind, tokens in estimate.items()}


class Clock:
    """Working time: it stands still from a run's end until the next begins, as while a person decides."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._starts: list[float] = []
        self._stretches: list[tuple[float, float]] = []  # the working time at its start, and when it ends
        running = False
        for entry in entries:
            if not running and not isinstance(entry, Decided):
                self._stretches.append((self(entry.at), float("inf")))
                self._starts.append(entry.at)
                running = True
            if isinstance(entry, Finished):
                self._stretches[-1] = self._stretches[-1][0], entry.at
                running = False

    def __call__(self, at: float) -> float:
        index = bisect_right(self._starts, at) - 1
        if index < 0:
            return 0.0
        before, end = self._stretches[index]
        return before + min(at, end) - self._starts[index]

    def span(self, row: Row) -> tuple[float, float] | None:
        """When the row began and ended, if it did both."""
        if isinstance(row, StepRow):
            return self(row.message.at), self(row.message.at) + row.message.seconds
        if isinstance(row, CallRow) and row.began is not None and row.call.result:
            return self(row.began), max(self(row.began), self(row.call.result.at))
        return None
