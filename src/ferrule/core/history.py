"""A conversation's past as data: entries made from given messages, and parts of a journal to fork or to reply with."""

from collections.abc import Iterable, Sequence

from msgspec import json

from ferrule.core import json_repair
from ferrule.core.entries import Entry, Finished, Forked, Nested, Started, Withdrawn, call_key
from ferrule.core.errors import ConfigError, IllegalEntry
from ferrule.core.fold import fold, replay
from ferrule.core.messages import USABLE_ID, Assistant, Message, ToolResult, User, is_prompt
from ferrule.core.outcome import LABELS
from ferrule.core.planner import plan_close
from ferrule.core.state import State, open_calls


def imported(messages: Iterable[Message], thread: str) -> list[Entry]:
    """A journal in which these messages were said. Raises `IllegalEntry`, which names the first that cannot be."""
    state, entries = State(), list[Entry]()
    for index, message in enumerate(messages):
        try:
            for entry in _entries_for(state, _storable(message), thread):
                fold(state, entry)
                entries.append(entry)
        except IllegalEntry as error:
            raise IllegalEntry(f"Message {index} of the history is wrong. {error}") from None
    if waiting := [call.call for _, call in open_calls(state)]:
        raise IllegalEntry(f"The history ends with no result for the call {waiting[0].id!r} of {waiting[0].name}.")
    return entries


def _storable(message: object) -> Message:
    """A copy, as a store would give it back."""
    if not isinstance(message, Message):
        advice = " Convert OpenAI's format with ferrule.messages.from_openai." if isinstance(message, dict) else ""
        raise IllegalEntry(f"It is a {type(message).__name__}, not a message.{advice}")
    try:
        copy: Message = json.decode(json.encode(message), type=Message)
    except (TypeError, ValueError) as error:
        raise IllegalEntry(f"It cannot be stored: {error}.") from None
    for call in copy.calls if isinstance(copy, Assistant) else ():
        if not USABLE_ID.fullmatch(call.id):
            raise IllegalEntry(f"{call.id!r:.80} cannot be a call's id.")
    return copy


def _entries_for(state: State, message: Message, thread: str) -> list[Entry]:
    if isinstance(message, Assistant) and message.stop == "end" and not message.calls:
        return [message, Finished("done", at=message.at)]
    if isinstance(message, ToolResult) and message.status == "unknown" and (call := state.batch.get(message.call_id)):
        try:  # the call is in doubt here too
            arguments = json.encode(json_repair.read_object(call.call.arguments)[0]).decode()
        except json_repair.Unreadable:
            return [message]
        key = call_key(thread, call.made_at, message.call_id)
        return [Started(message.call_id, message.name, arguments, "write", at=message.at, key=key), message]
    return [message]


def turn_starts(entries: Sequence[Entry]) -> list[int]:
    """The position of each prompt that began a turn, but for those that were withdrawn."""
    starts: list[int] = []
    is_answered = False
    for position, entry in enumerate(entries):
        if is_prompt(entry):
            starts.append(position)
            is_answered = False
        elif isinstance(entry, Assistant):
            is_answered = True
        elif isinstance(entry, Withdrawn) and not is_answered:
            starts.pop()
    return starts


def first_turns(entries: Sequence[Entry], turns: int) -> Sequence[Entry]:
    starts = turn_starts(entries)
    if type(turns) is not int or not 0 <= turns <= len(starts):
        raise ConfigError(f"turns must be from 0 to {len(starts)}, which the conversation has, not {turns!r}.")
    return entries[: starts[turns]] if turns < len(starts) else entries


def up_to_request(entries: Sequence[Entry], request_id: str) -> Sequence[Entry] | None:
    """The journal up to the end of the turn that this request began, if it began one."""
    for turn, start in enumerate(turn_starts(entries), 1):
        if isinstance(prompt := entries[start], User) and prompt.request_id == request_id:
            return first_turns(entries, turn)
    return None


def forked(part: Sequence[Entry], source: State, thread: str, now: float) -> list[Entry]:
    """The journal of a fork that begins with this `part` of the thread whose present state is `source`.

    Open calls are closed, so that no decision can be used in both. The writes in doubt come along, also those
    of the turns that are left out: asking again for such a turn must not repeat them.
    """
    state, entries = replay(part), list(part)
    for entry in _closing_entries(state, now):
        fold(state, entry)
        entries.append(entry)
    in_doubt = [attempt for attempts in source.doubts.attempts.values() for attempt in attempts]
    in_doubt = [attempt for attempt in in_doubt if attempt.key in source.doubts.stages]
    running = [attempt for _, call in open_calls(source) if call.running for attempt in call.attempts]
    in_doubt += [attempt for attempt in running if attempt.effect in ("idempotent", "write")]
    new = tuple(attempt for attempt in in_doubt if attempt.key not in state.doubts.stages)
    return [*entries, Forked(thread, new, now)]


def _closing_entries(state: State, now: float) -> list[Entry]:
    entries: list[Entry] = []
    for path, call in open_calls(state):
        outcome = plan_close(call, "the conversation was forked")
        result = ToolResult(call.call.id, call.name, outcome.status, LABELS[outcome.status] + outcome.text, at=now)
        entries.append(Nested(path, result) if path else result)
    return entries
