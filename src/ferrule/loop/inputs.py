"""What a person adds to a journal: their words, and their decisions."""

from collections.abc import Iterable, Mapping, Sequence
from time import time
from typing import Any

import msgspec

from ferrule.core.entries import Decided, Finished, Path, Reopened
from ferrule.core.errors import ConfigError, ResumeError
from ferrule.core.events import Pending
from ferrule.core.lasting_events import pending
from ferrule.core.messages import Media, Text, User
from ferrule.core.state import open_calls, waiting_calls
from ferrule.core.text import valid_unicode
from ferrule.loop.journal import Journal
from ferrule.loop.recording import close_open_calls
from ferrule.loop.run import Run

Prompt = str | Sequence[str | Media]
Approve = str | Pending | Iterable[str | Pending] | Mapping[str, dict[str, Any] | None]
Deny = str | Pending | Iterable[str | Pending] | Mapping[str, str | None]


def user_message(prompt: Prompt) -> User:
    given: Sequence[Any] = prompt if isinstance(prompt, list | tuple) else [prompt]
    for part in given:
        if not isinstance(part, str | Media):
            raise ConfigError(f"A prompt is text, or a list of text and Media; it cannot hold {type(part).__name__}.")
    parts = [part for part in given if isinstance(part, Media) or part.strip()]
    if not parts:
        raise ConfigError("The prompt is empty.")
    return User(tuple(Text(valid_unicode(part)) if isinstance(part, str) else part for part in parts), at=time())


def start_turn(run: Run, message: User) -> None:
    if run.state.batch:
        close_open_calls(run, "the user sent a new message instead")
    run.record(message)


def decide(journal: Journal, approve: Approve = (), deny: Deny = (), shown: Sequence[Pending] = ()) -> list[Decided]:
    """Journal the decisions, all or none. Call it inside `journal.writing()`, which makes each single-use.

    A `Pending` must describe the call that waits now, unless it is one of those `shown` for this very journal.
    """
    if not journal.entries:
        raise ResumeError(f"There is no thread {journal.thread!r} to resume.")
    now = {each.id: each for each in pending(journal.state)}
    approved, denied = _by_id(approve, now, shown), _by_id(deny, now, shown)
    for id in (*approved, *denied):
        if id not in now:
            rest = f"These are: {', '.join(now)}." if now else "None is."
            raise ResumeError(f"The call {id!r} is not waiting for a decision; it may have had one already. {rest}")
        if id in approved and id in denied:
            raise ResumeError(f"The call {id!r} is both approved and denied.")
    waiting = waiting_calls(journal.state)
    decisions: list[tuple[Path, Decided]] = []
    for id, given in (approved | denied).items():
        path, call = waiting[id]
        if id in approved:
            decisions.append((path, Decided(call.call.id, True, _edited(id, given), at=time())))
        else:
            decisions.append((path, Decided(call.call.id, False, None, valid_unicode(str(given or "")), time())))
    for path, decision in decisions:
        journal.append(decision, path)
    return [decision for _, decision in decisions]


def take_back(journal: Journal, decisions: list[Decided]) -> None:
    """After a failed resume, let the calls that never got to use these decisions wait again."""
    given = set(map(id, decisions))
    for path, call in list(open_calls(journal.state)):
        if id(call.decision) in given and not (call.running or call.in_doubt):
            journal.append(Reopened(call.call.id, time()), path)
    if decisions and waiting_calls(journal.state):
        journal.append(Finished("paused", at=time()))


def _by_id(given: Any, now: Mapping[str, Pending], shown: Sequence[Pending]) -> dict[str, Any]:
    if isinstance(given, Mapping):
        return dict(given)
    items = [given] if isinstance(given, str | Pending) else list(given)
    trusted = set(map(id, shown))
    for seen in items:
        if not isinstance(seen, Pending) or id(seen) in trusted or seen.id not in now:
            continue
        if (seen.name, seen.arguments) != (now[seen.id].name, now[seen.id].arguments):
            raise ResumeError(f"The call that waits as {seen.id!r} is not the one that this decision was made on.")
    return dict.fromkeys(item.id if isinstance(item, Pending) else item for item in items)


def _edited(id: str, arguments: Any) -> str | None:
    if arguments is None:
        return None
    try:
        return msgspec.json.encode({**arguments}).decode()
    except (TypeError, ValueError) as error:
        raise ResumeError(f"The edited arguments of {id!r} must be a mapping that JSON can carry: {error}") from None
