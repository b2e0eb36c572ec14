"""`fold` turns a journal into a `State`; `plan` says what comes next. Neither does I/O or reads a clock.

An assistant message with calls opens a batch. Results may be journalled in any order, but they join the
messages together, in call order, when the last one arrives. So the messages are a valid history whenever
no batch is open, and no request is planned while one is.
"""

from collections.abc import Callable, Iterable
from typing import Any

from msgspec import Struct

from ferrule.core.entries import CHILD_CALL, Asked, Compacted, Decided, Entry, Finished, Offered, Started
from ferrule.core.messages import Assistant, Attempt, Call, Message, ToolResult, ToolsLoaded, Usage, User
from ferrule.core.shrink import loaded_names, shrink
from ferrule.core.sizes import message_size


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
    results: dict[str, ToolResult] = {}  # of every call so far, by id, as they first were
    request: User | None = None  # the user's latest message
    last: Assistant | None = None  # the model's latest message, until something answers it
    finished: Finished | None = None  # set while that is the latest entry
    # What the model is shown.
    offered: Offered | None = None
    loaded: set[str] = set()  # the tools in `ToolsLoaded` messages
    held: list[Message] = []  # those that came during the open batch, and follow its results
    size: int = 0  # of the messages, in bytes
    counted: tuple[int, int] = (0, 0)  # the provider's last count of input tokens, and `size` at that time
    windows: dict[str, int] = {}  # by model, as overflows have shown them
    handles: bool = False  # whether some result was cut or cleared
    kept: int = 0  # characters of whole results
    # The rest is about the current turn: it starts afresh when the user speaks.
    usage: list[Usage] = []
    counted_from: int = 0  # limits count `usage` from here, so that resuming after one grants a new allowance
    unsure: set[Attempt] = set()
    failures: dict[tuple[str, str], int] = {}  # by tool name and raw arguments
    corrections: int = 0  # notes to the model about its answer
    malformed: int = 0  # messages in a row that the provider rejected

    @property
    def pending(self) -> list[Asked]:
        return [ask for slot in self.batch.values() for ask in slot.undecided]

    @property
    def searching(self) -> bool:
        return self.offered is not None and self.offered.outline is not None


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
    """Apply one entry, in place. Only `Compacted` takes longer as the conversation grows."""
    state.finished = None
    _FOLDS[type(entry)](state, entry)
    return state


def replay(entries: Iterable[Entry]) -> State:
    state = State()
    for entry in entries:
        fold(state, entry)
    return state


def _show(state: State, message: Message) -> None:
    state.messages.append(message)
    state.size += message_size(message)


def _user(state: State, entry: User) -> None:
    _show(state, entry)
    last, state.last = state.last, None
    if entry.note:
        state.corrections += not (last and last.stop == "invalid")
    else:
        state.request = entry
        state.usage, state.unsure, state.failures = [], set(), {}
        state.counted_from = state.corrections = state.malformed = 0


def _assistant(state: State, entry: Assistant) -> None:
    state.counted = entry.usage.input_tokens, state.size
    _show(state, entry)
    state.usage.append(entry.usage)
    state.last = entry
    state.malformed = state.malformed + 1 if entry.stop == "invalid" else 0
    state.batch = {part.id: Slot(part) for part in entry.parts if type(part) is Call}
    state.unanswered = len(state.batch)


def _started(state: State, entry: Started) -> None:
    state.batch[entry.call_id].started = entry


def _asked(state: State, entry: Asked) -> None:
    state.batch[entry.call_id.partition(CHILD_CALL)[0]].asks[entry.call_id] = entry


def _decided(state: State, entry: Decided) -> None:
    state.batch[entry.call_id.partition(CHILD_CALL)[0]].decisions[entry.call_id] = entry


def _result(state: State, entry: ToolResult) -> None:
    slot = state.batch[entry.call_id]
    slot.result = state.results[entry.call_id] = entry
    if entry.whole:
        state.handles, state.kept = True, state.kept + len(entry.whole)
    state.usage += entry.usage
    state.unsure.update(entry.unsure)
    _count_failure(state.failures, slot.call, entry)
    state.unanswered -= 1
    if not state.unanswered:
        _close_batch(state)


def _close_batch(state: State) -> None:
    for id in state.batch:
        _show(state, state.results[id])
    while state.held:
        _show(state, state.held.pop(0))
    state.batch = {}
    if state.last and state.last.stop != "refused":  # a refusal stands even if it came with calls
        state.last = None


def _count_failure(failures: dict[tuple[str, str], int], call: Call, result: ToolResult) -> None:
    key = call.name, call.arguments
    if result.status == "ok":
        failures.pop(key, None)
    elif result.status != "cancelled":
        failures[key] = failures.get(key, 0) + 1


def _tools_loaded(state: State, entry: ToolsLoaded) -> None:
    state.loaded.update(spec.name for spec in entry.tools)
    if state.batch:
        state.held.append(entry)
    else:
        _show(state, entry)


def _compacted(state: State, entry: Compacted) -> None:
    state.usage += entry.usage
    if entry.window:
        state.windows[entry.model] = entry.window
    if entry.window or entry.summary is not None:
        state.offered = None  # the prefix is lost in any case, so the tools are chosen afresh
    if entry.count:
        state.messages = shrink(state.messages, state.request, entry)
        state.size, state.counted = sum(map(message_size, state.messages)), (0, 0)
        state.loaded, state.handles = loaded_names(state.messages), bool(state.results)


def _offered(state: State, entry: Offered) -> None:
    state.offered = entry


def _finished(state: State, entry: Finished) -> None:
    state.finished = entry
    if entry.status == "limit":
        state.counted_from = len(state.usage)
    elif entry.status == "failed":
        state.corrections = state.malformed = 0


_FOLDS: dict[type, Callable[[State, Any], None]] = {
    User: _user,
    Assistant: _assistant,
    Started: _started,
    Asked: _asked,
    Decided: _decided,
    ToolResult: _result,
    ToolsLoaded: _tools_loaded,
    Offered: _offered,
    Compacted: _compacted,
    Finished: _finished,
}
