import asyncio

from ferrule import Agent, Limits, Tool, errors, events
from ferrule.testing import ScriptedModel, call
from tests.support import assert_valid, results

DELEGATE = call("clerk", task="Refund it.")


def family(child_script, parent_script=(DELEGATE, "ok"), tool_options=None, **settings):
    paid = []

    async def refund(amount: int):
        paid.append(amount)
        await asyncio.sleep(30 if amount == 13 else 0)

    tools = [Tool(refund, grace=0.01, **tool_options or {})]
    clerk = Agent("clerk", "Handle refunds.", config=ScriptedModel(*child_script), tools=tools)
    return Agent("boss", config=ScriptedModel(*parent_script), tools=[clerk], **settings), paid


async def test_a_child_has_its_own_context_and_its_events_are_wrapped():
    boss, paid = family([call("refund", amount=1), "Refunded."])
    async with boss.stream("go") as run:
        seen = [event async for event in run]
    reply = await run.reply()
    assert ([result.text for result in results(reply)], paid, reply.usage.requests) == (["Refunded."], [1], 4)
    assert [event.text for event in seen if isinstance(event, events.TextDelta)] == ["ok"]
    assert events.ChildEvent(results(reply)[0].call_id, "clerk", events.TextDelta("Refunded.")) in seen


async def test_approvals_bubble_up_through_two_levels():
    script = [call("refund", amount=1), call("refund", amount=2), "Done."]
    boss, paid = family(script, tool_options={"approval": True})
    reply = await Agent("owner", config=ScriptedModel(call("boss", task="Go."), "ok"), tools=[boss]).ask("go")
    assert [(each.name, each.arguments) for each in reply.pending] == [("refund", {"amount": 1})]
    reply = await reply.resume(approve={reply.pending[0].id: {"amount": 5}})
    assert (reply.status, paid) == ("paused", [5])
    reply = await reply.resume(deny=reply.pending)
    assert (reply.text, paid, reply.usage.requests) == ("ok", [5], 7)


async def test_the_parents_policy_binds_the_child():
    boss, paid = family([call("refund", amount=1), "No."], policy=lambda c: "deny" if c.name == "refund" else "allow")
    assert (await boss.ask("go")).text == "ok" and paid == []


async def test_a_child_shares_the_limit_and_resumes_with_its_parent():
    boss, paid = family([call("refund", amount=n) for n in range(4)] + ["Done."], limits=Limits(steps=4))
    reply = await boss.ask("go")
    assert (reply.status, paid, reply.usage.requests) == ("limit", [0, 1, 2], 4)
    assert ((await reply.resume()).text, paid) == ("ok", [0, 1, 2, 3])


async def test_a_failed_child_is_an_error_and_a_second_one_cannot_repeat_its_writes():
    script = [call("refund", amount=1), errors.ProviderError("down"), call("refund", amount=1), "Done."]
    boss, paid = family(script, [DELEGATE, call("clerk", task="Again."), "ok"])
    reply = await boss.ask("go")
    assert "refund had already succeeded" in results(reply)[0].text and paid == [1]


async def test_an_unknown_outcome_in_one_child_binds_the_next():
    script = [call("refund", amount=13), "Unsure."] * 2
    boss, paid = family(script, [DELEGATE, DELEGATE, "ok"], {"timeout": 0.01})
    await boss.ask("go")
    assert paid == [13]


async def test_cancelling_reaches_the_child():
    boss, paid = family(
        [call("refund", amount=13), call("refund", amount=13), "No."], [DELEGATE, call("clerk", task="Again."), "ok"]
    )
    chat = boss.conversation()
    async with chat.stream("go"):
        while not paid:
            await asyncio.sleep(0)
    assert_valid(chat.messages)
    assert ((await chat.resume()).text, paid) == ("ok", [13])


async def test_nesting_has_a_limit():
    model = ScriptedModel(then=lambda r: r.messages[-1].text if len(r.messages) > 1 else call("me", task="Go."))
    async with Agent("me", config=model, limits=Limits(depth=2)) as agent:
        agent.add(agent)
        assert "nested more than 2 deep" in (await agent.ask("go")).text


async def test_a_child_with_no_config_uses_its_parents_model():
    boss = Agent("boss", config=ScriptedModel(DELEGATE, "[1]", "ok"), tools=[Agent("clerk", output=list[int])])
    assert results(await boss.ask("go"))[0].text == "[1]"


async def test_a_child_with_no_limits_of_its_own_takes_its_parents():
    boss, paid = family([call("refund", amount=1)] * 130 + ["Done."], limits=Limits(steps=500))
    assert (results(await boss.ask("go"))[0].text, len(paid)) == ("Done.", 130)


async def test_one_of_a_childs_two_approvals_runs_at_once():
    boss, paid = family(
        [[call("refund", amount=1), call("refund", amount=2)], "Done."], tool_options={"approval": True}
    )
    reply = await boss.ask("go")
    reply = await reply.resume(approve=reply.pending[:1])
    assert (paid, [each.arguments for each in reply.pending]) == ([1], [{"amount": 2}])


async def test_a_childs_steps_before_a_limit_are_not_charged_again():
    child = Agent("child", config=ScriptedModel(*(call("step", n=n) for n in range(3)), "Done."))
    child.tool(lambda n: n, name="step")
    model = ScriptedModel(call("child", task="Go."), call("step", n=9), "Done.")
    desk = Agent(
        "desk", config=model, tools=[child, Tool(lambda n: n, name="step", approval=True)], limits=Limits(steps=4)
    )
    paused = await (await desk.ask("Go.")).resume()
    assert (await paused.resume(approve=paused.pending)).status == "done"


async def test_children_side_by_side_do_not_overrun_the_limit():
    async def think(request):
        await asyncio.sleep(0)
        return call("missing")

    child = Agent("child", config=ScriptedModel(then=think))
    model = ScriptedModel([call("child", task="Go.")] * 5)
    reply = await Agent("desk", config=model, tools=[child], limits=Limits(steps=9)).ask("Go.")
    assert (reply.status, reply.usage.requests) == ("limit", 9)
