"""A write in doubt does not run again, in the ways that an ordinary application brings about."""

import asyncio
import threading

import anyio
import pytest

from ferrule import Agent, Context, Limits, OutcomeUnknown, Tool, Toolset, errors
from ferrule.messages import Call, ToolResult
from ferrule.stores import SQLiteStore
from ferrule.testing import ScriptedModel, call
from tests.stores.test_crashes import Crashing
from tests.support import assert_valid, results, statuses


def insistent(request):
    """Calls until it has been told "ok" or "denied" in this turn."""
    last = request.messages[-1]
    return "Done." if isinstance(last, ToolResult) and last.status in ("ok", "denied") else call("pay")


@pytest.fixture
def store(tmp_path):
    return SQLiteStore(tmp_path / "threads.db")


async def test_a_request_that_is_sent_again_after_a_crash_does_not_lift_the_guard(store):
    paid = []

    def agent(store):
        return Agent(
            "a", config=ScriptedModel(then=insistent), tools=[Tool(lambda: paid.append(1), name="pay")], store=store
        )

    with pytest.raises(errors.StoreError):
        await agent(Crashing(store, 3, stored=False)).ask("Pay.", thread="t")
    assert paid == [1]
    reply = await agent(store).ask("Pay.", thread="t")
    assert (statuses(reply), paid) == (["unknown", "denied"], [1])
    await reply.ask("I have checked. Pay again.")
    assert paid == [1, 1]


async def test_nor_does_one_after_a_cancel_a_failure_or_a_limit():
    paid = []

    async def pay():
        paid.append(1)
        await asyncio.sleep(30)

    model = ScriptedModel(call("pay"), errors.ProviderError("down"), then=insistent)
    chat = Agent("a", config=model, tools=[Tool(pay, grace=0)], limits=Limits(steps=1)).conversation()
    async with chat.stream("Pay."):
        while not paid:
            await asyncio.sleep(0)
    with pytest.raises(errors.ProviderError):
        await chat.ask("Pay.")
    assert (await chat.ask("Pay.")).status == "limit"
    assert statuses(await chat.ask("Pay.")) == ["unknown", "denied", "denied"]


async def test_the_repeat_of_an_idempotent_call_has_its_key_until_one_succeeds():
    keys, fates = [], iter([TimeoutError(), ConnectionRefusedError(), None, None, None])

    def charge(cents: int, context: Context):
        keys.append(context.call_key)
        if fate := next(fates):
            raise fate

    same, other = call("charge", cents=5), call("charge", cents=6)
    model = ScriptedModel(same, same, other, "It may have failed.", same, same, "Done.")
    reply = await Agent("a", config=model, tools=[Tool(charge, effect="idempotent")]).ask("Pay.")
    await reply.ask("Try again.")
    assert [keys.index(key) for key in keys] == [0, 0, 2, 0, 4]


@pytest.mark.parametrize("exclusive", [False, True])
async def test_two_alike_idempotent_calls_each_get_their_own_key_back(exclusive):
    keys = []

    async def charge(context: Context):
        keys.append(context.call_key)
        await asyncio.sleep(0)
        if len(keys) <= 2:
            raise TimeoutError

    model = ScriptedModel([call("charge")] * 2, [call("charge")] * 2, "Done.")
    await Agent("a", config=model, tools=[Tool(charge, effect="idempotent", exclusive=exclusive)]).ask("Two teas.")
    assert keys[0] != keys[1] and keys[2:] == keys[:2]


@pytest.mark.parametrize(
    ("second", "times"),
    [
        (Call("x", "pay", '{"a": 1, "b": 2}'), 1),
        (Call("x", "pay", '{"b":2,"a":1}'), 1),
        (Call("y", "pay", '{"a": 1, "b": 2}'), 2),
        (Call("", "pay", '{"a": 1, "b": 2}'), 2),
        (Call("x", "pay", '{"a": 1, "b": 3}'), 2),
    ],
)
async def test_twins(second, times):
    paid = []
    model = ScriptedModel([Call("x", "pay", '{"a": 1, "b": 2}'), second], "Done.")
    reply = await Agent("a", config=model, tools=[Tool(lambda a, b: paid.append(a), name="pay")]).ask("Pay.")
    assert_valid(reply.messages)
    assert len(paid) == times


async def test_a_sibling_does_not_repeat_a_write_of_a_child_that_is_still_at_work():
    paid, lost, denied = [], asyncio.Event(), asyncio.Event()

    async def pay():
        paid.append(1)
        raise OutcomeUnknown

    async def think(request):
        is_first = request.messages[0].text == "first"
        if isinstance(request.messages[-1], ToolResult):
            (lost if is_first else denied).set()
            await denied.wait()
            return "Unsure."
        if not is_first:
            await lost.wait()
        return call("pay")

    clerk = Agent("clerk", config=ScriptedModel(then=think), tools=[pay])
    model = ScriptedModel([call("clerk", task="first"), call("clerk", task="second")], "Done.")
    await Agent("desk", config=model, tools=[clerk]).ask("Go.")
    assert paid == [1]


async def test_a_call_that_was_cut_off_as_idempotent_does_not_run_again_as_a_write(store):
    paid = []

    def agent(store, effect):
        pay = Tool(lambda: paid.append(effect), name="pay", effect=effect)
        return Agent("a", config=ScriptedModel(then=insistent), tools=[pay], store=store)

    with pytest.raises(errors.StoreError):
        await agent(Crashing(store, 3, stored=False), "idempotent").ask("Pay.", thread="t")
    assert (statuses(await agent(store, "write").resume("t")), paid) == (["unknown", "denied"], ["idempotent"])


async def test_an_interrupted_call_that_may_no_longer_run_is_unknown_and_not_denied(store):
    def agent(store, ruling):
        pay = Tool(lambda: None, name="pay", effect="idempotent")
        return Agent("a", config=ScriptedModel(then=insistent), tools=[pay], store=store, policy=lambda _: ruling)

    with pytest.raises(errors.StoreError):
        await agent(Crashing(store, 3, stored=False), "allow").ask("Pay.", thread="t")
    assert statuses(await agent(store, "deny").resume("t"))[0] == "unknown"


class Refund:
    """A write in two halves, which goes on when it is let."""

    def __init__(self, sync=False, child=False, calls=1, **options):
        self.begun, self.may_end, self.ended = threading.Event(), threading.Event(), []
        tool = Tool(self.pay if sync else self.pay_async, name="pay", **options)
        agent = Agent("clerk", config=ScriptedModel([call("pay")] * calls, "Done."), tools=[tool])
        if child:
            agent = Agent("desk", config=ScriptedModel(call("clerk", task="Pay."), "Done."), tools=[agent])
        self.chat = agent.conversation()

    def pay(self):
        self.begun.set()
        self.may_end.wait(20)
        self.ended.append(1)

    async def pay_async(self):
        self.begun.set()
        while not self.may_end.is_set():
            await asyncio.sleep(0.005)
        self.ended.append(1)

    async def under_way(self):
        while not self.begun.is_set():
            await asyncio.sleep(0.005)
        await asyncio.sleep(0.02)

    async def statuses(self):
        entries = [getattr(entry, "entry", entry) for entry in (await self.chat.resume()).entries]
        return {entry.status for entry in entries if isinstance(entry, ToolResult) and entry.name == "pay"}


SHAPES = [{}, {"sync": True}, {"calls": 3}, {"child": True}, {"child": True, "calls": 2}]


@pytest.mark.parametrize("shape", SHAPES)
async def test_cancelling_lets_a_write_finish(shape):
    refund = Refund(**shape)
    task = asyncio.create_task(refund.chat.ask("Pay."))
    await refund.under_way()
    task.cancel()
    await asyncio.sleep(0.05)
    refund.may_end.set()
    await asyncio.wait([task])
    assert task.cancelled() and len(refund.ended) == shape.get("calls", 1)
    assert await refund.statuses() == {"ok"}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("pause", [None, 0.02])
async def test_a_second_cancel_stops_it_at_once(shape, pause):
    refund = Refund(**shape, grace=600, timeout=None)
    task = asyncio.create_task(refund.chat.ask("Pay."))
    await refund.under_way()
    task.cancel()
    if pause:
        await asyncio.sleep(pause)
    task.cancel()
    await asyncio.wait([task], timeout=15)
    assert task.cancelled() and not refund.ended
    refund.may_end.set()
    assert await refund.statuses() == {"unknown"}


@pytest.mark.parametrize("shape", SHAPES)
async def test_a_web_frameworks_cancellation_counts_as_one(shape):
    refund = Refund(**shape)
    async with anyio.create_task_group() as group:
        group.start_soon(refund.chat.ask, "Pay.")
        await refund.under_way()
        asyncio.get_running_loop().call_later(0.05, refund.may_end.set)
        group.cancel_scope.cancel()
    assert await refund.statuses() == {"ok"}


@pytest.mark.parametrize(
    ("options", "status"),
    [({"effect": "read"}, "cancelled"), ({"effect": "idempotent"}, "unknown"), ({"grace": 0.01}, "unknown")],
)
async def test_any_other_call_is_stopped(options, status):
    refund = Refund(**options)
    async with refund.chat.stream("Pay."):
        await refund.under_way()
    assert not refund.ended and results(refund.chat)[0].status == status


async def test_the_time_limit_does_not_spend_the_approval_of_a_call_that_has_not_begun():
    paid = []

    async def pay(cents: int):
        paid.append(cents)
        await asyncio.sleep(30 if cents == 1 else 0)

    model = ScriptedModel([call("pay", cents=1), call("pay", cents=2)], "Done.")
    tools = [Tool(pay, approval=True, exclusive=True, grace=0)]
    paused = await Agent("a", config=model, tools=tools, limits=Limits(seconds=1)).ask("Pay.")
    stopped = await paused.resume(approve=paused.pending)
    assert (stopped.status, statuses(await stopped.resume()), paid) == ("limit", ["unknown", "ok"], [1, 2])


async def test_a_namesake_in_another_toolset_is_no_repeat():
    sent = []

    def child(name):
        def send():
            sent.append(name)
            raise TimeoutError

        return Agent(name, config=ScriptedModel(call("send"), "Unsure."), tools=[Toolset([send], name=name)])

    model = ScriptedModel(call("sms", task="Go."), call("mail", task="Go."), "Done.")
    await Agent("desk", config=model, tools=[child("sms"), child("mail")]).ask("Go.")
    assert sent == ["sms", "mail"]
