"""What every codec shares: its interface, and encoding each message and each tool only once."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from msgspec.json import encode

from ferrule.core import lenient
from ferrule.core.events import Event
from ferrule.core.messages import Assistant, Call, Message, Text, ToolResult, ToolsLoaded, ToolSpec, User
from ferrule.core.protocols import Request
from ferrule.core.text import clip

Emit = Callable[[Event], None]


class Reader(ABC):
    """Builds one message from a stream's events. Both methods raise `ProviderError`."""

    @abstractmethod
    def feed(self, data: bytes) -> None: ...

    @abstractmethod
    def finish(self) -> Assistant:
        """Raises if the stream lacks its ending."""


class Codec(ABC):
    """One API's wire format, with no I/O."""

    @abstractmethod
    def path(self, stream: bool) -> str:
        """What follows the base URL."""

    @abstractmethod
    def encode(self, request: Request, stream: bool) -> bytes: ...

    @abstractmethod
    def decode(self, body: bytes) -> Assistant:
        """Raises `ProviderError`."""

    @abstractmethod
    def reader(self, emit: Emit) -> Reader: ...

    @abstractmethod
    def tool(self, spec: ToolSpec) -> Any:
        """A tool's JSON."""

    @abstractmethod
    def items(self, turn: Message | list[ToolResult]) -> list[Any]:
        """The JSON of one message, or of one batch's results."""

    def tools(self, request: Request) -> bytes:
        """The tools' JSON, with commas between."""
        seen, encoded = request.memo.get((self, "tools"), (None, b""))
        if seen is not request.tools:
            encoded = b",".join([vars(spec).get(self.key) or self._encode_tool(spec) for spec in request.tools])
            request.memo[self, "tools"] = request.tools, encoded
        return encoded  # type: ignore[no-any-return]

    def history(self, request: Request) -> list[bytes]:
        """The messages' JSON in pieces, each starting with a comma. Only new messages are encoded."""
        seen, pieces = request.memo.get((self, "history"), ([], []))
        messages = list(request.messages)
        if messages[: len(seen)] != seen:  # quick, since lists compare their items by identity first
            seen, pieces = [], []
        added = [b"," + encode(item) for turn in _turns(messages[len(seen) :]) for item in self.items(turn)]
        pieces += added
        request.memo[self, "history"] = messages, pieces
        return pieces  # type: ignore[no-any-return]

    @property
    def key(self) -> str:
        """The same for codecs that encode a tool alike."""
        return type(self).__name__

    def _encode_tool(self, spec: ToolSpec) -> bytes:
        encoded = vars(spec)[self.key] = encode(self.tool(spec))
        return encoded


def replayable(call: Call) -> str:
    """A call's arguments as a JSON object. Servers refuse a history in which they are anything else."""
    try:
        arguments, repairs = lenient.read_object(call.arguments)
    except lenient.Unreadable:
        return encode({"unreadable_arguments": clip(call.arguments, 2000)}).decode()
    return encode(arguments).decode() if repairs else call.arguments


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


def _turns(messages: Sequence[Message]) -> Iterator[Message | list[ToolResult]]:
    results: list[ToolResult] = []
    for message in messages:
        if type(message) is ToolResult:
            results.append(message)
            continue
        if results:
            yield results
            results = []
        yield message
    if results:
        yield results
