"""What to leave out of a request that the provider has refused, so that one bad image cannot end a thread.

An error seldom says which part it means, so these are guesses, the least costly first. Only one that the
provider then accepts is journalled.
"""

from collections.abc import Iterator, Sequence
from time import time

from ferrule.core.entries import Omitted
from ferrule.core.errors import ContentRejected, ProviderError, RequestTooLarge
from ferrule.core.messages import Assistant, Media, Message, ToolResult, User
from ferrule.core.shrink import media_checksum
from ferrule.core.state import State
from ferrule.core.text import clip, valid_unicode

_ONE_BY_ONE = 4  # new media that are tried singly


def is_refusal(error: ProviderError) -> bool:
    """Whether the request's content may be what the provider objects to."""
    return isinstance(error, ContentRejected | RequestTooLarge) or (
        type(error) is ProviderError and error.status in (400, 422)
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
    # Text is seldom the cause, so a bare HTTP 400 counts against it only once it has stopped the thread.
    results = tuple(each.call_id for each in state.messages[answered + 1 :] if isinstance(each, ToolResult))
    if results and not isinstance(error, RequestTooLarge) and (isinstance(error, ContentRejected) or state.stalled):
        yield Omitted(note, results=results, at=time())


def _media(messages: Sequence[Message]) -> list[Media]:
    found: list[Media] = []
    for message in messages:
        if isinstance(message, ToolResult):
            found += message.media
        elif isinstance(message, User):
            found += [part for part in message.parts if isinstance(part, Media)]
    return found
