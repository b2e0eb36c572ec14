"""A run pauses in one process, and another decides."""

from contextlib import ExitStack

import pytest

from ferrule import Agent
from ferrule.errors import ResumeError
from ferrule.stores import open_store
from ferrule.testing import ScriptedModel, call
from tests.stores import processes, scenario


@pytest.fixture
def ledger(tmp_path):
    return tmp_path / "ledger"


@pytest.fixture
async def id(store, ledger):
    reply = await processes.cashier(store, ledger, call("refund", amount=50)).ask("Refund.", thread="t")
    return reply.pending[0].id


def test_eight_processes_resuming_one_approval_run_it_once(location, ledger, id):
    with ExitStack() as stack:
        racers = [stack.enter_context(processes.start(processes.approve, location, ledger, "t", id)) for _ in range(8)]
        assert sorted(processes.race(racers)) == ["Refunded."] + ["too late"] * 7
    assert scenario.logged(ledger, "did") == {("", 50): 1}


async def test_edited_arguments_are_what_runs(location, ledger, id):
    await processes.cashier(open_store(location), ledger).resume("t", approve={id: {"amount": 20}})
    assert scenario.logged(ledger, "did") == {("", 20): 1}


async def test_a_denial_reaches_the_model_and_cannot_be_turned_round(location, ledger, id):
    agent = processes.cashier(open_store(location), ledger)
    reply = await agent.resume("t", deny={id: "Too much."})
    assert reply.messages[-2].status == "denied" and "Too much." in reply.messages[-2].text
    with pytest.raises(ResumeError, match="not waiting"):
        await agent.resume("t", approve=[id])
    assert not ledger.exists()


@pytest.mark.parametrize("gone", [True, False])
async def test_a_tool_that_has_gone_or_changed_gives_an_error_result(location, id, gone):
    ran = []

    def refund(amount: int, currency: str = "EUR"):
        ran.append(amount)

    agent = Agent("cashier", config=ScriptedModel("Sorry."), tools=[] if gone else [refund], store=open_store(location))
    reply = await agent.resume("t", approve=[id])
    assert (reply.messages[-2].status, reply.text, ran) == ("error", "Sorry.", [])


async def test_resuming_without_a_decision_changes_nothing(store, ledger, id):
    before = await store.read("t")
    assert [call.id for call in (await processes.cashier(store, ledger).resume("t")).pending] == [id]
    assert await store.read("t") == before
