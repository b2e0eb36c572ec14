"""A detached run whose process has died is carried on by whoever next asks for it."""

import asyncio
import subprocess
import sys
from contextlib import contextmanager

import pytest

from ferrule import Agent, errors
from ferrule.core.signals import Signal
from ferrule.stores import open_store
from ferrule.testing import ScriptedModel
from tests.detached.typist import Typist, read_all, read_until, shown, teller
from tests.support import results


@contextmanager
def elsewhere(location, ledger, where):
    command = [sys.executable, "-m", "tests.detached.typist", location, str(ledger), where]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline()
            yield process
        finally:
            process.kill()


@pytest.mark.slow
async def test_watchers_see_a_run_through_a_kill_in_mid_message(location, tmp_path):
    ledger = tmp_path / "ledger"
    tabs = [teller(location, ledger).conversation("t", owner="ann") for _ in range(3)]
    with elsewhere(location, ledger, "message") as process:
        seen = await read_until(tabs[0], "I have pa")
        watching = [asyncio.create_task(read_all(tab, seen[-1][0], deps="account")) for tab in tabs]
        await asyncio.sleep(0.2)
        process.kill()
        assert [shown(seen + rest) for rest in await asyncio.gather(*watching)] == ["It is paid."] * 3
    assert ledger.read_text() == "paid\n"


@pytest.mark.slow
async def test_only_an_agent_that_can_do_the_work_carries_it_on(location, tmp_path):
    ledger = tmp_path / "ledger"
    with elsewhere(location, ledger, "tool"):
        pass
    agent = teller(location, ledger)
    for unfit, deps in [(agent, None), (agent.replace(tools=()), 1), (agent.replace(name="other"), 1)]:
        with pytest.raises(errors.RunFailed, match="unfinished"):
            await unfit.conversation("t", owner="ann").wait(deps=deps)
    reply = await agent.conversation("t", owner="ann").wait(deps="account")
    assert ([result.status for result in results(reply)], ledger.read_text()) == (["unknown"], "paid\n")


@pytest.mark.slow
async def test_a_run_that_dies_while_it_is_being_cancelled_stays_cancelled(location, tmp_path):
    agent = teller(location, tmp_path / "ledger")
    with elsewhere(location, tmp_path / "ledger", "tool"):
        assert await agent.store.signal("t", "ann", Signal("cancel", "c"))  # from a caller that died too
    chat = agent.conversation("t", owner="ann")
    with pytest.raises(errors.Cancelled) as raised:
        await chat.wait(deps="account")
    assert [result.status for result in results(raised.value.reply)] == ["unknown"]
    await chat.start("Go on.")
    assert (await chat.wait()).text == "It is paid."


def test_a_run_outlives_its_event_loop(location):
    async def start():
        chat = Agent("a", config=Typist("Half"), store=open_store(location)).conversation("t")
        await chat.start("Go.")
        return await read_until(chat, "Half")

    seen = asyncio.run(start())
    chat = Agent("a", config=ScriptedModel("Whole."), store=open_store(location)).conversation("t")
    assert chat.load_sync().status == "interrupted"
    assert shown([*seen, *chat.watch_sync(seen[-1][0])]) == "Whole."
