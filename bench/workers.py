"""How many runs and steps Temporal workers carry out, and who spends the CPU.

    python bench/workers.py --store DSN --address HOST:PORT [--workers 3] [--runs 300]

The model is scripted and answers at once, and each step calls one `write` tool with a 2 KB result, so all that
is measured is overhead. The threads are deleted afterwards. The servers' CPU is shown only if they run on this
machine, under Linux, and it includes whatever else they are doing.
"""

import argparse
import asyncio
import os
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path
from time import perf_counter

from ferrule import Agent, Limits
from ferrule.core.protocols import Model
from ferrule.messages import Assistant, Call, Text
from ferrule.stores import PostgresStore
from ferrule.temporal import Client, connect

AT_ONCE = 50


class Script(Model):
    """Takes as many steps as the prompt says."""

    async def generate(self, request, sink):
        step = len(request.messages) // 2
        more = step < int(request.messages[0].text)
        return Assistant((Call(f"call_{step}", "fetch", f'{{"page": {step}}}') if more else Text("done"),))


async def fetch(page: int) -> str:
    return os.urandom(1000).hex()


agent = Agent("bench", config=Script(), tools=[fetch], limits=Limits(steps=None))


def cpu_seconds(workers):
    """So far, by the workers, this client, and every process named postgres or temporal."""
    totals = Counter()
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            head, _, rest = stat.read_text().rpartition(")")
            pid, _, name = head.partition(" (")
            role = "workers" if int(pid) in workers else "client" if int(pid) == os.getpid() else name
            ticks = rest.split()[11 : 15 if role == "postgres" else 13]  # its children that have ended count too
            totals[role] += sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
    return totals


async def carry_out(client, runs, steps):
    room = asyncio.Semaphore(AT_ONCE)

    async def one():
        async with room:
            reply = await client.wait(await client.start(str(steps)))
            assert len(reply.messages) == 2 * steps + 2
            return reply.thread

    return await asyncio.gather(*(one() for _ in range(runs)))


async def measure(options, queue, workers):
    store = agent.store = PostgresStore(options.store)
    client = Client(agent, await connect(options.address), queue=queue)
    threads = await carry_out(client, AT_ONCE, 1)
    print("| Steps a run | Runs/s | Steps/s | CPU ms a run: workers | client | PostgreSQL | Temporal |")
    print("|---|---|---|---|---|---|---|")
    for steps in (1, 10, 50):
        began, before = perf_counter(), cpu_seconds(workers)
        threads += await carry_out(client, options.runs, steps)
        rate, spent = options.runs / (perf_counter() - began), cpu_seconds(workers) - before
        shares = (f"{spent[role] * 1000 / options.runs:.0f}" for role in ("workers", "client", "postgres", "temporal"))
        print(f"| {steps} | {rate:.1f} | {rate * steps:.0f} | {' | '.join(shares)} |", flush=True)
    for thread in threads:
        await store.delete(thread)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--store", required=True)
    parser.add_argument("--address", required=True)
    parser.add_argument("--workers", type=int, default=3)
    parser.add_argument("--runs", type=int, default=300)
    options, queue = parser.parse_args(), f"bench-{os.urandom(4).hex()}"
    command = [Path(sys.executable).with_name("ferrule"), "worker", __file__, "--queue", queue]
    command += ["--store", options.store, "--address", options.address]
    with ExitStack() as stack:
        workers = set()
        for _ in range(options.workers):
            worker = stack.enter_context(subprocess.Popen(command))
            stack.callback(worker.terminate)
            workers.add(worker.pid)
        asyncio.run(measure(options, queue, workers))


if __name__ == "__main__":
    main()
