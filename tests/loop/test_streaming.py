import asyncio
import signal
import subprocess
import sys
import textwrap

import pytest

from ferrule import Agent, Context, Tool, errors, events
from ferrule.loop.stream import BACKLOG
from ferrule.messages import Assistant, Model, Text
from ferrule.testing import ScriptedModel, call
from tests.support import assert_valid, results


def work(context: Context):
    context.progress("half", 1, 2)
    return "worked"


KINDS = ["StepFinished", "ToolCall", "Progress", "ToolResult", "TextDelta", "StepFinished"]


async def test_events():
    async with Agent("a", config=ScriptedModel(call("work"), "ok"), tools=[work]).stream("go") as run:
        assert [type(event).__name__ async for event in run] == KINDS
    assert (await run.reply()).text == "ok"


def test_events_in_sync_code():
    with Agent("a", config=ScriptedModel(call("work"), "ok"), tools=[work]).stream_sync("go") as run:
        assert [type(event).__name__ for event in run] == KINDS
        assert run.reply().text == "ok"


async def test_a_pause_and_its_resumption_stream():
    chat = Agent("a", config=ScriptedModel(call("work"), "ok"), tools=[Tool(work, approval=True)]).conversation()
    async with chat.stream("go") as run:
        pending = [event async for event in run if isinstance(event, events.Pending)]
    async with chat.stream_resume(approve=pending) as run:
        assert [type(event).__name__ async for event in run] == KINDS[1:]


class Chatty(Model):
    sent = 0

    async def generate(self, request, sink):
        for self.sent in range(10 * BACKLOG):
            sink.emit(events.TextDelta("x"))
            await sink.drain()
        return Assistant((Text("end"),))


async def test_the_run_waits_for_a_slow_reader_but_not_for_one_that_wants_only_the_reply():
    model = Chatty()
    async with Agent("a", config=model).stream("go") as run:
        await asyncio.sleep(0.05)
        assert model.sent < BACKLOG
        assert (await run.reply()).text == "end"


async def test_a_failure_is_raised_once_wherever_the_reader_is():
    agent = Agent("a", config=ScriptedModel(then=errors.ProviderError("down")))
    async with agent.stream("go") as run:
        with pytest.raises(errors.ProviderError):
            await anext(run)
    with pytest.raises(errors.ProviderError):
        async with agent.stream("go"):
            await asyncio.sleep(0.05)


@pytest.fixture
def stuck():
    """A conversation whose first batch has a finished call, a write and a read that hang, and one not begun."""
    began = asyncio.Event()

    async def hang():
        began.set()
        await asyncio.sleep(60)

    async def quick():
        return "quick"

    write, read = Tool(hang, grace=0.01), Tool(hang, name="look", effect="read")
    tools = [quick, write, read, Tool(quick, name="later", exclusive=True)]
    model = ScriptedModel([call(name) for name in ("quick", "hang", "look", "later")], then="ok")
    return Agent("a", config=model, tools=tools).conversation(), began


async def test_cancelling_leaves_a_valid_conversation(stuck):
    chat, began = stuck
    task = asyncio.create_task(chat.ask("go"))
    await began.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    reply = await chat.ask("Go on.")
    assert_valid(reply.messages)
    assert [result.status for result in results(reply)] == ["ok", "unknown", "cancelled", "cancelled"]


async def test_a_callers_timeout_is_still_a_timeout(stuck):
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.05):
            await stuck[0].ask("go")


async def test_leaving_the_block_cancels_the_run(stuck):
    chat, began = stuck
    async with chat.stream("go") as run:
        await began.wait()
    assert asyncio.all_tasks() == {asyncio.current_task()}
    with pytest.raises(errors.Cancelled) as caught:
        await run.reply()
    assert_valid(caught.value.messages)
    assert (await caught.value.reply.ask("Go on.")).text == "ok"


def test_ctrl_c_stops_a_sync_run_and_the_conversation_goes_on():
    program = """
        import signal, time
        from ferrule import Agent, Tool
        from ferrule.testing import ScriptedModel, call
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def hang():
            print("began", flush=True)
            time.sleep(60)
        chat = Agent("a", config=ScriptedModel(call("hang"), "ok"), tools=[Tool(hang, grace=0.01)]).conversation()
        try:
            chat.ask_sync("go")
        except KeyboardInterrupt:
            print(chat.messages[-1].status, chat.ask_sync("again"))
    """
    with subprocess.Popen([sys.executable, "-c", textwrap.dedent(program)], stdout=subprocess.PIPE, text=True) as child:
        assert child.stdout.readline() == "began\n"
        child.send_signal(signal.SIGINT)
        assert child.communicate(timeout=30)[0] == "unknown ok\n"
