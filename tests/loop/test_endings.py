"""A check of the answer, and ending a run from a tool or a hook."""

import asyncio
from dataclasses import dataclass

import pydantic
import pytest

from ferrule import Abort, Agent, Final, Limits, Middleware, Result, Tool, ToolError, errors, events
from ferrule.messages import ToolResult
from ferrule.stores import SQLiteStore
from ferrule.testing import ScriptedModel, call
from tests.support import assert_valid, results, statuses


@pytest.fixture
def store(tmp_path):
    return SQLiteStore(tmp_path / "threads.db")


@dataclass
class Seat:
    row: int


async def in_front(seat, run):
    if seat.row > run.deps:
        raise ToolError(f"Row {seat.row} is too far back.")


async def test_a_check_sends_the_answer_back():
    model = ScriptedModel('{"row": 30}', '{"row": 3}')
    reply = await Agent("a", config=model, output=Seat, check=in_front).ask("A seat.", deps=9)
    assert reply.output == Seat(3) and "Row 30 is too far back." in model.requests[1].messages[-1].text


async def test_an_answer_that_never_passes_is_never_done(store):
    agent = Agent(
        "a",
        config=ScriptedModel(then='{"row": 30}'),
        output=Seat,
        check=in_front,
        store=store,
        limits=Limits(corrections=1),
    )
    with pytest.raises(errors.InvalidOutput, match="too far back"):
        await agent.ask("A seat.", thread="t", deps=9)
    with pytest.raises(TypeError):  # the check's own fault goes to the caller
        await agent.resume("t")
    assert (await store.info("t")).status == "failed"
    assert (await agent.resume("t", deps=40)).output == (await agent.resume("t")).output == Seat(30)


@pytest.mark.parametrize(
    ("value", "output"), [(Seat(3), Seat), ("x" * 50_000, str), ("", str), ({"a": [1]}, str), (None, str)]
)
async def test_final_ends_the_run_with_its_value(store, value, output):
    model = ScriptedModel([call("book"), call("note")], "Later.")
    tools = [Tool(lambda: Final(value), name="book"), Tool(lambda: "Noted.", name="note", approval=True)]
    agent = Agent("a", config=model, tools=tools, output=output, store=store)
    paused = await agent.ask("Book.", thread="t")
    reply = await agent.resume("t", approve=paused.pending)
    assert (reply.status, reply.output, len(model.requests)) == ("done", value, 1)
    assert (await agent.resume("t")).output == value
    assert_valid((await agent.replace(output=str).ask("Thanks.", thread="t")).messages)


async def test_final_gives_the_very_value_and_ends_only_its_own_agent():
    value = object()
    clerk = Agent("clerk", config=ScriptedModel(then=call("book")), tools=[Tool(lambda: Final(value), name="book")])
    assert (await clerk.ask("Book.")).output is value
    reply = await Agent("desk", config=ScriptedModel(call("clerk", task="Book."), "Done."), tools=[clerk]).ask("Go.")
    assert (reply.text, statuses(reply)) == ("Done.", ["ok"])


async def test_data_goes_to_the_application_and_never_to_the_model(store):
    model = ScriptedModel(call("find"), then="Done.")
    agent = Agent(
        "a", config=model, tools=[Tool(lambda: Result("One seat.", data=[Seat(7731)]), name="find")], store=store
    )
    async with agent.stream("Find.", thread="t") as run:
        [event] = [event async for event in run if isinstance(event, ToolResult)]
    reply = await agent.ask("Again.", thread="t")
    assert (event.text, event.data, results(reply)[0].data) == ("One seat.", [{"row": 7731}], [{"row": 7731}])
    assert "7731" not in repr([request.messages for request in model.requests]) and "7731" in reply.to_html()


class Page(pydantic.BaseModel):
    rows: list


SEAT = Result("A seat.", data=7731)


@pytest.mark.parametrize(
    ("value", "text", "data"),
    [
        ([SEAT, Result("Another.")], '["A seat.", "Another."]', [7731, None]),
        (Result({"best": SEAT}, data="all"), '{"best": "A seat."}', ["all", 7731]),
        (Seat(SEAT), '{"row": "A seat."}', [7731]),
        (Page(rows=[SEAT]), '{"rows": ["A seat."]}', [7731]),
        ({(1, 2): SEAT}, "{(1, 2): Result(value='A seat.')}", [7731]),
        (Result("Odd.", data={"mean": float("nan"), "n": 1}), "Odd.", {"mean": None, "n": 1}),
        (Result("Odd.", data={"file": "caf\udce9"}), "Odd.", {"file": "caf\\udce9"}),
        (Result("Odd.", data="caf\udce9"), "Odd.", "caf\\udce9"),
    ],
)
@pytest.mark.parametrize("external", [False, True])
async def test_data_is_kept_apart_wherever_it_is_and_whatever_it_holds(store, value, text, data, external):
    find = Tool(lambda: value, name="find", external=external)
    agent = Agent("a", config=ScriptedModel(call("find"), "Done."), tools=[find], store=store)
    reply = await agent.ask("Find.", thread="t")
    await reply.resume(results={waiting.id: value for waiting in reply.pending})
    [result] = results(await agent.conversation("t").load())
    assert (result.text, result.data) == (text, data)


async def test_final_does_not_lift_the_guard_on_a_write_beside_it(store):
    def pay():
        raise TimeoutError

    model = ScriptedModel(then=[call("pay"), call("finish")])
    agent = Agent("a", config=model, tools=[pay, Tool(lambda: Final("Bye."), name="finish")], store=store)
    replies = [await agent.ask("Pay.", thread="t") for _ in range(3)]
    assert statuses(replies[-1])[::2] == ["unknown", "denied", "unknown"]


def stop(*_):
    raise Abort("Not allowed.")


class Stopping(Middleware):
    async def on_call(self, call, proceed):
        stop()


@pytest.mark.parametrize("where", ["tool", "policy", "middleware", "check"])
@pytest.mark.parametrize("in_child", [False, True])
async def test_abort_reaches_the_caller_and_leaves_the_thread_usable(store, where, in_child):
    later = []
    tools = [
        Tool(stop if where == "tool" else print, name="act", exclusive=True),
        Tool(lambda: later.append(1), name="later"),
    ]
    settings = {"policy": {"policy": stop}, "middleware": {"middleware": [Stopping()]}, "check": {"check": stop}}
    script = "Hello." if where == "check" else [call("act"), call("later")]
    agent = Agent("clerk", config=ScriptedModel(script), tools=tools, **settings.get(where, {}))
    if in_child:
        agent = Agent("desk", config=ScriptedModel(call("clerk", task="Go.")), tools=[agent])
    agent = agent.replace(store=store)
    for _ in range(2):  # a request that is sent again does not get past it
        with pytest.raises(Abort, match="Not allowed"):
            await agent.ask("Go.", thread="t", request_id="1")
    assert not later
    assert_valid((await Agent("a", config=ScriptedModel("Fine."), store=store).ask("Hi.", thread="t")).messages)


class NoCards(Middleware):
    def __init__(self, error, hook):
        async def refuse(subject, proceed):
            if "4242" in subject.messages[-1].text:
                await asyncio.sleep(30 if error is TimeoutError else 0)
                raise error
            return await proceed(subject)

        setattr(self, hook, refuse)


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("hook", ["on_run", "on_request"])
@pytest.mark.parametrize("error", [Abort, PermissionError, TimeoutError])
async def test_a_prompt_that_was_stopped_is_never_sent(store, error, hook, stored):
    model = ScriptedModel(then="Noted.")
    chat = Agent("a", config=model, middleware=[NoCards(error, hook)], store=store if stored else None).conversation()
    await chat.ask("Hello.")
    with pytest.raises(error):
        await asyncio.wait_for(chat.ask("My card ends in 4242."), 0.3 if error is TimeoutError else None)
    await (await chat.fork()).ask("Hello?")
    await chat.ask("Hello?")
    assert "4242" not in repr([request.messages for request in model.requests] + [chat.messages])


async def test_resuming_tries_a_prompt_again_unless_it_was_aborted():
    faults = iter([ConnectionError(), None, Abort()])

    class Flaky(Middleware):
        async def on_request(self, request, proceed):
            if fault := next(faults):
                raise fault
            return await proceed(request)

    chat = Agent("a", config=ScriptedModel(then=lambda r: r.messages[-1].text), middleware=[Flaky()]).conversation()
    with pytest.raises(ConnectionError):
        await chat.ask("Echo.")
    assert (await chat.resume()).text == "Echo."
    with pytest.raises(Abort):
        await chat.ask("Rude.")
    with pytest.raises(errors.ResumeError, match="Abort"):
        await chat.resume()


async def test_a_typed_answer_streams():
    class Slow(ScriptedModel):
        async def generate(self, request, sink):
            message = await super().generate(request, None)
            for letter in message.text:
                sink.emit(events.TextDelta(letter))
            return message

    async with Agent("a", config=Slow('{"value": ["tea", "jam"]}'), output=list[str]).stream("Go.") as run:
        values = [event.value async for event in run if isinstance(event, events.PartialOutput)]
    assert values[-1] == ["tea", "jam"] and ["tea"] in values
