"""Seeded random replies, failures, decisions and cancellations. Every call must end with exactly one result."""

import asyncio
import random
from collections import Counter
from contextlib import suppress

import msgspec
import pytest

from ferrule import Agent, Context, FerruleError, Limits, Tool, errors
from ferrule.core.entries import Entry
from ferrule.core.fold import replay
from ferrule.messages import Assistant, Call, Text, ToolResult
from ferrule.testing import ScriptedModel
from tests.support import assert_valid

NAMES = ["write", "read", "alone", "guarded", "threaded", "missing", "child"]
ARGUMENTS = ['{"n": 1}', '{"n": 2}', '{"n": "3",}', '{"n": ', "", '{"task": "Go."}', '{"task": "Go."}']


async def pause(dice):
    for _ in range(dice.randrange(4)):
        await asyncio.sleep(0)


def make_agent(dice, ran, depth=0):
    async def reply(request):
        assert_valid(request.messages)
        await pause(dice)
        if dice.random() < 0.1:
            return dice.choice([errors.ProviderError("down"), errors.ContextOverflow("too long")])
        ids = ["", "same", f"id{dice.random()}"]
        calls = [Call(*map(dice.choice, (ids, NAMES, ARGUMENTS))) for _ in range(dice.choice([0, 1, 2, 5]))]
        return Assistant((Text("words"), *calls), dice.choice(["end"] * 12 + ["cut", "refused", "pause", "invalid"]))

    async def act(n: int, context: Context):
        ran[context.call_key] += 1
        await pause(dice)
        if dice.random() < 0.1:
            await asyncio.sleep(60)
        if dice.random() < 0.3:
            raise dice.choice([ValueError, SystemExit, asyncio.CancelledError, errors.OutcomeUnknown])
        return "x" * dice.choice([0, 5, 50_000])

    def threaded(n: int, context: Context):
        ran[context.call_key] += 1

    options = {"write": {}, "read": {"effect": "read"}, "alone": {"exclusive": True}, "guarded": {"approval": True}}
    tools = [threaded, *(Tool(act, name=name, timeout=0.002, **given) for name, given in options.items())]
    tools += [make_agent(dice, ran, depth + 1)] if depth < 2 else []
    model = ScriptedModel(then=reply, context_window=32_000)
    return Agent("child", config=model, tools=tools, limits=Limits(steps=8, parallel=3))


async def next_move(dice, chat, reply):
    if not reply or dice.random() < 0.2:
        return await chat.ask("Go.")
    approve = [each for each in reply.pending if dice.random() < 0.6]
    return await chat.resume(approve=approve, deny=[each for each in reply.pending if each not in approve][:1])


@pytest.mark.parametrize("seed", range(150))
async def test_every_call_has_exactly_one_result(seed):
    dice, ran = random.Random(seed), Counter()
    agent = make_agent(dice, ran)
    chat, reply = agent.conversation(), None
    for _ in range(8):
        task = asyncio.create_task(next_move(dice, chat, reply))
        for _ in range(dice.choice([0, 0, 1, 2])):
            for _ in range(dice.randrange(25)):
                await asyncio.sleep(0)
            task.cancel()
        with suppress(asyncio.CancelledError, FerruleError):
            reply = await task
    agent.model._then = "The end."
    last = await chat.ask("Finish.")

    calls = [call.id for entry in last.entries if isinstance(entry, Assistant) for call in entry.calls]
    assert Counter(entry.call_id for entry in last.entries if isinstance(entry, ToolResult)) == dict.fromkeys(calls, 1)
    assert set(ran.values()) <= {1}
    stored = msgspec.json.decode(msgspec.json.encode(last.entries), type=list[Entry])
    assert tuple(replay(stored).messages) == last.messages
