"""What the stdio and HTTP transports have in common, and what a connection knows of each call."""

import asyncio
import logging
import sys
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from contextvars import ContextVar
from importlib.util import find_spec
from typing import Any

from ferrule._runtime.logs import warn_visibly
from ferrule.core.errors import FerruleError, MissingExtra, ToolError
from ferrule.core.secrets import redact_record
from ferrule.mcp.client.parameters import ServerParameters
from ferrule.mcp.elicitation import Caller

log = logging.getLogger("ferrule.mcp")
log.addFilter(redact_record)

Send = Callable[[Any], Awaitable[Any]]  # makes requests with the SDK's `Client`

_MAX_LISTED = 100_000


class RequestFailed(FerruleError):
    """A request for a prompt or a resource failed. `code` is JSON-RPC's, if the server answered with an error."""

    def __init__(self, message: str, code: int | None = None) -> None:
        super().__init__(message)
        self.code = code


def warn(text: str) -> None:
    warn_visibly(log, text)


async def all_pages(client: Any, kind: str) -> tuple[list[Any], Any]:
    """The server's "tools", "prompts", "resources" or "resource_templates", and the last page of them."""
    found: list[Any] = []
    cursors: set[str | None] = set()
    cursor = None
    while cursor not in cursors:
        cursors.add(cursor)
        page = await getattr(client, f"list_{kind}")(cursor=cursor)
        found += getattr(page, kind)
        if len(found) > _MAX_LISTED:
            raise ToolError(f"It lists more than {_MAX_LISTED:,} {kind}.")
        cursor = page.next_cursor or None
    return found, page


def require_sdk() -> None:
    if "mcp" not in sys.modules and not find_spec("mcp"):
        raise MissingExtra("MCP", "mcp")


class Changes:
    """What a server has announced, over all its connections. Other threads only read it."""

    def __init__(self) -> None:
        # How often each has changed: "tools", "prompts", "resources", or the resource with that URI.
        self.revisions: Counter[str] = Counter(tools=1)
        self.subscriptions: Counter[str] = Counter()  # how many want to hear of each URI

    def note(self, *subjects: str) -> None:
        self.revisions.update(subjects)


class OutgoingCall:
    """One call: who made it, and what is known of how far it got."""

    offset = 0  # over stdio, how many bytes had been written before it
    posted = False  # over HTTP, a request was begun
    status = 0  # of the latest response
    session_expired = False  # that response refused the session
    accepted = False  # the server is known to have worked on it
    error_code: int | None = None  # with which the server refused it
    received = b""  # over HTTP, the end of the latest response's body

    def __init__(self, caller: Caller) -> None:
        self.caller = caller


current_call: ContextVar[OutgoingCall | None] = ContextVar("current_call", default=None)


class ClientTransport(ABC):
    """The transport of one connection."""

    signing_in = False  # the start may be waiting for a person

    def __init__(self, parameters: ServerParameters) -> None:
        self.parameters = parameters
        self.ended = asyncio.Event()
        self.errors: deque[tuple[int, str]] = deque(maxlen=256)  # the latest that came in on the read stream

    @abstractmethod
    def streams(self) -> AbstractAsyncContextManager[Any]:
        """The SDK's pair of message streams."""

    def begin(self, call: OutgoingCall) -> None:  # noqa: B027 - optional
        """Note that a call is about to be sent."""

    def never_delivered(self, call: OutgoingCall, error: Exception) -> bool:
        """Whether the connection failed before the server could act on the call, so that it is safe to send again."""
        return False

    def sent_by_server(self, call: OutgoingCall, error: Any) -> bool:
        """Whether the server itself sent this `MCPError`. The SDK raises others for a reply that it has lost."""
        return (error.code, error.message) in self.errors

    def fallback(self) -> ServerParameters | None:
        """After a failed start, an older way of connecting that is worth a try."""
        return None

    async def explain(self) -> str:
        """What more is known of a failure."""
        return ""
