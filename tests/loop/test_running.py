import asyncio
import contextvars
import dataclasses
import datetime
import decimal
import gc
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from ferrule import Agent, Context, FerruleError, Limits, Middleware, OutcomeUnknown, Tool, Toolset, errors
from ferrule.messages import Assistant, Call, Text, Usage
from ferrule.testing import ScriptedModel, call
from ferrule.tools import executor
from tests.support import assert_valid, result_of, results


def add(left: int, right: int = 0) -> int:
    return left + right


async def test_results_come_back_in_call_order():
    second_done = asyncio.Event()

    async def first():
        await second_done.wait()
        return "first"

    async def second():
        second_done.set()
        return "second"

    reply = await Agent("a", config=ScriptedModel([call("first"), call("second")], "ok"), tools=[first, second]).ask(
        "go"
    )
    assert [result.text for result in results(reply)] == ["first", "second"]
    assert (reply.status, str(reply), reply.output, reply.usage.requests) == ("done", "ok", "ok", 2)


async def test_32_sync_calls_run_at_once():
    barrier = threading.Barrier(32)
    model = ScriptedModel([call("meet")] * 32, "ok")
    reply = await Agent("a", config=model, tools=[Tool(lambda: barrier.wait(20), name="meet")]).ask("go")
    assert sorted(int(result.text) for result in results(reply)) == list(range(32))


async def test_an_exclusive_call_keeps_its_place():
    log = []

    async def step(n: int):
        log.append(f"+{n}")
        await asyncio.sleep(0)
        log.append(f"-{n}")

    calls = [call("step", n=1), call("step", n=2), call("alone", n=3), call("step", n=4)]
    await Agent("a", config=ScriptedModel(calls, "ok"), tools=[step, Tool(step, name="alone", exclusive=True)]).ask(
        "go"
    )
    assert log == ["+1", "+2", "-1", "-2", "+3", "-3", "+4", "-4"]


async def test_an_unknown_tool_gets_the_nearest_names():
    tools = [Tool(add, name=name) for name in ("get_weather", "send_mail")]
    reply = await Agent("a", config=ScriptedModel(call("functions.GetWeather"), "ok"), tools=tools).ask("go")
    assert results(reply)[0].text.endswith("The nearest names are: get_weather.")


async def test_ids_are_made_unique_across_the_thread():
    same = Call("call_0", "add", '{"left": 1}')
    reply = await Agent(
        "a", config=ScriptedModel([same, Call("call_0", "add", '{"left": 2}')], same, "ok"), tools=[add]
    ).ask("go")
    assert_valid(reply.messages)
    assert results(reply)[0].call_id == "call_0" and len(results(reply)) == 3


async def test_a_model_that_repeats_a_failing_call_is_told():
    bad = call("add", left="x")
    reply = await Agent("a", config=ScriptedModel(bad, bad, bad, "ok"), tools=[add]).ask("go")
    assert ["has now failed" in result.text for result in results(reply)] == [False, True, True]
    assert "failed 3 times" in results(reply)[2].text


@pytest.mark.parametrize("sync", [True, False])
async def test_a_timed_out_write_is_not_run_again_until_the_user_speaks(sync):
    paid, release = [], threading.Event()

    def pay(amount: float, currency: str = "EUR"):
        paid.append(amount)
        release.wait(amount == 5 and 30)

    async def pay_async(amount: float, currency: str = "EUR"):
        paid.append(amount)
        await asyncio.sleep(amount == 5 and not release.is_set() and 30)

    twins = [call("pay", amount=5), call("pay", '{"currency": "EUR", "amount": "5.0"}'), call("pay", amount=6)]
    model = ScriptedModel(call("pay", amount=5), twins, "ok", call("pay", amount=5), "ok")
    reply = await Agent("a", config=model, tools=[Tool(pay if sync else pay_async, name="pay", timeout=0.5)]).ask("go")
    assert [result.status for result in results(reply)] == ["unknown", "denied", "denied", "ok"]
    assert paid == [5, 6]
    release.set()
    await reply.ask("It did not go through. Pay again.")
    assert paid == [5, 6, 5]


@pytest.mark.parametrize(("effect", "statuses"), [("read", ["error"] * 2), ("idempotent", ["unknown"] * 2)])
async def test_a_timed_out_harmless_call_may_be_repeated(effect, statuses):
    async def slow():
        await asyncio.sleep(30)

    model = ScriptedModel(call("slow"), call("slow"), "ok")
    reply = await Agent("a", config=model, tools=[Tool(slow, timeout=0.01, effect=effect)]).ask("go")
    assert [result.status for result in results(reply)] == statuses


async def test_a_tool_can_say_that_its_outcome_is_unknown():
    def pay():
        raise OutcomeUnknown("The bank hung up.")

    model = ScriptedModel([call("pay"), call("pay")], "ok")
    reply = await Agent("a", config=model, tools=[Tool(pay, exclusive=True)]).ask("go")
    assert [result.status for result in results(reply)] == ["unknown", "denied"]


async def test_a_tool_that_ignores_cancellation_is_left_behind(monkeypatch):
    monkeypatch.setattr(executor, "CLEANUP_SECONDS", 0.01)

    async def stubborn():
        try:
            await asyncio.sleep(30)
        except asyncio.CancelledError:
            await asyncio.sleep(30)

    assert (await result_of(Tool(stubborn, timeout=0.01))).status == "unknown"


async def test_the_timeout_stops_while_a_person_is_asked():
    async def ask_person():
        with executor.timeout_paused():
            await asyncio.sleep(0.3)
        return "yes"

    assert (await result_of(Tool(ask_person, timeout=0.2))).text == "yes"


async def test_context():
    seen = []

    def look(context: Context[str]):
        seen.append((context.deps, context.call_key))

    model = ScriptedModel(call("look"), "ok", call("look"), "ok")
    reply = await Agent("a", config=model, tools=[look]).ask("go", deps="database")
    await reply.ask("again")
    assert [deps for deps, _ in seen] == ["database"] * 2 and seen[0][1] != seen[1][1]
    assert model.requests[0].tools[0].parameters["properties"] == {}


async def test_the_step_limit_is_on_by_default_and_resuming_grants_more():
    reply = await Agent("a", config=ScriptedModel(then=call("add", left=1)), tools=[add]).ask("go")
    assert (reply.status, reply.usage.requests) == ("limit", 100)
    assert_valid(reply.messages)
    with pytest.raises(errors.NotFinished, match="100 steps"):
        _ = reply.text
    assert (await reply.resume()).usage.requests == 200


@pytest.mark.parametrize("limits", [Limits(tokens=250), Limits(cost=0.25)])
async def test_token_and_cost_limits(limits):
    model = ScriptedModel(then=Assistant((call("add", left=1),), usage=Usage(90, 10, cost=0.1)))
    model.name = "gpt-4o-mini"
    reply = await Agent("a", config=model, tools=[add], limits=limits).ask("go")
    assert (reply.status, reply.usage.total_tokens) == ("limit", 300)


async def test_the_time_limit_closes_the_running_call():
    async def slow():
        await asyncio.sleep(30)

    agent = Agent(
        "a", config=ScriptedModel(call("slow"), "ok"), tools=[Tool(slow, grace=0.01)], limits=Limits(seconds=0.3)
    )
    reply = await agent.ask("go")
    assert (reply.status, results(reply)[0].status) == ("limit", "unknown")
    assert (await reply.resume()).text == "ok"


async def test_calls_of_a_cut_off_message_do_not_run():
    model = ScriptedModel(Assistant((call("add", left=1),), stop="cut"), "ok")
    reply = await Agent("a", config=model, tools=[add]).ask("go")
    assert "cut off" in results(reply)[0].text and reply.text == "ok"


@pytest.mark.parametrize(
    ("failure", "error"),
    [
        (Assistant((Text("The total is"),), stop="cut"), errors.CutOff),
        (Assistant((call("add", left=2),), stop="refused"), errors.Refusal),
        (errors.RateLimited("slow down"), errors.RateLimited),
    ],
)
async def test_a_failure_raises_with_the_work_so_far_and_can_be_resumed(failure, error):
    agent = Agent("a", config=ScriptedModel(call("add", left=1), failure, "ok"), tools=[add])
    with pytest.raises(error) as caught:
        await agent.ask("go")
    assert caught.value.messages[2].text == "1"
    reply = await caught.value.reply.resume()
    assert reply.text == "ok" and [result.text for result in results(reply) if result.status == "ok"] == ["1"]


async def test_a_paused_turn_goes_on_and_malformed_output_is_reported():
    model = ScriptedModel(Assistant((Text("a"),), stop="pause"), Assistant((), stop="invalid", detail="bad call"), "ok")
    assert (await Agent("a", config=model).ask("go")).text == "ok"
    assert "bad call" in model.requests[-1].messages[-1].text


async def test_middleware_wraps_requests_and_calls_in_order():
    log = []

    class Layer(Middleware):
        def __init__(self, name):
            self.name = name

        async def on_request(self, request, proceed):
            return await proceed(request.replace(instructions=request.instructions + self.name))

        async def on_call(self, call, proceed):
            log.append(self.name)
            return await proceed(call.replace(arguments={"left": call.arguments["left"] * 10})) + 1

    model = ScriptedModel(call("add", left=1), "ok")
    reply = await Agent("a", config=model, tools=[add], middleware=[Layer("x"), Layer("y")]).ask("go")
    assert (results(reply)[0].text, log, model.requests[0].instructions) == ("102", ["x", "y"], "xy")


async def test_toolsets_that_share_a_name_and_change():
    class Changing(Toolset):
        fixed = False

    north, south = (Changing([Tool(lambda shop=shop: shop, name="find")], name=shop) for shop in ("north", "south"))

    def grow():
        north.tools = (Tool(add), *north.tools)

    model = ScriptedModel([call("south_find"), call("north_find"), call("grow")], "ok")
    reply = await Agent("a", config=model, tools=[north, south, grow]).ask("go")
    assert [result.text for result in results(reply)[:2]] == ["south", "north"]
    assert [spec.name for spec in model.requests[1].tools] == ["grow", "north_find", "south_find", "add"]


@pytest.mark.parametrize("prompt", ["", " ", [], 5, [b"x"]])
async def test_a_bad_prompt(prompt):
    with pytest.raises(errors.ConfigError, match="prompt"):
        await Agent("a", config=ScriptedModel()).ask(prompt)


async def test_a_thread_needs_a_store():
    with pytest.raises(FerruleError, match="needs a store"):
        await Agent("a", config=ScriptedModel()).ask("go", thread="t")


async def test_the_journal_is_freed_with_the_reply():
    reply = await Agent("a", config=ScriptedModel(call("add", left=1), "ok"), tools=[add]).ask("go")
    journal = weakref.ref(reply.conversation._runner.journal)
    del reply
    await asyncio.sleep(0.05)
    gc.collect()
    assert journal() is None


WHO = contextvars.ContextVar("who")


def echo_agent():
    def answer(request):
        return request.messages[-1].text if len(request.messages) > 1 else call("who")

    def who(context: Context):
        return f"{WHO.get()} {context.deps}"

    return Agent("a", config=ScriptedModel(then=answer), tools=[who])


async def test_context_variables_reach_sync_tools_even_from_a_sync_call_in_a_running_loop():
    WHO.set("Ann")
    assert (await echo_agent().ask("go")).text == echo_agent().ask_sync("go").text == "Ann None"


def test_threads_and_loops_share_an_agent():
    agent = echo_agent()

    def ask(n):
        WHO.set(n)
        return (agent.ask_sync("go", deps=n) if n % 2 else asyncio.run(agent.ask("go", deps=n))).text

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(ask, range(40))) == [f"{n} {n}" for n in range(40)]


def test_a_sync_call_inside_an_async_tool_does_not_deadlock():
    async def inner():
        return Agent("b", config=ScriptedModel("inner")).ask_sync("go").text

    reply = Agent("a", config=ScriptedModel(call("inner"), "ok"), tools=[inner]).ask_sync("go")
    assert results(reply)[0].text == "inner"


def test_nor_does_one_inside_a_sync_tool_below_it():
    def ask(tool):
        return results(Agent("a", config=ScriptedModel(call(tool.__name__), "ok"), tools=[tool]).ask_sync("go"))[0].text

    def lowest():
        return Agent("b", config=ScriptedModel("inner")).ask_sync("go").text

    async def middle():
        return ask(lowest)

    assert ask(middle) == "inner"


@dataclasses.dataclass
class Item:
    price: decimal.Decimal
    tags: set[str] = dataclasses.field(default_factory=set)
    count: int = 1


@pytest.mark.parametrize(
    ("retry", "status"),
    [
        ({"price": "1.50", "tags": ["b", "a"], "count": 1.0}, "denied"),
        ({"price": "15", "tags": ["a", "b"]}, "unknown"),
        ({"price": "1.5", "tags": ["a", "b"], "count": 10}, "unknown"),
    ],
)
async def test_a_repeat_is_known_however_it_is_spelt(retry, status):
    def order(item: Item | None, spare: Item | None = None):
        raise OutcomeUnknown

    model = ScriptedModel(
        call("order", item={"price": "1.5", "tags": ["a", "b"]}), call("order", item=retry, spare=None), "ok"
    )
    assert results(await Agent("a", config=model, tools=[order]).ask("go"))[1].status == status


async def test_a_tool_that_fails_just_as_its_time_runs_out():
    async def late():
        await asyncio.sleep(0)
        woken = asyncio.get_running_loop().create_future()
        asyncio.get_running_loop().call_later(0, woken.set_result, None)
        time.sleep(0.05)  # so that both timers are due in one turn of the loop
        await woken
        raise ValueError

    assert (await result_of(Tool(late, timeout=0.02))).status == "unknown"


async def test_a_repeat_is_known_by_the_values_that_the_function_would_get():
    def send(at: datetime.datetime, token: str = "USDC", note: str | None = "hi"):
        raise OutcomeUnknown

    retries = [
        call("send", at="2027-01-15T00:00:00+00:00", token="USDC"),
        call("send", at="2027-01-15T00:00:00Z", note=None),
    ]
    model = ScriptedModel(call("send", at="2027-01-15T00:00:00Z"), *retries, "ok")
    reply = await Agent("a", config=model, tools=[send]).ask("go")
    assert [result.status for result in results(reply)] == ["unknown", "denied", "unknown"]
