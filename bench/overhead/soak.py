"""Memory, threads and descriptors over 100,000 runs in one process, and then 5,000 runs at once. Linux only."""

import argparse
import asyncio
import gc
import os
import resource
import threading
import time
from pathlib import Path

import script
from processes import CACHE, serving
from run import interpreter

from ferrule import Agent, config


def gauge(label: str) -> None:
    gc.collect()
    megabytes = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20
    print(
        f"| {label} | {megabytes:.1f} | {threading.active_count()} | {len(os.listdir('/proc/self/fd'))} |", flush=True
    )


async def soak(url: str, runs: int, at_once: int) -> None:
    model = config.OpenAIConfig("gpt-4o-mini", base_url=url)
    agent = Agent("soak", config=model, tools=[script.make_tool(0), script.make_tool(1, sync=True)])

    async def one(index: int) -> None:
        if index % 2:
            reply = await agent.ask("steps=3 tools=2")
        else:
            async with agent.stream("steps=3 tools=2") as run:
                reply = await run.reply()
        assert reply.text == "done"

    print("| After | Resident MB | Threads | Descriptors |\n|---|---|---|---|")
    for done in range(20, runs + 1, 20):
        await asyncio.gather(*map(one, range(20)))
        if done in (runs // 10, runs // 2, runs):
            gauge(f"{done:,} runs")
    start = time.perf_counter()
    await asyncio.gather(*map(one, range(at_once)))
    gauge(f"{at_once:,} more at once, in {time.perf_counter() - start:.0f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--at-once", type=int, default=5000)
    parser.add_argument("--venvs", type=Path, default=CACHE / "venvs")
    parser.add_argument("--port", type=int, default=18110)
    args = parser.parse_args()
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))  # the server needs a descriptor for each run
    with serving(interpreter("server", args.venvs), args.port, tls=False) as base_url:
        asyncio.run(soak(base_url, args.runs, args.at_once))
