"""Serving over Streamable HTTP."""

import socket
import sys
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from hmac import compare_digest
from ipaddress import ip_address

import uvicorn
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecuritySettings
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.routing import Router
from starlette.types import ASGIApp, Receive, Scope, Send

from ferrule.core.errors import ConfigError
from ferrule.mcp.server.handlers import ToolServer
from ferrule.tools.toolset import as_patterns

PATH = "/mcp"


async def serve_http(server: ToolServer, host: str, port: int, token: str | None, origins: Iterable[str]) -> None:
    with _listen(host, port, token) as listener:
        address, port = listener.getsockname()[:2]
        sessions = StreamableHTTPSessionManager(server, security_settings=_security(address, token, origins))

        @asynccontextmanager
        async def lifespan(_: object) -> AsyncIterator[None]:
            async with sessions.run():
                print(f"Serving MCP at http://{_in_url(address)}:{port}{PATH}", file=sys.stderr, flush=True)
                yield

        app = Router(default=_authenticated(sessions.handle_request, token), redirect_slashes=False, lifespan=lifespan)
        web_server = uvicorn.Server(uvicorn.Config(app, ws="none", log_config=None, timeout_graceful_shutdown=1))
        try:
            await web_server.serve([listener])
        finally:
            if web_server.started and not web_server.should_exit:  # cancelled, which uvicorn does not clean up after
                await web_server.shutdown([listener])


def _security(address: str, token: str | None, origins: Iterable[str]) -> TransportSecuritySettings:
    local = ["localhost", "127.0.0.1", "[::1]"]
    if ip_address(address).is_loopback:
        local.append(_in_url(address))
    local += [f"{name}:*" for name in local]
    return TransportSecuritySettings(
        validate_host=not token,  # a page that rebinds its own name to this address does not have the token
        allowed_hosts=local,
        allowed_origins=[*(f"http://{name}" for name in local), *as_patterns(origins)],
    )


def _in_url(address: str) -> str:
    return f"[{address}]" if ":" in address else address


def _listen(host: str, port: int, token: str | None) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host or "0.0.0.0", port, type=socket.SOCK_STREAM)[0]
        if not token and not ip_address(address[0]).is_loopback:
            raise ConfigError(f"Other machines could reach {address[0]}, so serving on it needs a token.")
        listener = socket.create_server(address, family=family)
    except OSError as error:
        raise ConfigError(f"Cannot serve on {host}, port {port}: {error.strerror}.") from None
    # asyncio turns Nagle's algorithm off only for sockets that it made, and it would hold each reply for 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _authenticated(handle: ASGIApp, token: str | None) -> ASGIApp:
    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        inner = handle
        if token and not _has_token(scope, token):
            inner = PlainTextResponse("A valid bearer token is needed.", 401, {"WWW-Authenticate": "Bearer"})
        elif scope["path"].rstrip("/") != PATH:
            inner = PlainTextResponse(f"MCP is served at {PATH}.", 404)
        await inner(scope, receive, send)

    return app


def _has_token(scope: Scope, token: str) -> bool:
    scheme, _, given = Headers(scope=scope).get("authorization", "").partition(" ")
    return scheme.lower() == "bearer" and compare_digest(given.encode("latin-1"), token.encode())
