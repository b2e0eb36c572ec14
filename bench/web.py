"""CPU a chat over AG-UI, beside pydantic-ai's adapter, and the cost of a watcher that waits.

    .venv/bin/python bench/web.py [--chats 20 2000] [--servers ferrule pydantic-ai]

Each server is one uvicorn process, and only its CPU is counted. Both talk to the scripted Chat Completions server
of `overhead/`. A chat is one call of a tool, then an answer in 50 pieces that come 20 ms apart. Ferrule stores each
chat in SQLite; the peer stores nothing.
"""

import argparse
import asyncio
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import AsyncExitStack, contextmanager
from pathlib import Path

import aiohttp
from peers import CACHE, ENV, interpreter

sys.path.insert(0, str(Path(__file__).resolve().parent / "overhead"))

import script
from processes import serving

CHUNKS = 50
CHAT = f"steps=2 chunks={CHUNKS} pace=20"
SILENT = "steps=1 pace=600000"
LEAST_CHATS = 100  # small rounds are repeated
IDLE_WATCHERS, IDLE_SECONDS = 500, 10


def ferrule_app(model_url, folder):
    from ferrule import Agent, config, web
    from ferrule.stores import SQLiteStore

    model = config.OpenAIConfig("gpt-4o-mini", base_url=model_url, api_key="not-a-real-key-7f3a9c1e")
    agent = Agent("bench", script.SYSTEM, config=model, tools=[script.make_tool(0)], store=SQLiteStore(f"{folder}/db"))
    return web.app(agent, owner=lambda request: request.headers["x-user"])


def pydantic_ai_app(model_url, folder):
    from openai import AsyncOpenAI
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider
    from pydantic_ai.ui.ag_ui import AGUIAdapter
    from starlette.applications import Starlette
    from starlette.routing import Route

    client = AsyncOpenAI(base_url=model_url, api_key="x", timeout=None)  # its own ends chats when 2,000 wait
    model = OpenAIChatModel("gpt-4o-mini", provider=OpenAIProvider(openai_client=client))
    agent = Agent(model, instructions=script.SYSTEM, tools=[script.make_tool(0)])

    async def run(request):
        return await AGUIAdapter.dispatch_request(request, agent=agent)

    return Starlette(routes=[Route("/ag-ui", run, methods=["POST"])])


APPS = {"ferrule": ferrule_app, "pydantic-ai": pydantic_ai_app}


def serve(name, model_url, folder):
    import uvicorn
    from starlette.responses import JSONResponse

    app = APPS[name](model_url, folder)
    app.add_route("/cpu", lambda request: JSONResponse(time.process_time()))
    listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="error", backlog=4096, timeout_keep_alive=600)).run([listener])


@contextmanager
def server(name, model_url, folder):
    command = [sys.executable, __file__, "--serve", name, model_url, folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=ENV) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}"
        finally:
            process.kill()


async def cpu(http, url):
    async with http.get(f"{url}/cpu") as response:
        return await response.json()


def post(http, url, prompt, user):
    messages = [{"id": "m1", "role": "user", "content": prompt}]
    body = {"threadId": "t", "runId": "r1", "messages": messages, "tools": [], "context": [], "forwardedProps": {}}
    return http.post(f"{url}/ag-ui", json=body | {"state": {}}, headers={"x-user": user})


async def chat(http, url):
    async with post(http, url, CHAT, os.urandom(8).hex()) as response:
        lines = (await response.text()).splitlines()
    events = [json.loads(line[6:]) for line in lines if line.startswith("data: ")]
    text = "".join(event["delta"] for event in events if event["type"] == "TEXT_MESSAGE_CONTENT")
    if text != "".join(script.text(CHUNKS)) or events[-1]["type"] != "RUN_FINISHED":
        raise RuntimeError(f"A chat went wrong: {lines[-3:]}")


async def cpu_a_chat(http, url, at_once):
    rounds, before = max(LEAST_CHATS // at_once, 1), await cpu(http, url)
    for _ in range(rounds):
        await asyncio.gather(*(chat(http, url) for _ in range(at_once)))
    return (await cpu(http, url) - before) / (rounds * at_once)


async def idle_cpu(http, url):
    """A process's CPU a second while it watches runs whose model is silent. The first to ask also runs them."""
    async with AsyncExitStack() as streams:
        for user in range(IDLE_WATCHERS):
            response = await streams.enter_async_context(post(http, url, SILENT, f"idle{user}"))
            await response.content.readany()
        await asyncio.sleep(3)
        before = await cpu(http, url)
        await asyncio.sleep(IDLE_SECONDS)
        return (await cpu(http, url) - before) / IDLE_SECONDS


async def measure(options, model_url, folder):
    connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout(total=None)
    async with aiohttp.ClientSession(connector=connector, timeout=timeout) as http:
        for name in options.servers:
            with server(name, model_url, folder) as url:
                await asyncio.gather(*(chat(http, url) for _ in range(5)))
                for at_once in options.chats:
                    seconds = await cpu_a_chat(http, url, at_once)
                    print(f"{name}, {at_once:,} at once: {seconds * 1000:.1f} ms of CPU a chat", flush=True)
        if options.idle:
            with server("ferrule", model_url, folder) as own, server("ferrule", model_url, folder) as other:
                for where, url in ("with their runs", own), ("in another process", other):
                    print(f"{IDLE_WATCHERS} idle watchers {where}: {await idle_cpu(http, url):.2%} of a core")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--chats", type=int, nargs="*", default=[20, 2000], help="how many at once")
    parser.add_argument("--servers", nargs="*", choices=APPS, default=list(APPS))
    parser.add_argument("--idle", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--venvs", type=Path, default=CACHE / "venvs", help="where the peers are installed")
    parser.add_argument("--port", type=int, default=18_950, help="the model's")
    parser.add_argument("--serve", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        return serve(*options.serve)
    CACHE.mkdir(parents=True, exist_ok=True)
    python = interpreter("server", options.venvs.absolute())
    with serving(python, options.port, tls=False) as model_url, tempfile.TemporaryDirectory() as folder:
        asyncio.run(measure(options, model_url, folder))


if __name__ == "__main__":
    main()
