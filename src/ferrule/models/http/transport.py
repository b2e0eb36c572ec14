"""HTTP for every model: one aiohttp pool for each event loop, closed with that loop."""

import asyncio
import io
import os
import socket
import ssl
import urllib.request
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from ferrule._runtime.process_hooks import at_exit
from ferrule.core.errors import ConfigError, ProviderError
from ferrule.models.errors import ServerTimeout
from ferrule.models.http.idle_timeout import IdleTimer, IdleWatchdog

CONNECT_SECONDS = 15
KEEP_ALIVE_SECONDS = 60
_FOR_EVER = 1e9  # seconds
_LARGE_BODY = 1 << 20  # bytes
_pools: dict[asyncio.AbstractEventLoop, "_LoopPool"] = {}

T = TypeVar("T")
Read = Callable[[aiohttp.ClientResponse, IdleTimer], Awaitable[T]]
Sign = Callable[[str, str, Mapping[str, str], bytes], Awaitable[Mapping[str, str]]]


class Route:
    """An address, with the proxy and the trusted certificates that the environment gives for it."""

    def __init__(
        self,
        url: str,
        headers: Mapping[str, str],
        timeout: float | None,
        *,
        direct: bool = False,
        sign: Sign | None = None,
    ) -> None:
        self.url = URL(url)
        self._sign = sign
        self._timeout = timeout or _FOR_EVER
        self._options: dict[str, Any] = {
            "headers": CIMultiDict({"content-type": "application/json", **headers}),
            "allow_redirects": False,  # a redirect would carry the key to another host
            "proxy": None if direct else proxy_for(self.url),
            "ssl": tls_context() if self.url.scheme == "https" else True,
        }

    async def fetch(self, body: bytes | None, read: Read[T]) -> T:
        """POST the body, or with none, GET, and have `read` take the response. Raises `ProviderError`."""
        loop = asyncio.get_running_loop()
        pool = _pools.get(loop) or await _open_pool(loop)
        method, data = ("GET", None) if body is None else ("POST", _payload(body))
        options = self._options
        if self._sign:
            options = options | {"headers": await self._sign(method, str(self.url), options["headers"], body or b"")}
        task = asyncio.current_task(loop)
        assert task
        watchdog, timer = pool.watchdog(loop, self._timeout), IdleTimer(task, task.cancelling())
        watchdog.add(timer)
        try:
            response = await pool.session.request(method, self.url, data=data, **options)
            try:
                timer.content = response.content
                return await read(response, timer)
            finally:
                response.release()
        except asyncio.CancelledError:
            if timer.timed_out():
                raise self._explain(TimeoutError()) from None
            raise
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            raise self._explain(error) from None
        finally:
            watchdog.remove(timer)

    def _explain(self, error: Exception) -> ProviderError:
        """A failure in plain words. aiohttp's own may show a proxy's password."""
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
            return ServerTimeout(f"{server} timed out. If the model is slow, raise the config's timeout.", retry=True)
        return ProviderError(f"The connection to {server} broke ({type(error).__name__}).", retry=True)


def _payload(body: bytes) -> aiohttp.BytesPayload | io.BytesIO:
    """aiohttp warns of a large body unless it comes as a stream."""
    return aiohttp.BytesPayload(body) if len(body) <= _LARGE_BODY else io.BytesIO(body)


def _keep_alive_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    """Routers drop a connection that is silent for minutes, as it is while a model thinks."""
    family, kind, protocol, _, _ = address
    connection = socket.socket(family, kind, protocol)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name in "TCP_KEEPIDLE", "TCP_KEEPALIVE", "TCP_KEEPINTVL":  # each system has some of these
        if hasattr(socket, name):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), KEEP_ALIVE_SECONDS)
    return connection


class _QuietConnector(aiohttp.TCPConnector):
    def __del__(self, _warnings: Any = None) -> None:
        """Stay quiet about a loop that was closed without notice: the user had no pool to close."""


class _LoopPool:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.session = aiohttp.ClientSession(
            connector=_QuietConnector(limit=0, socket_factory=_keep_alive_socket),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS),
        )
        self.closer = _close_with_loop(loop, self.session)
        self._watchdogs: dict[float, IdleWatchdog] = {}

    def watchdog(self, loop: asyncio.AbstractEventLoop, seconds: float) -> IdleWatchdog:
        return self._watchdogs.get(seconds) or self._watchdogs.setdefault(seconds, IdleWatchdog(loop, seconds))


async def _open_pool(loop: asyncio.AbstractEventLoop) -> _LoopPool:
    for other in [other for other in list(_pools) if other.is_closed()]:
        _drop(other)
    pool = _pools[loop] = _LoopPool(loop)
    await anext(pool.closer)
    return pool


async def _close_with_loop(
    loop: asyncio.AbstractEventLoop, session: aiohttp.ClientSession
) -> AsyncGenerator[None, None]:
    """A loop has no hook for its end, but it does close its async generators then."""
    try:
        yield
    finally:
        if _pools.pop(loop, None):
            await session.close()


def _drop(loop: asyncio.AbstractEventLoop) -> None:
    with suppress(KeyError):
        _pools.pop(loop).session.detach()


@at_exit
def _close_all() -> None:
    """For loops that were run by hand and never shut down."""
    for loop, pool in list(_pools.items()):
        if not loop.is_closed() and not loop.is_running():
            loop.run_until_complete(pool.closer.aclose())
        _drop(loop)


def proxy_for(url: URL) -> str | None:
    """Looked up once: aiohttp's `trust_env` would take two thread hops a request, and read .netrc."""
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(f"{url.host}:{url.port}"):
        return None
    if proxy.startswith("socks"):
        raise ConfigError("The environment names a SOCKS proxy. Only HTTP proxies work: set HTTPS_PROXY to one.")
    return proxy if "://" in proxy else f"http://{proxy}"


def tls_context() -> ssl.SSLContext:
    names = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
    file, folder = next(filter(None, map(os.environ.get, names)), None), os.environ.get("SSL_CERT_DIR") or None
    return _context(file, folder)


@cache
def _context(file: str | None, folder: str | None) -> ssl.SSLContext:
    if not (file or folder):  # OpenSSL's own paths are empty on many Macs, and lack a company's roots
        import truststore

        return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        return ssl.create_default_context(cafile=file, capath=folder)
    except OSError as error:
        raise ConfigError(
            f"The certificates in {file or folder}, named by the environment, cannot be read: {error}"
        ) from None
