"""`fold` turns a journal into a `State`; `plan` says what comes next. Neither does I/O or reads a clock.

An assistant message with calls opens a batch. Results may be journalled in any order, but they join the
messages together, in call order, when the last one arrives. So the messages are a valid history whenever
no batch is open, and no request is planned while one is.
"""

from collections.abc import Callable, Iterable
from typing import Any

from msgspec import Struct

from ferrule.core.entries import CHILD_CALL, Asked, Decided, Entry, Finished, Offered, Started
from ferrule.core.messages import Assistant, Call, Message, ToolResult, ToolsLoaded, Usage, User


class Slot(Struct):
    """One call of the open batch. A child agent's slot may hold several questions, hence the dicts."""

    call: Call
    started: Started | None = None
    result: ToolResult | None = None
    asks: dict[str, Asked] = {}
    decisions: dict[str, Decided] = {}

    @property
    def undecided(self) -> list[Asked]:
        if self.result or not self.asks:
            return []
        return [ask for id, ask in self.asks.items() if id not in self.decisions]


class State(Struct):
    messages: list[Message] = []
    batch: dict[str, Slot] = {}
    unanswered: int = 0
    ids: set[str] = set()  # of every call so far
    last: Assistant | None = None  # the model's latest message, until something answers it
    finished: Finished | None = None  # set while that is the latest entry
    offered: Offered | None = None
    # The rest is about the current turn: it starts afresh when the user speaks.
    usage: list[Usage] = []
    counted_from: int = 0  # limits count `usage` from here, so that resuming after one grants a new allowance
    unsure: set[str] = set()
    failures: dict[tuple[str, str], int] = {}  # by tool name and raw arguments
    corrections: int = 0  # notes to the model since its last good step

    @property
    def pending(self) -> list[Asked]:
        return [ask for slot in self.batch.values() for ask in slot.undecided]


class Generate(Struct, frozen=True):
    """Ask the model."""


class Execute(Struct, frozen=True):
    """Settle these calls, as far as approvals allow."""

    slots: list[Slot]


class Wait(Struct, frozen=True):
    """Nothing can happen until a person decides."""


class Done(Struct, frozen=True):
    """The model made no call, so this message is its answer, good or bad."""

    answer: Assistant


def plan(state: State) -> Generate | Execute | Wait | Done:
    if state.batch:
        if state.finished and state.finished.status == "paused":
            return Wait()
        return Execute([slot for slot in state.batch.values() if not slot.result])
    if state.last and state.last.stop != "pause":
        return Done(state.last)
    return Generate()


def fold(state: State, entry: Entry) -> State:
    """Apply one entry, in place and in constant time."""
    state.finished = None
    _FOLDS[type(entry)](state, entry)
    return state


def replay(entries: Iterable[Entry]) -> State:
    state = State()
    for entry in entries:
        fold(state, entry)
    return state


def _user(state: State, entry: User) -> None:
    state.messages.append(entry)
    state.last = None
    if entry.note:
        state.corrections += 1
    else:
        state.usage, state.unsure, state.failures = [], set(), {}
        state.counted_from = state.corrections = 0


def _assistant(state: State, entry: Assistant) -> None:
    state.messages.append(entry)
    state.usage.append(entry.usage)
    state.last = entry
    state.batch = {part.id: Slot(part) for part in entry.parts if type(part) is Call}
    state.unanswered = len(state.batch)
    state.ids.update(state.batch)


def _started(state: State, entry: Started) -> None:
    state.batch[entry.call_id].started = entry


def _asked(state: State, entry: Asked) -> None:
    state.batch[entry.call_id.partition(CHILD_CALL)[0]].asks[entry.call_id] = entry


def _decided(state: State, entry: Decided) -> None:
    state.batch[entry.call_id.partition(CHILD_CALL)[0]].decisions[entry.call_id] = entry


def _result(state: State, entry: ToolResult) -> None:
    slot = state.batch[entry.call_id]
    slot.result = entry
    state.usage += entry.usage
    state.unsure.update(entry.unsure)
    _count_failure(state.failures, slot.call, entry)
    state.unanswered -= 1
    if not state.unanswered:
        state.messages += [slot.result for slot in state.batch.values() if slot.result]
        state.batch, state.corrections = {}, 0
        # A refusal stands even if it came with calls.
        if state.last and state.last.stop != "refused":
            state.last = None


def _count_failure(failures: dict[tuple[str, str], int], call: Call, result: ToolResult) -> None:
    key = call.name, call.arguments
    if result.status == "ok":
        failures.pop(key, None)
    elif result.status != "cancelled":
        failures[key] = failures.get(key, 0) + 1


def _tools_loaded(state: State, entry: ToolsLoaded) -> None:
    state.messages.append(entry)


def _offered(state: State, entry: Offered) -> None:
    state.offered = entry


def _finished(state: State, entry: Finished) -> None:
    state.finished = entry
    if entry.status == "limit":
        state.counted_from = len(state.usage)
    elif entry.status == "failed":
        state.corrections = 0


_FOLDS: dict[type, Callable[[State, Any], None]] = {
    User: _user,
    Assistant: _assistant,
    Started: _started,
    Asked: _asked,
    Decided: _decided,
    ToolResult: _result,
    ToolsLoaded: _tools_loaded,
    Offered: _offered,
    Finished: _finished,
}
