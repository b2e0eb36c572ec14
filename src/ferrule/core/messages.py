"""What a model sees and says, in a form that belongs to no provider.

`native` fields hold a provider's own JSON (signatures, encrypted reasoning). A codec replays them only
when the message's `origin` is its own.
"""

import re
from io import BytesIO
from os import PathLike
from typing import Any, Literal, Self, TypeGuard

from msgspec import Struct
from msgspec.structs import force_setattr

from ferrule.core.errors import ConfigError
from ferrule.core.file_formats import media_type_of
from ferrule.core.text import valid_unicode

USABLE_ID = re.compile(r"[^\x00-\x1f/~\ud800-\udfff]{1,400}")  # a store takes it, and it cannot pass for a child's
Status = Literal["ok", "error", "denied", "cancelled", "unknown"]
# "pause": send the turn back and the model goes on. "invalid": the provider rejected the model's output.
Stop = Literal["end", "cut", "refused", "pause", "invalid"]


class Record(Struct, frozen=True, omit_defaults=True, repr_omit_defaults=True, gc=False):
    """Stored as JSON under its tag. Tags and the names of fields are the journal's format, and must not change.

    JSON has no cycles, so the garbage collector need not look at a journal.
    """


class Citation(Struct, frozen=True, omit_defaults=True):
    """A source that the provider names for a piece of the answer."""

    url: str
    title: str = ""


class Text(Record, frozen=True, tag="Text"):
    text: str
    native: Any = None
    citations: tuple[Citation, ...] = ()


class Thinking(Record, frozen=True, tag="Thinking"):
    text: str
    native: Any = None


class Call(Record, frozen=True, tag="Call"):
    """A call as the model wrote it. `arguments` is the raw text, which may not be JSON."""

    id: str
    name: str
    arguments: str
    native: Any = None


class HostedCall(Struct, frozen=True, omit_defaults=True, tag=True):
    """The provider has run one of its own tools. It is an event too."""

    name: str
    input: Any = None
    output: Any = None


class Native(Record, frozen=True, tag="Native"):
    """A block that means something only to its provider, such as a hosted search."""

    native: Any
    hosted: HostedCall | None = None


class Media(Record, frozen=True, tag="Media"):
    """An image or a PDF, in a prompt or in a tool's result."""

    data: bytes
    media_type: str
    name: str = ""
    url: str = ""  # where the provider is to fetch it, if there is no `data`

    def __post_init__(self) -> None:
        """Make each field one that a store can read back. This also runs on what is read, and refuses none of that."""
        data, media_type = _media_bytes(self.data, self.media_type), self.media_type
        if not (isinstance(media_type, str) and media_type.startswith("text/")):  # text may begin with anything
            media_type = media_type_of(data) or media_type
        if not isinstance(media_type, str):
            raise ConfigError(f'Media needs a media_type such as "image/png", not {media_type!r:.80}.')
        force_setattr(self, "data", data)
        for field, value in (("media_type", media_type), ("name", self.name), ("url", self.url)):
            force_setattr(self, field, _media_text(value))

    @classmethod
    def from_url(cls, url: str, media_type: str | None = None) -> Self:
        """Media that the provider fetches. Ferrule never does. Left out, the type is taken from the address."""
        import mimetypes
        from urllib.parse import urlsplit

        path = urlsplit(url).path
        if "://" not in url or not url.isprintable():
            raise ConfigError(f"{url!r:.80} is not an address. For a file, use Media.from_file.")
        if not (media_type := media_type or mimetypes.guess_type(path)[0]):
            raise ConfigError('The type is not clear from the address. Name it: Media.from_url(url, "image/png").')
        return cls(b"", media_type, path.rpartition("/")[2], url)

    @classmethod
    def from_file(cls, path: str | PathLike[str]) -> Self:
        """Read a file, taking its type from its bytes, or else from its name."""
        import mimetypes
        from pathlib import Path

        file = Path(path)
        data = file.read_bytes()
        media_type = mimetypes.guess_type(file)[0] or media_type_of(data)
        if not media_type:
            raise ConfigError(f"The type of {file.name} is not clear from its name. Use Media(data, media_type).")
        return cls(data, media_type, file.name)

    def __repr__(self) -> str:
        return f"Media({self.media_type}, {self.url or f'{len(self.data):,} bytes'})"


def _media_bytes(data: object, media_type: object) -> bytes:
    if isinstance(data, bytes | bytearray | memoryview):
        return bytes(data)
    if isinstance(data, BytesIO):
        return data.getvalue()
    is_text = isinstance(media_type, str) and (media_type.startswith("text/") or media_type.endswith(("json", "xml")))
    if isinstance(data, str) and is_text:
        return valid_unicode(data).encode()
    advice = "Decode base64 first, and use Media.from_file for a path or Media.from_url for an address."
    raise ConfigError(f"Media's data must be bytes, not {type(data).__name__}. {advice}")


def _media_text(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    text = value if isinstance(value, str) else str(value or "")
    return valid_unicode(str.__str__(text))  # the text itself, also for a member of a str enum


Part = Text | Thinking | Call | Native


class Usage(Struct, frozen=True, omit_defaults=True, gc=False):
    """The tokens of one request. `input_tokens` includes those read from and written to the cache."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    model: str = ""
    provider: str = ""
    cost: float | None = None  # in US dollars, when it is known without a price list
    hosted_calls: int = 0  # of the provider's own tools, which it may bill apart
    web_searches: int = 0  # those of the hosted calls that have a listed price
    hosted_tokens: int = 0  # the input tokens that the provider's own tools took, which do not fill the context


class ToolSpec(Struct, frozen=True, dict=True):
    """All that a model knows of a tool. The name is legal on every API.

    Codecs keep their encoding of it in `vars(spec)`, so that it is made once.
    """

    name: str
    description: str
    parameters: dict[str, Any]


class HostedTool(Struct, frozen=True):
    """The base of the tools that a provider runs itself. They are in `ferrule.hosted`."""

    def definition(self, api: str, provider: str) -> dict[str, Any] | None:
        """Its entry in a request's `tools`, or `None` where there is no such tool."""
        return None


class User(Record, frozen=True, tag="User"):
    """The user's words, or with `note` set, Ferrule's own word to the model."""

    parts: tuple[Text | Media, ...]
    note: bool = False
    at: float = 0.0
    keep: bool = False  # compaction leaves it whole
    request_id: str = ""  # the caller's name for this prompt, by which it is known if it is sent again
    steered: str = ""  # the id of words that joined a turn while it ran
    role: str = ""  # of a note that an imported history had as a "system" or "developer" message

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.parts if isinstance(part, Text))

    @property
    def begins_turn(self) -> bool:
        return not (self.note or self.steered)


def is_prompt(entry: object) -> TypeGuard[User]:
    """Whether a message or a journal's entry begins a turn."""
    return isinstance(entry, User) and entry.begins_turn


class Assistant(Record, frozen=True, tag="Assistant"):
    parts: tuple[Part, ...]
    stop: Stop = "end"
    detail: str = ""  # the provider's reason for a stop other than "end"
    origin: str = ""
    usage: Usage = Usage()
    native: Any = None
    at: float = 0.0
    seconds: float = 0.0
    cure: str = ""  # of an "invalid" message: what the user can do about it. The model is told only `detail`.
    response_id: str = ""  # these two are the provider's own, where it gives them
    response_model: str = ""

    @property
    def text(self) -> str:
        return "".join([part.text for part in self.parts if type(part) is Text])

    @property
    def calls(self) -> list[Call]:
        return [part for part in self.parts if type(part) is Call]


class ToolResult(Record, frozen=True, tag="ToolResult"):
    call_id: str
    name: str
    status: Status
    text: str
    media: tuple[Media, ...] = ()
    at: float = 0.0
    whole: str = ""  # when `text` was cut to size, all of it, for the model to page through
    is_json: bool = False  # for code that reads the value: its text spells a value other than a string
    keep: bool = False  # compaction leaves it whole
    shortened: bool = False  # by compaction; only among the messages, never in the journal
    data: Any = None  # for the application; no model is sent it
    final: str | None = None  # the run's answer, whole, if the tool returned `Final`
    handoff: str = ""  # the agent that takes the thread over
    internal: bool = False  # the text quotes an exception or a server's error, which was not written for the user


class ToolsLoaded(Record, frozen=True, tag="ToolsLoaded"):
    """Tools that join the conversation at this point, so that the request's prefix stays as it was."""

    tools: tuple[ToolSpec, ...]
    at: float = 0.0

    @property
    def text(self) -> str:
        """Like every message it has text, though it says nothing in words."""
        return ""


Message = User | Assistant | ToolResult | ToolsLoaded
