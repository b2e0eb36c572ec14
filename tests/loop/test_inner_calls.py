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


@pytest.mark.parametrize("by_name", [False, True])
async def test_a_function_keeps_the_options_that_the_agent_has_it_with(by_name):
    agent = Agent("a", config=ScriptedModel(call("outer"), "Done."))

    @agent.tool(approval=True, name="give_back")
    def refund():
        raise AssertionError

    @agent.tool(effect="composite")
    async def outer(context: Context):
        await context.call("give_back" if by_name else refund)

    assert [each.name for each in (await agent.ask("Go.")).pending] == ["give_back"]


async def test_a_write_that_the_tool_stopped_waiting_for_is_not_made_again():
    paid = []

    async def pay():
        paid.append(1)
        await asyncio.sleep(0.1)
        return "Paid."

    async def outer(context: Context):
        with suppress(TimeoutError):
            await asyncio.wait_for(context.call(Tool(asyncio.Event().wait, effect="read")), 0.01)
        with suppress(TimeoutError):
            await asyncio.wait_for(context.call(pay), 0.02)
        return await context.call(pay)

    assert ((await result_of(Tool(outer, effect="composite"))).text, paid) == ("Paid.", [1])


async def test_a_task_group_pauses_like_a_gather():
    async def body(context, refund):
        async with asyncio.TaskGroup() as group:
            for id in (2, 1, 3):
                group.create_task(context.call(refund, {"id": id}))

    paid = []
    paused = await shop(paid, body).ask("Go.")
    reply = await paused.resume(approve=paused.pending)
    assert (statuses(reply), sorted(paid)) == (["ok"], [1, 2, 3])


async def test_a_denial_does_not_hide_what_was_done():
    paused = await shop([]).ask("Go.")
    [result] = results(await paused.resume(approve=paused.pending[:1], deny=paused.pending[1:]))
    assert result.status == "error"
    assert result.text.endswith('Do not repeat them:\n- refund {"id":1}\n- refund {"id":2}')


async def test_resuming_without_deps_spends_no_decision(tmp_path):
    async def body(context, refund):
        await context.call(refund, {"id": context.deps["id"]})

    paid = []
    agent = shop(paid, body, store=SQLiteStore(tmp_path / "threads.db"))
    paused = await agent.ask("Go.", thread="t", deps={"id": 2})
    with pytest.raises(errors.CallNotReady):
        await agent.resume("t", approve=paused.pending)
    await agent.resume("t", approve=paused.pending, deps={"id": 2})
    assert paid == [2]


async def test_exclusive_calls_of_two_tools_take_turns():
    log = []

    @tool(exclusive=True)
    async def withdraw():
        log.append("+")
        await asyncio.sleep(0.01)
        log.append("-")

    async def outer(context: Context):
        await context.call(withdraw)

    await Agent("a", config=ScriptedModel([call("outer")] * 2, "Done."), tools=[Tool(outer, effect="composite")]).ask(
        "Go."
    )
    assert log == ["+", "-"] * 2
