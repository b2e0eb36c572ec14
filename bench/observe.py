"""The CPU time of the page, of replay, of telemetry and of the pytest plugin: python bench/observe.py"""

import asyncio
import subprocess
import sys
import tempfile
from pathlib import Path
from time import process_time

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider

from ferrule import Agent, Limits
from ferrule.core.messages import Assistant, Call, Text, Usage
from ferrule.core.protocols import Model
from ferrule.otel import Telemetry
from ferrule.testing import Replay

SIZES = (10, 100, 1000)
USAGE = Usage(1000, 20, model="stub", cost=0.0)
IMPORT = "import pytest, time; t = time.process_time(); import ferrule.testing.plugin; print(time.process_time() - t)"


class Stub(Model):
    """Calls a tool at each step but the last. Its window is large enough to keep every message."""

    name, context_window = "stub", 10_000_000

    def __init__(self, steps):
        self.steps = steps

    async def generate(self, request, sink):
        step = len(request.messages) // 2 + 1
        part = Call(f"call_{step:024}", "fetch", f'{{"page": {step}}}') if step < self.steps else Text("Done.")
        return Assistant((part,), usage=USAGE)


async def fetch(page: int) -> str:
    """Fetch a page."""
    return f"Page {page}. " + "Some words. " * 40


def run(steps, middleware=()):
    agent = Agent("bench", config=Stub(steps), tools=[fetch], middleware=middleware, limits=Limits(steps=None))
    return asyncio.run(agent.ask("Read every page."))


def milliseconds(work):
    """The best of five."""
    times = []
    for _ in range(5):
        began = process_time()
        work()
        times.append(process_time() - began)
    return f"{min(times) * 1000:,.1f} ms"


def measure(steps, path):
    def replayed(record):
        with Replay(path, record=record):
            run(steps)

    sdk = Telemetry(tracer_provider=TracerProvider(), meter_provider=MeterProvider([InMemoryMetricReader()]))
    idle, reply = Telemetry(), run(steps)
    return {
        "The run alone": milliseconds(lambda: run(steps)),
        "With telemetry, no SDK set up": milliseconds(lambda: run(steps, [idle])),
        "With telemetry and the SDK, not exported": milliseconds(lambda: run(steps, [sdk])),
        "Recorded": milliseconds(lambda: replayed(True)),
        "Replayed": milliseconds(lambda: replayed(False)),
        "The recording's size": f"{path.stat().st_size / 1000:,.0f} KB",
        "Making the page": milliseconds(reply.to_html),
        "The page's size": f"{len(reply.to_html().encode()) / 1000:,.0f} KB",
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        columns = [measure(steps, Path(folder, "recording.json")) for steps in SIZES]
    print("| |", " | ".join(f"{steps:,} steps" for steps in SIZES), "|\n|---" + "|---" * len(SIZES) + "|")
    for name in columns[0]:
        print(f"| {name} |", " | ".join(column[name] for column in columns), "|")
    seconds = min(float(subprocess.check_output([sys.executable, "-c", IMPORT])) for _ in range(5))
    print(f"\nImporting the pytest plugin takes {seconds * 1000:.1f} ms.")
