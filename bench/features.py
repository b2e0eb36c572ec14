"""CPU for each feature of the loop, at a usual size and at ten or more times that.

The model answers in this process and at once, so each figure is Ferrule's alone, with no HTTP in it.
"""

import asyncio
import json
import statistics
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from ferrule import Agent, Limits, Middleware, Tool, events
from ferrule.messages import Assistant, Call, Model, Text
from ferrule.stores import SQLiteStore

ONE = '{"key": "a", "n": 1}'


class Instant(Model):
    """Calls `name`, `width` at a time, for `steps` steps of each run; then answers."""

    def __init__(self, steps=0, name="lookup", arguments=ONE, width=1, answer="Done.", chunks=0, window=10**9):
        self.steps, self.tool, self.arguments, self.width = steps, name, arguments, width
        self.answer, self.chunks, self.context_window, self.made = answer, chunks, window, 0

    async def generate(self, request, sink):
        if request.tools and self.made < self.steps:
            self.made += 1
            return Assistant(tuple(Call(f"c{self.made}_{n}", self.tool, self.arguments) for n in range(self.width)))
        self.made = 0 if request.tools else self.made
        for _ in range(self.chunks):
            sink.emit(events.TextDelta(" word"))
            await sink.drain()
        return Assistant((Text(self.answer),))


async def lookup(key: str, n: int) -> str:
    return key


def lookup_sync(key: str, n: int) -> str:
    return key


@dataclass
class Row:
    key: str
    n: int


class Record(BaseModel):
    key: str
    n: int


def agent(model, *tools, **settings):
    return Agent("bench", config=model, tools=tools or [lookup], limits=Limits(steps=None), **settings)


def asking(model, *tools, **settings):
    made = agent(model, *tools, **settings)
    return lambda: made.ask("Look up the weather record.")


def asking_sync(steps):
    made = agent(Instant(steps))
    return lambda: made.ask_sync("Go.")


def streaming(chunks):
    made = agent(Instant(chunks=chunks))

    async def run():
        async with made.stream("Go.") as stream:
            async for _ in stream:
                pass

    return run


def streaming_sync(chunks):
    made = agent(Instant(chunks=chunks))

    def run():
        with made.stream_sync("Go.") as stream:
            for _ in stream:
                pass

    return run


def rows(count, n=1):
    return [{"key": f"k{index}", "n": n} for index in range(count)]


def taking(row, count, n=1):
    async def save(rows: list[row]):
        return len(rows)

    return asking(Instant(1, "save", json.dumps({"rows": rows(count, n)})), save)


def returning(value, steps=1, window=10**9):
    async def lookup(key: str, n: int):
        return value

    return asking(Instant(steps, window=window), lookup)


def approving(steps):
    made = agent(Instant(steps), Tool(lookup, approval=True))

    async def run():
        reply = await made.ask("Go.")
        while reply.pending:
            reply = await reply.resume(approve=reply.pending)

    return run


def talking(turns):
    made = agent(Instant())

    async def run():
        chat = made.conversation()
        for _ in range(turns):
            await chat.ask("Go on.")

    return run


def catalogue(count):
    topics = ["weather", "invoice", "ticket", "calendar", "branch", "photo", "contact"]
    definitions = (
        {"name": f"get_{topics[n % 7]}_{n}", "description": f"Look up a {topics[n % 7]} record of region {n}. " * 4}
        for n in range(count)
    )
    return [Tool.define(definition, dict) for definition in definitions]


def delegating(count):
    child = Agent("child", config=Instant())
    return asking(Instant(count, "child", '{"task": "Go."}'), child)


def stored(steps):
    return asking(Instant(steps), store=SQLiteStore(Path(FOLDER.name, f"{steps}.db")))


FOLDER = tempfile.TemporaryDirectory()
FEATURES = [  # name, unit, sizes, from a size to the action
    ("`ask`, async tool", "step", (10, 1000), lambda n: asking(Instant(n))),
    ("`ask`, sync tool", "step", (10, 1000), lambda n: asking(Instant(n, "lookup_sync"), lookup_sync)),
    ("`ask_sync`", "step", (10, 1000), asking_sync),
    ("`stream`", "chunk", (200, 20_000), streaming),
    ("`stream_sync`", "chunk", (200, 20_000), streaming_sync),
    ("Parallel calls", "call", (10, 1000), lambda n: asking(Instant(1, width=n))),
    ("Dataclass arguments", "row", (100, 10_000), lambda n: taking(Row, n)),
    ("pydantic arguments", "row", (100, 10_000), lambda n: taking(Record, n)),
    ("Repaired arguments", "row", (100, 10_000), lambda n: taking(Row, n, "1")),
    ("Refused calls", "step", (10, 1000), lambda n: asking(Instant(n, arguments='{"key": 1}'))),
    ("Structured results", "row", (100, 100_000), lambda n: returning(rows(n))),
    ("Large results", "KB", (100, 10_000), lambda n: returning("x" * 1000 * n)),
    (
        "Typed output",
        "row",
        (100, 10_000),
        lambda n: asking(Instant(answer=json.dumps({"value": rows(n)})), output=list[Row]),
    ),
    (
        "Policy and middleware",
        "step",
        (10, 1000),
        lambda n: asking(Instant(n), policy=lambda call: "allow", middleware=[Middleware()]),
    ),
    ("Approvals", "pause", (10, 1000), approving),
    ("A conversation", "turn", (10, 1000), talking),
    ("Child agents", "child", (10, 1000), delegating),
    ("Tool search, warm, over n tools", None, (1000, 10_000), lambda n: asking(Instant(), *catalogue(n))),
    ("Compaction, 20 KB results", "step", (100, 1000), lambda n: returning("x" * 20_000, n, 32_000)),
    ("SQLite store", "step", (10, 1000), stored),
]


async def cpu_seconds(action):
    """The median of as many tries as fit in half a second, after one to warm up."""
    samples, stop = [], time.perf_counter() + 0.5
    while len(samples) < 4 or time.perf_counter() < stop:
        start = time.process_time()
        if asyncio.iscoroutine(result := action()):
            await result
        samples.append(time.process_time() - start)
    return statistics.median(samples[1:])


async def main():
    print("| Feature | µs a | Small | Large |\n|---|---|---|---|")
    for name, unit, sizes, make in FEATURES:
        figures = [await cpu_seconds(make(size)) * 1e6 / (size if unit else 1) for size in sizes]
        cells = (
            f"{figure:,.{0 if figure >= 10 else 1}f} (n={size:,})" for figure, size in zip(figures, sizes, strict=True)
        )
        print(f"| {name} | {unit or 'run'} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    with FOLDER:
        asyncio.run(main())
