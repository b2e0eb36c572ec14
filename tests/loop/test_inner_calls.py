"""A composite tool's own calls take the whole pipeline, and are not made twice."""

import asyncio
import itertools
from contextlib import suppress

import pytest

from ferrule import Agent, Context, Tool, errors, events, tool
from ferrule.stores import SQLiteStore
from ferrule.testing import ScriptedModel, call
from tests.stores.test_crashes import Crashing
from tests.support import result_of, results, statuses


def shop(paid, body=None, **settings):
    @tool(effect="read")
    def late_orders():
        return [{"id": 1}, {"id": 2}, {"id": 3}]

    @tool(approval=lambda id: id > 1)
    async def refund(id: int):
        paid.append(id)
        await asyncio.sleep(0)

    @tool(effect="composite")
    async def refund_late(context: Context):
        if body:
            return await body(context, refund)
        orders = await context.call(late_orders)
        return await asyncio.gather(*(context.call(refund, order) for order in orders))

    model = ScriptedModel(then=lambda request: "Done." if len(request.messages) > 1 else call("refund_late"))
    return Agent("shop", config=model, tools=[refund_late], **settings)


async def test_approvals_come_together_and_nothing_runs_twice():
    paid = []
    async with shop(paid).stream("Go.") as run:
        seen = [event async for event in run]
    paused = await run.reply()
    assert (paid, [each.arguments for each in paused.pending]) == ([1], [{"id": 2}, {"id": 3}])
    assert [e.event.name for e in seen if isinstance(getattr(e, "event", e), events.ToolResult)] == [
        "late_orders",
        "refund",
    ]
    reply = await paused.resume(approve=paused.pending)
    assert (paid, results(reply)[0].text, reply.usage.requests) == ([1, 2, 3], "[null, null, null]", 2)
    assert "late_orders" in reply.to_html()


async def test_a_crash_at_any_append_repeats_no_write(tmp_path):
    store = SQLiteStore(tmp_path / "threads.db")

    async def finish(agent, thread):
        reply = await (agent.resume(thread) if await store.read(thread) else agent.ask("Go.", thread=thread))
        while reply.pending:
            reply = await agent.resume(thread, approve=reply.pending)

    for at in itertools.count(1):
        paid = []
        with suppress(errors.StoreError):
            await finish(shop(paid, store=Crashing(store, at, stored=bool(at % 2))), f"t{at}")
            break
        await finish(shop(paid, store=store), f"t{at}")
        assert len(paid) == len(set(paid))
    assert at > 10


async def test_the_policy_rules_on_them_and_a_refusal_raises():
    async def body(context, refund):
        try:
            await context.call(refund, {"id": 1})
        except errors.Denied as error:
            return f"Caught: {error}"

    paid = []
    reply = await shop(paid, body, policy=lambda call: "deny" if call.name == "refund" else "allow").ask("Go.")
    assert (paid, results(reply)[0].text) == ([], "Caught: The policy denied this call.")


async def test_a_tool_that_makes_other_calls_on_resuming_is_stopped(monkeypatch):
    monkeypatch.setattr("ferrule.loop.inner_calls._CATCH_UP_SECONDS", 0.01)
    paid, ids = [], itertools.count(0, -1)

    async def body(context, refund):
        await context.call(refund, {"id": next(ids)})
        await context.call(refund, {"id": 2})

    paused = await shop(paid, body).ask("Go.")
    reply = await paused.resume(approve=paused.pending)
    assert paid == [0] and "without repeating its earlier calls" in results(reply)[0].text


async def test_a_tool_that_swallows_its_suspension_is_suspended_all_the_same():
    async def body(context, refund):
        await asyncio.gather(context.call(refund, {"id": 2}), return_exceptions=True)
        return "Refunded."

    assert (await shop([], body).ask("Go.")).status == "paused"


async def test_a_failed_tool_guards_the_writes_under_it():
    async def body(context, refund):
        await context.call(refund, {"id": 1})
        raise ValueError

    paid = []
    agent = shop(paid, body).replace(config=ScriptedModel(call("refund_late"), call("refund_late"), "Done."))
    assert (statuses(await agent.ask("Go.")), paid) == (["error", "denied"], [1])


@pytest.mark.parametrize("value", ["", "[1]", [1, {"a": None}], None, 2.5, "x" * 100_000])
async def test_it_gets_the_value_whole(value):
    async def outer(context: Context):
        return await context.call(Tool(lambda: value, name="inner")) == value

    assert (await result_of(Tool(outer, effect="composite"))).text == "true"


async def test_only_a_composite_tool_may_make_calls():
    async def outer(context: Context):
        await context.call(print)

    assert 'effect="composite"' in (await result_of(outer)).text
