"""Client CPU for each model API, over loopback HTTP: `python bench/wire_formats.py`.

The server is another process that gives canned replies, so only Ferrule's own work is counted. Every call
comes with thinking, which each codec must keep and send back.
"""

import asyncio
import json
import subprocess
import sys
import time
from pathlib import Path

from aiohttp import web

from ferrule import Agent, Limits, Tool, config

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from tests.models import wire
from tests.models.servers import APIS, MODELS, Say

ROUNDS = 5
# Steps, tools, and the chunks of a streamed answer (0 for a plain run).
WORKLOADS = {
    "10 steps": (10, 1, 0),
    "200 steps": (200, 1, 0),
    "1,000 steps": (1000, 1, 0),
    "10 steps, 100 tools": (10, 100, 0),
    "200 steps, streamed": (200, 1, 2),
    "5,000 chunks": (1, 1, 5000),
}


async def serve():
    counts = {}

    async def answer(request):
        body = await request.read()
        api, steps, chunks = (request.match_info[name] for name in ("api", "steps", "chunks"))
        step = counts[request.path] = counts.get(request.path, 0) % int(steps) + 1
        call = Say(calls=[("add_0", {"left": step, "right": 1}, f"call_{step}")], thinking="One more sum is needed.")
        say = call if step < int(steps) else Say("word word ")
        if chunks == "0":
            return web.json_response(wire.whole(api, say, {}, len(body) // 4))
        events = wire.events(api, say, {}, len(body) // 4)
        if not say.calls:
            first = next(index for index, event in enumerate(events) if '"word "' in json.dumps(event))
            events[first:first] = [events[first]] * (int(chunks) - 2)
        return web.Response(body=wire.framed(events), content_type="text/event-stream")

    app = web.Application(client_max_size=1 << 30)
    app.router.add_post("/{api}/{steps}/{chunks}/{rest:.*}", answer)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    print(runner.addresses[0][1], flush=True)
    await asyncio.to_thread(sys.stdin.read)


async def add(left: int, right: int) -> int:
    """Add two numbers."""
    return left + right


def agent_for(api, port, steps, tools, chunks):
    settings = {"base_url": f"http://127.0.0.1:{port}/{api}/{steps}/{chunks}", "context_window": 10**8}
    maker = {"anthropic": config.AnthropicConfig, "gemini": config.GeminiConfig}.get(api)
    model = maker(MODELS[api], **settings) if maker else config.OpenAIConfig(MODELS[api], api=api, **settings)
    offered = [Tool(add, name=f"add_{number}") for number in range(tools)]
    return Agent("bench", "Add.", config=model, tools=offered, limits=Limits(steps=None), tool_search=False)


async def seconds(agent, streamed, runs):
    began = time.process_time()
    for _ in range(runs):
        if streamed:
            async with agent.stream("Go.") as run:
                async for _ in run:
                    pass
                reply = await run.reply()
        else:
            reply = await agent.ask("Go.")
        assert reply.text.startswith("word")
    return (time.process_time() - began) / runs


async def measure(port):
    print(f"| µs of CPU a step or a chunk | {' | '.join(APIS)} |\n|---|{'---|' * len(APIS)}")
    for name, (steps, tools, chunks) in WORKLOADS.items():
        agents = [agent_for(api, port, steps, tools, chunks) for api in APIS]
        units = max(steps, chunks)
        rounds = [[await seconds(agent, chunks, max(200 // units, 1)) for agent in agents] for _ in range(ROUNDS)]
        best = [min(times) / units * 1e6 for times in zip(*rounds, strict=True)]
        print(f"| {name} | {' | '.join(f'{each:,.1f} ({each / best[0]:.2f}x)' for each in best)} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:] == ["serve"]:
        asyncio.run(serve())
    else:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([sys.executable, __file__, "serve"], **pipes) as server:
            asyncio.run(measure(int(server.stdout.readline())))
