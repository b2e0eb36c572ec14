"""The seams to the outside: a model, a listener for events, and a store."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Protocol, TypedDict, TypeGuard, Unpack

from msgspec import Struct, structs

from ferrule.core.context import RunContext
from ferrule.core.entries import Entry
from ferrule.core.events import Event
from ferrule.core.messages import Assistant, HostedTool, Message, ToolResult, ToolSpec


class RequestChanges(TypedDict, total=False):
    instructions: str
    messages: Sequence[Message]
    tools: tuple[ToolSpec, ...]
    hosted: tuple[HostedTool, ...]
    output: dict[str, Any] | None
    memo: dict[Any, Any]


class Request(Struct, frozen=True):
    """One question to a model. To change it, copy it with `replace`; never edit `messages` in place."""

    instructions: str
    messages: Sequence[Message]
    tools: tuple[ToolSpec, ...] = ()
    output: dict[str, Any] | None = None  # the JSON Schema of a typed answer, always of an object
    memo: dict[Any, Any] = {}  # lives as long as the run: a codec keeps what it has encoded here
    context: RunContext[Any] = RunContext()
    borrowed: bool = False  # the model was set up for other work, so its `tool_choice` and hosted tools do not apply
    hosted: tuple[HostedTool, ...] = ()  # the provider's own tools that this agent was given

    def replace(self, **changes: Unpack[RequestChanges]) -> "Request":
        return structs.replace(self, **changes)


class Sink(Protocol):
    """Where events go."""

    def emit(self, event: Event) -> None:
        """Take an event. Never blocks."""

    async def drain(self) -> None:
        """Wait while the listener is too far behind."""


class Model(ABC):
    """Anything that answers a `Request`. One instance serves many runs and event loops at once."""

    name: str = ""
    provider: str = ""
    context_window: int | None = None  # in tokens
    max_tools: int | None = None  # the most that one request may declare
    adds_tools: bool = False  # whether its API takes `ToolsLoaded` in the middle of a conversation
    secrets: tuple[str, ...] = ()  # keys to remove from tool results
    base_url: str = ""  # of its server, if it has one
    live: bool = True  # false lets it answer where a test forbids live requests

    @abstractmethod
    async def generate(self, request: Request, sink: Sink | None) -> Assistant:
        """Return the model's whole message, streaming it to `sink` if there is one.

        Raises `ProviderError` once retrying is of no use.
        """

    async def close(self) -> None:  # noqa: B027 - most models hold nothing
        """Free what the model holds. It may be used again afterwards."""


class Claim(Protocol):
    """The sole right to append to one thread."""

    async def append(self, position: int, entries: Sequence[Entry], *, durable: bool) -> None:
        """Store `entries`, all or none, the first at index `position`. Raises `StoreError`.

        With `durable`, they and all before them must survive a power cut. An append that was cancelled is
        made again from the same position, perhaps with more entries, and must not store any twice.
        """

    async def release(self) -> None:
        """Give the thread up. Never raises."""


class Store(Protocol):
    """Keeps journals by thread. One instance serves many runs and event loops at once."""

    async def read(self, thread: str) -> list[Entry]:
        """The thread's entries in order; none if there is no such thread."""

    async def claim(self, thread: str) -> Claim:
        """Become the thread's one writer, or raise `ThreadBusy`."""


class CheckpointStore(Store, Protocol):
    """A store with which a run reads only the end of a long thread. Its claims have `save_checkpoint(body)`."""

    async def read(self, thread: str, start: int = 0) -> list[Entry]:
        """The entries from position `start` on."""

    async def checkpoint(self, thread: str) -> bytes | None:
        """What was last saved for the thread."""

    async def result(self, thread: str, call_id: str) -> ToolResult | None:
        """One of the thread's own results."""


def has_checkpoints(store: Store | None) -> TypeGuard[CheckpointStore]:
    return hasattr(store, "checkpoint")
