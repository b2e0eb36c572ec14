import itertools
import json

import pytest

from ferrule import Agent, Tool, errors, events
from ferrule.core.tokens import tools_size
from ferrule.messages import ToolsLoaded
from ferrule.testing import ScriptedModel, call
from tests.support import assert_valid, results, shared


def filler(count, words=120):
    return [
        Tool.define({"name": f"widget_{n}", "description": "Turn a knob. " * (words // 3)}, dict) for n in range(count)
    ]


def get_weather(city: str):
    """Give the weather forecast for a city."""
    return f"Sunny in {city}"


def refund_order(number: int):
    """Refund an order."""
    return f"Refunded {number}"


def make(*script, native=False, tools=(get_weather, refund_order), **settings):
    model = ScriptedModel(*script, then="ok")
    model.adds_tools = native
    return Agent("a", config=model, tools=[*filler(300), *tools], **settings), model


def names(request):
    return [spec.name for spec in request.tools]


def assert_only_grows(requests):
    for before, after in itertools.pairwise(requests):
        assert after.tools == before.tools and after.messages[: len(before.messages)] == before.messages


async def test_tools_that_fit_are_all_sent_and_nothing_else():
    model = ScriptedModel("ok")
    await Agent("a", config=model, tools=filler(200, words=3)).ask("go")
    assert names(model.requests[0]) == [f"widget_{n}" for n in range(200)]


async def test_the_hosts_limit_on_their_number_counts_too():
    model = ScriptedModel("ok")
    model.max_tools = 128
    await Agent("a", config=model, tools=filler(129, words=3)).ask("go")
    assert names(model.requests[0]) == ["search_tools", "call_tool", "read_result"]


async def test_search_can_be_turned_off():
    agent, model = make(tool_search=False)
    await agent.ask("go")
    assert len(model.requests[0].tools) == 302


async def test_past_the_budget_the_model_gets_pinned_tools_matches_and_an_outline():
    agent, model = make(tools=[get_weather, Tool(refund_order, pinned=True)])
    await agent.ask("What is the weather in Oslo?")
    assert names(model.requests[0]) == ["refund_order", "get_weather", "search_tools", "call_tool", "read_result"]
    assert "302 tools" in model.requests[0].tools[2].description


async def test_a_dispatched_call_is_the_real_tools():
    dispatch = [call("call_tool", name="refund_order", arguments=given) for given in ({"n": 7}, '{"number": "7"}')]
    judged = []
    agent, model = make(
        call("search_tools", query="give money back, refund"),
        *dispatch,
        tools=[Tool(refund_order, approval=True)],
        policy=lambda call: judged.append(call.name) or "allow",
    )
    chat = agent.conversation()
    async with chat.stream("Hello") as run:
        seen = [event.name async for event in run if isinstance(event, events.ToolCall | events.ToolResult)]
    assert seen[2:] == ["refund_order"] * 2
    paused = await run.reply()
    assert [(each.name, each.arguments) for each in paused.pending] == [("refund_order", {"number": 7})]
    found, refused, done = results(await paused.resume(approve=paused.pending))
    assert '"name":"refund_order"' in found.text and "number: required" in refused.text
    assert (done.name, done.text, set(judged)) == ("refund_order", "Refunded 7", {"refund_order"})
    assert_only_grows(model.requests)


async def test_a_native_load_follows_the_batchs_results():
    agent, model = make([call("search_tools", query="refund"), call("get_weather", city="Oslo")], native=True)
    reply = await agent.ask("Hello")
    assert_valid(reply.messages)
    assert [spec.name for spec in reply.messages[4].tools] == ["refund_order"]
    assert results(reply)[1].text == "Sunny in Oslo"  # never loaded, yet it works
    assert "call_tool" not in names(model.requests[0])
    assert_only_grows(model.requests)


@pytest.mark.parametrize("native", [False, True])
async def test_a_later_request_brings_its_own_matches(native):
    agent, model = make(native=native)
    reply = await (await agent.ask("The weather?")).ask("Refund my order, whatever the weather.")
    assert [spec.name for spec in reply.messages[-2].tools] == ["refund_order"]
    assert_only_grows(model.requests)


@pytest.mark.parametrize("native", [False, True])
async def test_a_tool_added_later_is_appended(native):
    model = ScriptedModel(then="ok")
    model.adds_tools = native
    agent = Agent("a", config=model, tools=[refund_order])
    reply = await agent.ask("go")
    agent.tool(get_weather)
    reply = await (await reply.ask("again")).ask("and again")
    assert names(model.requests[2]) == ["refund_order"] + ["get_weather"] * (not native)
    assert sum(isinstance(message, ToolsLoaded) for message in reply.messages) == native


async def test_a_users_tool_keeps_a_name_that_ferrule_also_uses():
    own = Tool(lambda: "mine", name="search_tools")
    agent, _ = make([call("search_tools"), call("ferrule_search_tools", query="refund")], tools=[own, refund_order])
    mine, found = results(await agent.ask("Hello"))
    assert mine.text == "mine" and "refund_order" in found.text


async def test_a_failing_embedder_does_not_end_the_run():
    def embedder(texts):
        raise errors.ProviderError("down")

    agent, model = make(tool_search=embedder)
    await agent.ask("The weather?")
    assert "get_weather" in names(model.requests[0])


async def test_519_real_tools_shrink_by_95_percent_for_every_task():
    folder = shared("tool-search/sets/livemcp-tasks")
    tools, tasks = ([*map(json.loads, (folder / f"{n}.jsonl").read_bytes().splitlines())] for n in ("tools", "queries"))
    model = ScriptedModel(then="ok")
    agent = Agent("a", config=model, tools=[Tool.define(tool, dict) for tool in tools])
    for task in tasks:
        await agent.ask(task["query"])
    assert max(tools_size(request.tools) for request in model.requests) < 0.05 * (await agent.registry.open()).size
