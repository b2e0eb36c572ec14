"""A provider's address, with the rules for every request to it: retries, a size limit, and no key in an error."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple, TypeVar
from urllib.parse import urlsplit

from ferrule._runtime.logs import log
from ferrule.core.errors import AuthenticationError, ConfigError, ProviderError
from ferrule.core.events import Reset
from ferrule.core.protocols import Sink
from ferrule.core.secrets import is_secret, redact_error
from ferrule.core.text import clip
from ferrule.models import errors
from ferrule.models.providers import Headers, Provider
from ferrule.models.settings import ModelSettings

if TYPE_CHECKING:
    from aiohttp import ClientResponse

    from ferrule.models.http.idle_timeout import IdleTimer
    from ferrule.models.http.transport import Route

T = TypeVar("T")

MAX_RESPONSE = 128 << 20  # bytes
MAX_WAIT = 120.0  # a longer Retry-After is reported rather than waited out
FIRST_WAIT = 0.5
_KEPT_TOKENS = 8  # of those that expire, the latest are still treated as secrets


class SignedHeaders(NamedTuple):
    headers: Mapping[str, str]
    secrets: tuple[str, ...]  # that went into them


# Takes a request's method, address, headers and body.
Signer = Callable[[str, str, Mapping[str, str], bytes], Awaitable[SignedHeaders]]


class ProviderEndpoint:
    direct = False  # never use the environment's proxy
    sign: Signer | None = None  # for credentials that change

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
        self.secrets = self._lasting_secrets = secrets
        self._routes: dict[tuple[str, Headers], Route] = {}

    def route(self, path: str, needed: Headers = ()) -> "Route":
        """The user's headers replace the `needed` ones, except that lists of betas are joined."""
        if route := self._routes.get((path, needed)):
            return route
        betas = {
            name: f"{self.headers[name]},{value}" for name, value in needed if "beta" in name and name in self.headers
        }
        base, _, query = self.url.partition("?")
        url = f"{base}{path}{'&' if '?' in path else '?'}{query}" if query else base + path
        headers = {**dict(needed), **self.headers, **betas}
        return self._routes.setdefault((path, needed), self._route(url, headers, self.settings.timeout))

    def route_beside(self, path: str, timeout: float | None) -> "Route":
        """For a path that a server has beside its /v1."""
        if route := self._routes.get((path, ())):
            return route
        url = urlsplit(self.url)
        address = url._replace(path=url.path.removesuffix("/v1") + path).geturl()
        return self._routes.setdefault((path, ()), self._route(address, self.headers, timeout))

    def _route(self, url: str, headers: Mapping[str, str], timeout: float | None) -> "Route":
        from ferrule.models.http.transport import Route  # aiohttp takes longer to import than all the rest

        return Route(url, headers, timeout, direct=self.direct, sign=self._signed if self.sign else None)

    async def _signed(self, method: str, url: str, headers: Mapping[str, str], body: bytes) -> Mapping[str, str]:
        assert self.sign
        try:
            async with asyncio.timeout(self.settings.timeout):
                signed = await self.sign(method, url, headers, body)
        except ConfigError:
            raise
        except Exception as error:
            may_pass = isinstance(error, OSError) or isinstance(error.__cause__ or error.__context__, OSError)
            raise AuthenticationError(f"Signing in failed. {type(error).__name__}: {error}", retry=may_pass) from None
        if new := [secret for secret in signed.secrets if secret not in self.secrets and is_secret(secret)]:
            expiring = (*self.secrets[len(self._lasting_secrets) :], *new)
            self.secrets = self._lasting_secrets + expiring[-_KEPT_TOKENS:]
        return signed.headers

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
        may_have_expired = self.sign and error.status == 401 and not retries  # a token, on its way
        if not (error.retry or may_have_expired) or retries >= self.settings.retries:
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
