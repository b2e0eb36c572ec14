"""Seeded random failures, cancels, kills, resends, twins, middleware and children, against a ledger of effects.

The ledger knows nothing of the journal. It takes an effect to be in doubt from when its tool loses the answer, is
stopped, or dies before its result is stored, until the user has seen a later answer and spoken again.
"""

import asyncio
import random
import time
from contextlib import suppress

import pytest

from ferrule import Agent, Context, Limits, Middleware, Tool, errors
from ferrule.entries import Started
from ferrule.messages import Call, ToolResult
from ferrule.testing import ScriptedModel
from tests.support import assert_valid


class World:
    """A store in memory, and the process that writes to it, which can be killed."""

    def __init__(self, seed):
        self.dice = random.Random(seed)
        self.entries, self.process, self.appends_left = [], 0, 10**9
        self.faults, self.runs = [], 0
        self.doubts, self.reported = set(), set()  # of (tool, amount)
        self.keys = {}  # by amount, those of idempotent charges in doubt
        self.unsaved = {}  # the writes whose result is not stored yet, by thread and call
        self.approved = set()

    async def pause(self):
        for _ in range(self.dice.randrange(4)):
            await asyncio.sleep(0)

    def kill(self):
        self.process += 1
        self.doubts.update(self.unsaved.values())
        self.reported.difference_update(self.unsaved.values())
        self.unsaved = {}

    def is_journalled(self, context, amount):
        path = context.run.path
        own = (getattr(entry, "entry", entry) for entry in self.entries if getattr(entry, "path", ()) == path)
        starts = [entry for entry in own if isinstance(entry, Started) and entry.call_id == context.call_id]
        return bool(starts) and starts[-1].arguments.replace(" ", "") == f'{{"amount":{amount}}}'

    async def write(self, name, amount, context, process):
        if process != self.process:
            raise asyncio.CancelledError  # a killed process does nothing more
        self.runs += 1
        if (name, amount) in self.doubts:
            self.faults.append(f"{name}({amount}) ran again while in doubt")
        if not self.is_journalled(context, amount) or amount == 4:
            self.faults.append(f"{name}({amount}) was not journalled, or was denied")
        if name == "refund" and amount not in self.approved:
            self.faults.append(f"refund({amount}) was not approved")
        fate = self.dice.choice([None] * 4 + [ValueError, TimeoutError, ConnectionResetError, "hang"])
        if fate is not ValueError:
            self.unsaved[context.run.thread, context.call_id] = name, amount
        try:
            await (asyncio.sleep(60) if fate == "hang" else self.pause())
            if fate:
                raise fate
        except (OSError, asyncio.CancelledError):
            if fate is not ValueError and process == self.process:
                # A twin that was already on its way in this turn of the loop is no repeat.
                soon = asyncio.get_running_loop().call_soon
                soon(soon, soon, soon, self.doubts.add, (name, amount))
            raise

    async def charge(self, amount, context, process):
        if process != self.process:
            raise asyncio.CancelledError
        asked_at = context.messages[-1].at  # a call that was made before the other was lost is a second one
        earlier = [key for key, lost_at in self.keys.get(amount, {}).items() if lost_at < asked_at]
        if earlier and context.call_key not in self.keys[amount]:
            self.faults.append(f"charge({amount}) got a new key while in doubt")
        if self.dice.random() < 0.4:
            self.keys.setdefault(amount, {})[context.call_key] = time.time()
            raise TimeoutError
        self.keys.get(amount, {}).pop(context.call_key, None)


class Store:
    """As one process has it, and its claim."""

    def __init__(self, world):
        self.world, self.process = world, world.process

    async def read(self, thread):
        return list(self.world.entries)

    async def claim(self, thread):
        return self

    async def append(self, position, entries, *, durable):
        world = self.world
        await world.pause()
        world.appends_left -= 1
        if self.process == world.process and (world.appends_left > 0 or world.dice.random() < 0.5):
            world.entries[position:] = entries
            for entry in entries:
                if isinstance(result := getattr(entry, "entry", entry), ToolResult):
                    world.unsaved.pop(("~>".join(["t", *getattr(entry, "path", ())]), result.call_id), None)
        if self.process == world.process and world.appends_left <= 0:
            world.kill()
        if self.process != world.process:
            raise errors.StoreError("killed")

    async def release(self):
        pass


class Meddling(Middleware):
    inherited = True

    def __init__(self, dice):
        self.dice = dice

    async def on_call(self, call, proceed):
        if call.name in ("pay", "refund", "both") and self.dice.random() < 0.3:
            call = call.replace(arguments={"amount": self.dice.randrange(1, 5)})
        try:
            return await proceed(call)
        except OSError:
            return await proceed(call) if self.dice.random() < 0.5 else "It failed. Try again."


def build(world, meddles, depth=0):
    dice, process = world.dice, world.process

    async def reply(request):
        assert_valid(request.messages)
        await world.pause()
        if dice.random() < 0.05:
            return errors.ProviderError("down")
        batch = []
        for _ in range(dice.choice([0, 0, 1, 1, 2, 4])):
            name, amount = dice.choice(["pay", "pay", "refund", "charge", "both", "child"]), dice.randrange(1, 5)
            spelt = dice.choice([f"{amount}", f'"{amount}"'])
            arguments = f'{{"task": "Job {amount}."}}' if name == "child" else f'{{"amount": {spelt}}}'
            batch += [Call(dice.choice(["", "same", f"id{dice.random()}"]), name, arguments)] * dice.choice([1, 1, 2])
        return batch or "Done."

    async def pay(amount: int, context: Context):
        await world.write("pay", amount, context, process)

    async def refund(amount: int, context: Context):
        await world.write("refund", amount, context, process)

    async def charge(amount: int, context: Context):
        await world.charge(amount, context, process)

    quick = {"timeout": 0.01, "grace": 0.002}
    pay_tool, refund_tool = Tool(pay, **quick), Tool(refund, approval=True, **quick)

    async def both(amount: int, context: Context):
        await asyncio.gather(*(context.call(tool, {"amount": amount}) for tool in (pay_tool, refund_tool)))

    tools = [pay_tool, refund_tool, Tool(charge, effect="idempotent", exclusive=True), Tool(both, effect="composite")]
    tools += [build(world, False, depth + 1)] if depth < 2 else []
    return Agent(
        "child",
        config=ScriptedModel(then=reply),
        tools=tools,
        store=None if depth else Store(world),
        policy=None if depth else lambda call: "deny" if call.arguments.get("amount") == 4 else "allow",
        middleware=[Meddling(dice)] if meddles else [],
        limits=Limits(steps=10, parallel=3),
    )


async def next_move(world, agent, reply):
    dice = world.dice
    if not world.entries or dice.random() < 0.35:
        world.doubts -= world.reported
        world.reported = set()
        return await agent.ask("Go.", thread="t")
    pending = reply.pending if reply else []
    approve = [each for each in pending if dice.random() < 0.7]
    world.approved.update(each.arguments["amount"] for each in approve)
    return await agent.resume("t", approve=approve, deny=[each for each in pending if each not in approve][:1])


async def play(seed, monkeypatch):
    monkeypatch.setattr("ferrule.loop.inner_calls._CATCH_UP_SECONDS", 0.01)
    world, reply = World(seed), None
    dice = world.dice
    for _ in range(12):
        world.appends_left = dice.choice([10**9, dice.randrange(1, 15)])
        task = asyncio.create_task(next_move(world, build(world, seed % 2), reply))
        for _ in range(dice.choice([0, 0, 0, 1, 2])):
            for _ in range(dice.randrange(80)):
                await asyncio.sleep(0)
            task.cancel()
        reply = None
        with suppress(asyncio.CancelledError, errors.StoreError, errors.ProviderError, errors.ResumeError):
            reply = await task
        await asyncio.sleep(0.001)
        world.kill()  # whatever a twice-cancelled run left unsaved
        if getattr(world.entries and world.entries[-1], "status", "") == "done":
            world.reported = set(world.doubts)
    assert world.faults == []
    world.appends_left = 10**9
    last = await build(world, False).replace(config=ScriptedModel("The end.")).ask("Finish.", thread="t")
    assert_valid(last.messages)
    return world.runs


@pytest.mark.parametrize("first", [0, 20, 40, *(pytest.param(n, marks=pytest.mark.slow) for n in range(60, 600, 20))])
async def test_no_write_in_doubt_runs_again(first, monkeypatch):
    assert sum([await play(seed, monkeypatch) for seed in range(first, first + 20)]) > 50
