"""Where a server is, and what a connection needs from either way of reaching it."""

import asyncio
import logging
import re
import sys
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from importlib.util import find_spec
from pathlib import PurePath
from typing import Any

from ferrule._runtime.logs import warn_visibly
from ferrule.core.errors import FerruleError, MissingExtra, ToolError
from ferrule.core.secrets import is_credential_field, is_secret, redact_record, remove
from ferrule.mcp.elicitation import Caller

log = logging.getLogger("ferrule.mcp")
log.addFilter(redact_record)

Send = Callable[[Any], Awaitable[Any]]  # makes requests with the SDK's `Client`

MAX_LISTED = 100_000
_PASSWORD = re.compile(r":[^:/@\s]+(?=@)")  # in an address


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
        if len(found) > MAX_LISTED:
            raise ToolError(f"It lists more than {MAX_LISTED:,} {kind}.")
        cursor = page.next_cursor or None
    return found, page


def require_sdk() -> None:
    if "mcp" not in sys.modules and not find_spec("mcp"):
        raise MissingExtra("MCP", "mcp")


@dataclass(frozen=True, repr=False)
class ServerParameters:
    command: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    cwd: str | None = None
    url: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)
    auth: Any = None
    socket: str | None = None
    transport: str | None = None
    handshake: bool = False  # known to be of the handshake era, so it is not probed

    @property
    def identity(self) -> str:
        """What tells staging from production. A new key, or the program installed elsewhere, leaves it as it is."""
        program = [PurePath(self.command[0]).name, *self.command[1:]] if self.command else []
        settings = [*self.env.items(), *self.headers.items()]
        plain = sorted((name, value) for name, value in settings if not is_credential_field(name))
        text = remove(repr([program, self.cwd, self.url, self.socket, plain]), self.secrets)
        return _PASSWORD.sub("", text)

    @cached_property
    def secrets(self) -> list[str]:
        """What must not show in a report of the server's failure."""
        named = [*self.env.items(), *self.headers.items(), *re.findall(r"[?&]([^=&]+)=([^&#]+)", self.url)]
        words = (word for name, value in named if is_credential_field(name) for word in value.split())
        return list(filter(is_secret, words))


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


current_call: ContextVar[OutgoingCall | None] = ContextVar("current_attempt", default=None)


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
