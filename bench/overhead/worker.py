"""Runs the workloads named on stdin against one driver.  Usage: worker.py DRIVER URL  (start it through run.py)

Driver contract, drivers/<name>.py:
    def build(url, tools, stream):   # inside the event loop; tools are plain functions; do all set-up here
        async def run(prompt, on_text):   # a fresh conversation; if stream, call on_text(delta) for each delta
            return final_text
        return run
    async def close(): ...   # optional: called before exit
    SYNC = True              # optional: the framework cannot take async tools
"""

import asyncio
import gc
import importlib
import sys
import time

import script

name, url = sys.argv[1:3]
driver = importlib.import_module(f"drivers.{name}")
requests = 0  # run.py compares this with the server's count


def tools(count: int, sleep: float = 0) -> list:
    return [script.make_tool(i, bool(sleep) or getattr(driver, "SYNC", False), sleep) for i in range(count)]


def scenario(functions: list, stream: bool = False):
    run = driver.build(url, functions, stream)

    async def once(steps: int, chunks: int = 1, **plan: int) -> None:
        global requests
        requests += steps
        plan |= {"steps": steps, "chunks": chunks, "tools": len(functions)}
        seen = []
        answer = await run(" ".join(f"{k}={v}" for k, v in plan.items()), seen.append)
        expected = script.text(chunks)
        assert answer == "".join(expected), f"wrong answer: {answer!r:.300}"
        assert not stream or [s for s in seen if s] == expected, f"got {len(seen)} of {chunks} deltas"

    return once


async def timed(action, per: float = 1, seconds: float = 1, at_most: int = 200) -> dict:
    """Median CPU (all threads) and wall ms per unit, repeating `action` for about `seconds`."""
    gc.collect()
    cpu, wall, stop = [], [], time.perf_counter() + seconds
    while not cpu or (time.perf_counter() < stop and len(cpu) < at_most):
        c, w = time.process_time(), time.perf_counter()
        await action()
        cpu.append((time.process_time() - c) * 1000 / per)
        wall.append((time.perf_counter() - w) * 1000 / per)
    return {
        "cpu_ms": sorted(cpu)[(len(cpu) - 1) // 2],
        "wall_ms": sorted(wall)[(len(wall) - 1) // 2],
        "samples": len(cpu),
    }


async def cold():
    await scenario(tools(1))(2)
    return {}


async def steps(count: int, tool_count: int, **plan: int):
    once = scenario(tools(tool_count))
    await once(3)
    return await timed(lambda: once(count, **plan), per=count)


async def define():
    """Build an agent with 1,000 tools and make its first request, so that lazy schemas are paid for too."""
    await scenario(tools(1))(2)

    async def action():
        await scenario(tools(1000))(1)

    return await timed(action, seconds=0.5)


async def stream(chunks: int, pace: int):
    once = scenario(tools(1), stream=True)
    await once(2, chunks=20)
    return await timed(lambda: once(1, chunks, pace=pace), per=chunks)


async def concurrent():
    once = scenario(tools(5))
    await once(3)
    return await timed(lambda: asyncio.gather(*(once(5) for _ in range(200))), per=200)


async def parallel():
    once = scenario(tools(1, sleep=0.1))
    await once(2)
    return await timed(lambda: once(2, width=32), seconds=0.5)


WORKLOADS = {
    "cold": cold,
    "short": lambda: steps(10, 5),
    "long": lambda: steps(200, 5, size=2048),
    "wide": lambda: steps(10, 200),
    "define": define,
    "burst": lambda: stream(2000, pace=0),
    "paced": lambda: stream(300, pace=2),
    "concurrent": concurrent,
    "parallel": parallel,
}


async def main():
    global requests
    for line in sys.stdin:
        requests = 0
        result = await WORKLOADS[line.strip()]() | {"expected_requests": requests}
        print("\nRESULT", result, flush=True)  # a peer may have left an unfinished line on stdout
    if hasattr(driver, "close"):
        await driver.close()


if __name__ == "__main__":
    asyncio.run(main())
