"""Where a server is, and what a connection needs from either way of reaching it."""

import asyncio
import re
import sys
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from functools import cached_property
from importlib.util import find_spec
from pathlib import PurePath
from typing import Any

from ferrule.core.errors import MissingExtra
from ferrule.core.secrets import is_credential_field, is_secret, remove
from ferrule.mcp.elicitation import Answerer

MAX_MESSAGE = 64 * 1024 * 1024  # bytes

_PASSWORD = re.compile(r":[^:/@\s]+(?=@)")  # in an address


def need_sdk() -> None:
    if "mcp" not in sys.modules and not find_spec("mcp"):
        raise MissingExtra("MCP", "mcp")


@dataclass(frozen=True, repr=False)
class Endpoint:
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


class Attempt:
    """One call: who made it, and what is known of how far it got."""

    offset = 0  # over stdio, how many bytes had been written before it
    posted = False  # over HTTP, a request was begun
    status = 0  # of the latest response
    stale = False  # that response refused the session
    taken = False  # the server is known to have worked on it
    received = b""  # over HTTP, the end of the latest response's body

    def __init__(self, answerer: Answerer | None) -> None:
        self.answerer = answerer
        self.loop = asyncio.get_running_loop()
        self.context = copy_context()
        self.questions: list[asyncio.Task[Any]] = []  # which end with the call


current_attempt: ContextVar[Attempt | None] = ContextVar("current_attempt", default=None)


class Link(ABC):
    """The transport of one connection."""

    signing_in = False  # the start may be waiting for a person

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.ended = asyncio.Event()
        self.errors: deque[tuple[int, str]] = deque(maxlen=256)  # the latest that came in on the read stream

    @abstractmethod
    def streams(self) -> AbstractAsyncContextManager[Any]:
        """The SDK's pair of message streams."""

    def begin(self, attempt: Attempt) -> None:  # noqa: B027 - optional
        """Note that a call is about to be sent."""

    def missed(self, attempt: Attempt, error: Exception) -> bool:
        """Whether the connection failed before the server could act on the call, so that it is safe to send again."""
        return False

    def answered(self, attempt: Attempt, error: Any) -> bool:
        """Whether the server itself sent this `MCPError`. The SDK raises others for a reply that it has lost."""
        return (error.code, error.message) in self.errors

    def fallback(self) -> Endpoint | None:
        """After a failed start, an older way of connecting that is worth a try."""
        return None

    async def explain(self) -> str:
        """What more is known of a failure."""
        return ""
