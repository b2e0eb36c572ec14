"""`fold` turns a journal into a `State`, and refuses an entry that cannot come next. It does no I/O.

A model's message with calls opens a batch. Results may be journalled in any order, but they join the messages
together, in call order, when the last one arrives. So the messages are a valid history whenever no batch is
open, and nothing may be said while one is. Each call of a batch moves like this:

    open --Asked--> waiting --Decided--> open --Started--> running --ToolResult--> ended
                       ^                   |                  |
                       +-----Reopened------+------------------+--InDoubt--> in doubt

A `ToolResult` may end a call at any of these points. A running call is `Started` or `Asked` anew if middleware
changes its arguments, and a call in doubt is `Started` again unless it is a write. A running composite call has
a `State` of its own for the work under it, so the states form a tree.
"""

from collections.abc import Callable, Iterable
from typing import Any

from msgspec.structs import replace

from ferrule.core.entries import (
    Asked,
    Assigned,
    Called,
    Compacted,
    Decided,
    Detached,
    Discarded,
    Entry,
    Finished,
    Forked,
    Hidden,
    InDoubt,
    Nested,
    Offered,
    Omitted,
    Owned,
    PlainEntry,
    Reopened,
    Resolved,
    Retracted,
    Started,
    Withdrawn,
    usage_in,
)
from ferrule.core.errors import IllegalEntry
from ferrule.core.messages import Assistant, Call, Message, ToolResult, ToolsLoaded, Usage, User
from ferrule.core.shrink import loaded_names, shrink, without
from ferrule.core.state import CallState, QuestionState, Spending, State, failure_key, open_calls
from ferrule.core.tokens import has_media, message_size, observed_rate

_KEEP_ENDING = frozenset({Finished, Forked, Detached, Retracted})
_PREAMBLE = 700  # tokens that a provider may add to a request by itself


def fold(state: State, entry: Entry) -> State:
    """Apply one entry, in place, or raise `IllegalEntry` and change nothing.

    Only `Compacted` takes longer as the conversation grows.
    """
    kind = type(entry)
    _FOLDS[kind](state, entry)
    if kind not in _KEEP_ENDING:
        state.finished = None
    state.length += 1
    if kind is Assistant or not state.batch:
        state.shown = state.length
    return state


def replay(entries: Iterable[Entry]) -> State:
    state = State()
    for entry in entries:
        fold(state, entry)
    return state


def _nested(state: State, nested: Nested) -> None:
    above = []
    for call_id in nested.path:
        call = _open_call(state, nested, call_id)
        if not call.inner:
            raise IllegalEntry(f"A Nested entry cannot be under the call {call_id!r}, which is not a composite one.")
        above.append(state)
        state = call.inner
    fold(state, nested.entry)
    for parent in above:
        parent.finished = None
        _spend(parent, nested.entry)


def _open_call(state: State, entry: Entry, call_id: str) -> CallState:
    call = state.batch.get(call_id)
    if not call or call.result:
        why = "has a result already" if call_id in state.results else "was never made"
        raise IllegalEntry(f"A {type(entry).__name__} entry names the call {call_id!r}, which {why}.")
    return call


def _require_no_batch(state: State, entry: Entry) -> None:
    if state.batch:
        waiting = next((id for id, call in state.batch.items() if not call.result), next(iter(state.batch)))
        raise IllegalEntry(f"A {type(entry).__name__} entry cannot come between the call {waiting!r} and its result.")


def _show(state: State, message: Message) -> None:
    state.messages.append(message)
    state.size += message_size(message)
    if type(message) is not Assistant and has_media(message):
        state.has_media = state.new_media = True


def _spend(state: State, entry: PlainEntry) -> None:
    if isinstance(entry, Assistant | Discarded):  # a summary costs tokens, but is no step of the work
        state.spent.steps += 1
    for usage in usage_in(entry):
        _charge(state, usage)


def _charge(state: State, usage: Usage) -> None:
    state.usage.append(usage)
    state.spent.requests.append(usage)
    state.spent.tokens += usage.input_tokens + usage.output_tokens


def _user(state: State, entry: User) -> None:
    _require_no_batch(state, entry)
    _show(state, entry)
    last, state.last = state.last, None
    if entry.note:
        if not last or last.stop != "invalid":  # those are counted as `malformed`
            state.corrections += 1
        return
    if entry.steered:  # it was written before any answer, so it lifts no doubt
        state.final = None
        return
    state.request, state.turn_start, state.detached = entry, state.length, None
    state.final = state.withdrawn = state.uncompacted = None
    if entry.request_id:
        state.request_ids.add(entry.request_id)
    state.usage, state.spent, state.failures = [], Spending(), {}
    state.corrections = state.malformed = 0
    if not state.nested:  # a child's task is no word from the user
        state.doubts.lift()


def _assistant(state: State, entry: Assistant) -> None:
    _require_no_batch(state, entry)
    batch: dict[str, CallState] = {}
    for part in entry.parts:
        if type(part) is Call:
            _require_new_id(state, entry, part.id, batch)
            batch[part.id] = CallState(part, entry.at)
    state.batch, state.unanswered = batch, len(batch)
    _note_count(state, entry.usage)
    state.stalled, state.uncompacted = False, None
    _show(state, entry)
    state.spent.steps += 1
    _charge(state, entry.usage)
    state.last = entry
    if not state.nested:
        state.doubts.unseen.clear()
    state.malformed = state.malformed + 1 if entry.stop == "invalid" else 0


def _note_count(state: State, usage: Usage) -> None:
    counted, size_then = state.counted
    if counted and not (state.new_media or usage.hosted_calls):
        grown = state.size - size_then
        state.bytes_per_token = observed_rate(grown, usage.input_tokens - counted, state.bytes_per_token)
    elif usage.input_tokens and state.offered and not (usage.hosted_calls or state.has_media):
        whole = state.size + state.offered.tools_size + state.offered.instructions_size
        state.bytes_per_token = observed_rate(whole, usage.input_tokens - _PREAMBLE, state.bytes_per_token)
    state.counted, state.new_media = (usage.input_tokens, state.size), False


def _called(state: State, entry: Called) -> None:
    if state.messages:
        raise IllegalEntry("A Called entry cannot be among a conversation's messages.")
    _require_new_id(state, entry, entry.call.id, state.batch)
    state.batch[entry.call.id] = CallState(entry.call, entry.at, by_model=False)


def _require_new_id(state: State, entry: Entry, call_id: str, batch: dict[str, CallState]) -> None:
    if not call_id or call_id in batch or call_id in state.results:
        raise IllegalEntry(f"A call in an {type(entry).__name__} entry needs an id of its own, not {call_id!r}.")


def _resolved(state: State, entry: Resolved) -> None:
    _open_call(state, entry, entry.call_id).resolved = entry


def _asked(state: State, entry: Asked) -> None:
    call = _open_call(state, entry, entry.call_id)
    if call.waiting:
        raise IllegalEntry(f"An Asked entry names the call {entry.call_id!r}, which waits for a decision already.")
    call.questions += (QuestionState(entry, rewritten=call.running),)
    call.running = False


def _decided(state: State, entry: Decided) -> None:
    call = _open_call(state, entry, entry.call_id)
    if not call.waiting:
        raise IllegalEntry(f"A Decided entry names the call {entry.call_id!r}, which does not wait for a decision.")
    call.questions[-1].decision = entry


def _reopened(state: State, entry: Reopened) -> None:
    call = _open_call(state, entry, entry.call_id)
    if not call.decision:
        raise IllegalEntry(f"A Reopened entry names the call {entry.call_id!r}, which has no decision.")
    call.questions[-1].decision = None
    call.running = False


def _started(state: State, entry: Started) -> None:
    call = _open_call(state, entry, entry.call_id)
    if call.questions and not (call.decision and call.decision.approved):
        raise IllegalEntry(f"A Started entry names the call {entry.call_id!r}, which has not been approved.")
    if call.in_doubt and "write" in (entry.effect, call.attempts[-1].effect):
        raise IllegalEntry(f"A Started entry names the call {entry.call_id!r}, a write that may have taken effect.")
    call.attempts += (entry,)
    call.running = True
    if entry.effect == "composite" and not call.inner:
        call.inner = State(state.doubts, nested=True)


def _in_doubt(state: State, entry: InDoubt) -> None:
    call = _open_call(state, entry, entry.call_id)
    if not call.attempts:
        raise IllegalEntry(f"An InDoubt entry names the call {entry.call_id!r}, which has not started.")
    state.doubts.add(call.attempts, succeeded=entry.succeeded)
    if not entry.succeeded:
        call.in_doubt, call.running = True, False


def _result(state: State, entry: ToolResult) -> None:
    call = _open_call(state, entry, entry.call_id)
    call.result = state.results[entry.call_id] = entry
    state.result_count += 1
    if call.attempts:
        _track_effects(state, call, entry)
    if entry.whole:
        state.handles, state.kept = True, state.kept + len(entry.whole)
    if call.by_model:
        _count_failure(state.failures, call.call, entry)
        state.unanswered -= 1
        if not state.unanswered:
            _close_batch(state)


def _track_effects(state: State, call: CallState, result: ToolResult) -> None:
    latest = call.attempts[-1]
    if result.status == "unknown":
        state.doubts.add(call.attempts)
    elif result.status == "ok" and call.running and latest.effect == "idempotent":
        state.doubts.resolve(latest.key)
    if call.inner and result.status != "ok":
        # Whoever is asked to do this work again will not know how far it got.
        state.doubts.add(call.inner.effects, succeeded=True)
        for _, inner in open_calls(call.inner):
            if inner.running and inner.attempts[-1].effect != "read":
                state.doubts.add(inner.attempts)
            if inner.inner:
                state.doubts.add(inner.inner.effects, succeeded=True)
    if state.nested and call.inner:
        state.effects += call.inner.effects
    elif state.nested and latest.effect != "read" and result.status in ("ok", "unknown"):
        state.effects += call.attempts


def _close_batch(state: State) -> None:
    handoffs = []
    for call_id in state.batch:
        result = state.results[call_id]
        if result.final is not None and not state.final:
            state.final = replace(result, whole="")
        if result.handoff:
            handoffs.append(result.handoff)
        if result.data is not None:
            state.data[result.call_id] = result.data
        is_bare = result.data is None and not result.whole and result.final is None
        _show(state, result if is_bare else replace(result, whole="", data=None, final=None))
    while state.held:
        _show(state, state.held.pop(0))
    state.batch = {}
    if state.last and state.last.stop != "refused":  # a refusal stands even if it came with calls
        state.last = None
    for agent in handoffs:
        _hand_off(state, agent)


def _hand_off(state: State, agent: str) -> None:
    """The new agent has tools of its own."""
    state.handed_to, state.offered, state.hidden = agent, None, frozenset()
    _set_messages(state, [message for message in state.messages if type(message) is not ToolsLoaded])


def _set_messages(state: State, messages: list[Message]) -> None:
    state.messages, state.loaded = messages, loaded_names(messages)
    state.size, state.counted = sum(map(message_size, messages)), (0, 0)
    state.has_media = any(map(has_media, messages))
    if state.data:
        shown = (message.call_id for message in messages if type(message) is ToolResult)
        state.data = {call_id: state.data[call_id] for call_id in shown if call_id in state.data}


def _count_failure(failures: dict[str, int], call: Call, result: ToolResult) -> None:
    if result.status == "ok":
        if failures:
            failures.pop(failure_key(call), None)
    elif result.status != "cancelled":
        key = failure_key(call)
        failures[key] = failures.get(key, 0) + 1


def _tools_loaded(state: State, entry: ToolsLoaded) -> None:
    state.loaded.update(spec.name for spec in entry.tools)
    if state.batch:
        state.held.append(entry)
    else:
        _show(state, entry)


def _compacted(state: State, entry: Compacted) -> None:
    _require_no_batch(state, entry)
    if entry.summary is not None and any(type(kept) is ToolResult for kept in state.messages[entry.count :][:1]):
        raise IllegalEntry("A Compacted entry cannot summarise a call and keep its result.")
    _spend(state, entry)
    if entry.window:
        state.windows[entry.model] = entry.window
    if entry.window or entry.summary is not None:
        state.offered = None  # the prefix is lost in any case, so the tools are chosen afresh
    if entry.count:
        if state.uncompacted is None and state.awaits_first_answer:
            state.uncompacted = state.messages
        _set_messages(state, shrink(state.messages, state.request, entry))
        state.handles = state.result_count > 0


def _withdrawn(state: State, entry: Withdrawn) -> None:
    if not (prompt := state.request) or state.batch:
        raise IllegalEntry("A Withdrawn entry needs a prompt that has had no answer.")
    messages, state.uncompacted = list(state.uncompacted or state.messages), None
    loaded: list[Message] = []
    while messages and (type(last := messages[-1]) is ToolsLoaded or (type(last) is User and last.steered)):
        if type(messages.pop()) is ToolsLoaded:
            loaded.insert(0, last)
    if messages and messages[-1] is prompt:  # else only words that joined the turn later are taken back
        messages.pop()
        while messages and type(last := messages[-1]) is User and last.steered:  # nor have these had an answer
            messages.pop()
        state.request, state.withdrawn = None, prompt
        state.request_ids.discard(prompt.request_id)
    _set_messages(state, messages + loaded)


def _omitted(state: State, entry: Omitted) -> None:
    _require_no_batch(state, entry)
    messages = [without(message, entry) for message in state.messages]
    for before, after in zip(state.messages, messages, strict=True):
        if before is state.request and isinstance(after, User):
            state.request = after
            break
    _set_messages(state, messages)


def _forked(state: State, entry: Forked) -> None:
    _require_no_batch(state, entry)
    state.doubts.add(entry.in_doubt)
    state.detached = None


def _offered(state: State, entry: Offered) -> None:
    state.offered = entry


def _hidden(state: State, entry: Hidden) -> None:
    state.hidden = frozenset(entry.names)


def _owned(state: State, entry: Owned) -> None:
    if state.owner is not None or state.messages or state.nested:
        raise IllegalEntry("An Owned entry can only be a journal's first.")
    state.owner = entry.owner


def _assigned(state: State, entry: Assigned) -> None:
    state.agent = entry.agent


def _detached(state: State, entry: Detached) -> None:
    state.detached = entry


def _retracted(state: State, entry: Retracted) -> None:
    """It matters only to watchers."""


def _finished(state: State, entry: Finished) -> None:
    if entry.status == "done":
        _require_no_batch(state, entry)
        if not state.nested:
            state.doubts.report(by_tool=state.final is not None)
    elif entry.status == "limit":  # resuming grants the same allowance again, here and below
        state.spent = Spending()
        for _, call in open_calls(state):
            if call.inner:
                call.inner.spent = Spending()
    elif entry.status == "failed":
        state.corrections = state.malformed = 0
        state.stalled = True
    state.finished, state.detached = entry, None


_FOLDS: dict[type, Callable[[State, Any], None]] = {
    Nested: _nested,
    User: _user,
    Assistant: _assistant,
    Discarded: _spend,
    Called: _called,
    Resolved: _resolved,
    Asked: _asked,
    Decided: _decided,
    Reopened: _reopened,
    Started: _started,
    InDoubt: _in_doubt,
    ToolResult: _result,
    ToolsLoaded: _tools_loaded,
    Offered: _offered,
    Hidden: _hidden,
    Compacted: _compacted,
    Owned: _owned,
    Withdrawn: _withdrawn,
    Omitted: _omitted,
    Forked: _forked,
    Assigned: _assigned,
    Detached: _detached,
    Retracted: _retracted,
    Finished: _finished,
}
