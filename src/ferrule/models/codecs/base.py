"""What every codec shares: its interface, and encoding each message and each tool only once."""

import re
from abc import ABC, abstractmethod
from base64 import b32encode, b64encode
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import msgspec
from msgspec.json import encode
from msgspec.structs import replace

from ferrule._runtime.logs import log, warn_visibly
from ferrule.core import json_repair
from ferrule.core.errors import ConfigError
from ferrule.core.messages import (
    Assistant,
    Call,
    Media,
    Message,
    Text,
    ToolResult,
    ToolsLoaded,
    ToolSpec,
    User,
)
from ferrule.core.protocols import Request
from ferrule.core.schemas import Schema
from ferrule.core.text import clip, legal_name
from ferrule.models.codecs import schemas
from ferrule.models.codecs.media import MediaFilter, count_images
from ferrule.models.codecs.reader import Emit, Reader
from ferrule.models.providers import Headers, Provider
from ferrule.models.settings import ModelSettings

Json = dict[str, Any]

EMPTY_REPLY = "(no reply)"  # stands in for an empty message, which most APIs refuse
GO_ON = User((Text("(continue)"),), note=True)  # stands in for the user where the model may not speak next
# Of a body, in any of the APIs: hosted tools, and the choice among tools.
_TOOL_FIELDS = ("tools", "tool_choice", "toolConfig", "tool_config", "mcp_servers", "web_search_options", "plugins")
_PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")


class InputTurn(msgspec.Struct):
    """All that the model is given between two of its messages, in the order that it is sent."""

    after: Assistant | None
    results: list[ToolResult] = []
    messages: list[User | ToolsLoaded] = []


class EncodedRequest:
    """A run's request so far, encoded. It lives in `Request.memo`."""

    def __init__(self, key: object, opening: bytes, headers: Headers, media: MediaFilter) -> None:
        self.key = key
        self.media = media
        self.opening = opening  # up to the bracket that opens the history
        self.items = bytearray()
        self.messages: list[Message] = []
        self.final_count = 0  # how many of the messages lead up to the model's last
        self.final_size = 0  # and their bytes
        self.headers = headers  # that the request needs
        self.added: set[str] = set()  # the tools that joined in the middle, for a codec that must know
        self.digest = 0  # of the prefix up to `final_count`, for a codec that must notice a change
        self.previous_size = 0  # of the items of the request that the model last answered
        self.container: Any = None  # the sandbox of hosted tools, for a codec that must name it again

    def add(self, items: list[Any]) -> None:
        if items:
            if self.items:
                self.items += b","
            self.items += memoryview(encode(items))[1:-1]


class Codec(ABC):
    """One API's wire format, with no I/O."""

    history_field: ClassVar[str] = "messages"
    user_begins: ClassVar[bool] = False  # the first message may not be the model's
    headers: Headers = ()

    def __init__(self, model: str, provider: Provider, settings: ModelSettings, server: str = "") -> None:
        self.model, self.provider, self.settings = model, provider, settings
        # Signatures and encrypted reasoning are good for one model on one server.
        self.origin = f"{provider.api} {server} {model}"
        self._tool_key = f"{provider.api}:{provider.strict_tools}:{provider.inline_refs}"
        self._latest_tools: tuple[tuple[ToolSpec, ...], list[Any]] = (), []  # most runs have the same
        self._media = MediaFilter(model, provider, provider.max_image_side)

    @property
    def adds_tools(self) -> bool:
        """Whether `input_turn` takes `ToolsLoaded`. If not, it gets a user's message in its place."""
        return False

    @abstractmethod
    def path(self, stream: bool) -> str:
        """What follows the base URL."""

    @abstractmethod
    def reader(self, request: Request, emit: Emit | None) -> Reader:
        """For the response to the request that was encoded last."""

    @abstractmethod
    def head(self, request: Request, tools: list[Any], choice: str | None, stream: bool) -> tuple[Json, list[Any]]:
        """The body without its history, and the items that lead the history. `None` values are not sent."""

    @abstractmethod
    def tool(self, name: str, description: str, parameters: Schema) -> Json: ...

    @abstractmethod
    def input_turn(self, turn: InputTurn, encoded: EncodedRequest) -> list[Any]: ...

    @abstractmethod
    def assistant(self, message: Assistant, encoded: EncodedRequest) -> list[Any]: ...

    def encode(self, request: Request, stream: bool) -> bytes:
        """The request's body. Only messages that this run has not yet sent are encoded."""
        choice = self._choice(request) if self.settings.tool_choice and not request.borrowed else None
        key = request.instructions, request.tools, request.hosted, request.output, request.borrowed, choice, stream
        messages = list(request.messages)
        encoded = self.encoded(request)
        # Both comparisons are quick, since items are compared by identity first.
        if not encoded or encoded.key != key or messages[: len(encoded.messages)] != encoded.messages:
            encoded = self.begin(request, key, choice, stream)
        if self.provider.many_images and any(map(count_images, messages[len(encoded.messages) :])):
            media = self._media.for_history(messages)
            if media != encoded.media:  # the earlier images are under new limits too
                encoded = self.begin(request, key, choice, stream)
                encoded.media = media
        request.memo.pop(self, None)  # an error below leaves it half extended
        disowned_until = request.memo.get((self, "disowned"))
        self._extend(encoded, messages if disowned_until is None else _disowned(messages, disowned_until))
        encoded.messages = messages
        request.memo[self] = encoded
        return self.body(request, encoded)

    def disown(self, request: Request) -> bool:
        """For the rest of the run, send the messages so far as another model's. False if that changes nothing."""
        own = [each.at for each in request.messages if type(each) is Assistant and each.origin == self.origin]
        if not own or max(own) <= request.memo.get((self, "disowned"), -1):
            return False
        request.memo[self, "disowned"] = max(own)
        request.memo.pop(self, None)
        return True

    def body(self, request: Request, encoded: EncodedRequest) -> bytes:
        return b"".join((encoded.opening, encoded.items, b"]}"))

    def encoded(self, request: Request) -> EncodedRequest | None:
        """What this codec last encoded for the request's run."""
        return request.memo.get(self)

    def headers_for(self, request: Request) -> Headers:
        """The headers that the request needs, once it has been encoded."""
        encoded = self.encoded(request)
        return encoded.headers if encoded else self.headers

    def begin(self, request: Request, key: object, choice: str | None, stream: bool) -> EncodedRequest:
        tools = self.tools(request.tools)
        head, leading = self.head(request, tools, choice if tools or self.hosted(request) else None, stream)
        head = _merged(head, self.extra_body(request))
        head.pop(self.history_field, None)
        encoded = EncodedRequest(key, encode(head | {self.history_field: []})[:-2], self.headers, self._media)
        encoded.add(leading)
        encoded.final_size = len(encoded.items)
        return encoded

    def extra_body(self, request: Request) -> Mapping[str, Any]:
        extra = self.settings.extra_body
        return {key: value for key, value in extra.items() if key not in _TOOL_FIELDS} if request.borrowed else extra

    def tools(self, specs: tuple[ToolSpec, ...]) -> list[Any]:
        """The usable tools' JSON."""
        latest_specs, usable = self._latest_tools
        if specs is not latest_specs:
            key = self._tool_key
            tools = [vars(spec)[key] if key in vars(spec) else self._encode_tool(spec) for spec in specs]
            usable = [tool for tool in tools if tool is not None]
            self._latest_tools = specs, usable
        return usable.copy()

    def hosted(self, request: Request) -> list[Json]:
        """The definitions of the provider's own tools. Raises `ConfigError` for one that it does not have."""
        if request.borrowed:
            return []
        definitions: list[Json] = []
        api = self.provider.api
        for tool in request.hosted:
            if (definition := tool.definition(api, self.provider.name)) is None:
                advice = 'Leave it out, or try api="responses".' if api == "chat" else "Leave it out."
                raise ConfigError(f"{self.model} has no hosted tool {tool!r} on this API ({api}). {advice}")
            if definition not in definitions:
                definitions.append(definition)
        return definitions

    def call_id(self, id: str, message: Assistant | None) -> str:
        """The id under which a call of `message`, and so its result, is sent."""
        own = message and message.origin == self.origin
        return id if own or _PORTABLE_ID.fullmatch(id) else short_id(id)

    def enforces_output(self, request: Request) -> bool:
        """Whether this provider can hold this request's answer to a schema."""
        mode = self.provider.typed_answers
        return bool(request.output) and (mode == "always" or (mode == "no tools" and not request.tools))

    def instructions(self, request: Request) -> str:
        """Only OpenAI is known to show the model the schema that it is held to."""
        shown = self.provider.strict_tools and self.enforces_output(request)
        return request.instructions if shown else instructions_with_output(request)

    def _encode_tool(self, spec: ToolSpec) -> msgspec.Raw | None:
        encoded = None
        try:
            encoded = msgspec.Raw(encode(self.tool(spec.name, spec.description, schemas.portable(spec.parameters))))
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            warn_visibly(log, f"The tool {spec.name} is left out, as its schema is unusable: {clip(str(error), 200)}")
        vars(spec)[self._tool_key] = encoded
        return encoded

    def _choice(self, request: Request) -> str | None:
        """A call is forced only until the model has made one. Otherwise it could never answer."""
        if self.settings.forces_call:
            for message in reversed(request.messages):
                if type(message) is ToolResult:
                    return None
                if type(message) is User and not message.note:
                    break
        return legal_name(self.settings.tool_choice or "auto")

    def _extend(self, encoded: EncodedRequest, messages: list[Message]) -> None:
        """Encode the messages that are new since the last request."""
        start = len(encoded.messages)
        last_turn_grew = start < len(messages) and not isinstance(messages[start], Assistant)
        if last_turn_grew:  # a codec sees a turn only as a whole, so it is encoded again
            start = encoded.final_count
            del encoded.items[encoded.final_size :]

        previous = messages[start - 1] if start else None
        turn = InputTurn(previous if isinstance(previous, Assistant) else None)
        for position in range(start, len(messages)):
            message = messages[position]
            if isinstance(message, Assistant):
                if turn.results or turn.messages:
                    encoded.add(self.input_turn(turn, encoded))
                elif self.provider.alternates or (self.user_begins and position == 0):
                    encoded.add(self.input_turn(InputTurn(turn.after, messages=[GO_ON]), encoded))
                encoded.previous_size = len(encoded.items)
                self.add_assistant(encoded, self.assistant(message, encoded))
                encoded.final_count = position + 1
                turn = InputTurn(after=message)
            elif isinstance(message, ToolResult):
                turn.results.append(encoded.media.result(message, position))
            elif isinstance(message, User):
                turn.messages.append(
                    encoded.media.prompt(message, position, is_new=not message.note and _is_latest(messages, position))
                )
            elif self.adds_tools:
                turn.messages.append(message)
            else:
                turn.messages.append(as_note(message))
        if turn.results or turn.messages:
            encoded.add(self.input_turn(turn, encoded))

    def add_assistant(self, encoded: EncodedRequest, items: list[Any]) -> None:
        """Add the model's own message, after which nothing earlier is encoded again."""
        encoded.add(items)
        encoded.final_size = len(encoded.items)


def _disowned(messages: list[Message], until: float) -> list[Message]:
    return [replace(each, origin="") if type(each) is Assistant and each.at <= until else each for each in messages]


def replayable(call: Call) -> str:
    """A call's arguments as a JSON object. Servers refuse a history in which they are anything else."""
    try:
        arguments, repairs = json_repair.read_object(call.arguments)
    except json_repair.Unreadable:
        return encode({"unreadable_arguments": clip(call.arguments, 2000)}).decode()
    return encode(arguments).decode() if repairs else call.arguments


def short_id(id: str) -> str:
    """Nine letters and digits, which every server takes. The same id always gives the same."""
    from hashlib import sha256

    return b32encode(sha256(id.encode()).digest())[:9].decode()


def media_url(media: Media) -> str:
    """Its own address, or one that holds its data."""
    return media.url or f"data:{media.media_type};base64,{b64encode(media.data).decode()}"


def labelled_media(results: list[ToolResult], is_held: Callable[[Media], bool] | None = None) -> list[Text | Media]:
    """The results' media, each under its tool's name, but for those that are held in a result itself."""
    parts: list[Text | Media] = []
    for result in results:
        if result.media and (moved := [media for media in result.media if not (is_held and is_held(media))]):
            parts += Text(f"From the result of {result.name}:"), *moved
    return parts


def media_after(results: list[ToolResult], is_held: Callable[[Media], bool] | None = None) -> list[User]:
    """The same as a user's message, if there are any."""
    parts = labelled_media(results, is_held)
    return [User(tuple(parts), note=True)] if parts else []


def instructions_with_output(request: Request) -> str:
    """Ask for a typed answer in words, where the API cannot enforce it."""
    if not request.output:
        return request.instructions
    wanted = f"Give your final answer as JSON alone, fitting this JSON Schema:\n{encode(request.output).decode()}"
    return f"{request.instructions}\n\n{wanted}".lstrip()


def as_note(loaded: ToolsLoaded) -> User:
    """Tell of loaded tools in words, where the API cannot take them in the middle of a conversation."""
    definitions = "\n".join(encode(spec).decode() for spec in loaded.tools)
    return User((Text(f"These tools may help. Run one through call_tool.\n{definitions}"),), note=True)


def without_none(**fields: Any) -> Json | None:
    """An object of the fields that are set, or `None` if none is."""
    return {name: value for name, value in fields.items() if value is not None} or None


def _is_latest(messages: list[Message], position: int) -> bool:
    return all(type(messages[later]) is ToolsLoaded for later in range(position + 1, len(messages)))


def _merged(ours: Json, theirs: Mapping[str, Any]) -> Json:
    """Objects are merged and lists are joined. `None` removes a field."""
    merged = {name: value for name, value in ours.items() if value is not None}
    for name, value in theirs.items():
        known = merged.get(name)
        if value is None:
            merged.pop(name, None)
        elif isinstance(known, dict) and isinstance(value, Mapping):
            merged[name] = _merged(known, value)
        else:
            merged[name] = [*value, *known] if isinstance(known, list) and isinstance(value, list) else value
    return merged
