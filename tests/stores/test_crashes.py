"""No effect happens twice and no finished work is lost, wherever a run is cut off."""

import asyncio
import itertools
import os
import signal
from contextlib import suppress

import pytest

from ferrule import Agent, Context, Limits
from ferrule.core.entries import Finished, Started
from ferrule.errors import ProviderError, StoreError
from ferrule.stores import SQLiteStore
from ferrule.testing import ScriptedModel, call
from tests.stores import processes, scenario
from tests.stores.services import sql


class Crashing:
    """A store whose process dies at its nth append, just after storing it, or with `stored=False`, just before."""

    def __init__(self, store, at, stored=True):
        self.store, self.left, self.stored = store, at, stored
        self.read = store.read
        self.lasting = {}  # by thread, the entries that a power cut would leave

    async def claim(self, thread):
        claim = await self.store.claim(thread)
        append = claim.append

        async def doomed(position, entries, *, durable):
            self.left -= 1
            left = self.left
            if left > 0 or (left == 0 and self.stored):
                self.lasting.setdefault(thread, position)
                await append(position, entries, durable=durable)
                if durable:
                    self.lasting[thread] = position + len(entries)
            if left <= 0:
                raise StoreError("crash")

        claim.append = doomed
        return claim


def cut_power(location, lasting):
    """Lose whatever the run did not ask to be durable: more than a real power cut can."""
    for thread, length in lasting.items():
        id = f"(SELECT id FROM ferrule_threads WHERE name = '{thread}')"
        sql(location, f"DELETE FROM ferrule_entries WHERE thread = {id} AND position >= {length}")
        sql(location, f"UPDATE ferrule_threads SET length = {length} WHERE id = {id}")


@pytest.mark.parametrize(
    "how", ["after", *(pytest.param(how, marks=pytest.mark.slow) for how in ("before", "twice", "power"))]
)
async def test_a_crash_at_every_append_repeats_no_write(store, location, tmp_path, how):
    ledger, threads = tmp_path / "ledger", []
    for at in itertools.count(1):
        threads.append(thread := f"t{at}")
        crashing = Crashing(store, at, stored=how != "before")
        with suppress(StoreError):
            await scenario.finish(scenario.build(crashing, ledger), thread)
            break
        if how == "power":
            cut_power(location, crashing.lasting)
        if how == "twice":
            with suppress(StoreError):
                await scenario.finish(scenario.build(Crashing(store, 1 + at % 5), ledger), thread)
        before = await store.read_family(thread)
        await scenario.finish(scenario.build(store, ledger), thread)
        after = await store.read_family(thread)
        assert all(after[name][: len(entries)] == entries for name, entries in before.items())
    assert at > 25
    assert await scenario.audit(store, ledger, threads) >= len(scenario.WRITES)
    assert {what for name, what in scenario.logged(ledger, "did") if name == thread} == scenario.WRITES


@pytest.mark.slow
@pytest.mark.parametrize("times", [1, 2])
async def test_cancelling_during_any_use_of_the_store_repeats_no_write_and_frees_the_thread(tmp_path, times):
    store, ledger = SQLiteStore(tmp_path / "threads.db"), tmp_path / "ledger"
    [connection] = store._connections
    use, left = connection.run, 0

    async def cancelling(job):
        nonlocal left
        left -= 1
        if -times < left <= 0:
            asyncio.get_running_loop().call_soon(task.cancel)
        return await use(job)

    connection.run = cancelling
    for at in itertools.count(1):
        left = at
        task = asyncio.create_task(scenario.finish(scenario.build(store, ledger), f"t{at}"))
        await asyncio.wait([task])
        if left > 0:
            break
        left = -times
        assert task.cancelled()
        await scenario.finish(scenario.build(store, ledger), f"t{at}")
    assert at > 30
    assert max(scenario.logged(ledger, "did").values()) == 1


@pytest.mark.skipif(os.name != "posix", reason="needs fork")
@pytest.mark.parametrize("kills", [5, pytest.param(200, marks=[pytest.mark.slow, pytest.mark.timeout(600)])])
async def test_sigkills_at_random_moments(tmp_path, kills):
    path, ledger = tmp_path / "threads.db", tmp_path / "ledger"
    with processes.start(processes.kill_repeatedly, path, ledger, kills) as process:
        assert process.stdout.read().split() == [str(-signal.SIGKILL)] * kills
    assert sql(path, "PRAGMA integrity_check") == [("ok",)]
    store = SQLiteStore(path)
    threads = [info.thread for info in await store.threads()]
    for thread in threads:
        await scenario.finish(scenario.build(store, ledger), thread)
    unknown = await scenario.audit(store, ledger, threads)
    print(f"{kills} kills, {len(threads)} threads, {scenario.logged(ledger, 'did').total()} effects, {unknown} unknown")
    assert unknown >= kills // 20, "too few kills fell within a call"


def paying(paid, name, *replies, **settings):
    def pay():
        paid.append(name)

    return Agent(name, config=ScriptedModel(*replies), tools=[pay, *settings.pop("tools", ())], **settings)


async def test_a_child_that_is_closed_after_a_crash_still_guards_its_writes(store):
    paid = []
    child = paying(paid, "child", call("pay"), StoreError("crash"))
    with pytest.raises(StoreError):
        await Agent("a", config=ScriptedModel(call("child", task="Pay.")), tools=[child], store=store).ask(
            "Go.", thread="t"
        )
    renamed = paying(paid, "renamed", call("pay"), "Done.")
    model = ScriptedModel(call("renamed", task="Pay, please."), "Done.")
    await Agent("a", config=model, tools=[renamed], store=store).resume("t")
    assert paid == ["child"]


async def test_a_failed_child_guards_what_its_own_child_wrote_in_an_earlier_process(store):
    paid = []

    def agent(top, middle):
        last = paying(paid, "last", call("pay"), "Paid.")
        child = Agent("child", config=ScriptedModel(*middle), tools=[last])
        return Agent("a", config=ScriptedModel(*top), tools=[child], store=store)

    with pytest.raises(StoreError):
        await agent([call("child", task="1")], [call("last", task="1"), StoreError("crash")]).ask("Go.", thread="t")
    middle = [ProviderError("down"), call("last", task="2"), "Done."]
    assert (await agent([call("child", task="2"), "Done."], middle).resume("t")).text == "Done."
    assert paid == ["last"]


async def test_a_childs_store_failure_leaves_no_ending(store):
    child = Agent("child", config=ScriptedModel(StoreError("lost")))
    with pytest.raises(StoreError, match="lost"):
        await Agent("a", config=ScriptedModel(call("child", task="x")), tools=[child], store=store).ask(".", thread="t")
    assert not any(isinstance(entry, Finished) for entry in await store.read("t"))
    assert (await store.info("t")).status == "interrupted"


async def test_steps_taken_before_a_crash_count_against_the_limit(store):
    def agent(*replies):
        child = paying([], "child", *replies, *[call("pay")] * 9)
        model = ScriptedModel(call("child", task="x"))
        return Agent("a", config=model, tools=[child], store=store, limits=Limits(steps=6)), child.model

    with pytest.raises(StoreError):
        await agent(call("pay"), call("pay"), StoreError("crash"))[0].ask("Go.", thread="t")
    second, model = agent()
    assert (await second.resume("t")).status == "limit"
    assert len(model.requests) == 3


async def test_a_call_that_is_safe_to_repeat_runs_again_under_the_same_key(store):
    keys = []

    def agent(store):
        agent = Agent("a", config=scenario.stubborn([call("put")]), store=store)

        @agent.tool(effect="idempotent")
        def put(context: Context):
            keys.append(context.call_key)

        return agent

    with pytest.raises(StoreError):
        await agent(Crashing(store, 3, stored=False)).ask("Go.", thread="t")
    await scenario.finish(agent(store), "t")
    assert keys == [keys[0], keys[0]]


async def test_a_full_disk_stops_the_run_before_any_further_effect(tmp_path):
    pytest.importorskip("resource")
    path, ledger = tmp_path / "threads.db", tmp_path / "ledger"
    with processes.start(processes.fill_disk, path, ledger) as process:
        assert f"The store {path} failed: " in process.stdout.readline()
    store, effects = SQLiteStore(path), scenario.logged(ledger, "did")
    started = [entry for entry in await store.read("t") if isinstance(entry, Started)]
    assert 0 < len(effects) == len(started)
    assert (await Agent("a", config=ScriptedModel("Done."), store=store).resume("t")).text == "Done."
