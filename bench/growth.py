"""What must not grow: a stored `ask` with its thread's age, and a request with the number of unchanged tools.

    python bench/growth.py [--postgres DSN] [--turns 50 5000]

A turn is a prompt, a tool call with a 2 KB result, and an answer. The model's window is 8,192 tokens, so older turns
are summarised and the live context stays the same size. Each measurement has a fresh process, and times are its CPU
time. On PostgreSQL it works in a schema of its own, which it drops. It exits with 1 if a figure more than doubles.
"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import tempfile
import tracemalloc
from contextlib import ExitStack, contextmanager
from statistics import mean, median
from time import process_time

from ferrule import Agent, Tool, tool
from ferrule.messages import Assistant, Call, Model, Text, User
from ferrule.stores import open_store
from ferrule.testing import ScriptedModel

PROCESSES = 3
ASKS = 24  # enough to take in several summaries and checkpoints
TOOLS = 10_000
COLUMNS = ("First ask, ms", "Later asks, ms", "Peak allocation, KB", "Peak RSS, MB")


@tool(effect="write")
def record(page: str) -> str:
    """Record a page."""
    return os.urandom(1000).hex()


class Clerk(Model):
    context_window = 8192

    async def generate(self, request, sink):
        if request.tools and isinstance(request.messages[-1], User):
            name = os.urandom(8).hex()
            return Assistant((Call(f"call_{name}", "record", json.dumps({"page": name})),))
        return Assistant((Text("An answer. " * 20),))


def clerk(store):
    return Agent("clerk", config=Clerk(), tools=[record], store=store)


async def grow(stores, turns):
    """Most turns are made in memory and copied in, which is quicker. The last is stored as any is."""
    chat = clerk(None).conversation()
    for _ in range(turns - 1):
        reply = await chat.ask("Record a page.")
    for store in stores:
        claim = await store.claim(str(turns))
        await claim.append(0, reply.entries, durable=True)
        await claim.release()
        await clerk(store).ask("Record a page.", thread=str(turns))


def peak_rss():
    """In MB. `getrusage` would start from the parent's peak."""
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1000


async def measure(location, thread):
    agent = clerk(open_store(location))
    await agent.ask("Record a page.")  # on another thread, so that no import is counted
    times = []
    for _ in range(ASKS):
        began = process_time()
        await agent.ask("Record a page.", thread=thread)
        times.append(1000 * (process_time() - began))
    rss = peak_rss()
    tracemalloc.start()
    for _ in range(ASKS // 2):
        await agent.ask("Record a page.", thread=thread)
    return [times[0], mean(times[1:]), tracemalloc.get_traced_memory()[1] / 1000, rss]


def in_fresh_processes(location, turns):
    command = [sys.executable, __file__, "--measure", location, str(turns)]
    runs = [json.loads(subprocess.check_output(command)) for _ in range(PROCESSES)]
    return [median(figures) for figures in zip(*runs, strict=True)]


@contextmanager
def scratch_schema(dsn):
    import psycopg

    schema = f"bench_{os.urandom(6).hex()}"
    with psycopg.connect(dsn, autocommit=True) as db:
        db.execute(f"CREATE SCHEMA {schema}")
        try:
            yield psycopg.conninfo.make_conninfo(dsn, options=f"-csearch_path={schema}")
        finally:
            db.execute(f"DROP SCHEMA {schema} CASCADE")


def show(*cells):
    print("|", " | ".join(f"{cell:,.2f}" if isinstance(cell, float) else cell for cell in cells), "|", flush=True)


def report_threads(locations, sizes):
    """Returns the highest ratio."""
    for turns in sizes:
        asyncio.run(grow([open_store(location) for location in locations.values()], turns))
    show("Store", "Turns", *COLUMNS)
    show(*["---"] * (len(COLUMNS) + 2))
    ratios = []
    for name, location in locations.items():
        young, old = (in_fresh_processes(location, turns) for turns in sizes)
        ratios += [after / before for before, after in zip(young, old, strict=True)]
        show(name, f"{sizes[0]:,}", *young)
        show(name, f"{sizes[1]:,}", *old)
        show(name, "ratio", *ratios[-len(COLUMNS) :])
    return max(ratios)


def milliseconds(action, times=5):
    def once():
        began = process_time()
        action()
        return 1000 * (process_time() - began)

    return median(once() for _ in range(times))


def report_tools():
    definitions = ({"name": f"knob_{n}", "description": f"Turn knob {n} in studio {n % 97}."} for n in range(TOOLS))
    tools = [Tool.define(definition, print) for definition in definitions]

    def fresh():
        return Agent("desk", config=ScriptedModel(then="Done."), tools=tools)

    def ask(agent):
        return agent.ask_sync("Turn a knob.")

    agent = fresh()
    print()
    show(f"With {TOOLS:,} tools", "CPU ms")
    show("---", "---")
    show("The first request, which builds the index", milliseconds(lambda: ask(agent), 1))
    show("A later request", milliseconds(lambda: ask(agent)))
    show("`replace`", milliseconds(lambda: agent.replace(instructions="For Ann.")))
    show("`replace` and a request", milliseconds(lambda: ask(agent.replace(instructions="For Ann."))))
    show("A fresh `Agent`", milliseconds(fresh))
    show("A fresh `Agent` and a request", milliseconds(lambda: ask(fresh())))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--postgres", metavar="DSN", help="measure on this server too")
    parser.add_argument("--turns", type=int, nargs=2, default=[50, 5000])
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        return print(json.dumps(asyncio.run(measure(*options.measure))))
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        locations = {"SQLite": f"{folder}/threads.db"}
        if options.postgres:
            locations["PostgreSQL"] = stack.enter_context(scratch_schema(options.postgres))
        worst = report_threads(locations, options.turns)
    report_tools()
    sys.exit(worst > 2)


if __name__ == "__main__":
    main()
