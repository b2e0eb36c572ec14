"""A reader misses nothing and sees nothing twice, wherever it is and whenever it comes."""

import asyncio
import random

import pytest

from ferrule import Agent, Context, Middleware, errors, events, tool
from ferrule.entries import Detached
from ferrule.messages import Assistant, Call, Text, User
from ferrule.stores import SQLiteStore, open_store
from ferrule.testing import ScriptedModel, call
from tests.detached.typist import Typist, answer, calling, read_all, read_until, shown
from tests.stores.services import sql


@pytest.fixture(params=["memory", "here", "elsewhere"])
def chats(request, tmp_path):
    """Makes the conversation that starts a run, and the one that watches it."""

    def make(model, **settings):
        if request.param == "memory":
            chat = Agent("a", config=model, **settings).conversation()
            return chat, chat
        agent = Agent("a", config=model, store=SQLiteStore(tmp_path / "db"), **settings)
        # A second store on the file knows no more of the run than another process would.
        other = agent if request.param == "here" else Agent("a", store=SQLiteStore(tmp_path / "db"))
        return agent.conversation("t", owner="ann"), other.conversation("t", owner="ann")

    return make


def kinds(numbered):
    return [type(event).__name__ for _, event in numbered]


async def test_a_reader_joins_in_mid_message_and_reconnects(chats):
    model = Typist(events.ThinkingDelta("Hm."), "One ", "two ")
    chat, tab = chats(model)
    await chat.start("Count.")
    seen = await read_until(tab, "One two ")
    model.say("three ")
    seen = await read_until(tab, "One two three ", seen[-1][0], seen)
    model.say("four.", answer("One two three four.", "Hm."))
    await chat.wait()
    seen += await read_all(tab, seen[-1][0])
    assert [event for _, event in seen[:-1]] == [
        events.ThinkingDelta("Hm."),
        *map(events.TextDelta, ["One two ", "three ", "four."]),
    ]
    assert kinds(await read_all(tab)) == ["ThinkingDelta", "TextDelta", "StepFinished"]
    assert await read_all(tab, seen[-1][0]) == []
    assert (await tab.wait()).text == "One two three four."


@pytest.mark.parametrize("is_away", [True, False])
@pytest.mark.parametrize("steps", [[events.Reset("Retry."), "Good"], []], ids=["retried", "changed"])
async def test_text_that_is_not_kept_is_taken_off_the_screen(chats, steps, is_away):
    model = Typist("Bad")
    chat, tab = chats(model)
    await chat.start("Go.")
    seen = await read_until(tab, "Bad")
    model.say(*steps, answer("Good day."))
    if is_away:
        await chat.wait()
    seen += await read_all(tab, seen[-1][0])
    assert shown(seen) == "Good day." and kinds(seen).count("Reset") == 1
    assert "Reset" not in kinds(await read_all(tab))


async def test_a_failure_in_mid_message_resets_it_and_is_raised_by_wait(chats):
    model = Typist("Half")
    chat, tab = chats(model)
    await chat.start("Go.")
    seen = await read_until(tab, "Half")
    model.say(errors.ProviderError("It broke."))
    assert shown(seen + await read_all(tab, seen[-1][0])) == ""
    with pytest.raises(errors.ProviderError):
        await chat.wait()
    with pytest.raises((errors.ProviderError, errors.RunFailed), match="It broke") as failure:
        await tab.wait()
    assert failure.value.reply.status == "failed"


async def test_calls_progress_children_and_approvals_are_watched(chats):
    go = asyncio.Event()

    async def work(context: Context) -> str:
        context.progress("half")
        await go.wait()
        return "worked"

    child = Agent("child", config=ScriptedModel("Child's words."))
    pay = tool(lambda: "paid", name="pay", approval=True)
    model = ScriptedModel(call("work"), call("child", task="Go."), call("pay"), "Done.")
    chat, tab = chats(model, tools=[work, child, pay])
    await chat.start("Go.")
    seen = []
    async for numbered in tab.watch():
        seen.append(numbered)
        if isinstance(numbered[1], events.Progress):
            go.set()
    assert kinds(seen)[:4] == ["StepFinished", "ToolCall", "Progress", "ToolResult"]
    assert events.TextDelta("Child's words.") in [getattr(event, "event", None) for _, event in seen]
    assert (await tab.wait()).pending == [seen[-1][1]]
    position = await chat.start_resume(approve=seen[-1][1].id)
    rest = await read_all(tab, position)
    assert kinds(rest) == ["ToolCall", "ToolResult", "TextDelta", "StepFinished"]
    assert [event for _, event in await read_all(tab, seen[-1][0])] == [event for _, event in rest]


async def test_a_reader_that_stops_reading_holds_up_nobody(chats):
    words = [f"{number} " for number in range(5000)]
    model = Typist("0 ")
    chat, tab = chats(model)
    await chat.start("Go.")
    stuck = tab.watch()
    first = await anext(stuck)
    model.say(*words[1:], answer("".join(words)))
    assert shown(await read_all(tab)) == (await chat.wait()).text
    assert shown([first] + [numbered async for numbered in stuck]) == "".join(words)


@pytest.mark.parametrize("seed", range(12))
async def test_readers_that_drop_at_random_all_end_with_the_transcript(chats, seed):
    rng, model = random.Random(seed), Typist()
    chat, tab = chats(model, tools=[tool(lambda: "ok", name="look")])

    async def reader():
        seen, after = [], 0
        while True:
            async for numbered in tab.watch(after):
                assert numbered[0] > after
                seen.append(numbered)
                after = numbered[0]
                if rng.random() < 0.3:
                    break
            else:
                return seen
            await asyncio.sleep(rng.random() / 100)

    await chat.start("Go.")
    readers = [asyncio.create_task(reader()) for _ in range(4)]
    for step in range(4):
        text = ""
        for _ in range(rng.randrange(1, 8)):
            if rng.random() < 0.15:
                model.say(events.Reset("Retry."))
                text = ""
            word = rng.choice(["a ", "bb ", "é🙂 "])
            text += word
            model.say(word)
            await asyncio.sleep(rng.random() / 100)
        text = rng.choice([text, text, text + "more", "other"])
        calls = [Call(f"c{step}", "look", "{}")] if step < 3 else []
        model.say(*(events.CallDelta(each.id, each.name, "{") for each in calls), Assistant((Text(text), *calls)))
    reply = await chat.wait()
    transcript = "".join(message.text for message in reply.messages if isinstance(message, Assistant))
    for seen in await asyncio.gather(*readers):
        assert shown(seen) == transcript
        assert [event.call_id for _, event in seen if isinstance(event, events.ToolResult)] == ["c0", "c1", "c2"]


async def test_a_reloaded_page_goes_on_from_its_messages(store):
    go = asyncio.Event()
    tools = [tool(lambda: "quick", name="quick"), tool(go.wait, name="slow")]
    agent = Agent("a", config=ScriptedModel("Hi.", [call("quick"), call("slow")], "Done."), tools=tools, store=store)
    await agent.ask("Hello.", thread="t")
    position = await agent.conversation("t").start("Go.")
    async for _, event in agent.conversation("t").watch(position):
        if isinstance(event, events.ToolResult):
            break
    page = await agent.conversation("t").load()
    assert (page.status, page.turn_position, len(page.messages)) == ("running", position, 4)
    go.set()
    rest = await read_all(page, page.position)
    assert [event.name for _, event in rest if isinstance(event, events.ToolResult)] == ["quick", "slow"]
    assert shown(rest) == "Done."


async def test_start_raises_what_refuses_the_run(store):
    model = Typist()
    agent = Agent("a", config=model, store=store)
    with pytest.raises(errors.ResumeError):
        await agent.conversation("t", owner="ann").start_resume()
    with pytest.raises(errors.ResumeError):
        await agent.conversation("t", owner="ann").wait()
    await agent.conversation("t", owner="ann").start("Go.")
    with pytest.raises(errors.ThreadBusy):
        await agent.conversation("t", owner="ann").start("Again.", request_id="other")
    with pytest.raises(errors.ConfigError, match="position"):
        await read_all(agent.conversation("t", owner="ann"), "7")
    model.say(answer("Done."))
    assert (await agent.conversation("t", owner="ann").wait()).text == "Done."


@pytest.mark.parametrize("owner", ["bob", None])
async def test_a_stranger_can_do_nothing(location, owner):
    model = Typist("Secret")
    agent = Agent("a", config=model, store=open_store(location))
    chat = agent.conversation("t", owner="ann")
    await chat.start("Go.")
    for _ in ("running", "done"):
        for each in (agent, agent.replace(store=open_store(location))):
            other = each.conversation("t", owner=owner)
            for attempt in (other.start("x"), read_all(other), other.wait(), other.steer("x"), other.cancel()):
                with pytest.raises(errors.NotOwner):
                    await attempt
            assert other.messages == ()
        model.say(answer("Secret"))
        assert [message.text for message in (await chat.wait()).messages] == ["Go.", "Secret"]


async def test_a_request_that_is_sent_again_joins_its_turn(location):
    model = Typist()
    agents = [Agent("a", config=model, store=open_store(location)) for _ in range(4)]
    positions = await asyncio.gather(*(agent.conversation("t").start("Go.", request_id="r") for agent in agents))
    model.say(answer("Once."))
    assert shown(await read_all(agents[0].conversation("t"), positions[0])) == "Once."
    assert {*positions, await agents[1].conversation("t").start("Go.", request_id="r")} == {positions[0]}
    assert len(model.requests) == 1


async def test_a_repeat_of_an_earlier_request_is_not_given_a_later_turns_answer(store):
    agent = Agent("a", config=ScriptedModel("One.", "Two."), store=store)
    await agent.ask("First.", thread="t", request_id="1")
    claim = await store.claim("t")  # as a process that died in the second turn leaves the thread
    second = [User((Text("Second."),), at=1.0, request_id="2"), Detached("a", at=1.0)]
    await claim.append(len(await store.read("t")), second, durable=True)
    await claim.release()

    chat = agent.conversation("t")
    await chat.start("First.", request_id="1")
    assert (await chat.wait()).text == "One."
    assert (await agent.conversation("t").wait()).text == "Two."


async def test_a_history_and_a_blocked_prompt_are_watched(chats):
    class Block(Middleware):
        async def on_request(self, request, proceed):
            raise errors.Abort("Not that.")

    chat, tab = chats(Typist(), middleware=[Block()])
    await chat.start("Bad.")
    assert await read_all(tab) == []
    with pytest.raises(errors.Abort, match="Not that"):
        await tab.wait()
    history = [User((Text("Hi."),)), answer("Hello. ")]
    chat = Agent("a", config=ScriptedModel("Bye.")).conversation(history=history)
    position = await chat.start("Go.")
    assert (shown(await read_all(chat)), shown(await read_all(chat, position))) == ("Hello. Bye.", "Bye.")


async def test_an_ordinary_run_is_watched_by_its_entries(store):
    model = Typist(calling("look"))
    agent = Agent("a", config=model, tools=[tool(lambda: "ok", name="look")], store=store)
    async with agent.stream("Go.", thread="t") as run:
        async for _, event in agent.conversation("t").watch():
            if isinstance(event, events.ToolResult):
                model.say(answer("Done."))
        assert event == events.StepFinished((await run.reply()).messages[-1].usage)


def test_sync_code_starts_watches_and_waits(tmp_path):
    chat = Agent("a", config=ScriptedModel("Hi."), store=SQLiteStore(tmp_path / "db")).conversation("t")
    assert shown(chat.watch_sync(chat.start_sync("Go."))) == chat.wait_sync().text == "Hi."


async def test_a_late_reader_of_a_long_thread_gets_the_same_events_without_its_early_entries(tmp_path):
    def look():
        return "word " * 200

    model = ScriptedModel(then=lambda request: call("look") if request.messages[-1].text == "Look." else "Seen.")
    model.context_window = 3000
    agent = Agent("a", config=model, tools=[look], store=SQLiteStore(tmp_path / "threads.db"))
    for _ in range(25):
        await agent.ask("Look.", thread="t")
    whole = await read_all(agent.conversation("t"))
    assert "Compaction" in kinds(whole)
    for index in range(0, len(whole), 9):
        assert await read_all(agent.conversation("t"), whole[index][0]) == whole[index + 1 :]
    sql(str(agent.store.path), "UPDATE ferrule_entries SET body = 'damaged' WHERE position < 10")
    last_compaction = max(index for index, kind in enumerate(kinds(whole)) if kind == "Compaction")
    assert await read_all(agent.conversation("t"), whole[last_compaction + 1][0]) == whole[last_compaction + 2 :]
