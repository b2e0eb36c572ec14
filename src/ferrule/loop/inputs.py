"""What a person adds to a journal: their words, and their decisions."""

from collections.abc import Iterable, Mapping, Sequence
from time import time
from typing import Any

import msgspec

from ferrule.core.entries import Decided
from ferrule.core.errors import ConfigError, ResumeError
from ferrule.core.events import Pending
from ferrule.core.messages import Media, Text, User
from ferrule.core.text import valid_unicode
from ferrule.loop.batch import close_open_calls
from ferrule.loop.budget import Budget
from ferrule.loop.journal import Journal
from ferrule.loop.run import Run

Prompt = str | Sequence[str | Media]
Approve = str | Iterable[str | Pending] | Mapping[str, dict[str, Any] | None]
Deny = str | Iterable[str | Pending] | Mapping[str, str | None]


def user_message(prompt: Prompt) -> User:
    given: Sequence[Any] = prompt if isinstance(prompt, list | tuple) else [prompt]
    for part in given:
        if not isinstance(part, str | Media):
            raise ConfigError(f"A prompt is text, or a list of text and Media; it cannot hold {type(part).__name__}.")
    parts = [part for part in given if isinstance(part, Media) or part.strip()]
    if not parts:
        raise ConfigError("The prompt is empty.")
    return User(tuple(Text(valid_unicode(part)) if isinstance(part, str) else part for part in parts), at=time())


def speak(run: Run, message: User) -> None:
    """Start a new turn."""
    close_open_calls(run, "the user sent a new message instead")
    run.record(message)
    run.budget = Budget(run.budget.limits, run.budget.parent)


def decide(journal: Journal, approve: Approve = (), deny: Deny = ()) -> None:
    """Journal the decisions, all or none. Call it inside `journal.writing()`, which makes each single-use."""
    if not journal.entries:
        raise ResumeError(f"There is no thread {journal.thread!r} to resume.")
    approved, denied = _by_id(approve), _by_id(deny)
    waiting = dict.fromkeys(ask.call_id for ask in journal.state.pending)
    for id in (*approved, *denied):
        if id not in waiting:
            rest = f"These are: {', '.join(waiting)}." if waiting else "None is."
            raise ResumeError(f"The call {id!r} is not waiting for a decision; it may have had one already. {rest}")
        if id in approved and id in denied:
            raise ResumeError(f"The call {id!r} is both approved and denied.")
    decisions = [Decided(id, True, _edited(id, arguments), at=time()) for id, arguments in approved.items()]
    decisions += [Decided(id, False, None, valid_unicode(str(why or "")), time()) for id, why in denied.items()]
    for decision in decisions:
        journal.append(decision)


def _by_id(given: Any) -> dict[str, Any]:
    if isinstance(given, Mapping):
        return dict(given)
    items = [given] if isinstance(given, str | Pending) else given
    return dict.fromkeys(item.id if isinstance(item, Pending) else item for item in items)


def _edited(id: str, arguments: Any) -> str | None:
    if arguments is None:
        return None
    try:
        return msgspec.json.encode({**arguments}).decode()
    except (TypeError, ValueError) as error:
        raise ResumeError(f"The edited arguments of {id!r} must be a mapping that JSON can carry: {error}") from None
