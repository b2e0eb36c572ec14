"""A conversation's past as data: loaded, given, forked and converted."""

import pytest

from ferrule import Agent, Media, Tool, errors
from ferrule.messages import Assistant, Call, Text, ToolResult, User, from_openai, to_openai
from ferrule.stores import SQLiteStore
from ferrule.testing import ScriptedModel, call
from tests.support import assert_valid, statuses


@pytest.fixture(params=["memory", "stored"])
def store(request, tmp_path):
    return SQLiteStore(tmp_path / "threads.db") if request.param == "stored" else None


def texts(messages):
    return [message.text for message in messages]


def agent(store, *script, **options):
    ran = []

    def pay():
        ran.append(1)
        if options.get("timeout"):
            raise TimeoutError

    made = Agent("a", config=ScriptedModel(*script, then="Fine."), tools=[Tool(pay, **options)], store=store)
    return made, ran


async def test_loading_runs_nothing(tmp_path):
    desk, ran = agent(SQLiteStore(tmp_path / "threads.db"), call("pay"), approval=True)
    assert (await desk.conversation("t").load()).status == "new"
    paused = await desk.ask("Pay.", thread="t")
    chat = desk.conversation("t").load_sync()
    assert (chat.status, chat.pending, chat.messages, ran) == ("paused", paused.pending, paused.messages, [])
    assert await desk.store.read("t") == paused.entries


async def test_an_earlier_reply_shows_no_later_message(store):
    desk, _ = agent(store)
    primed = await desk.ask("Read the policy.")
    await primed.ask("I am Ann.")
    for attempt in primed.ask("I am Bo."), primed.resume(), primed.stream("I am Bo.").__aenter__():
        with pytest.raises(errors.ResumeError, match=r"reply\.conversation.*reply\.fork\(\)"):
            await attempt
    reply = await (await primed.fork()).ask("I am Bo.")
    assert texts(reply.messages) == ["Read the policy.", "Fine.", "I am Bo.", "Fine."]


async def test_a_fork_has_the_first_turns_and_the_same_owner(store):
    desk, ran = agent(store, call("pay"))
    chat = desk.conversation(owner="ann")
    for prompt in "One.", "Two.", "Three.":
        await chat.ask(prompt)
    assert [len((await chat.fork(turns)).messages) for turns in (0, 1, 2, None)] == [0, 4, 6, 8]
    for turns in 0, 2:
        reply = await (await chat.fork(turns)).ask("Other.")
        assert reply.entries[0].owner == "ann" and "Three." not in texts(reply.messages)
    assert (ran, len(chat.messages), (await chat.fork()).status) == ([1], 8, "done")
    with pytest.raises(errors.ConfigError, match="from 0 to 3"):
        await chat.fork(4)
    with pytest.raises(errors.ConfigError, match="thread"):
        await chat.fork(thread=chat.thread)


async def test_a_decision_cannot_be_used_in_a_fork_too(store):
    clerk, ran = agent(None, call("pay"), approval=True)
    paused = await Agent(
        "desk", config=ScriptedModel(call("a", task="Pay."), then="Fine."), tools=[clerk], store=store
    ).ask("Go.")
    fork = await paused.fork()
    with pytest.raises(errors.ResumeError):
        await fork.resume(approve=paused.pending)
    assert_valid((await fork.ask("Hello.")).messages)
    await paused.resume(approve=paused.pending)
    assert ran == [1]


@pytest.mark.parametrize("turns", [0, 1])
async def test_a_write_in_doubt_stays_in_doubt_also_if_its_turn_is_left_out(store, turns):
    desk, ran = agent(store, call("pay"), errors.ProviderError("down"), call("pay"), timeout=9)
    chat = desk.conversation()
    with pytest.raises(errors.ProviderError):
        await chat.ask("Pay.")
    reply = await (await chat.fork(turns)).ask("Pay.")
    assert (statuses(reply)[-1], ran) == ("denied", [1])


CALL = {"id": "c1", "type": "function", "function": {"name": "pay", "arguments": "{}"}}
PIXEL = "data:image/gif;base64,R0lGODlhAQABAAAAACH5BAEKAAEALAAAAAABAAEAAAICTAEAOw=="
CHAT = [
    {"role": "system", "content": "Be brief."},
    {
        "role": "user",
        "content": [{"type": "text", "text": "Pay this."}, {"type": "image_url", "image_url": {"url": PIXEL}}],
    },
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "Paid."},
    {"role": "assistant", "content": "It is paid."},
]


async def test_a_history_begins_a_thread_and_runs_nothing(store):
    desk, ran = agent(store)
    chat = desk.conversation("t" if store else None, history=from_openai(CHAT))
    assert to_openai(chat.messages) == CHAT
    reply = await (await chat.ask("Thanks.")).ask("Bye.")
    assert (to_openai(desk.model.requests[0].messages)[:5], ran, reply.usage.requests) == (CHAT, [], 1)
    assert len(reply.messages) == 9 and "Paid." in reply.to_html()
    if store:
        with pytest.raises(errors.ConfigError, match="has begun already"):
            await desk.conversation("t", history=from_openai(CHAT)).ask("Again.")
        assert await store.read("t") == reply.entries


async def test_a_write_in_doubt_stays_so_through_openais_format():
    desk, ran = agent(None, call("pay"), errors.ProviderError("down"), call("pay"), timeout=9)
    with pytest.raises(errors.ProviderError) as caught:
        await desk.ask("Pay.")
    reply = await desk.conversation(history=from_openai(to_openai(caught.value.messages))).ask("Pay.")
    assert (statuses(reply), ran) == (["unknown", "denied"], [1])


def test_ids_that_a_server_used_again_are_made_unique():
    assert_valid(from_openai([*CHAT[1:4], *CHAT[2:]]))


def test_a_results_media_follows_its_batch():
    image = Media.from_url("https://shop.example/a.png")
    converted = to_openai([ToolResult("a", "look", "ok", "Seen.", (image,)), ToolResult("b", "look", "ok", "Seen.")])
    assert [message["role"] for message in converted] == ["tool", "tool", "user"]


ASK, CALLS = User((Text("Pay."),)), Assistant((Call("c1", "pay", "{}"),))


@pytest.mark.parametrize(
    ("history", "words"),
    [
        ([ASK, CALLS], "no result for the call 'c1'"),
        ([ASK, CALLS, ASK], "Message 2 .* between the call 'c1'"),
        ([ASK, ToolResult("c9", "pay", "ok", "Paid.")], "Message 1 .* 'c9', which was never made"),
        ([ASK, Assistant((Call("a/b", "pay", "{}"),))], "cannot be a call's id"),
        ([User("Pay.")], "Message 0 .* cannot be stored"),
        (CHAT, "from_openai"),
    ],
)
def test_a_wrong_history_is_named(history, words):
    with pytest.raises(errors.IllegalEntry, match=words):
        agent(None)[0].conversation(history=history)


@pytest.mark.parametrize(
    ("message", "words"),
    [
        ({"role": "robot"}, "role is 'robot'"),
        ({"role": "user"}, "no 'content'"),
        (CHAT[3], "no call"),
        ("Hi.", "is a str"),
    ],
)
def test_a_message_that_is_not_in_openais_format_is_named(message, words):
    with pytest.raises(errors.IllegalEntry, match=f"Message 1 .*{words}"):
        from_openai([CHAT[0], message])
