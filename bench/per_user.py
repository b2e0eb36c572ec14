"""What instructions and tools that depend on the user add to a step, over loopback HTTP.

Each run is for another user, who may have all the tools or only half. The plain agent has the same tools for all.
"""

import asyncio
import statistics
import subprocess
import sys
import time

import wire_formats
from features import catalogue

from ferrule import Agent, Tool, Toolset, config

STEPS, ROUNDS, RUNS = 10, 20, 3


def is_staff(run):
    return run.deps % 2 == 0


def agents(port, count):
    model = config.OpenAIConfig("gpt-4o-mini", api="chat", base_url=f"http://127.0.0.1:{port}/chat/{STEPS}/0")
    add, others = Tool(wire_formats.add, name="add_0"), catalogue(count - 1)
    gated = [
        Tool.define({"name": each.name, "description": each.description}, dict, enabled=is_staff) for each in others
    ]
    half = len(others) // 2
    tools = {
        "plain": [add, *others],
        "on each tool": [add, *others[:half], *gated[half:]],
        "on a toolset": [add, *others[:half], Toolset(others[half:], enabled=is_staff)],
    }
    instructions = {"plain": "Add for user 0."}
    for_user = lambda run: f"Add for user {run.deps}."  # noqa: E731
    return {name: Agent("bench", instructions.get(name, for_user), config=model, tools=tools[name]) for name in tools}


async def microseconds(agent, first_user):
    began = time.process_time()
    for user in range(first_user, first_user + 2 * RUNS):
        assert (await agent.ask("Add the numbers.", deps=user)).text.startswith("word")
    return (time.process_time() - began) / (2 * RUNS * STEPS) * 1e6


async def measure(port):
    print("| µs of CPU a step | Plain | `enabled` on each tool | `enabled` on a toolset |\n|---|---|---|---|")
    for count in (10, 10_000):
        each = list(agents(port, count).values())
        rounds = [[await microseconds(agent, round * 100) for agent in each] for round in range(ROUNDS + 1)][1:]
        cells = []
        for column in zip(*rounds, strict=True):
            ratios = [figure / row[0] for figure, row in zip(column, rounds, strict=True)]
            cells.append(f"{statistics.median(column):,.0f} ({statistics.median(ratios):.2f}x)")
        print(f"| {count:,} tools | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, wire_formats.__file__, "serve"], **pipes) as server:
        asyncio.run(measure(int(server.stdout.readline())))
