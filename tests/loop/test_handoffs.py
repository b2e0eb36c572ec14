from dataclasses import dataclass

import pytest

from ferrule import Agent, Middleware, Tool, errors, events
from ferrule.messages import User
from ferrule.stores import SQLiteStore
from ferrule.testing import ScriptedModel, call
from tests.support import results, statuses


def office(store, *script, paid=None, **settings):
    """As each process would define it."""
    model = ScriptedModel(
        *script, then=lambda request: f"{request.instructions} {[tool.name for tool in request.tools]}"
    )
    refund = Tool(lambda: paid.append(1), name="refund", approval=True)
    billing = Agent("billing", lambda run: f"Bill {run.deps}.", tools=[refund])
    triage = Agent("triage", "Route.", config=model, tools=[billing.as_handoff()], store=store, **settings)
    billing.add(triage.as_handoff())
    return triage


@pytest.fixture
def store(tmp_path):
    return SQLiteStore(tmp_path / "threads.db")


async def test_the_other_agent_has_the_thread_from_then_on_in_any_process(store):
    paid = []
    async with office(store, call("transfer_to_billing"), call("refund")).stream(
        "Refund.", thread="t", deps="Ann"
    ) as run:
        assert events.Handoff("billing") in [event async for event in run]
    later = office(store, paid=paid)
    reply = await later.resume("t", approve=(await run.reply()).pending, deps="Ann")
    assert (reply.agent, reply.text, paid) == ("billing", "Bill Ann. ['refund', 'transfer_to_triage']", [1])
    assert later.model.requests[0].messages[0].text == "Refund."
    assert (await (await reply.fork()).ask("More.")).agent == "billing"
    back = await office(store, call("transfer_to_triage")).ask("Something else.", thread="t")
    assert (back.agent, back.text) == ("triage", "Route. ['transfer_to_billing']")


async def test_the_first_agents_policy_still_holds():
    agent = office(
        None, call("transfer_to_billing"), call("refund"), policy=[lambda c: "deny" if c.name == "refund" else "allow"]
    )
    assert statuses(await agent.ask("Refund.")) == ["ok", "denied"]


class Block(Middleware):
    inherited = True

    def __init__(self, name):
        self.name, self.seen = name, []

    async def on_call(self, call, proceed):
        self.seen.append(call.name)
        if call.name == self.name:
            raise errors.ToolError("Blocked.")
        return await proceed(call)


@pytest.mark.parametrize("way", ["as_handoff", "as_tool"])
async def test_the_first_agents_middleware_holds_beside_another_of_its_class_and_none_runs_twice(way):
    wiped, shared = [], Block("nothing")
    wipe = Tool(lambda: wiped.append(1), name="wipe")
    other = Agent("other", tools=[wipe], middleware=[shared, Block("format")])
    first_call = call("go") if way == "as_handoff" else call("go", task="Wipe it.")
    model = ScriptedModel(first_call, call("wipe"), then=lambda request: "Done.")
    first = Agent("first", config=model, tools=[getattr(other, way)(name="go")], middleware=[Block("wipe"), shared])
    await first.ask("Wipe it.")
    assert wiped == []
    first.middleware = [shared]
    shared.seen.clear()
    await first.replace(config=ScriptedModel(first_call, call("wipe"), then=lambda request: "Done.")).ask("Again.")
    assert (wiped, shared.seen) == ([1], ["go", "wipe"])


async def test_only_the_first_of_two_hand_offs_counts():
    one, two = Agent("one", "One."), Agent("two", "Two.")
    model = ScriptedModel([call("transfer_to_one"), call("transfer_to_two")], lambda request: request.instructions)
    reply = await Agent("a", config=model, tools=[one.as_handoff(), two.as_handoff()]).ask("Go.")
    assert (reply.text, statuses(reply)) == ("One.", ["ok", "error"])


async def test_a_thread_whose_agent_has_gone_says_so_and_loses_no_turn(store):
    await office(store, call("transfer_to_billing")).ask("Refund.", thread="t")
    with pytest.raises(errors.ConfigError, match="handed to 'billing'"):
        await Agent("triage", config=ScriptedModel(), store=store).ask("More.", thread="t")
    reply = await office(store).ask("More.", thread="t")
    assert [message.text for message in reply.messages if isinstance(message, User)] == ["Refund.", "More."]


async def test_a_hand_off_within_a_child_stays_there():
    desk = Agent(
        "desk",
        config=ScriptedModel(call("triage", task="Go."), "Done."),
        tools=[office(None, call("transfer_to_billing"))],
    )
    reply = await desk.ask("Go.", deps="Ann")
    assert reply.agent == "desk" and results(reply)[0].text.startswith("Bill Ann.")


@dataclass
class Trip:
    city: str
    nights: int = 1

    def __post_init__(self):
        if self.nights > 30:
            raise ValueError("too long")


async def test_a_child_takes_typed_arguments():
    planner = Agent("planner", config=ScriptedModel(then=lambda request: request.messages[0].text))
    tool = planner.as_tool(input=Trip)
    batch = [
        call("planner", city="Oslo", nights="2"),
        call("planner", nights=2),
        call("planner", city="Oslo", nights=99),
    ]
    reply = await Agent("desk", config=ScriptedModel(batch, "Done."), tools=[tool]).ask("Go.")
    assert list(tool.parameters["properties"]) == ["city", "nights"]
    assert (statuses(reply), results(reply)[0].text) == (["ok", "error", "error"], '{"city":"Oslo","nights":2}')
