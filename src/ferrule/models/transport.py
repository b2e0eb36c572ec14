"""HTTP for every model: one aiohttp pool for each event loop, closed with that loop."""

import asyncio
import atexit
import os
import ssl
import urllib.request
from collections.abc import AsyncGenerator, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from ferrule.core.errors import ConfigError, ProviderError

CONNECT_SECONDS = 15
_pools: dict[asyncio.AbstractEventLoop, tuple[aiohttp.ClientSession, AsyncGenerator[None, None]]] = {}


class Route:
    """An address, with the proxy and the trusted certificates that the environment gives for it."""

    FAILURES = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)

    def __init__(self, url: str, headers: Mapping[str, str], timeout: float | None, *, direct: bool = False) -> None:
        self.url = URL(url)
        self._options: dict[str, Any] = {
            "headers": CIMultiDict({"content-type": "application/json", **headers}),
            "timeout": aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=timeout),
            "allow_redirects": False,  # a redirect would carry the key to another host
            "proxy": None if direct else _proxy(self.url),
            "ssl": _trust() if self.url.scheme == "https" else True,
        }

    async def send(self, body: bytes | None) -> aiohttp.ClientResponse:
        """POST the body, or with none, GET. The caller must release the response."""
        loop = asyncio.get_running_loop()
        session = _pools[loop][0] if loop in _pools else await _open_pool(loop)
        if body is None:
            return await session.get(self.url, **self._options)
        return await session.post(self.url, data=_Body(body), **self._options)

    def explain(self, error: Exception) -> ProviderError:
        """One of `FAILURES` in plain words. aiohttp's own may show a proxy's password."""
        server = f"{self.url.host}:{self.url.port}"
        if isinstance(error, aiohttp.ClientSSLError):
            return ProviderError(f"TLS with {server} failed. To trust a private CA, set SSL_CERT_FILE. {error}")
        if isinstance(error, aiohttp.ClientHttpProxyError):
            return ProviderError(
                f"The proxy refused to connect to {server}: HTTP {error.status}.", retry=error.status >= 500
            )
        if isinstance(error, aiohttp.ClientConnectorError):
            return ProviderError(f"Cannot reach {error.host}:{error.port} ({error.strerror}). Is it up?", retry=True)
        if isinstance(error, TimeoutError):
            return ProviderError(f"{server} timed out. If the model is slow, raise the config's timeout.", retry=True)
        return ProviderError(f"The connection to {server} broke ({type(error).__name__}).", retry=True)


class _Body(aiohttp.BytesPayload):
    """aiohttp warns of a bytes body over 1 MB, which a long conversation reaches."""

    def __init__(self, body: bytes) -> None:
        aiohttp.Payload.__init__(self, body, content_type="application/json")
        self._size = len(body)


class _Connector(aiohttp.TCPConnector):
    def __del__(self, _warnings: Any = None) -> None:
        """Stay quiet about a loop that was closed without notice: the user had no pool to close."""


async def _open_pool(loop: asyncio.AbstractEventLoop) -> aiohttp.ClientSession:
    for other in [other for other in list(_pools) if other.is_closed()]:
        _drop(other)
    session = aiohttp.ClientSession(connector=_Connector(limit=0), cookie_jar=aiohttp.DummyCookieJar())
    keeper = _keep(loop, session)
    _pools[loop] = session, keeper
    await anext(keeper)
    return session


async def _keep(loop: asyncio.AbstractEventLoop, session: aiohttp.ClientSession) -> AsyncGenerator[None, None]:
    """A loop has no hook for its end, but it does close its async generators then."""
    try:
        yield
    finally:
        if _pools.pop(loop, None):
            await session.close()


def _drop(loop: asyncio.AbstractEventLoop) -> None:
    with suppress(KeyError):
        _pools.pop(loop)[0].detach()


@atexit.register
def _close_all() -> None:
    """For loops that were run by hand and never shut down."""
    for loop, (_, keeper) in list(_pools.items()):
        if not loop.is_closed() and not loop.is_running():
            loop.run_until_complete(keeper.aclose())
        _drop(loop)


def _proxy(url: URL) -> str | None:
    """Looked up once: aiohttp's `trust_env` would take two thread hops a request, and read .netrc."""
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(f"{url.host}:{url.port}"):
        return None
    if proxy.startswith("socks"):
        raise ConfigError("The environment names a SOCKS proxy. Only HTTP proxies work: set HTTPS_PROXY to one.")
    return proxy if "://" in proxy else f"http://{proxy}"


def _trust() -> ssl.SSLContext | bool:
    names = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
    file, folder = next(filter(None, map(os.environ.get, names)), None), os.environ.get("SSL_CERT_DIR") or None
    return _context(file, folder) if file or folder else True


@cache
def _context(file: str | None, folder: str | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=file, capath=folder)
    except OSError as error:
        raise ConfigError(
            f"The certificates in {file or folder}, named by the environment, cannot be read: {error}"
        ) from None
