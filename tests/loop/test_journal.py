"""A store that stalls or fails for a moment, and a thread that has grown long."""

import asyncio

import pytest

from ferrule import Agent, Limits, Tool, errors
from ferrule.loop import stored_journal
from ferrule.messages import Call, ToolResult, User
from ferrule.stores import SQLiteStore
from ferrule.testing import ScriptedModel, call
from tests.stores.test_crashes import Crashing
from tests.support import assert_valid, results, statuses


@pytest.fixture
def store(tmp_path):
    return SQLiteStore(tmp_path / "threads.db")


class Stalling:
    def __init__(self, after):
        self.left = after

    async def read(self, thread):
        await self.append()
        return []

    async def claim(self, thread):
        await self.append()
        return self

    async def append(self, *_, **__):
        self.left -= 1
        await asyncio.sleep(600 if self.left < 0 else 0)

    release = append


@pytest.mark.parametrize("after", range(6))
async def test_a_stalled_store_defeats_neither_the_time_limit_nor_a_cancel(after, monkeypatch):
    monkeypatch.setattr(stored_journal, "PATIENCE", 0.01)

    def agent(**settings):
        model = ScriptedModel(call("pay"), "Done.")
        return Agent("a", config=model, tools=[Tool(print, name="pay")], store=Stalling(after), **settings)

    with pytest.raises(errors.StoreError, match="did not answer"):
        await agent(limits=Limits(seconds=0.1)).ask("Go.")
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(agent().ask("Go."), 0.1)


@pytest.mark.parametrize("how", ["reply", "thread"])
async def test_a_known_result_outlasts_a_stores_failure(store, how):
    flaky = Crashing(store, 3, stored=False)
    agent = Agent(
        "a", config=ScriptedModel(call("book"), "Done."), tools=[Tool(lambda: "Code QX7.", name="book")], store=flaky
    )
    with pytest.raises(errors.StoreError) as caught:
        await agent.ask("Book.", thread="t")
    flaky.left = 99
    reply = await (caught.value.reply.resume() if how == "reply" else agent.resume("t"))
    assert results(reply)[0].text == "Code QX7." and await store.read("t") == reply.entries


class Counting(SQLiteStore):
    entries_read = 0

    async def read(self, thread, start=0):
        entries = await super().read(thread, start)
        self.entries_read += len(entries)
        return entries


def clerk(store, paid):
    def think(request):
        last = request.messages[-1]
        if "<record>" in request.messages[0].text:
            return "A summary."
        if isinstance(last, User):
            return {"Read.": call("read_result", handle="call_0", offset=4000), "Pay.": call("pay")}.get(
                last.text, Call("call_0", "page", "{}")
            )
        return errors.ProviderError("down") if last.status == "unknown" else "An answer. " * 50

    def pay():
        paid.append(1)
        raise TimeoutError

    tools = [Tool(lambda: "Words. " * 1000 + "The end.", name="page", effect="read"), pay]
    return Agent(
        "a",
        config=ScriptedModel(then=think, context_window=4000),
        tools=tools,
        store=store,
        limits=Limits(result_size=600),
    )


async def test_a_long_thread_is_not_read_from_its_start_and_behaves_as_if_it_were(tmp_path):
    store, paid = Counting(tmp_path / "threads.db"), []
    memory = clerk(None, []).conversation()
    for turn in range(60):
        reply = await clerk(store, paid).ask(f"Turn {turn}.", thread="t", owner="ann", request_id=f"r{turn}")
        await memory.ask(f"Turn {turn}.")
    assert store.entries_read < 60 * 10
    assert [message.text for message in reply.messages] == [message.text for message in memory.messages]
    assert_valid([entry for entry in reply.entries if isinstance(entry, ToolResult) or getattr(entry, "calls", None)])
    assert reply.entries == await store.read("t")

    chat = clerk(store, paid).conversation("t", owner="ann")
    assert results(await chat.ask("Read."))[-1].text.startswith("ds. Words.")
    assert (await chat.ask("Turn 3.", request_id="r3")).messages[-4].text == "Turn 3."
    assert len((await chat.fork(2)).messages) == 8
    with pytest.raises(errors.ProviderError):
        await chat.ask("Pay.")
    assert (statuses(await chat.ask("Pay."))[-1], paid) == ("denied", [1])
    with pytest.raises(errors.NotOwner):
        await clerk(store, paid).ask("Hi.", thread="t")


async def test_a_checkpoint_that_cannot_be_used_is_ignored(store):
    for turn in range(3):
        before = await clerk(store, []).ask(f"Turn {turn}.", thread="t")
    assert await store.checkpoint("t")
    claim = await store.claim("t")
    await claim.save_checkpoint(b'{"version": "other"}')
    await claim.release()
    assert (await clerk(store, []).conversation("t").load()).messages == before.messages


async def test_a_prompt_that_start_has_accepted_survives_a_power_cut():
    class Disk:
        def __init__(self):
            self.entries, self.synced = [], 0

        async def read(self, thread):
            return list(self.entries)

        async def claim(self, thread):
            return self

        async def append(self, position, entries, *, durable):
            self.entries[position:] = entries
            if durable:
                self.synced = len(self.entries)

        async def release(self):
            pass

    disk = Disk()
    model = ScriptedModel(lambda request: asyncio.Event().wait())
    chat = Agent("a", config=model, store=disk).conversation("t")
    await chat.start("Go.")
    assert disk.synced and disk.entries[0].text == "Go."
    await chat.cancel()
