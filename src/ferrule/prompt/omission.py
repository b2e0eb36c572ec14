"""What to leave out of a request that the provider has refused, so that one bad image cannot end a thread.

An error seldom says which part it means, so files are tried first, by a few guesses, and then the whole history
is searched. Only what the provider then accepts is journalled.
"""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from time import time
from typing import Any, Literal

from ferrule.core.entries import Omitted
from ferrule.core.errors import REFUSING_STATUSES, ContentRejected, ProviderError, RequestTooLarge
from ferrule.core.messages import Assistant, Media, Message, ToolResult, User
from ferrule.core.shrink import media_checksum, message_checksum
from ferrule.core.state import State
from ferrule.core.text import clip, valid_unicode

_ONE_BY_ONE = 4  # new media that are tried singly
_TRIES = 40  # of one search: enough for two bad parts among a thousand

Suspect = tuple[Literal["result", "message", "media"], str | int]


def is_refusal(error: ProviderError) -> bool:
    """Whether the request's content may be what the provider objects to."""
    return isinstance(error, ContentRejected | RequestTooLarge) or (
        type(error) is ProviderError and error.status in REFUSING_STATUSES
    )


def omissions(state: State, error: ProviderError) -> Iterator[Omitted]:
    answered = max((index for index, each in enumerate(state.messages) if isinstance(each, Assistant)), default=-1)
    old, new = _media(state.messages[: answered + 1]), _media(state.messages[answered + 1 :])
    if isinstance(error, RequestTooLarge):
        note = "With it, the request was larger than the provider takes."
        largest_first = sorted(new, key=lambda media: -len(media.data))
        guesses = [old[: len(old) // 2], old, largest_first[:1], old + largest_first[:1], old + new]
    else:
        note = valid_unicode(f"The provider refused it: {clip(str(error), 300)}")
        guesses = [[media] for media in new] if len(new) <= _ONE_BY_ONE else []
        guesses += [new, old + new]
    for checksums in dict.fromkeys(tuple(map(media_checksum, guess)) for guess in guesses if guess):
        yield Omitted(note, media=checksums, at=time())


def may_be_in_history(state: State, error: ProviderError) -> bool:
    """Whether to search. Text is seldom the cause, so a vague error counts only once it has stopped the thread.

    A firewall answers 403 to words that it dislikes, and a server that chokes on a file answers 500 or hangs up.
    """
    if isinstance(error, ContentRejected):
        return True
    is_vague = type(error) is ProviderError and (error.retry or error.status in (*REFUSING_STATUSES, 451))
    return state.stalled and (is_vague or error.status == 403)


def is_filtered_again(state: State, message: Assistant) -> bool:
    """Whether a filter has stopped the answer to a new prompt, as it did the one before."""
    if message.stop != "refused" or message.text or not state.awaits_first_answer:
        return False
    before = next((each for each in reversed(state.messages) if isinstance(each, Assistant)), None)
    return before is not None and before.stop == "refused"


async def search(state: State, accepts: Callable[[Omitted], Awaitable[bool]]) -> Omitted | None:
    """The least that must be left out, or `None` if no few parts of the history are the cause.

    All is left out first, and then put back by halves. The first step back is the whole request again, so an
    outage that has ended meanwhile costs nothing: the result is then empty.
    """
    out = _suspects(state)
    if not out or not await accepts(_omitted(out)):
        return None
    groups = [out]
    for _ in range(_TRIES):
        group = groups.pop()
        returning = set(group)
        rest = [suspect for suspect in out if suspect not in returning]
        if await accepts(_omitted(rest)):
            out = rest
        elif half := len(group) // 2:
            groups += [group[half:], group[:half]]
        if not groups:
            return _omitted(out)
    return None


def _suspects(state: State) -> list[Suspect]:
    """All but the words of the user's latest message, in the order in which they are put back.

    The newest come first, in case the cause is the request's size. Files come last, since they go with their results.
    """
    found: list[Suspect] = []
    for message in reversed(state.messages):
        if isinstance(message, ToolResult):
            found.append(("result", message.call_id))
        elif isinstance(message, User | Assistant) and message is not state.request:
            found.append(("message", message_checksum(message)))
    found += [("media", media_checksum(media)) for media in reversed(_media(state.messages))]
    return list(dict.fromkeys(found))


def _omitted(suspects: list[Suspect]) -> Omitted:
    def keys(wanted: str) -> tuple[Any, ...]:
        return tuple(key for kind, key in suspects if kind == wanted)

    note = "The provider refused it."  # not its own words, which may quote what it refuses
    return Omitted(note, media=keys("media"), results=keys("result"), messages=keys("message"), at=time())


def _media(messages: Sequence[Message]) -> list[Media]:
    found: list[Media] = []
    for message in messages:
        if isinstance(message, ToolResult):
            found += message.media
        elif isinstance(message, User):
            found += [part for part in message.parts if isinstance(part, Media)]
    return found
