"""Workers and a client in one process, against real servers."""

import asyncio
import socket
import time
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import pytest

from ferrule import Agent, Context, Limits, Tool, tool
from ferrule.core.entries import Finished
from ferrule.errors import Cancelled, ConfigError, NotOwner, ProviderError, ResumeError, StoreError, ThreadBusy
from ferrule.messages import Assistant, Text, ToolResult
from ferrule.testing import ScriptedModel, call
from tests.detached.typist import Typist, answer, read_all, read_until, shown
from tests.stores import scenario

pytest.importorskip("temporalio")
pytestmark = pytest.mark.slow

from ferrule.temporal import Client, RunFailed, TemporalError, Worker, connect  # noqa: E402


@pytest.fixture
def make(name, store):
    return lambda *replies, **settings: Agent(name, config=ScriptedModel(*replies), store=store, **settings)


@pytest.fixture
def client(name, store, temporal):
    return Client(Agent(name, store=store), temporal)


@pytest.fixture
def serving(temporal):
    @asynccontextmanager
    async def serving(agent, **options):
        stop = asyncio.Event()
        task = asyncio.create_task(Worker(agent, temporal, **options).run(stop))
        try:
            yield stop
        finally:
            stop.set()
            await task

    return serving


@dataclass
class Answer:
    a: int


class Gate:
    """A tool that runs until it is let through."""

    def __init__(self):
        self.entered, self.open, self.calls = asyncio.Event(), asyncio.Event(), 0

    async def slow(self):
        self.calls += 1
        self.entered.set()
        await self.open.wait()
        return "through"


def statuses(reply):
    return [message.status for message in reply.messages if isinstance(message, ToolResult)]


async def test_a_run_pauses_outlives_its_worker_and_shows_temporal_none_of_its_content(
    serving, client, temporal, store, name, tmp_path
):
    agent = scenario.build(store, tmp_path / "ledger", name)
    thread = await client.start("A private matter.")
    async with serving(agent):
        reply = await client.wait(thread)
    assert sorted(call.arguments["what"] for call in reply.pending) == ["bonus", "deposit"]
    await client.approve(thread, reply.pending)
    with pytest.raises(ResumeError, match="not waiting"):
        await client.approve(thread, reply.pending)
    async with serving(agent):
        assert (await client.wait(thread)).text == "All settled."
    assert await scenario.audit(store, tmp_path / "ledger", [thread]) == 0
    history = await temporal.get_workflow_handle(f"ferrule-{name}/{thread}").fetch_history()
    stored = b"".join(event.SerializeToString() for event in history.events)
    assert thread.encode() in stored and not any(word in stored for word in (b"private", b"deposit", b"settled"))


async def test_a_conversation_goes_on_with_denials_deps_and_typed_output(serving, make, temporal):
    @tool(approval=True)
    def whoami(context: Context[str]):
        return context.deps

    async def deps(thread):
        return f"owner of {thread}"

    agent = make(call("whoami"), '{"a": 1}', call("whoami"), '{"a": 2}', tools=[whoami], output=Answer)
    client = Client(agent, temporal)
    async with serving(agent, deps=deps):
        await client.start("First.", thread="t")
        await client.deny("t", {(await client.wait("t")).pending[0].id: "Not now."})
        assert (await client.wait("t")).output == Answer(1)
        await client.start("Second.", thread="t")
        await client.approve("t", (await client.wait("t")).pending)
        reply = await client.wait("t")
    assert (reply.output, statuses(reply), reply.messages[-2].text) == (Answer(2), ["denied", "ok"], "owner of t")


async def test_a_limit_is_lifted_only_by_resuming(serving, make, client, temporal, name):
    agent = make(*[call("nothing")] * 3, "Done.", limits=Limits(steps=2))
    async with serving(agent):
        await client.start("Go.", thread="t")
        assert (await client.wait("t")).status == "limit"
        # As if the worker had died between journalling the ending and reporting it.
        again = await temporal.start_workflow(
            "ferrule.thread",
            args=["t", 3.0, None],
            id=f"ferrule-{name}/t",
            task_queue=f"ferrule-{name}",
            start_signal="wake",
            start_signal_args=[1],
        )
        assert (await again.result(), len(agent.model.requests)) == ("limit", 2)
        await client.resume("t")
        assert (await client.wait("t")).text == "Done."


@pytest.mark.parametrize("failing", ["model", "deps"])
async def test_a_failure_reaches_the_client_and_can_be_resumed(serving, make, client, failing):
    faults = [ProviderError("It is down.")]

    def flaky(_):
        if faults:
            raise faults.pop()
        return "Done."

    async with serving(make(flaky, flaky), deps=flaky if failing == "deps" else None):
        thread = await client.start("Go.")
        with pytest.raises(RunFailed, match="It is down") as caught:
            await client.wait(thread)
        assert caught.value.reply.status == "failed"
        await client.resume(thread)
        assert (await client.wait(thread)).text == "Done."


@pytest.mark.parametrize(("when", "results"), [("queued", []), ("running", ["unknown"]), ("paused", ["cancelled"])])
async def test_cancelling(serving, make, client, when, results):
    gate = Gate()
    agent = make(call("slow"), policy=lambda _: "ask" if when == "paused" else "allow", tools=[gate.slow])
    thread = await client.start("Go.")
    if when == "queued":
        await client._handle(thread).cancel()
    async with serving(agent):
        if when != "queued":
            await (client.wait(thread) if when == "paused" else gate.entered.wait())
        await client.cancel(thread)
        with pytest.raises(Cancelled) as caught:
            await client.wait(thread)
    assert (statuses(caught.value.reply), caught.value.reply.pending) == (results, [])


async def test_cancelling_a_paused_run_that_has_no_workflow_withdraws_its_question(make, client):
    agent = make(call("slow"), policy=lambda _: "ask", tools=[Gate().slow])
    paused = await agent.ask("Go.", thread="t")
    await client.cancel("t")
    with pytest.raises(Cancelled):
        await client.wait("t")
    with pytest.raises(ResumeError, match="not waiting"):
        await client.approve("t", paused.pending)


async def test_waiting_ends_when_a_paused_thread_is_settled_outside_temporal(serving, make, client, store):
    agent = make(*[call("slow")] * 3, "Done.", policy=lambda _: "ask", tools=[Gate().slow])
    async with serving(agent), asyncio.timeout(30):
        for thread in ("cancelled", "deleted", "finished"):
            await client.start("Go.", thread=thread)
            paused = await client.wait(thread)
        await agent.conversation("cancelled").cancel()
        await store.delete("deleted")
        await agent.resume("finished", deny=paused.pending)
        with pytest.raises(Cancelled):
            await client.wait("cancelled")
        with pytest.raises(ResumeError, match="no thread"):
            await client.wait("deleted")
        assert (await client.wait("finished")).text == "Done."


async def test_a_run_that_was_begun_without_temporal_is_waited_for_and_cancelled(make, client):
    go = asyncio.Event()

    async def answer(request):
        await go.wait()
        return "Done."

    agent = make(answer, answer)
    for thread in ("cancelled", "finished"):
        await agent.conversation(thread).start("Go.")
    waiting = asyncio.create_task(client.wait("finished"))
    await client.cancel("cancelled")
    with pytest.raises(Cancelled):
        await client.wait("cancelled")
    go.set()
    assert (await waiting).text == "Done."


async def test_a_paused_run_can_be_cancelled_begun_again_and_cancelled_again(serving, make, client):
    async with serving(make(call("slow"), policy=lambda _: "ask", tools=[Gate().slow])):
        await client.wait(await client.start("One.", thread="t"))
    await client._handle("t").cancel()  # no worker has seen it yet when the next prompt comes
    await client.start("Two.", thread="t")
    async with serving(make(call("slow"), policy=lambda _: "ask", tools=[Gate().slow])):
        with suppress(Cancelled):
            await client.wait("t")
        await client.cancel("t")
        with pytest.raises(Cancelled):
            await client.wait("t")


async def test_a_worker_that_temporal_gives_up_on_still_saves_its_result(serving, make, client, store):
    store.lease = 1

    async def hog():
        time.sleep(3)  # no heartbeat can leave
        await asyncio.sleep(1.5)
        return "kept"

    async with serving(make(call("hog"), "Done.", tools=[hog])):
        reply = await client.wait(await client.start("Go."))
    assert (reply.messages[2].text, reply.text) == ("kept", "Done.")


async def test_a_run_that_the_store_stopped_goes_on_by_itself(serving, make, client):
    async with serving(make(StoreError("The connection is lost."), "Done.")):
        assert (await client.wait(await client.start("Go."))).text == "Done."


async def test_a_message_that_no_store_can_hold_fails_the_run_and_is_not_asked_for_again(serving, make, client):
    agent = make(Assistant((Text("Odd.", native=object()),)), "Done.")
    async with serving(agent):
        with pytest.raises(RunFailed, match="cannot be stored as JSON"):
            await client.wait(await client.start("Go."))
    assert len(agent.model.requests) == 1


async def test_a_call_may_last_longer_than_the_lease(serving, make, client, store):
    gate, store.lease = Gate(), 1
    async with serving(make(call("slow"), "Done.", tools=[gate.slow])):
        thread = await client.start("Go.")
        await gate.entered.wait()
        await asyncio.sleep(2.5)
        with pytest.raises(ThreadBusy):
            await client.start("And this.", thread=thread)
        gate.open.set()
        assert statuses(await client.wait(thread)) == ["ok"]


@pytest.mark.parametrize("in_child", [False, True])
@pytest.mark.parametrize(("grace", "status"), [(30, "ok"), (0, "unknown")])
async def test_a_worker_that_is_stopped_hands_its_runs_over(serving, make, client, store, in_child, grace, status):
    gate = Gate()

    def agent(*replies):
        if not in_child:
            return make(*replies, tools=[gate.slow])
        child = Agent("child", config=ScriptedModel(*replies), tools=[gate.slow])
        return make("Done." if replies == ("Done.",) else call("child", task="Go."), tools=[child])

    async with serving(agent(call("slow")), grace=grace) as stop:
        thread = await client.start("Go.")
        await gate.entered.wait()
        stop.set()
        if grace:
            await asyncio.sleep(0.5)
            gate.open.set()
    family = (await store.read_family(thread)).values()
    assert not any(isinstance(entry, Finished) for entries in family for entry in entries)
    async with serving(agent("Done.")):
        assert (await client.wait(thread)).text == "Done."
    family = (await store.read_family(thread)).values()
    results = [entry for entries in family for entry in entries if isinstance(entry, ToolResult)]
    assert ([result.status for result in results if result.name == "slow"], gate.calls) == ([status], 1)


async def test_the_time_limit_holds_across_workers(serving, make, client):
    gate, spent = Gate(), []

    class Clock:
        async def on_run(self, run, proceed):
            spent.append(run._run.seconds_spent)
            return await proceed(run)

    settings = {"tools": [gate.slow], "middleware": [Clock()]}
    async with serving(make(call("slow"), **settings), grace=0):
        thread = await client.start("Go.")
        await gate.entered.wait()
        await asyncio.sleep(1.5)
    async with serving(make(lambda _: asyncio.sleep(1, "Too late."), limits=Limits(seconds=1.5), **settings)):
        assert (await client.wait(thread)).status == "limit"
    assert spent[0] < 0.5 and spent[1] > 1


async def test_a_prompt_that_temporal_refuses_is_not_stored(make, address, store):
    agent, nowhere = make(), await connect(address, "no-such-namespace")
    with pytest.raises(TemporalError, match="no-such-namespace"):
        await Client(agent, nowhere).start("Go.")
    assert await store.threads() == []
    with pytest.raises(TemporalError, match="no-such-namespace"):
        await Worker(agent, nowhere).run()


async def test_a_run_whose_workflow_was_terminated_can_be_resumed(serving, make, client):
    thread = await client.start("Go.")
    await client._handle(thread).terminate()
    with pytest.raises(RunFailed, match="Resume it"):
        await client.wait(thread)
    await client.resume(thread)
    async with serving(make("Done.")):
        assert (await client.wait(thread)).text == "Done."


async def test_mistakes_are_named(client, temporal):
    for action in (client.wait, client.resume, client.cancel):
        with pytest.raises(ResumeError, match="no thread 'typo'"):
            await action("typo")
    with pytest.raises(ConfigError, match="needs a store"):
        Worker(Agent("a"), temporal)
    with socket.socket() as closed, pytest.raises(TemporalError, match="cannot be reached"):
        closed.bind(("127.0.0.1", 0))
        await connect(f"127.0.0.1:{closed.getsockname()[1]}")


async def test_owners_resends_hand_offs_and_outside_results_hold_on_workers(make, client, serving):
    billing = Agent("billing", lambda run: f"Bill {run.owner}.", tools=[Tool.define({"name": "sign"})])
    agent = make(call("transfer_to_billing"), call("sign"), lambda request: request.instructions)
    agent.add(billing.as_handoff())
    async with serving(agent):
        thread = await client.start("Go.", owner="ann", request_id="1")
        [waiting] = (await client.wait(thread, owner="ann")).pending
        for attempt in client.wait(thread), client.cancel(thread, owner="bo"), client.start("Hi.", thread=thread):
            with pytest.raises(NotOwner):
                await attempt
        await client.resume(thread, results={waiting.id: "Signed."}, owner="ann")
        reply = await client.wait(thread, owner="ann")
        assert await client.start("Go.", owner="ann", request_id="1") == thread
        assert (await client.wait(thread, owner="ann")).messages == reply.messages
    assert (reply.text, reply.agent, statuses(reply)) == ("Bill ann.", "billing", ["ok", "ok"])


async def test_a_process_that_only_watches_follows_steers_and_cancels_a_workers_run(name, store, client, serving):
    model = Typist("One ")
    chat = Agent(name, store=store).conversation(await client.start("Go.", owner="ann"), owner="ann")
    watching = asyncio.create_task(read_until(chat, "One "))  # before any worker has the run
    await asyncio.sleep(0.2)
    async with serving(Agent(name, config=model, store=store)):
        seen = await watching
        await chat.steer("More.")
        model.say(answer("One two. "), "Three")
        seen = await read_until(chat, "One two. Three", seen[-1][0], seen)
        await chat.cancel()
        with pytest.raises(Cancelled):
            await client.wait(chat.thread, owner="ann")
    assert shown(await read_all(chat)) == "One two. Three"
