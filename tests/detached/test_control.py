"""Steering and cancelling, from the run's process and from another."""

import asyncio

import pytest

from ferrule import Agent, Middleware, OutcomeUnknown, Tool, errors, events, tool
from ferrule.messages import User
from ferrule.stores import open_store
from ferrule.testing import ScriptedModel, call
from tests.detached.test_watching import chats
from tests.detached.typist import Typist, answer, calling, read_all, read_until, shown
from tests.support import results

__all__ = ["chats"]


def said(messages):
    return [message.text for message in messages if isinstance(message, User) and not message.note]


async def test_words_join_the_run_before_its_next_request(chats):
    began, go = asyncio.Event(), asyncio.Event()

    async def work() -> None:
        began.set()
        await go.wait()

    model = ScriptedModel(call("work"), "Done.")
    chat, tab = chats(model, tools=[work])
    await chat.start("Go.", request_id="r")
    await began.wait()
    await tab.steer("In blue.")
    await tab.steer("And small.")
    go.set()
    reply = await chat.wait()
    assert [message.text for message in model.requests[1].messages[-2:]] == ["In blue.", "And small."]
    assert events.Steered("In blue.") in [event for _, event in await read_all(tab)]
    assert (await chat.ask("Go.", request_id="r")).messages == reply.messages
    assert said((await chat.fork(1)).messages) == ["Go.", "In blue.", "And small."]
    with pytest.raises(errors.ResumeError, match="No run is under way"):
        await tab.steer("Too late.")


async def test_words_that_come_during_the_answer_get_one_of_their_own(chats):
    model = Typist("Red")
    chat, tab = chats(model)
    await chat.start("Go.")
    seen = await read_until(tab, "Red")
    await tab.steer("In blue.")
    model.say(answer("Red. "), answer("Blue."))
    assert shown(seen + await read_all(tab, seen[-1][0])) == "Red. Blue."
    assert (await tab.wait()).text == "Blue."


async def test_words_are_either_refused_or_answered(location):
    async def slowly(request):
        await asyncio.sleep(0.002)
        return f"After {len(said(request.messages))}."

    agent = Agent("a", config=ScriptedModel(then=slowly), store=open_store(location))
    other = agent.replace(store=open_store(location))
    for number in range(25):
        chat = agent.conversation(f"t{number}")
        await chat.start("Go.")
        await asyncio.sleep(number / 5000)
        try:
            await other.conversation(chat.thread).steer("More.")
            expected = "After 2."
        except errors.ResumeError:
            expected = "After 1."
        assert (await chat.wait()).text == expected


@pytest.mark.parametrize("then", ["resume", "ask"])
async def test_words_wait_for_a_paused_run(chats, then):
    chat, tab = chats(ScriptedModel(call("pay"), "Done.", "Bye."), tools=[tool(lambda: 1, name="pay", approval=True)])
    paused = await chat.ask("Go.")
    await tab.steer("Be brief.")
    await (chat.resume(approve=paused.pending) if then == "resume" else chat.ask("Never mind."))
    assert said((await chat.ask("Thanks.")).messages) == [
        *("Go.", "Be brief."),
        *(["Never mind."] if then == "ask" else []),
        "Thanks.",
    ]


async def test_steering_does_not_lift_the_guard_on_a_write_in_doubt(chats):
    paid = []

    def pay() -> None:
        paid.append(1)
        raise OutcomeUnknown("Timed out.")

    model = Typist(calling("pay"), "Unsure")
    chat, tab = chats(model, tools=[pay])
    await chat.start("Pay.")
    await read_until(tab, "Unsure")
    await tab.steer("Hurry.")
    model.say(answer("Unsure."), calling("pay", id="c2"), answer("Still unsure."))
    assert [result.status for result in results(await chat.wait())] == ["unknown", "denied"]
    assert paid == [1]


class Block(Middleware):
    async def on_request(self, request, proceed):
        if "Bad." in said(request.messages):
            raise errors.Abort("Not that.")
        return await proceed(request)


async def test_blocked_words_that_waited_for_a_prompt_go_with_it(chats):
    pay = Tool(lambda: None, name="pay", approval=True)
    chat, tab = chats(ScriptedModel(call("pay"), "Next."), tools=[pay], middleware=[Block()])
    await chat.ask("Go.")
    await tab.steer("Bad.")
    with pytest.raises(errors.Abort):
        await chat.ask("Hello.")
    assert said((await chat.ask("On.")).messages) == ["Go.", "On."]


async def test_blocked_words_are_not_sent_later(chats):
    model = Typist("Fine")
    chat, tab = chats(model, middleware=[Block()])
    await chat.start("Go.")
    await read_until(tab, "Fine")
    await tab.steer("Bad.")
    model.say(answer("Fine."), answer("Next."))
    with pytest.raises(errors.Abort):
        await chat.wait()
    assert said((await chat.ask("On.")).messages) == said((await chat.fork(2)).messages) == ["Go.", "On."]


async def test_cancelling_keeps_what_the_user_saw(chats):
    model = Typist("Once upon")
    chat, tab = chats(model)
    await chat.start("Tell.")
    seen = await read_until(tab, "Once upon")
    await tab.cancel()
    assert tab.status == "failed"
    assert shown(seen + await read_all(tab, seen[-1][0])) == shown(await read_all(tab)) == "Once upon"
    for each in (chat, tab):
        with pytest.raises(errors.Cancelled):
            await each.wait()
    model.say(answer("Shorter."))
    assert (await chat.ask("Shorter.")).text == "Shorter."
    assert [message.text for message in model.requests[-1].messages[1:3]] == [
        "Once upon",
        "[The user interrupted that answer.]",
    ]


@pytest.mark.parametrize("how", ["start", "ask"])
async def test_cancelling_lets_a_write_finish(chats, how):
    began = asyncio.Event()

    async def pay() -> str:
        began.set()
        await asyncio.sleep(0.1)
        return "paid"

    chat, tab = chats(Typist(calling("pay")), tools=[pay])
    task = asyncio.create_task(getattr(chat, how)("Pay."))
    await began.wait()
    await tab.cancel()
    with pytest.raises(errors.Cancelled) as failure:
        await task
        await chat.wait()
    assert [result.text for result in results(failure.value.reply)] == ["paid"]
    assert not task.cancelling()


async def test_cancelling_closes_a_pause_and_leaves_an_answer_alone(chats):
    chat, tab = chats(ScriptedModel(call("pay"), "Fine."), tools=[tool(lambda: 1, name="pay", approval=True)])
    await tab.cancel()
    paused = await chat.ask("Go.")
    await tab.cancel()
    with pytest.raises(errors.ResumeError):
        await chat.start_resume(approve=paused.pending)
    await chat.ask("Again.")
    await tab.cancel()
    assert (tab.status, (await tab.wait()).text) == ("done", "Fine.")


async def test_a_request_that_is_sent_again_does_not_undo_a_cancellation(chats):
    model = Typist("Once")
    chat, tab = chats(model)
    position = await chat.start("Tell.", request_id="r")
    await read_until(tab, "Once")
    await tab.cancel()
    assert await chat.start("Tell.", request_id="r") == position
    with pytest.raises(errors.Cancelled):
        await chat.ask("Tell.", request_id="r")
    assert len(model.requests) == 1
    model.say(answer("The end."))
    assert (await chat.resume()).text == "The end."
