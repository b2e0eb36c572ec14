"""The client over HTTP, against a server that the test can make fail."""

import asyncio
import socket
import ssl
import tempfile
from contextlib import asynccontextmanager

import pytest
import trustme
from aiohttp import web

from ferrule import Agent
from ferrule.errors import CallNotReady
from ferrule.mcp import MCPServer
from ferrule.stores import SQLiteStore
from ferrule.testing import ScriptedModel, call
from tests.mcp.support import names, use
from tests.support import results


class Site:
    """A handshake-era server with sessions. A call's arguments say how to fail it."""

    def __init__(self):
        self.session, self.calls, self.headers = "first", [], None

    async def post(self, request):
        message, self.headers = await request.json(), request.headers
        if message["method"] == "initialize":
            info = {"serverInfo": {"name": "site", "version": "1"}, "capabilities": {"tools": {}}}
            return self.reply(message, info | {"protocolVersion": "2025-11-25"})
        if request.headers.get("Mcp-Session-Id") != self.session:
            return web.Response(status=404)
        if message["method"] == "tools/list":
            return self.reply(message, {"tools": [{"name": "pay", "inputSchema": {"type": "object"}}]})
        return await self.call(request, message) if "id" in message else web.Response(status=202)

    async def call(self, request, message):
        self.calls.append(arguments := message["params"]["arguments"])
        if "status" in arguments:
            return web.Response(status=arguments["status"])
        result = self.reply(message, {"content": [{"type": "text", "text": "x" * arguments.get("size", 1)}]})
        if "error" in arguments:
            result = web.json_response({"jsonrpc": "2.0", "id": message["id"], "error": arguments["error"]})
            result.set_status(arguments.get("with_status", 200))
        if "type" in arguments:
            result.content_type = arguments["type"]
        if "stream" in arguments:
            stream = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
            await stream.prepare(request)
            await stream.write(b"data: %s\n\n" % result.body if arguments["stream"] == "whole" else b": wait\n\n")
            result = stream
        if "packed" in arguments:
            result.enable_compression()
            result.set_cookie("route", "north")
        if "drop" in arguments:
            request.transport.abort()
        return result

    def reply(self, message, result):
        body = {"jsonrpc": "2.0", "id": message["id"], "result": result}
        return web.json_response(body, headers={"Mcp-Session-Id": self.session})


@asynccontextmanager
async def serving(site, listener, tls=None):
    app = web.Application(client_max_size=10**7)
    app.router.add_post("/mcp", site.post)
    runner = web.AppRunner(app, shutdown_timeout=0.1)
    await runner.setup()
    await web.SockSite(runner, listener, ssl_context=tls).start()
    try:
        yield
    finally:
        await runner.cleanup()


@pytest.fixture
async def site():
    site, listener = Site(), socket.create_server(("127.0.0.1", 0))
    site.url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
    async with serving(site, listener):
        yield site


async def test_headers_are_sent_and_a_sign_in_is_not_begun_unasked(site, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    async with MCPServer(url=site.url, headers={"X-Team": "red"}, auth="oauth") as server:
        assert (await use(server, "pay")).text == "x"
    assert site.headers["X-Team"] == "red" and not list(tmp_path.iterdir())


async def test_an_expired_session_is_replaced_unnoticed(site):
    async with MCPServer(url=site.url) as server:
        await server.open()
        site.session = "second"
        found = await asyncio.gather(*(use(server, "pay", n=n) for n in range(5)))
    assert [result.status for result in found] == ["ok"] * 5 and len(site.calls) == 5


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ({"status": 429}, "error"),
        ({"status": 504}, "unknown"),
        ({"status": 408}, "unknown"),
        ({"error": {"code": -32602, "message": "No such order"}, "with_status": 400}, "error"),
        ({"error": {"code": -32603, "message": "Upstream failed"}, "with_status": 502}, "unknown"),
        ({"error": {"code": -32000, "message": "Connection closed"}, "packed": True}, "error"),
        ({"drop": True}, "unknown"),
        ({"type": "text/html"}, "unknown"),
        ({"error": {"code": -32000, "message": "Connection closed by the shop"}}, "error"),
        ({"error": {"code": -32600, "message": "SSE stream of orders is off"}, "stream": "whole"}, "error"),
        ({"error": {"code": -32001, "message": "The server behind this one timed out"}}, "unknown"),
        ({"stream": "part"}, "unknown"),
        ({"stream": "part", "drop": True}, "unknown"),
        ({"stream": "whole", "size": 2_000_000}, "ok"),
    ],
)
async def test_a_call_is_sent_once_however_it_ends(site, arguments, status):
    async with MCPServer(url=site.url) as server:
        result = await use(server, "pay", **arguments)
        assert result.status == status and str(arguments.get("status", "")) in result.text
        assert (await use(server, "pay")).status == "ok"
    assert site.calls == [arguments, {}]


@pytest.mark.parametrize("form", [{}, {"packed": True}])
async def test_a_plain_reply_has_a_size_limit(site, monkeypatch, form):
    monkeypatch.setattr("ferrule.mcp.client.http.MAX_MESSAGE", 1 << 20)
    async with MCPServer(url=site.url) as server:
        result = await use(server, "pay", size=2 << 20, **form)
        assert result.status == "unknown" and "more than 1 MB" in result.text
        assert (await use(server, "pay")).status == "ok"


async def test_compression_cookies_and_a_password_in_the_address(site):
    async with MCPServer(url=site.url.replace("//", "//ada:pw@")) as server:
        assert (await use(server, "pay", packed=True, size=3)).text == "xxx"
        await use(server, "pay")
    assert (site.headers["Cookie"], site.headers["Authorization"]) == ("route=north", "Basic YWRhOnB3")


async def test_a_large_request_arrives_whole(site):
    arguments = {"text": "é" * 600_000}
    async with MCPServer(url=site.url) as server:
        await Agent(
            "a", config=ScriptedModel(call("pay", **arguments), "done", context_window=10**7), tools=[server]
        ).ask("go")
    assert site.calls == [arguments]


async def test_a_certificate_is_checked(tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"https://127.0.0.1:{listener.getsockname()[1]}/mcp"
    async with serving(Site(), listener, context), MCPServer(url=url) as wary, MCPServer(url=url) as trusting:
        assert await names(wary) == [] and "certificate verify failed" in wary.error
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        assert (await use(trusting, "pay")).text == "x"


async def test_a_wrong_path_is_reported_without_the_key_in_it(site):
    async with MCPServer(url=f"{site.url}/wrong?api_key=0123456789abcdef") as server:
        assert await names(server) == []
        assert "HTTP 404" in server.error and "0123456789abcdef" not in server.error


@pytest.mark.skipif(not hasattr(socket, "AF_UNIX"), reason="needs Unix sockets")
async def test_a_unix_socket():
    with tempfile.TemporaryDirectory() as folder:  # pytest's own path is too long for a socket
        async with MCPServer(socket=f"{folder}/shop.sock") as server:
            async with serving(Site(), socket.create_server(f"{folder}/shop.sock", family=socket.AF_UNIX)):
                assert (await use(server, "pay")).text == "x"
            down = await use(server, "pay")
    assert down.status == "error" and "Not run" in down.text and "shop" in down.text


async def test_a_request_that_is_only_accepted_is_unknown(site):
    async with MCPServer(url=site.url) as server:
        assert (await use(server, "pay", status=202)).status == "unknown"


async def test_an_approval_outlives_a_server_that_went_away_and_a_new_key(tmp_path):
    site, listener = Site(), socket.create_server(("127.0.0.1", 0))
    address, store = listener.getsockname(), SQLiteStore(tmp_path / "threads.db")

    def agent(*script, path="/mcp", key="first-key-0123456789"):
        server = MCPServer(url=f"http://127.0.0.1:{address[1]}{path}", headers={"X-Api-Key": key}, approval=True)
        return Agent("a", config=ScriptedModel(*script, then="Done."), tools=[server], store=store)

    async with agent(call("pay"), call("pay")) as first:
        async with serving(site, listener):
            here, there = [await first.ask("Pay.", thread=thread) for thread in ("here", "there")]
        async with agent() as fresh:
            for each in (first, fresh):
                with pytest.raises(CallNotReady):
                    await each.resume("here", approve=here.pending)
    async with (
        serving(site, socket.create_server(address)),
        agent(key="second-key-0123456789") as rotated,
        agent(path="/mcp?stage=prod") as moved,
    ):
        assert results(await rotated.resume("here", approve=here.pending))[0].status == "ok"
        assert results(await moved.resume("there", approve=there.pending))[0].status == "error"
    assert site.calls == [{}]
