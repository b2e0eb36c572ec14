"""All that is taken from a client's request, in either protocol, and the limits on it."""

from base64 import b64decode, b64encode
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import unquote_to_bytes

import msgspec

from ferrule.core.errors import ConfigError
from ferrule.core.messages import Media

T = TypeVar("T")
Json = dict[str, Any]

_ID_SIZE = 200


class Rejected(Exception):
    """A request that changed nothing. The client is shown the message."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class NotAwaited(Rejected):
    """The request does not fit what the thread waits for."""

    def __init__(self, message: str) -> None:
        super().__init__(409, message)


@dataclass(frozen=True)
class WebLimits:
    body: int = 16_000_000  # bytes of one request
    attachment: int = 5_000_000  # bytes of one file
    attachments: int = 10  # in one message
    runs: int = 32  # under way for one owner
    tools: int = 128  # that a browser declares
    tools_size: int = 200_000  # bytes of their definitions together

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if type(value) is not int or value < 0:
                raise ConfigError(f"The limit {name} is a whole number, 0 or more, not {value!r}.")


@dataclass
class Decision:
    approved: bool
    arguments: Json | None = None  # if they were edited
    reason: str = ""


@dataclass
class Submission:
    thread: str
    message_id: str = ""  # of the client's last message from the user
    prompt: list[str | Media] | None = None  # that message, if nothing follows it
    decisions: dict[str, Decision] = field(default_factory=dict)  # by approval id
    results: dict[str, Any] = field(default_factory=dict)  # by call id
    tools: list[Json] = field(default_factory=list)
    run_id: str = ""  # if the protocol has a name for each request
    may_edit: bool = False  # whether other words under a known id replace that message
    regenerate: bool = False
    answer_id: str = ""  # the message to regenerate, if the client names it
    must_decide: bool = False  # whether a new message is refused while an approval waits


def decode(body: bytes | msgspec.Raw, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=shape)
    except RecursionError:
        raise Rejected(400, "The request's JSON is nested too deeply.") from None
    except ValueError as error:
        raise Rejected(400, f"The request cannot be read: {error!s:.300}") from None


def require_id(what: str, id: str) -> str:
    if not (0 < len(id) <= _ID_SIZE and id.isprintable()):
        raise Rejected(400, f"{what} is 1 to {_ID_SIZE} printable characters.")
    return id


def checked_prompt(parts: Sequence[str | Media], limits: WebLimits) -> list[str | Media]:
    files = [part for part in parts if isinstance(part, Media)]
    if len(files) > limits.attachments:
        raise Rejected(413, f"A message may have {limits.attachments} attachments.")
    if any(len(file.data) > limits.attachment for file in files):
        raise Rejected(413, f"An attachment may have {limits.attachment:,} bytes.")
    if prompt := [part for part in parts if isinstance(part, Media) or part.strip()]:
        return prompt
    raise Rejected(400, "The message is empty.")


def media_from_base64(data: str, media_type: str, name: str) -> Media:
    try:
        return Media(b64decode("".join(data.split()), validate=True), media_type or "application/octet-stream", name)
    except ValueError:
        raise Rejected(400, "An attachment is not valid base64.") from None


def media_from_url(url: str, media_type: str, name: str) -> Media:
    """Any other address would be fetched by the model's server, from inside its network and with its rights."""
    if not url.startswith("data:"):
        raise Rejected(400, "Send an attachment's bytes, as in a data: URL. An address is not fetched.")
    header, _, data = url.removeprefix("data:").partition(",")
    media_type = media_type or header.partition(";")[0]
    if header.endswith(";base64"):
        return media_from_base64(data, media_type, name)
    return Media(unquote_to_bytes(data), media_type or "text/plain", name)


def url_of(media: Media) -> str:
    return media.url or f"data:{media.media_type};base64,{b64encode(media.data).decode()}"
