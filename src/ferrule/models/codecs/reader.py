"""What every codec's reading of a response shares."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, ClassVar, Protocol

import msgspec
from msgspec.json import encode

from ferrule.core.events import Event
from ferrule.core.messages import Assistant, Citation, Native, Part, Stop, Usage
from ferrule.core.protocols import Request
from ferrule.models import errors
from ferrule.models.codecs.stops import CURES
from ferrule.models.providers import Provider
from ferrule.models.settings import ModelSettings

Emit = Callable[[Event], None]
Count = int | None

_UNREADABLE = (msgspec.MsgspecError, UnicodeError, RecursionError)
# An escaped backslash or a whole surrogate pair, else half a pair.
_ESCAPES = rb"(?i)(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f].."


class CacheCounts(msgspec.Struct, gc=False):
    """As both of OpenAI's APIs give them."""

    cached_tokens: int | None = None
    cache_write_tokens: int | None = None


class MessageSource(Protocol):
    """What a reader needs to know of its codec."""

    model: str
    origin: str
    provider: Provider
    settings: ModelSettings


class _AnyEvent(msgspec.Struct):
    type: str


class Reader(ABC):
    """Builds one message from a response, plain or streamed. Every public method raises `ProviderError`."""

    known: ClassVar[tuple[str, ...]] = ()  # if events have types, those that matter. Any other may have any shape.

    progress = 0  # grows with each piece of the message, and not with a keep-alive
    response_id = response_model = ""
    streamed = True
    ended = False  # nothing more is to come

    def __init__(self, codec: MessageSource, request: Request, emit: Emit | None) -> None:
        self.codec, self.request = codec, request
        self.emit = emit or _ignore

    @abstractmethod
    def _event(self, data: bytes) -> None: ...

    @abstractmethod
    def _whole(self, body: bytes) -> None: ...

    @abstractmethod
    def _message(self) -> Assistant: ...

    def feed(self, events: list[bytes]) -> None:
        """Take the data of some server-sent events."""
        for data in events:
            try:
                if not self.ended:
                    self._event(data)
            except _UNREADABLE as error:
                self._recover(self._event, data, error)

    def read(self, body: bytes) -> None:
        """Take a plain response. It gives no events."""
        self.emit, self.streamed = _ignore, False
        try:
            self._whole(body)
        except _UNREADABLE as error:
            self._recover(self._whole, body, error)

    def continuation(self, body: bytes) -> bytes | None:
        """The request that fetches the rest of the message, if the response to `body` was only a part."""
        return None

    def finish(self) -> Assistant:
        """Raises if the response lacks its ending."""
        try:
            return self._message()
        except _UNREADABLE as error:
            raise errors.unreadable(error) from None

    def _note_response(self, id: object, model: object) -> None:
        if isinstance(id, str):
            self.response_id = id
        if isinstance(model, str):
            self.response_model = model

    def _recover(self, take: Callable[[bytes], None], data: bytes, error: Exception) -> None:
        """Neither an unknown event nor half an emoji spoils a message, and another try would bring them again."""
        with suppress(*_UNREADABLE):
            if not isinstance(error, msgspec.ValidationError):
                return take(re.sub(_ESCAPES, lambda found: found[1] or rb"\ufffd", data))
            if self.streamed and self.known and msgspec.json.decode(data, type=_AnyEvent).type not in self.known:
                return None
        raise errors.unreadable(error) from None

    def _assistant(self, parts: Iterable[Part], stop: Stop, detail: str, usage: Usage, native: Any = None) -> Assistant:
        parts = tuple(parts)
        if Native in map(type, parts):
            hosted = [part.hosted.name for part in parts if type(part) is Native and part.hosted]
            calls = len(hosted) or usage.hosted_calls
            searches = hosted.count("web_search") if hosted else usage.web_searches
            usage = msgspec.structs.replace(usage, hosted_calls=calls, web_searches=searches)
        detail = "" if stop == "end" else detail
        return Assistant(
            parts,
            stop,
            detail,
            self.codec.origin,
            usage,
            native,
            cure=CURES.get(detail, ""),
            response_id=self.response_id,
            response_model=self.response_model,
        )

    def _usage(self, input: Count, output: Count, read: Count, written: Count, **more: Any) -> Usage:
        codec = self.codec
        return Usage(input or 0, output or 0, read or 0, written or 0, codec.model, codec.provider.name, **more)


def citations_in(sources: Any, url_field: str = "url") -> tuple[Citation, ...]:
    """The web pages among a provider's sources, each once. One of another shape is no reason to fail."""
    if not (sources and isinstance(sources, list)):
        return ()
    titles: dict[str, str] = {}
    for source in sources:
        if isinstance(source, dict) and isinstance(url := source.get(url_field), str) and url:
            title = source.get("title")
            titles.setdefault(url, title if isinstance(title, str) else "")
    return tuple(Citation(url, title) for url, title in titles.items())


def as_text(arguments: Any) -> str:
    """Arguments that came as text or as JSON."""
    return arguments if isinstance(arguments, str) else encode(arguments).decode()


def _ignore(event: Event) -> None:
    pass
