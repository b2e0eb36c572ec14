"""A provider's address, with the rules for every request to it: retries, a size limit, and no key in an error."""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, TypeVar

from ferrule.core.errors import ProviderError
from ferrule.core.events import Reset
from ferrule.core.protocols import Sink
from ferrule.core.secrets import redact_error
from ferrule.core.text import clip
from ferrule.models import errors
from ferrule.models.providers import Headers, Provider
from ferrule.models.settings import ModelSettings

if TYPE_CHECKING:
    from aiohttp import ClientResponse

    from ferrule.models.http.idle_timeout import IdleTimer
    from ferrule.models.http.transport import Route

log = logging.getLogger("ferrule")
T = TypeVar("T")

MAX_RESPONSE = 128 << 20  # bytes
MAX_WAIT = 120.0  # a longer Retry-After is reported rather than waited out
FIRST_WAIT = 0.5


class ProviderEndpoint:
    direct = False  # never use the environment's proxy

    def __init__(
        self,
        url: str,
        server: str,
        provider: Provider,
        settings: ModelSettings,
        headers: Mapping[str, str],
        secrets: tuple[str, ...],
    ) -> None:
        self.url = url
        self.server = server  # the scheme, host and port alone, which are safe to show
        self.provider = provider
        self.settings = settings
        self.headers = headers
        self.secrets = secrets
        self._routes: dict[tuple[str, Headers], Route] = {}

    def route(self, path: str, needed: Headers = ()) -> "Route":
        """The user's headers replace the `needed` ones, except that lists of betas are joined."""
        if route := self._routes.get((path, needed)):
            return route
        from ferrule.models.http.transport import Route  # aiohttp takes longer to import than all the rest

        betas = {
            name: f"{self.headers[name]},{value}" for name, value in needed if "beta" in name and name in self.headers
        }
        base, _, query = self.url.partition("?")
        url = f"{base}{path}{'&' if '?' in path else '?'}{query}" if query else base + path
        headers = {**dict(needed), **self.headers, **betas}
        return self._routes.setdefault((path, needed), Route(url, headers, self.settings.timeout, direct=self.direct))

    async def post(self, name: str, path: str, body: bytes) -> bytes:
        """One plain request for the model `name`, with retries. Raises `ProviderError`."""
        return await self.retrying(name, lambda: self.route(path).fetch(body, read_plain), None)

    async def retrying(self, name: str, attempt: Callable[[], Awaitable[T]], sink: Sink | None) -> T:
        retries = 0
        while True:
            try:
                return await attempt()
            except ProviderError as error:
                error.args = (self.sanitize(f"{name}: {error}"),)
                wait = self._wait_after(error, retries)
                if wait is None:
                    raise
                log.info("Trying again in %.1f s. %s", wait, error)
                if sink:
                    sink.emit(Reset(str(error)))
            await asyncio.sleep(wait)
            retries += 1

    def sanitize(self, text: str) -> str:
        return clip(redact_error(text, self.secrets), 1500)

    def _wait_after(self, error: ProviderError, retries: int) -> float | None:
        if not error.retry or retries >= self.settings.retries:
            return None
        if error.retry_after is not None and error.retry_after > 0:
            return error.retry_after if error.retry_after <= MAX_WAIT else None
        return FIRST_WAIT * 2.0 ** min(retries, 5) * random.uniform(0.75, 1.25)


async def read_plain(response: "ClientResponse", timer: "IdleTimer") -> bytes:
    """The whole body. Raises `ProviderError` unless the status is 200."""
    content, chunks = response.content, []
    while not content.at_eof():
        chunks.append(await content.readany())
        if not chunks[-1].isspace():  # gateways keep a plain response alive with blank lines
            timer.progress += 1
        check_size(content.total_bytes)
    if response.status != 200:
        raise errors.from_response(response.status, response.headers, b"".join(chunks))
    return b"".join(chunks)


def check_size(size: int) -> None:
    if size > MAX_RESPONSE:
        raise ProviderError(f"The response is larger than {MAX_RESPONSE >> 20} MB.")
