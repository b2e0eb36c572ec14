"""One agent for many users: instructions, tools and threads that are each user's own."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from ferrule import Agent, Context, Limits, Tool, Toolset, errors, events
from ferrule.messages import ToolResult, User
from ferrule.stores import SQLiteStore
from ferrule.testing import ScriptedModel, call
from tests.stores.test_crashes import Crashing
from tests.support import results, statuses


@pytest.fixture
def store(tmp_path):
    return SQLiteStore(tmp_path / "threads.db")


def is_admin(run):
    return run.deps == "admin"


def names(request):
    return [tool.name for tool in request.tools]


async def test_instructions_are_made_once_for_each_run():
    made = []

    async def instructions(run):
        made.append(run.deps)
        return f"Serve {run.deps}, at step {len(made)}."

    model = ScriptedModel(call("missing"), call("pay"), "Done.")
    agent = Agent("a", instructions, config=model, tools=[Tool(print, name="pay", approval=True)])
    paused = await agent.ask("Go.", deps="ann")
    await paused.resume(deny=paused.pending, deps="bo")
    assert [request.instructions for request in model.requests] == ["Serve ann, at step 1."] * 2 + [
        "Serve bo, at step 2."
    ]


async def test_instructions_that_fail_spend_no_approval(store):
    agent = Agent("a", lambda run: run.deps["text"], config=ScriptedModel(call("pay"), "Done."), store=store)
    agent.tool(lambda: "Paid.", name="pay", approval=True)
    paused = await agent.ask("Go.", thread="t", deps={"text": "Hi."})
    with pytest.raises(TypeError):
        await agent.resume("t", approve=paused.pending)
    assert statuses(await agent.resume("t", approve=paused.pending, deps={"text": "Hi."})) == ["ok"]


class Admin(Toolset):
    fixed, guidance = False, "Be careful with wipe_disk."

    async def open(self, context):
        assert is_admin(context)
        return self.tools


WIPE = {"name": "wipe_disk", "description": "Wipe the disk."}


@pytest.mark.parametrize("knobs", [0, 300])
@pytest.mark.parametrize("kind", [None, Toolset, Admin])
async def test_a_tool_that_is_not_enabled_is_not_offered_found_named_or_run(kind, knobs):
    ran = []
    wipe = (
        kind([Tool.define(WIPE, ran.append)], enabled=is_admin)
        if kind
        else Tool.define(WIPE, ran.append, enabled=is_admin)
    )
    others = [Tool.define({"name": f"knob_{n}", "description": "Turn a knob. " * 9}, print) for n in range(knobs)]
    tries = [call("search_tools", query="wipe the disk"), call("wipe_disks"), call("wipe_disk")]
    model = ScriptedModel(*([*tries, call("call_tool", name="wipe_disk")], "Done.") * 2, context_window=30_000)
    agent = Agent("a", config=model, tools=[wipe, *others])
    await agent.ask("Wipe the disk.", deps="admin")
    assert ran
    ran.clear()
    reply = await agent.ask("Wipe the disk.", deps="guest")
    shown = repr([(request.tools, request.instructions) for request in model.requests[2:]])
    assert not ran and "wipe_disk" not in shown + "".join(r.text.partition(". ")[2] for r in results(reply))


async def test_a_later_turn_does_not_keep_the_definitions_of_tools_that_were_taken_away():
    others = [Tool.define({"name": f"knob_{n}", "description": "Turn a knob. " * 9}, print) for n in range(40)]
    model = ScriptedModel(then="Done.", context_window=8000)
    chat = Agent("a", config=model, tools=[Tool.define(WIPE, print, enabled=is_admin), *others]).conversation()
    await chat.ask("Hello.", deps="admin")
    await chat.ask("Wipe the disk.")
    await chat.ask("Hello again.", deps="guest")
    assert "wipe_disk" in repr(model.requests[1].messages)
    assert "wipe_disk" not in repr((model.requests[2].messages, model.requests[2].tools))


def test_a_thousand_users_on_several_threads_and_loops_never_meet():
    async def think(request):
        await asyncio.sleep(0)
        said = [message.text for message in request.messages if isinstance(message, User | ToolResult)]
        return call(names(request)[-1]) if len(said) == 1 else f"{request.instructions} {names(request)} {said}"

    class Own(Toolset):
        fixed = False

        async def open(self, context):
            await asyncio.sleep(0)
            return [Tool.define({"name": f"own_{context.deps % 7}"}, lambda _, context: context.owner)]

    shared = [Tool(print, name=f"group_{n}", enabled=lambda run, n=n: run.deps % 5 == n) for n in range(5)]
    agent = Agent("a", lambda run: f"I{run.deps}", config=ScriptedModel(then=think), tools=[*shared, Own()])

    async def serve(first):
        users = range(first, first + 250)
        replies = await asyncio.gather(*(agent.ask(f"P{n}", deps=n, owner=f"U{n}") for n in users))
        return [reply.text for reply in replies] == [
            f"I{n} ['group_{n % 5}', 'own_{n % 7}'] ['P{n}', 'U{n}']" for n in users
        ]

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda first: asyncio.run(serve(first)), range(0, 1000, 250)))


@pytest.mark.parametrize(("owner", "stranger"), [("ann", "bo"), ("ann", None), (None, "bo")])
@pytest.mark.parametrize("plain", [False, True])
async def test_a_thread_is_its_owners_alone(store, owner, stranger, plain):
    agent = Agent("a", config=ScriptedModel(call("pay")), store=Crashing(store, 99) if plain else store)
    agent.tool(lambda: None, name="pay", approval=True)
    paused = await agent.ask("My PIN is 7731.", thread="t", owner=owner)
    chat = agent.conversation("t", owner=stranger)
    for attempt in chat.load, chat.fork, lambda: chat.ask("Hi."), lambda: chat.resume(approve=paused.pending):
        with pytest.raises(errors.NotOwner) as caught:
            await attempt()
        assert not (caught.value.reply or chat.messages or chat.pending) and "ann" not in str(caught.value)
    with pytest.raises(errors.NotOwner):
        await agent.stream("Hi.", thread="t", owner=stranger).__aenter__()
    assert await store.read("t") == paused.entries


async def test_a_stranger_does_not_learn_that_a_thread_is_busy(store):
    async def peek(context: Context):
        for owner, error in (None, errors.NotOwner), ("bo", errors.NotOwner), ("ann", errors.ThreadBusy):
            with pytest.raises(error):
                async with agent.stream("Hi.", thread="t", owner=owner):
                    raise AssertionError("It is raised on entering.")
        return (await agent.conversation("t", owner=context.owner).load()).status

    agent = Agent("a", config=ScriptedModel(call("peek"), "Done."), tools=[peek], store=store)
    assert results(await agent.ask("Go.", thread="t", owner="ann"))[0].text == "running"
    assert [info.thread for info in await store.threads(owner="ann")] == ["t"]


async def test_a_stream_refuses_a_wrong_decision_on_entering(store):
    agent = Agent("a", config=ScriptedModel(call("pay")), store=store)

    @agent.tool(approval=True)
    def pay(context: Context):
        pass

    paused = await agent.ask("Go.", thread="t", deps=1)
    for approve in "other", paused.pending:  # the second lacks deps
        with pytest.raises(errors.ResumeError):
            await agent.conversation("t").stream_resume(approve=approve).__aenter__()


def till(store, paid, **settings):
    def think(request):
        return call("pay") if isinstance(request.messages[-1], User) else f"Paid {len(paid)}."

    return Agent(
        "a", config=ScriptedModel(then=think), tools=[Tool(lambda: paid.append(1), name="pay")], store=store, **settings
    )


async def test_a_request_that_is_sent_again_adds_no_turn(store):
    paid = []
    agent = till(store, paid)
    texts = [(await agent.ask("Pay.", thread="t", request_id=id)).text for id in "aabab"]
    assert (texts, len(paid)) == (["Paid 1.", "Paid 1.", "Paid 2.", "Paid 1.", "Paid 2."], 2)
    async with agent.stream("Pay.", thread="t", request_id="a") as run:
        assert [event async for event in run] == [events.TextDelta("Paid 1.")]


@pytest.mark.parametrize("at", range(1, 5))
async def test_it_carries_on_a_turn_that_a_crash_cut_off(store, at):
    paid = []
    with pytest.raises(errors.StoreError):
        await till(Crashing(store, at, stored=False), paid).ask("Pay.", owner="ann", request_id="a")
    reply = await till(store, paid).ask("Pay.", owner="ann", request_id="a")
    assert (reply.text, len(reply.messages), len(await store.threads())) == ("Paid 1.", 4, 1)
    assert (await till(store, paid).ask("Pay.", owner="bo", request_id="a")).thread != reply.thread


async def test_it_does_not_grant_a_new_allowance(store):
    agent = till(store, [], limits=Limits(steps=1))
    assert [(await agent.ask("Pay.", thread="t", request_id="a")).status for _ in range(2)] == ["limit"] * 2


def test_a_model_is_not_taken_for_a_name():
    with pytest.raises(errors.ConfigError, match="first argument is the agent's name"):
        Agent("openai:gpt-6.1-sol")


@pytest.mark.parametrize("waits_for", ["approval", "external"])
async def test_forgetting_deps_spends_no_decision_and_no_result(store, waits_for):
    wipe = Tool(lambda: "Wiped.", name="wipe", enabled=is_admin, **{waits_for: True})
    agent = Agent("a", config=ScriptedModel([call("wipe"), call("wipe")], "Done."), tools=[wipe], store=store)
    ids = [waiting.id for waiting in (await agent.ask("Go.", thread="t", deps="admin")).pending]

    def answering(ids):
        return {"approve": ids} if waits_for == "approval" else {"results": dict.fromkeys(ids, "Wiped.")}

    with pytest.raises(errors.CallNotReady, match="deps"):
        await agent.resume("t", **answering(ids[1:]))
    reply = await agent.conversation("t").wait(deps="admin")
    assert statuses(await reply.resume(**answering(ids))) == ["ok", "ok"]


async def test_a_first_message_that_is_started_twice_has_one_thread(store):
    model = ScriptedModel("Once.", then="Again.")
    agent = Agent("a", config=model, store=store)
    tabs = [agent.conversation(owner="ann") for _ in range(2)]
    await asyncio.gather(*(tab.start("Go.", request_id="r") for tab in tabs))
    replies = [*[await tab.wait() for tab in tabs], await agent.ask("Go.", owner="ann", request_id="r")]
    assert {(reply.thread, reply.text) for reply in replies} == {(tabs[0].thread, "Once.")}
    assert (await tabs[0].ask("More.", request_id="s")).thread == tabs[1].thread

    chat = agent.conversation(owner="ann")
    name = chat.thread
    assert (await chat.ask("Go.", request_id="r")).thread == name  # a name that has been given out stays
