"""Journalling a person's answers to pending calls: approvals, denials and results."""

from collections.abc import Iterable, Mapping, Sequence
from time import time
from typing import Any

import msgspec
from msgspec.structs import replace

from ferrule.core.entries import Decided, Finished, Path, Reopened
from ferrule.core.errors import ResumeError
from ferrule.core.events import Pending
from ferrule.core.lasting_events import pending
from ferrule.core.messages import User
from ferrule.core.state import open_calls, waiting_calls
from ferrule.core.text import valid_unicode
from ferrule.loop.journal import Journal
from ferrule.loop.outside_results import supplied

Approve = str | Pending | Iterable[str | Pending] | Mapping[str, dict[str, Any] | None]
Results = Mapping[str, Any]
Deny = str | Pending | Iterable[str | Pending] | Mapping[str, str | None]


def decide(
    journal: Journal,
    approve: Approve = (),
    deny: Deny = (),
    results: Results | None = None,
    *,
    shown: Sequence[Pending] = (),
    secrets: tuple[str, ...] = (),
) -> list[Decided]:
    """Journal the decisions and results, all or none. Call it inside `journal.writing()`, which makes each single-use.

    A `Pending` must describe the call that waits now, unless it is one of those `shown` for this very journal.
    """
    state = journal.state
    if not (state.messages or state.withdrawn):
        raise ResumeError(f"There is no thread {journal.thread!r} to resume.")
    if not isinstance(results, Mapping | None):
        raise ResumeError(
            f"results maps the ids of pending calls to their values; it cannot be a {type(results).__name__}."
        )
    now = {each.id: each for each in pending(state)}
    approved, denied, given = _by_id(approve, now, shown), _by_id(deny, now, shown), dict(results or {})
    _check_ids(now, approved, denied, given)
    waiting = waiting_calls(state)
    decisions: list[tuple[Path, Decided]] = []
    for id, value in (approved | denied | given).items():
        path, call_id = waiting[id][0], waiting[id][1].call.id
        if id in approved:
            decisions.append((path, Decided(call_id, True, _edited(id, value), at=time())))
        elif id in denied:
            decisions.append((path, Decided(call_id, False, None, valid_unicode(str(value or "")), time())))
        else:
            decisions.append((path, Decided(call_id, True, at=time(), result=supplied(value, secrets))))
    if state.withdrawn:
        _send_again(journal, state.withdrawn)
    for path, decision in decisions:
        journal.append(decision, path)
    return [decision for _, decision in decisions]


def _check_ids(now: Mapping[str, Pending], approved: Results, denied: Results, given: Results) -> None:
    for id in (*approved, *denied, *given):
        if id not in now:
            what = "a result" if id in given else "a decision"
            rest = f"These are: {', '.join(now)}." if now else "None is."
            raise ResumeError(f"The call {id!r} is not waiting for {what}; it may have had one already. {rest}")
        if id in approved and id in denied:
            raise ResumeError(f"The call {id!r} is both approved and denied.")
        if id in given and id in denied:
            raise ResumeError(f"The call {id!r} is both denied and given a result.")
        if id in approved and now[id].kind == "result":
            raise ResumeError(f"The call {id!r} waits for its result, not for an approval. Pass results={{id: value}}.")
        if id in given and now[id].kind == "approval":
            raise ResumeError(f"The call {id!r} waits for an approval, not for a result. Pass approve or deny.")


def _send_again(journal: Journal, prompt: User) -> None:
    """Resuming after a hook failed on the prompt tries that prompt again, through the same hook."""
    if journal.state.finished and journal.state.finished.aborted:
        raise ResumeError("The last prompt was stopped with Abort, so there is nothing to resume. Ask again.")
    journal.append(replace(prompt, at=time()))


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
