"""A server that is reached over HTTP."""

import os
import ssl
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import cache
from typing import Any
from urllib.parse import urlsplit

import httpx2
from mcp import ConnectionClosedError, MCPError
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import JSONRPCError
from platformdirs import user_state_path

from ferrule.mcp.client.parameters import ServerParameters
from ferrule.mcp.client.transport import ClientTransport, OutgoingCall, current_call
from ferrule.mcp.framing import MAX_MESSAGE
from ferrule.models.http.sse import EventParser

_CONNECT_SECONDS = 30  # the only limit here: each call has its tool's timeout
# Node and uvicorn close an idle connection after five seconds, and a call sent just then would be lost.
_LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=64, keepalive_expiry=4)
_KEPT_BYTES = 256 * 1024
_SESSION_CODES = (-32000, -32001, -32600)  # with which the SDKs refuse a session
_UNREACHED = (httpx2.ConnectError, httpx2.ConnectTimeout)


class HTTPTransport(ClientTransport):
    _status = 0  # of the latest response that was not about a stream of notifications

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[Any]:
        url = self.parameters.url
        if self.parameters.transport == "sse":
            async with sse_client(url, httpx_client_factory=self._client, max_sse_event_size=MAX_MESSAGE) as streams:
                yield streams
            return
        async with (
            self._client() as client,
            streamable_http_client(
                url, http_client=client, max_sse_event_size=MAX_MESSAGE, keep_open_on_network_error=True
            ) as streams,
        ):
            yield streams

    def _client(self, *_: Any, **__: Any) -> httpx2.AsyncClient:
        parameters = self.parameters
        tls = _tls_context(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))
        # A client with a transport of its own uses no proxy, which could not reach this machine anyway.
        local = parameters.socket or urlsplit(parameters.url).hostname in ("localhost", "127.0.0.1", "::1")
        return httpx2.AsyncClient(
            headers={"Accept-Encoding": "identity", **parameters.headers},  # a compressor may hold events back
            auth=_OAuthOnDemand() if parameters.auth == "oauth" else parameters.auth,
            timeout=httpx2.Timeout(_CONNECT_SECONDS, read=None),
            limits=_LIMITS,
            verify=tls,
            transport=httpx2.AsyncHTTPTransport(uds=parameters.socket, limits=_LIMITS, verify=tls) if local else None,
            event_hooks={"request": [self._on_request], "response": [self._on_response]},
        )

    async def _on_request(self, request: httpx2.Request) -> None:
        if call := current_call.get():
            call.posted, call.status = True, 0

    async def _on_response(self, response: httpx2.Response) -> None:
        status, sse = response.status_code, self.parameters.transport == "sse"
        is_events = response.headers.get("content-type", "").lower().startswith("text/event-stream")
        _limit(response, None if is_events and response.is_success else MAX_MESSAGE)  # the SDK limits each event
        if response.request.method != "POST" and not sse:
            if "last-event-id" in response.request.headers and (call := current_call.get()):
                response.stream = _RecordedBody(response.stream, call)  # a call's stream is being resumed
            return
        self._status = status
        challenged = status in (401, 403) and bool(self.parameters.auth)
        if challenged:
            self.signing_in = True
        if call := current_call.get():
            call.status = status
            response.stream = _RecordedBody(response.stream, call)
            if not 300 <= status < 500:
                call.accepted = True
            call.session_expired = status in (400, 404) and (sse or "mcp-session-id" in response.request.headers)
        if sse and status >= 400 and not challenged:
            self.ended.set()  # the SDK would leave the call waiting

    def never_delivered(self, call: OutgoingCall, error: Exception) -> bool:
        if isinstance(error, ConnectionClosedError) and not call.posted:
            return True
        if isinstance(error.__cause__, _UNREACHED):
            return True
        # A server may give the same status to an error of the call itself.
        if isinstance(error, MCPError) and error.code not in _SESSION_CODES and self.sent_by_server(call, error):
            return False
        return call.session_expired

    def sent_by_server(self, call: OutgoingCall, error: Any) -> bool:
        """Over Streamable HTTP the SDK puts errors of its own into the read stream, so only the bytes can tell."""
        if self.parameters.transport == "sse":
            return super().sent_by_server(call, error)
        return _ends_in_error(call.received, error.code)

    def fallback(self) -> ServerParameters | None:
        if self.parameters.transport is None and self._status in (400, 404, 405):
            return replace(self.parameters, transport="sse", handshake=True)
        return None

    async def explain(self) -> str:
        if self._status == 401 and not self.parameters.auth:
            return 'It answered HTTP 401. Give it headers={"Authorization": …} or auth="oauth".'
        return f"It answered HTTP {self._status}." if self._status >= 400 else ""


@cache
def _tls_context(*_variables: str | None) -> ssl.SSLContext:
    """Loading certificates costs more than all the rest of a connection, so it is done once for each setting."""
    return httpx2.create_ssl_context()


def _limit(response: httpx2.Response, size: int | None) -> None:
    """The body is decoded here, since a small one may unpack to any size."""
    response.stream = _LimitedBody(httpx2.Response(200, headers=response.headers, stream=response.stream), size)
    response.headers.pop("content-encoding", None)


class _LimitedBody(httpx2.AsyncByteStream):
    def __init__(self, source: httpx2.Response, size: int | None) -> None:
        self._source, self._size = source, size

    async def __aiter__(self) -> AsyncIterator[bytes]:
        received = 0
        async for chunk in self._source.aiter_bytes():
            received += len(chunk)
            if self._size and received > self._size:
                raise httpx2.StreamError(f"It sent a message of more than {self._size >> 20} MB.")
            yield chunk

    async def aclose(self) -> None:
        await self._source.aclose()


class _RecordedBody(httpx2.AsyncByteStream):
    """A response's body, whose end is kept on the call."""

    def __init__(self, stream: Any, call: OutgoingCall) -> None:
        self._stream, self._call = stream, call

    async def __aiter__(self) -> AsyncIterator[bytes]:
        self._call.received = b""
        async for chunk in self._stream:
            self._call.received = (self._call.received + chunk)[-_KEPT_BYTES:]
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


def _ends_in_error(body: bytes, code: int) -> bool:
    """Whether a JSON body, or an event of a stream, is a JSON-RPC error with this code."""
    parser = EventParser()
    for data in (body, *parser.feed(body), *parser.finish()):
        with suppress(ValueError):
            if JSONRPCError.model_validate_json(data).error.code == code:
                return True
    return False


class _OAuthOnDemand(httpx2.Auth):
    """OAuth in the user's browser. Nothing is opened or stored for a server that never asks for it."""

    _browser: httpx2.Auth | None = None

    async def async_auth_flow(self, request: httpx2.Request) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        if not self._browser and (yield request).status_code != 401:
            return
        self._browser = self._browser or _browser_auth()
        flow = self._browser.async_auth_flow(request)
        try:
            request = await anext(flow)
            while True:
                request = await flow.asend((yield request))
        except StopAsyncIteration:
            return
        finally:
            await flow.aclose()


def _browser_auth() -> httpx2.Auth:
    from mcp.client.oauth import BrowserAuth, FileOAuthStore

    return BrowserAuth("Ferrule", store=FileOAuthStore(user_state_path("ferrule") / "mcp", encryption_key=None))
