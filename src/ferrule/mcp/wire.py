"""The SDK's HTTP client over aiohttp's connections. With its own, nearly half of a call's CPU time is spent there."""

import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from functools import cached_property
from io import BytesIO

import aiohttp
import httpx2
from yarl import URL

CONNECT_SECONDS = 30  # the only limit here: each call has its tool's timeout
# Node and uvicorn close an idle connection after five seconds, and a call sent just then would be lost.
IDLE_SECONDS = 4
_HEADER_BYTES = 100 * 1024


class Wire(httpx2.AsyncBaseTransport):
    """It only carries bytes. Redirects, cookies, compression and authorization stay with the client above it."""

    def __init__(self, socket: str | None) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.UnixConnector(socket, limit=0, keepalive_timeout=IDLE_SECONDS)
            if socket
            else aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(connect=CONNECT_SECONDS),
            auto_decompress=False,
            max_field_size=_HEADER_BYTES,
        )

    @cached_property
    def _trust(self) -> ssl.SSLContext:
        return httpx2.create_ssl_context()

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        url, body = request.url, await request.aread()
        with _translated():
            response = await self._session.request(
                request.method,
                URL(f"{url.scheme}://{url.netloc.decode()}{url.raw_path.decode()}", encoded=True),
                headers=request.headers.multi_items(),
                data=BytesIO(body) if len(body) > 2**20 else body or None,  # aiohttp warns of more as bytes
                allow_redirects=False,
                ssl=self._trust if url.scheme == "https" else True,
            )
        return httpx2.Response(response.status, headers=response.raw_headers, stream=_Body(response))

    async def aclose(self) -> None:
        await self._session.close()


class _Body(httpx2.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with _translated():
            while chunk := await self._response.content.readany():
                yield chunk

    async def aclose(self) -> None:
        self._response.release()  # which closes the connection if the body is unfinished


@contextmanager
def _translated() -> Iterator[None]:
    """A call is sent again after a `ConnectError`, so only a failure before its first byte may become one.

    aiohttp's own words may quote the address, with a key in it.
    """
    try:
        yield
    except aiohttp.ClientConnectorError as error:
        raise httpx2.ConnectError(str(error.os_error)) from None
    except aiohttp.ConnectionTimeoutError:
        raise httpx2.ConnectError(f"No connection within {CONNECT_SECONDS} seconds") from None
    except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
        raise httpx2.ReadError(f"The connection broke ({type(error).__name__})") from None
