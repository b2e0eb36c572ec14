"""A scripted loopback server that speaks all four APIs, plain and streamed, and refuses what the real ones refuse.

    with Server(Say(calls=[("add", {"left": 1})], thinking="hm"), "It is 1.") as server:
        agent = Agent("a", config=server.config("anthropic"), tools=[add])
        agent.ask_sync("Add.")
        server.bodies  # each request's JSON; `server.requests` has the path, the headers and the raw bytes too

A reply is text, a `Say`, or a function from the request's JSON to either. `then=` is given for ever once the
script has run out. The server has a thread of its own, so it serves sync tests, async ones and child processes.

`config(api)` follows the vendor's own rules (`host=`) with a recent model, so Responses and Anthropic take added
tools, and Anthropic binds thinking to its prefix. Keywords override that. A request that breaks a rule in
`tests.models.rules` gets a 400, and the reason is kept in `server.refused`. With `window=`, a request of more
tokens (four bytes each) gets that API's overflow error. `keep=False` keeps only the latest request.
"""

import asyncio
import json
import socket
import struct
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count

from aiohttp import web

from ferrule import config
from tests.models import rules, wire

APIS = ("chat", "responses", "anthropic", "gemini")
MODELS = {"chat": "gpt-4.1", "responses": "gpt-6.1-sol", "anthropic": "claude-opus-5-6", "gemini": "gemini-3.8-flash"}
KEY = "test-key-0123456789abcdef"


@dataclass
class Say:
    text: str = ""
    calls: list = field(default_factory=list)  # of (name, arguments) or (name, arguments, id); text arguments stay raw
    thinking: str = ""
    stop: str = "end"  # or "cut" or "refused"
    status: int = 200
    headers: dict = field(default_factory=dict)
    body: object = None  # sent in place of all the above: bytes, JSON, or for a stream, a list of events
    # "reset", "hang", "plain" (no stream though asked), and in a stream: "cut_eof", "cut_reset", "cut_hang",
    # "error_event", "comments_crlf", "split_bytes", "end_hang", "end_reset". "for_ever" repeats the body.
    fault: str = ""


@dataclass
class Seen:
    api: str
    path: str
    headers: object
    raw: bytes
    body: dict
    at: float
    peer: tuple


class Server:
    def __init__(self, *replies, then=None, window=None, keep=True, ssl=None, pages=None):
        self.replies, self.then, self.window, self.keep = iter(replies), then, window, keep
        self.pages = pages or {}  # the JSON to give, by path
        self.requests, self.refused = [], []
        self._ssl, self._ids = ssl, count(1)

    @property
    def bodies(self):
        return [request.body for request in self.requests]

    def config(self, api, model=None, **settings):
        settings = {"base_url": self.url, "api_key": KEY} | settings
        if api == "gemini":
            return config.GeminiConfig(model or MODELS[api], **settings)
        if api == "anthropic":
            return config.AnthropicConfig(model or MODELS[api], **{"host": "anthropic"} | settings)
        return config.OpenAIConfig(model or MODELS[api], api=api, **{"host": "openai"} | settings)

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._stop(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _start(self):
        self._closing = asyncio.Event()
        app = web.Application(client_max_size=1 << 30)
        app.router.add_post("/{path:.*}", self._post)
        app.router.add_get("/{path:.*}", self._get)
        self._runner = web.AppRunner(app, shutdown_timeout=1, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=self._ssl).start()
        self.port = self._runner.addresses[0][1]
        self.url = f"{'https' if self._ssl else 'http'}://127.0.0.1:{self.port}"

    async def _stop(self):
        self._closing.set()
        await self._runner.cleanup()

    async def _get(self, request):
        return web.json_response(self.pages.get(request.path), status=200 if request.path in self.pages else 404)

    async def _post(self, request):
        raw = await request.read()
        if request.path in self.pages:
            return await self._get(request)
        api, body = _api_at(request.path), json.loads(raw)
        peer = request.transport.get_extra_info("peername")
        seen = Seen(api, request.raw_path, request.headers, raw, body, time.monotonic(), peer)
        self.requests = [*self.requests, seen] if self.keep else [seen]
        tokens = len(raw) // 4
        if self.window and tokens > self.window:
            return web.json_response(wire.overflow(api, tokens, self.window), status=400)
        try:
            rules.check(seen)
        except AssertionError as problem:
            self.refused.append(str(problem))
            return web.json_response(wire.error(api, 400, str(problem)), status=400)
        say = self._next(body)
        if say.fault in ("reset", "hang"):
            return await self._break(request, say.fault, web.Response())
        if say.fault == "for_ever":
            return await self._repeat(request, say)
        if isinstance(say.body, bytes):
            return web.Response(body=say.body, status=say.status, headers=say.headers)
        if say.status != 200:
            error = say.body or wire.error(api, say.status, say.text or f"scripted {say.status}")
            return web.json_response(error, status=say.status, headers=say.headers)
        if request.path.endswith("-response-stream"):
            frames = b"".join(map(wire.aws_frame, say.body or wire.events(api, say, body, tokens)))
            return web.Response(body=frames, content_type="application/vnd.amazon.eventstream")
        if (body.get("stream") or "streamGenerate" in request.path) and say.fault != "plain":
            return await self._stream(request, api, say, say.body or wire.events(api, say, body, tokens))
        return web.json_response(say.body or wire.whole(api, say, body, tokens))

    def _next(self, body):
        say = next(self.replies, self.then)
        say = say(body) if callable(say) else say
        if say is None:
            return Say("The script has run out.", status=400)
        say = Say(say) if isinstance(say, str) else say
        calls = [call if len(call) == 3 else (*call, f"call{next(self._ids):05}") for call in say.calls]
        return Say(**vars(say) | {"calls": calls})

    async def _stream(self, request, api, say, events):
        if say.fault.startswith("cut_") or say.fault == "error_event":
            events = events[: wire.ending_at(api, events)]
        if say.fault == "error_event":
            events.append(wire.error(api, 500, "Overloaded"))
        data = wire.framed(events)
        if say.fault == "comments_crlf":
            data = data.replace(b"\n\n", b"\n\n: keep-alive\n\n").replace(b"\n", b"\r\n")
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        start = 0
        for end in [at for at, byte in enumerate(data) if byte & 0xC0 == 0x80] if say.fault == "split_bytes" else ():
            await response.write(data[start:end])
            await asyncio.sleep(0.002)
            start = end
        await response.write(data[start:])
        if say.fault.endswith(("_reset", "_hang")):
            await asyncio.sleep(0.05)  # for the client to read what there is
            await self._break(request, say.fault.partition("_")[2], response)
        return response

    async def _repeat(self, request, say):
        response = web.StreamResponse(headers=say.headers)
        await response.prepare(request)
        with suppress(ConnectionError):
            while not self._closing.is_set():
                await response.write(say.body)
                await asyncio.sleep(0.01)
        return response

    async def _break(self, request, how, response):
        if how == "hang":
            await self._closing.wait()
        if request.transport:
            connection = request.transport.get_extra_info("socket")
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            request.transport.abort()
        return response


def _api_at(path):
    endings = {"/chat/completions": "chat", "/responses": "responses", "/messages": "anthropic", "/api/chat": "ollama"}
    endings |= dict.fromkeys(("/invoke", "-response-stream", "awPredict"), "anthropic")  # on the clouds
    return next((api for ending, api in endings.items() if path.endswith(ending)), "gemini")
