"""A state saved whole, so that a long thread need not be read from its start. It is a cache, and may be ignored.

It leaves out what grows with the thread's age. Of past calls and requests it keeps only a checksum of each id,
and a result is read from the store when it is needed.
"""

from functools import cache

from msgspec import Struct, json, structs

from ferrule import __version__
from ferrule.core.canonical import digest
from ferrule.core.state import State, checksum


class Checkpoint(Struct):
    version: str
    length: int  # of the journal that it stands for
    unstored: int  # how many of those entries format 1 keeps in other threads
    last_at: float  # of the last one, which tells this journal from another of the same name
    request: int | None  # the place of the user's latest message among the state's
    state: State


def encode(state: State, length: int, unstored: int, last_at: float) -> bytes:
    """No batch may be open."""
    past = state.past_ids + b"".join(checksum(id) for id in (*state.results, *state.request_ids) if not state.had(id))
    lean = structs.replace(state, results={}, request_ids=set(), past_ids=past, request=None, uncompacted=None)
    request = next((index for index, message in enumerate(state.messages) if message is state.request), None)
    return json.encode(Checkpoint(_version(), length, unstored, last_at, request, lean))


def decode(body: bytes) -> Checkpoint | None:
    """`None` if another version of Ferrule wrote it."""
    try:
        checkpoint = _decoder().decode(body)
    except ValueError:
        return None
    if checkpoint.version != _version():
        return None
    if checkpoint.request is not None:
        checkpoint.state.request = checkpoint.state.messages[checkpoint.request]  # type: ignore[assignment]
    return checkpoint


@cache
def _version() -> str:
    return digest([__version__, State.__struct_fields__])


@cache
def _decoder() -> json.Decoder[Checkpoint]:
    return json.Decoder(Checkpoint)
