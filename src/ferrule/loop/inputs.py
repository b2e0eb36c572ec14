"""What a person adds to a journal: their words, and their decisions."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from time import time
from typing import Any

import msgspec
from msgspec.structs import replace

from ferrule.core import history
from ferrule.core.entries import CANCELLED, Decided, Entry, Finished, Owned, Path, Reopened
from ferrule.core.errors import Abort, ConfigError, NotOwner, ResumeError
from ferrule.core.events import Pending
from ferrule.core.lasting_events import pending
from ferrule.core.messages import Media, Text, User
from ferrule.core.state import State, open_calls, waiting_calls
from ferrule.core.text import valid_unicode
from ferrule.loop.journal import Journal
from ferrule.loop.outside_results import supplied
from ferrule.loop.recording import close_open_calls
from ferrule.loop.run import Run

Prompt = str | Sequence[str | Media]
Approve = str | Pending | Iterable[str | Pending] | Mapping[str, dict[str, Any] | None]
Results = Mapping[str, Any]
Deny = str | Pending | Iterable[str | Pending] | Mapping[str, str | None]


def user_message(prompt: Prompt, request_id: str | None = None) -> User:
    if request_id is not None:
        require_name("A request_id", request_id)
    given: Sequence[Any] = prompt if isinstance(prompt, list | tuple) else [prompt]
    for part in given:
        if not isinstance(part, str | Media):
            raise ConfigError(f"A prompt is text, or a list of text and Media; it cannot hold {type(part).__name__}.")
    parts = [part for part in given if isinstance(part, Media) or part.strip()]
    if not parts:
        raise ConfigError("The prompt is empty.")
    return User(
        tuple(Text(valid_unicode(part)) if isinstance(part, str) else part for part in parts),
        at=time(),
        request_id=request_id or "",
    )


def require_name(what: str, name: object) -> None:
    if not (isinstance(name, str) and name and name.isprintable()):
        raise ConfigError(f"{what} is printable text, which {name!r:.80} is not.")


def require_owner(thread: str, owner: str | None, claimed: str | None) -> None:
    """The error does not say whose the thread is."""
    if owner != claimed:
        advice = " Pass owner=… to use it." if claimed is None else ""
        raise NotOwner(f"The thread {thread!r} has another owner.{advice}")


def take_up(journal: Journal, owner: str | None, past: Sequence[Entry] = ()) -> None:
    """Begin a new thread as `owner`'s, or check that a stored one is theirs."""
    if not journal.length:
        journal.begin_with(past if owner is None else [Owned(owner, time()), *past])
    elif journal.state.owner != owner:
        stored = journal.state.owner
        journal.clear()  # so that nothing of it can be seen
        require_owner(journal.thread, stored, owner)


async def accept_prompt(run: Run, prompt: User, before_new_turn: Callable[[], None] = lambda: None) -> Journal | None:
    """Begin a turn, unless the prompt's `request_id` has begun one.

    Then that turn is left to be carried on, or if it has an ending to give, a journal that ends with it is returned.
    """
    state, request_id = run.state, prompt.request_id
    if request_id and state.request and state.request.request_id == request_id:
        _raise_if_aborted(state)
        # Neither is a limit granted again unasked, nor a turn begun again that the user has stopped.
        has_ended = state.ending and (state.ending.status != "failed" or state.ending.by_user)
        return run.journal if has_ended else None
    may_be_old = request_id and (request_id in state.request_ids or state.had(request_id))
    if may_be_old and (turn := history.up_to_request(await run.journal.entries.load(), request_id)):
        earlier = Journal(run.journal.thread)
        earlier.begin_with(turn)
        _raise_if_aborted(earlier.state)
        if not (earlier.state.finished and earlier.state.finished.status == "done"):
            raise ResumeError(f"The turn of the request {request_id!r} was left unfinished, and a later one has begun.")
        return earlier
    before_new_turn()
    start_turn(run, prompt)
    return None


def _raise_if_aborted(state: State) -> None:
    if state.finished and state.finished.aborted:
        raise Abort(state.finished.detail)


def start_turn(run: Run, message: User) -> None:
    if run.state.batch:
        close_open_calls(run, "the user sent a new message instead")
    if run.journal.inbox.words and not run.parent:
        join_words(run.journal)
    run.record(message)


def join_words(journal: Journal) -> None:
    """Journal what the user has said through `steer`. No batch may be open."""
    while journal.inbox.words:
        words = journal.inbox.words.popleft()
        journal.append(User((Text(words.text),), at=time(), steered=words.id))


def record_cancellation(run: Run) -> None:
    """End a thread that is paused or was cut off. Any other is left as it is."""
    ending = run.state.ending
    if run.journal.length and (not ending or ending.status == "paused"):
        close_open_calls(run, "the run was cancelled")
        run.record(Finished("failed", CANCELLED, time(), by_user=True))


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
