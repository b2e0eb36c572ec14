"""The user's words: checking a prompt, and beginning a turn with it."""

from collections.abc import Callable, Sequence
from time import time
from typing import Any

from ferrule.core.errors import Abort, ConfigError, ResumeError
from ferrule.core.messages import Media, Text, User
from ferrule.core.state import State
from ferrule.core.text import valid_unicode
from ferrule.loop.journal import Journal
from ferrule.loop.owners import require_name
from ferrule.loop.recording import close_open_calls
from ferrule.loop.run import Run

Prompt = str | Sequence[str | Media]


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
    if may_be_old and (earlier := await _earlier_turn(run.journal, request_id)):
        return earlier
    before_new_turn()
    start_turn(run, prompt)
    return None


async def _earlier_turn(journal: Journal, request_id: str) -> Journal | None:
    """The journal as it was at the end of this request's turn, if it began one."""
    from ferrule.core.history import up_to_request

    if not (entries := up_to_request(await journal.entries.load(), request_id)):
        return None
    earlier = Journal(journal.thread)
    earlier.begin_with(entries)
    _raise_if_aborted(earlier.state)
    if not (earlier.state.finished and earlier.state.finished.status == "done"):
        raise ResumeError(f"The turn of the request {request_id!r} was left unfinished, and a later one has begun.")
    return earlier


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
