"""Sending a request exactly once, and telling from a failure whether it may have arrived."""

from collections.abc import Mapping
from typing import Any

import aiohttp
from msgspec import Struct
from yarl import URL

from ferrule import __version__
from ferrule.core.errors import OutcomeUnknown, Unreachable
from ferrule.models.http.transport import CONNECT_SECONDS, proxy_for, tls_context

READS = ("GET", "HEAD")
_NOT_SENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError)
_FAILURES = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)


class HttpResponse(Struct):
    status: int
    reason: str
    headers: Mapping[str, str]
    media_type: str
    charset: str | None
    content: bytes
    is_cut: bool  # there was more than the limit

    @property
    def status_line(self) -> str:
        return f"HTTP {self.status} {self.reason}".rstrip()


async def send(
    method: str, url: URL, headers: Mapping[str, str], body: bytes | None, limit: int, seconds: float | None = None
) -> HttpResponse:
    """No redirect is followed. Raises `Unreachable` or `OutcomeUnknown`, which never quote the address's query.

    Each request has a connection of its own. On a kept one that the server had just closed, a write would be in
    doubt although it never arrived.
    """
    server = f"{url.host}:{url.port}"
    session = aiohttp.ClientSession(
        headers={"User-Agent": f"ferrule/{__version__}"},
        skip_auto_headers=["Content-Type"],
        timeout=aiohttp.ClientTimeout(total=seconds, sock_connect=CONNECT_SECONDS),
        middlewares=() if method in READS else (_never_repeat,),
    )
    try:
        async with session:
            route: Any = {"proxy": proxy_for(url), "ssl": tls_context() if url.scheme == "https" else True}
            async with session.request(
                method, url, headers=headers, data=body, allow_redirects=False, **route
            ) as reply:
                return await _read(reply, limit)
    except aiohttp.ClientSSLError as error:
        raise Unreachable(f"TLS with {server} failed. To trust a private CA, set SSL_CERT_FILE. {error}") from None
    except (*_NOT_SENT, aiohttp.InvalidURL) as error:
        raise Unreachable(f"Cannot reach {server} ({type(error).__name__}), so nothing was sent.") from None
    except _FAILURES as error:
        raise _broken(server, error) from None


async def _never_repeat(request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """aiohttp would send a PUT or a DELETE again if the connection broke."""
    try:
        return await handler(request)
    except _NOT_SENT:
        raise
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise _broken(f"{request.url.host}:{request.url.port}", error) from None


def _broken(server: str, error: Exception) -> OutcomeUnknown:
    return OutcomeUnknown(f"The connection to {server} broke ({type(error).__name__}).")


async def _read(reply: aiohttp.ClientResponse, limit: int) -> HttpResponse:
    """The limit counts bytes after decompression."""
    content = bytearray()
    while len(content) <= limit and (chunk := await reply.content.read(1 << 16)):
        content += chunk
    is_cut = len(content) > limit
    del content[limit:]
    reason = reply.reason or ""
    return HttpResponse(reply.status, reason, reply.headers, reply.content_type, reply.charset, bytes(content), is_cut)
