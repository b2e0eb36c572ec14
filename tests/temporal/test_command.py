"""`ferrule worker` as separate processes. Set FERRULE_TEST_RUNS=200 for the long form of the test with kills."""

import asyncio
import os
import random
import signal
import subprocess
from contextlib import ExitStack, contextmanager, suppress

import pytest

from ferrule import Agent
from ferrule.errors import ThreadBusy
from tests.cli.support import COMMAND, environment, ferrule
from tests.stores import scenario
from tests.support import ROOT

pytest.importorskip("temporalio")
pytestmark = pytest.mark.slow

from ferrule.temporal import Client  # noqa: E402

GREETER = """
from ferrule import Agent, Context
from ferrule.testing import ScriptedModel, call

agent = Agent({name!r}, config=ScriptedModel(call("whoami"), lambda request: request.messages[-1].text))

@agent.tool
def whoami(context: Context[str]):
    return context.deps

{deps}
"""
# Each worker passes for a machine of its own, so that the threads of a killed one wait out their leases.
CLERK = """
import logging, os
from ferrule.stores import PostgresStore, leases
from tests.stores import scenario

logging.disable()  # nobody reads the pipe
leases._machine = lambda: f"machine-{{os.getpid()}}"
agent = scenario.build(PostgresStore({dsn!r}, lease=3), {ledger!r}, {name!r}, delay=0.3)
"""


@contextmanager
def worker(file, address, *options):
    command = [COMMAND, "worker", str(file), "--address", address, *options]
    env = environment(PYTHONPATH=str(ROOT))
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("deps", "stop"),
    [
        ("deps = 'you on t'", signal.SIGTERM),
        ("def deps(): return 'you on t'", signal.SIGINT),
        ("async def deps(thread): return f'you on {thread}'", signal.SIGTERM),
    ],
)
async def test_a_files_agent_is_served_until_a_signal(tmp_path, address, dsn, store, temporal, name, deps, stop):
    (file := tmp_path / "greeter.py").write_text(GREETER.format(name=name, deps=deps))
    client = Client(Agent(name, store=store), temporal)
    with worker(file, address, "--store", dsn) as process:
        assert process.stderr.readline() == f"Serving {name} on the queue ferrule-{name}.\n"
        assert (await client.wait(await client.start("Who?", thread="t"))).text == "you on t"
        process.send_signal(stop)
        assert (process.stderr.read(), process.wait()) == ("Handing the runs over. Press Ctrl-C to stop at once.\n", 0)


def test_a_worker_with_no_store_says_so(tmp_path, address):
    (file := tmp_path / "greeter.py").write_text(GREETER.format(name="greeter", deps=""))
    done = ferrule("worker", file, "--address", address)
    assert done.returncode == 2 and "needs a store" in done.stderr


@pytest.mark.timeout(900)
async def test_runs_finish_and_repeat_nothing_while_workers_are_killed(tmp_path, address, dsn, store, temporal, name):
    runs, ledger, kills = int(os.environ.get("FERRULE_TEST_RUNS", 24)), tmp_path / "ledger", 0
    (file := tmp_path / "clerk.py").write_text(CLERK.format(dsn=dsn, ledger=str(ledger), name=name))
    client, room = Client(Agent(name, store=store), temporal), asyncio.Semaphore(12)

    async def settle(thread):
        async with room:
            await client.start("Settle up.", thread=thread)
            while (reply := await client.wait(thread)).status == "paused":
                with suppress(ThreadBusy):  # a worker that died just after the pause still has its lease
                    await client.approve(thread, reply.pending)
            return reply.text

    threads, unknown, next_kill = [], 0, 10
    with ExitStack() as stack:

        async def started():
            process = stack.enter_context(worker(file, address, "--runs", "6"))
            assert "Serving" in await asyncio.to_thread(process.stderr.readline)
            return process

        workers = list(await asyncio.gather(started(), started(), started()))
        while not unknown and len(threads) < 8 * runs:  # by chance, every kill may fall between calls
            more = [f"t{len(threads) + number}" for number in range(runs)]
            answers = asyncio.gather(*map(settle, more))
            # Progress sets the pace, so that on a slow machine the workers still get somewhere between kills.
            while not (await asyncio.wait([answers], timeout=0.1))[0]:
                if (effects := scenario.logged(ledger, "did").total()) >= next_kill:
                    workers.pop(0).kill()
                    workers.append(await started())
                    kills, next_kill = kills + 1, effects + random.randrange(10, 40)
            assert answers.result() == ["All settled."] * runs
            threads += more
            unknown = await scenario.audit(store, ledger, threads)
    print(f"{len(threads)} runs, {kills} kills, {scenario.logged(ledger, 'did').total()} effects, {unknown} unknown")
    assert unknown, "no kill fell within a call"
