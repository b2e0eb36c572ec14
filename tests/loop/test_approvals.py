import asyncio

import pytest

from ferrule import Agent, Tool, errors
from ferrule.testing import ScriptedModel, call
from tests.support import assert_valid, results


@pytest.fixture
def done():
    return []


@pytest.fixture
def make(done):
    def make(*script, exclusive=False, **settings):
        agent = Agent("a", config=ScriptedModel(*script, then="ok"), **settings)

        @agent.tool(approval=True, exclusive=exclusive)
        def refund(amount: int):
            done.append(amount)

        @agent.tool
        def send_mail():
            done.append("mail")

        return agent

    return make


async def test_all_approvals_come_together_and_the_rest_runs_once(make, done):
    reply = await make([call("refund", amount="1"), call("send_mail"), call("refund", amount=2)]).ask("go")
    assert (reply.status, done) == ("paused", ["mail"])
    assert [(each.name, each.arguments) for each in reply.pending] == [("refund", {"amount": n}) for n in (1, 2)]
    assert "refund({'amount': 1})" in str(reply)
    first, second = reply.pending
    reply = await reply.resume(approve=[first.id])
    assert (reply.pending, done) == ([second], ["mail", 1])
    reply = await reply.resume(deny={second.id: "Too much."})
    assert (reply.text, done) == ("ok", ["mail", 1])
    assert results(reply)[2].text == "Denied: The user denied this call. Too much."


async def test_a_decision_is_used_once(make, done):
    paused = await make(call("refund", amount=1), call("refund", amount=1)).ask("go")
    id = paused.pending[0].id
    outcomes = await asyncio.gather(*(paused.resume(approve=[id]) for _ in range(3)), return_exceptions=True)
    assert outcomes[0].status == "paused" and all(isinstance(each, errors.FerruleError) for each in outcomes[1:])
    for reply in (paused, outcomes[0]):
        with pytest.raises(errors.ResumeError):
            await reply.resume(approve=[id])
    assert done == [1]


async def test_a_mistaken_resume_changes_nothing(make, done):
    paused = await make(call("refund", amount=1)).ask("go")
    id = paused.pending[0].id
    for decisions in ({"approve": [id, "other"]}, {"approve": [id], "deny": [id]}, {"approve": {id: 5}}):
        with pytest.raises(errors.ResumeError):
            await paused.resume(**decisions)
    assert (await paused.resume()).status == "paused" and done == []
    assert paused.resume_sync(approve=id).text == "ok" and done == [1]


@pytest.mark.parametrize(("edited", "ran"), [(5, [5]), ("many", []), (500, [])])
async def test_edited_arguments_are_checked_and_judged(make, done, edited, ran):
    agent = make(call("refund", amount=50), policy=lambda call: "deny" if call.arguments["amount"] > 99 else "allow")
    paused = await agent.ask("go")
    reply = await paused.resume(approve={paused.pending[0].id: {"amount": edited}})
    assert done == ran and "The user changed the arguments" in results(reply)[0].text


async def test_changing_what_is_pending_does_not_change_what_runs(make, done):
    paused = await make(call("refund", amount=1)).ask("go")
    paused.pending[0].arguments["amount"] = 999
    await paused.resume(approve=paused.pending)
    assert done == [1]


async def test_new_input_closes_pending_calls(make, done):
    paused = await make(call("refund", amount=1)).ask("go")
    reply = await paused.ask("Never mind.")
    assert_valid(reply.messages)
    assert results(reply)[0].status == "cancelled"
    with pytest.raises(errors.ResumeError):
        await paused.resume(approve=paused.pending)
    assert done == []


async def test_nothing_overtakes_an_exclusive_call_that_waits(make, done):
    paused = await make([call("refund", amount=1), call("send_mail")], exclusive=True).ask("go")
    assert done == []
    await paused.resume(approve=paused.pending)
    assert done == [1, "mail"]


async def test_an_async_policy_with_reasons(make, done):
    async def policy(call):
        return ("ask", "It is late.") if call.name == "send_mail" else ("deny", "No refunds.")

    paused = await make([call("refund", amount=1), call("send_mail")], policy=policy).ask("go")
    assert [(each.name, each.reason) for each in paused.pending] == [("send_mail", "It is late.")]
    reply = await paused.resume(approve=paused.pending)
    assert "No refunds." in results(reply)[0].text and done == ["mail"]


@pytest.mark.parametrize("policy", [lambda call: 1 / 0, lambda call: None, lambda call: True])
async def test_a_broken_policy_denies(make, done, policy):
    reply = await make(call("send_mail"), policy=policy).ask("go")
    assert (results(reply)[0].status, done) == ("denied", [])


async def test_approval_can_depend_on_the_arguments():
    tool = Tool(lambda n: n, name="pay", approval=lambda arguments: arguments["n"] > 9 and "Over 9.")
    paused = await Agent("a", config=ScriptedModel([call("pay", n=1), call("pay", n=10)]), tools=[tool]).ask("go")
    assert [(each.arguments, each.reason) for each in paused.pending] == [({"n": 10}, "Over 9.")]
