"""Other processes on the same store: `start(role, …)` runs one of the functions below in a new interpreter."""

import asyncio
import itertools
import multiprocessing
import os
import random
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from ferrule import Agent
from ferrule.core.entries import Finished
from ferrule.errors import ResumeError, StoreError, ThreadBusy
from ferrule.stores import open_store
from ferrule.testing import ScriptedModel, call
from tests.stores import scenario
from tests.support import ROOT


@contextmanager
def start(role, *arguments):
    command = [sys.executable, "-m", __name__, role.__name__, *map(str, arguments)]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def race(processes):
    """Let them all go at once, and return the line that each answers with."""
    for process in processes:
        assert process.stdout.readline() == "ready\n"
    for process in processes:
        print(file=process.stdin, flush=True)
    return [process.stdout.readline().strip() for process in processes]


def say(word):
    print(word, flush=True)


async def hold(location, thread, lease):
    """Claim the thread, and on a line of input, try to append to it."""
    store = open_store(location)
    store.lease = float(lease)
    claim = await store.claim(thread)
    say("ready")
    input()
    try:
        await claim.append(0, [Finished("done")], durable=True)
        say("appended")
    except ThreadBusy:
        say("refused")


def kill_repeatedly(location, ledger, kills):
    """Fork a writer and kill it at a random moment, again and again. Its progress sets the pace, not the clock."""
    Path(ledger).touch()
    for _ in range(int(kills)):
        goal = os.path.getsize(ledger) + random.randrange(-50, 600)
        writer = multiprocessing.get_context("fork").Process(target=lambda: asyncio.run(_work(location, ledger)))
        writer.start()
        while os.path.getsize(ledger) < goal and writer.is_alive():
            time.sleep(0.002)
        time.sleep(random.uniform(0, 0.01))
        writer.kill()
        writer.join()
        say(writer.exitcode)


async def _work(location, ledger):
    """Finish the latest thread, then one new thread after another."""
    store = open_store(location)
    agent = scenario.build(store, ledger, delay=0.003)
    latest = max(len(await store.threads()) - 1, 0)
    for number in range(latest, latest + 20):
        await scenario.finish(agent, f"t{number}")


def cashier(store, ledger, *replies):
    agent = Agent("cashier", config=ScriptedModel(*replies, then="Refunded."), store=store)

    @agent.tool(approval=True)
    def refund(amount: int):
        scenario.log(ledger, "did", "", amount)

    return agent


async def approve(location, ledger, thread, id):
    """On a line of input, approve the call, and keep trying for as long as the thread is busy."""
    agent = cashier(open_store(location), ledger)
    say("ready")
    input()
    while True:
        try:
            return say((await agent.resume(thread, approve=[id])).text)
        except ThreadBusy:
            await asyncio.sleep(0.001)
        except ResumeError:
            return say("too late")


async def create(location, thread):
    agent = Agent("a", config=ScriptedModel("Hello."), store=open_store(location))
    say("ready")
    input()
    say((await agent.ask("Hi.", thread=thread)).text)


async def fill_disk(location, ledger):
    """Make effects with large results until no file may grow any more."""
    import resource

    counter = itertools.count()
    model = ScriptedModel(then=lambda _: call("pay", number=next(counter)))
    agent = Agent("a", config=model, store=open_store(location))

    @agent.tool
    def pay(number: int):
        scenario.log(ledger, "did", "", number)
        return "x" * 9000

    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))
    try:
        await agent.ask("Go.", thread="t")
    except StoreError as error:
        say(error)


if __name__ == "__main__":
    if coroutine := globals()[sys.argv[1]](*sys.argv[2:]):
        asyncio.run(coroutine)
