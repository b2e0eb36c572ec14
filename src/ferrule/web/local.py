"""Serving the chat page to one person, on their own machine."""

import logging
import socket
from collections.abc import Callable
from hmac import compare_digest
from secrets import token_urlsafe
from typing import Any

import uvicorn
from starlette.requests import HTTPConnection, Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from ferrule.agent import Agent
from ferrule.core.errors import ConfigError
from ferrule.web.routes import app

OWNER = "local"


async def serve_locally(
    agent: Agent[Any, Any], port: int, deps: Callable[[Request], Any], on_ready: Callable[[str], None]
) -> None:
    """`on_ready` gets the page's address, which has the token in it."""
    chat = app(agent, owner=lambda request: OWNER, deps=deps, page=True, client_tools="*", debug=True)
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise ConfigError(f"Cannot serve on port {port}: {error.strerror}.") from None
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        port, token = listener.getsockname()[1], token_urlsafe(24)
        guarded = _guarded(chat, port, token)
        config = uvicorn.Config(guarded, ws="none", lifespan="off", log_config=None, access_log=False)
        on_ready(f"http://127.0.0.1:{port}/?token={token}")
        server = uvicorn.Server(config)
        server.force_exit = True  # an open stream is not waited for: its run is carried on the next time
        logging.getLogger("uvicorn.error").addFilter(lambda record: not server.should_exit)  # nor reported as a crash
        await server.serve([listener])


def _guarded(inner: ASGIApp, port: int, token: str) -> ASGIApp:
    """The token is not kept in a cookie, which the browser would also send to every other port."""
    hosts = {f"{name}:{port}".removesuffix(":80") for name in ("127.0.0.1", "localhost")}

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        request = HTTPConnection(scope)
        host = request.headers.get("host", "")
        given = request.query_params.get("token") or request.headers.get("authorization", "").removeprefix("Bearer ")
        respond = inner
        if host not in hosts or request.headers.get("origin", f"http://{host}") != f"http://{host}":
            respond = PlainTextResponse("This server answers only its own page.", 403)
        elif not compare_digest(given.encode(), token.encode()):
            respond = PlainTextResponse("Open the address that `ferrule web` printed. It has the token.", 401)
        await respond(scope, receive, send)

    return guard
