"""A program that pauses or is killed goes on by replay, and repeats no effect."""

import asyncio
import itertools
import time
from collections import Counter
from contextlib import suppress

import pytest

from ferrule import Agent, Tool, Toolset, errors, tool
from ferrule.code import Code, prelude
from ferrule.messages import ToolResult
from ferrule.stores import open_store
from ferrule.testing import ScriptedModel, call
from tests.code.shop import programmer
from tests.stores.conftest import location, store  # noqa: F401
from tests.stores.test_crashes import Crashing
from tests.support import results, run_python


def waiting(reply):
    return [each.arguments["id"] for each in reply.pending]


async def test_approvals_come_together_however_deep_each_branch_is(shop):
    program = """
order = []
async def settle(id):
    for step in range(id - 100):
        await echo([id, step], delay=(104 - id) / 200)
    order.append(await refund(id))
await asyncio.gather(*map(settle, [100, 103, 1, 101]))
await send(order)"""
    paused = await shop.agent(program).ask("Go.")
    assert (waiting(paused), shop.paid) == ([100, 101, 103], [1])
    paused = await paused.resume(approve=paused.pending[2:])
    assert (waiting(paused), shop.paid) == ([100, 101], [1, 103])
    await paused.resume(approve=paused.pending)
    assert (shop.paid, shop.sent) == ([1, 103, 100, 101], [["R1", "R100", "R101", "R103"]])


@pytest.mark.parametrize("start", ["", "asyncio.sleep(0)"])
async def test_a_program_that_pauses_at_every_call(shop, start):
    program = (
        f"{start}\nfor id in 100, 13, 'x', 101:\n    try: print(await refund(id))\n    except Exception: print('no')"
    )
    reply = await shop.agent(program).ask("Go.")
    for id in 100, 101:
        assert waiting(reply) == [id]
        reply = await reply.resume(approve=reply.pending)
    assert shop.paid == [100, 101] and results(reply)[0].text.startswith("R100\nno\nno\nR101")


@pytest.mark.parametrize(
    "start",
    [
        "from asyncio import gather as both",
        "import json, asyncio as aio; both = aio.gather",
        "module = asyncio; both = module.gather",
    ],
)
async def test_approvals_come_together_whatever_gather_is_called(shop, start):
    assert waiting(await shop.agent(f"{start}\nawait both(refund(100), refund(101))").ask("Go.")) == [100, 101]


async def test_the_order_in_which_calls_finish_cannot_change_a_replay(shop):
    program = """
seen = []
async def look(id, delay):
    seen.append(await echo(id, delay))
await asyncio.gather(look(1, 0.03), look(2, 0))
await send(seen)
await refund(100)"""
    paused = await shop.agent(program).ask("Go.")
    reply = await paused.resume(approve=paused.pending)
    assert (results(reply)[0].text, len(shop.sent)) == ("R100", 1)


async def test_the_clock_and_the_seed_are_pinned_and_differ_between_programs(shop):
    program = "import random, time\nnow = [time.time(), random.random()]\nawait send(now)\nawait refund(100)\nnow"
    before = time.time()
    for _ in range(2):
        paused = await shop.agent(program).ask("Go.")
        assert results(await paused.resume(approve=paused.pending))[0].text == str(shop.sent[-1])
    [now, drawn], [_, other] = shop.sent
    assert before - 0.001 <= now <= time.time() and drawn != other


async def test_a_denial_raises_and_an_edit_is_what_runs(shop):
    program = "[str(each) for each in await asyncio.gather(refund(100), refund(101), return_exceptions=True)]"
    paused = await shop.agent(program).ask("Go.")
    first, second = paused.pending
    reply = await paused.resume(deny={first.id: "Too old."}, approve={second.id: {"id": 102}})
    assert shop.paid == [102] and "Too old." in results(reply)[0].text and "R102" in results(reply)[0].text


async def test_nobody_is_asked_about_a_program_that_has_failed(shop):
    reply = await shop.agent("await asyncio.gather(refund(100), refund(13))").ask("Go.")
    assert (reply.status, results(reply)[0].status, shop.paid) == ("done", "error", [])


async def test_a_result_from_outside():
    ask = Tool.define({"name": "ask_user"})
    paused = await programmer(Code(ask), "(await ask_user())['age'] + 1").ask("Go.")
    assert results(await paused.resume(results={paused.pending[0].id: {"age": 41}}))[0].text == "42"


@pytest.mark.parametrize(
    "program",
    [
        "await send(VERSION)\nawait refund(100)",
        "await asyncio.gather(send(VERSION), refund(100))",
        "if VERSION == 1:\n    await send(1)\nawait refund(100)",
        "if VERSION == 1:\n    await refund(100)",
    ],
)
async def test_a_program_that_does_not_repeat_its_calls_stops_before_any_new_effect(shop, monkeypatch, program):
    source = prelude._SOURCE  # as when an upgrade changes what the interpreter computes
    monkeypatch.setattr(prelude, "_SOURCE", f"{source}version = 1\n")
    paused = await shop.agent("VERSION = eval('version')\n" + program).ask("Go.")
    sent = shop.sent.copy()
    monkeypatch.setattr(prelude, "_SOURCE", f"{source}version = 2\n")
    [result] = results(await paused.resume(approve=paused.pending))
    assert (shop.paid, shop.sent) == ([], sent) and "did not repeat its earlier calls" in result.text


async def test_a_paused_program_holds_no_worker(shop, monkeypatch):
    monkeypatch.setattr("ferrule.code.workers._pools", {})
    monkeypatch.setattr("ferrule.code.workers._MAX_WORKERS", 1)
    paused = [await shop.agent(f"await refund({id})").ask("Go.") for id in (100, 101)]
    for reply in paused:
        await reply.resume(approve=reply.pending)
    assert shop.paid == [100, 101]


async def test_an_approval_outlasts_a_toolset_that_is_down(shop, tmp_path):
    class Flaky(Toolset):
        fixed, error = False, None

        async def open(self):
            return () if self.error else self.tools

    flaky = Flaky(shop.tools, name="bank")
    agent = programmer(Code(flaky), "await refund(100)", store=open_store(str(tmp_path / "threads.db")))
    paused = await agent.ask("Go.", thread="t")
    flaky.error = "It is down."
    with pytest.raises(errors.CallNotReady, match="bank did not start"):
        await agent.resume("t", approve=paused.pending)
    flaky.error = None
    assert results(await agent.resume("t", approve=paused.pending))[0].text == "R100"


PROGRAM = """
import random
done = []
async def settle(name):
    if await look(name):
        await pay(name + str(random.randrange(10**9)), large=name == "b")
    done.append(name)
async def delegate():
    done.append(await clerk(task="File it."))
await asyncio.gather(*map(settle, "abc"), delegate(), return_exceptions=True)
await asyncio.gather(pay("report " + " ".join(done)), pay("fee", large=True), return_exceptions=True)
"""
WRITES = {"a", "b", "c", "d", "r", "f"}  # by their first letters


def office(store, write):  # noqa: F811
    @tool(effect="read")
    async def look(name: str):
        await asyncio.sleep(0.002 * (name == "a"))
        return True

    @tool(approval=lambda large: large)
    async def pay(what: str, large: bool = False):
        write(what)

    def reply(request):
        return "Filed." if isinstance(request.messages[-1], ToolResult) else call("pay", what="duty", large=True)

    clerk = Agent("clerk", config=ScriptedModel(then=reply), tools=[pay])
    return programmer(Code([look, pay, clerk]), PROGRAM, store=store)


async def finish(agent, thread):
    reply = await (agent.resume(thread) if await agent.store.read(thread) else agent.ask("Go.", thread=thread))
    while reply.pending:
        reply = await agent.resume(thread, approve=reply.pending)
    return reply


def audit(reply, written):
    """No write happened twice, and one is missing only if it was reported as in doubt."""
    assert results(reply)[0].status == "ok", results(reply)[0].text
    counts = Counter(what[0] for what in written)
    inner = (getattr(entry, "entry", None) for entry in reply.entries)
    in_doubt = sum(isinstance(entry, ToolResult) and entry.status == "unknown" for entry in inner)
    assert max(counts.values()) == 1 and len(WRITES - counts.keys()) <= in_doubt


class Dying(Crashing):
    """Saves one entry at a time, so that it can die at every position and not only between commits."""

    async def claim(self, thread):
        claim = await super().claim(thread)
        append = claim.append

        async def one_by_one(position, entries, *, durable):
            for offset, entry in enumerate(entries):
                await append(position + offset, [entry], durable=False)

        claim.append = one_by_one
        return claim


@pytest.mark.slow
async def test_a_crash_as_soon_as_each_entry_is_saved_repeats_no_effect(tmp_path):
    store = open_store(str(tmp_path / "threads.db"))  # noqa: F811
    for at in itertools.count(1):
        written = []
        with suppress(errors.StoreError):
            reply = await finish(office(Dying(store, at), written.append), f"t{at}")
            break
        audit(await finish(office(store, written.append), f"t{at}"), written)
    assert at > 50 and {what[0] for what in written} == WRITES
    audit(reply, written)


KILL_AT_EVERY_POSITION = """
import asyncio, itertools, os, signal
import jsonschema_rs, psycopg  # once, and not in each process
from ferrule.stores import open_store
from tests.code.test_resuming import finish, office

def write(what):
    with open(f"{folder}/{at}", "a") as ledger:
        print(what, file=ledger)

async def run_until_killed():
    store = open_store(location)
    claim_thread, store.lease = store.claim, 1

    async def claim(thread):
        claim = await claim_thread(thread)
        append = claim.append

        async def doomed(position, entries, *, durable):
            if saved := entries[: at - position]:
                await append(position, saved, durable=False)
            if len(saved) < len(entries):  # all that the saved entries allow has happened
                os.kill(os.getpid(), signal.SIGKILL)

        claim.append = doomed
        return claim

    store.claim = claim
    await finish(office(store, write), f"t{at}")

for at in itertools.count(1):
    if not os.fork():
        asyncio.run(run_until_killed())
        os._exit(0)
    if os.wait()[1] != signal.SIGKILL:
        break
print(at)
"""


@pytest.mark.slow
async def test_a_kill_at_every_position_repeats_no_effect(store, location, tmp_path):  # noqa: F811
    done = run_python(f"location, folder = {location!r}, {str(tmp_path)!r}{KILL_AT_EVERY_POSITION}", timeout=150)
    assert int(done.stdout) > 50 and not done.stderr
    for at in range(1, int(done.stdout) + 1):
        (ledger := tmp_path / str(at)).touch()
        written = ledger.read_text().splitlines()
        while True:
            with suppress(errors.ThreadBusy):  # until the dead writer's lease has run out
                reply = await finish(office(store, written.append), f"t{at}")
                break
            await asyncio.sleep(0.1)
        audit(reply, written)
