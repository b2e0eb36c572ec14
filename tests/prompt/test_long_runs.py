import itertools
import re

import pytest

from ferrule import Agent, Limits, Tool, Toolset, errors
from ferrule.core.entries import Compacted
from ferrule.core.fold import replay
from ferrule.messages import Assistant, Call, ToolResult, Usage, User
from ferrule.prompt.breakdown import sizes
from ferrule.testing import ScriptedModel, call
from tests.support import assert_valid, results

LOG = "".join(f"line {n}: {'Needle' if n == 7777 else 'hay'}\n" for n in range(20_000))


async def read_back(*calls, **settings):
    model = ScriptedModel(Call("big", "dump", "{}"), *calls, "ok")
    reply = await Agent("a", config=model, tools=[Tool(lambda: LOG, name="dump")], **settings).ask("go")
    return results(reply), model


async def test_a_large_result_can_be_searched_by_its_handle():
    (cut, found, missing), model = await read_back(
        call("read_result", handle="big", search="needle"), call("read_result", handle="bog")
    )
    assert 'handle "big"' in cut.text and "Needle" not in cut.text
    assert found.text == f"offset {LOG.index('line 7777:')}: line 7777: Needle"
    assert "Some are: big" in missing.text
    assert [[spec.name for spec in request.tools] for request in model.requests[:2]] == [
        ["dump"],
        ["dump", "read_result"],
    ]


async def test_its_pages_add_up_to_the_whole():
    def turn_page(request):
        last = request.messages[-1].text
        offset = re.search(r"offset=(\d+)", last)
        return (
            "ok" if "That is the end" in last else call("read_result", handle="big", offset=offset and int(offset[1]))
        )

    (_, *pages), _ = await read_back(*[turn_page] * 30)
    assert "".join(page.text.rpartition("\n[Characters")[0] for page in pages) == LOG


class Server:
    """Counts a request's tokens, refuses one that is too large, and calls `fetch` a given number of times."""

    def __init__(self, window, steps, *, width=1, padding=0, names_window=True, bytes_per_token=4):
        self.window, self.width, self.padding = window, width, padding
        self.names_window, self.bytes_per_token = names_window, bytes_per_token
        self.steps, self.overflows, self.summaries = iter(range(steps)), 0, 0

    def __call__(self, request):
        assert_valid(request.messages)
        size = len(repr((request.instructions, request.tools)))
        size += sum(
            len(m.text.encode()) + sum(len(c.arguments) for c in getattr(m, "calls", ())) for m in request.messages
        )
        if size / self.bytes_per_token > self.window:
            self.overflows += 1
            overflow = errors.ContextOverflow("too long")
            overflow.window = self.window if self.names_window else None
            return overflow
        if not request.tools:
            self.summaries += 1
            return f"Summary {self.summaries}."
        assert request.instructions == "Be brief."
        assert any(isinstance(message, User) and message.text == "The task." for message in request.messages)
        step = next(self.steps, None)
        return "ok" if step is None else [call("fetch", n=step, pad="p" * self.padding)] * self.width


async def long_run(server, window, text="x" * 20_000):
    def fetch(n: int, pad: str):
        return f"{n} {text}"

    model = ScriptedModel(then=server, context_window=window)
    reply = await Agent("a", "Be brief.", config=model, tools=[fetch], limits=Limits(steps=None)).ask("The task.")
    assert reply.text == "ok"
    assert tuple(replay(reply.entries).messages) == reply.messages
    return reply, model


@pytest.mark.parametrize(
    ("window", "shape", "text"),
    [
        (32_000, {}, "x" * 20_000),
        (32_000, {"width": 12}, "x" * 20_000),
        (32_000, {"padding": 9000}, "x"),
        (4096, {}, "x" * 20_000),
        (8192, {"bytes_per_token": 3}, "語" * 20_000),
    ],
    ids=["plain", "wide", "large arguments", "small window", "not ascii"],
)
async def test_a_long_run_never_overflows(window, shape, text):
    server = Server(window, 150, **shape)
    reply, _ = await long_run(server, window, text)
    assert server.overflows == 0
    assert sum(isinstance(entry, ToolResult) and text in entry.text + entry.whole for entry in reply.entries) >= 150


async def test_results_are_cleared_first_and_in_rare_steps():
    server = Server(128_000, 300)
    reply, model = await long_run(server, None, "x" * 5000)
    breaks = sum(b.messages[: len(a.messages)] != a.messages for a, b in itertools.pairwise(model.requests))
    assert server.summaries == 0 and 0 < breaks <= 6
    assert "Cleared to save room" in results(reply)[0].text and len(results(reply)[-1].text) > 5000


@pytest.mark.parametrize(("names_window", "most"), [(True, 1), (False, 4)])
async def test_an_overflow_corrects_the_window(names_window, most):
    server = Server(16_000, 60, names_window=names_window)
    await long_run(server, None, "x" * 6000)
    assert 1 <= server.overflows <= most


async def test_a_prompt_that_cannot_fit_raises_and_does_not_spoil_the_conversation():
    agent = Agent("a", "Be brief.", config=ScriptedModel(then=Server(8000, 0)), tools=[Tool(dict.fromkeys, name="t")])
    with pytest.raises(errors.ContextOverflow) as caught:
        await agent.ask("word " * 100_000)
    assert (await caught.value.reply.ask("The task.")).text == "ok"


async def test_a_summary_that_fails_is_replaced_by_the_record():
    model = ScriptedModel(
        then=lambda request: "" if "<record>" in request.messages[0].text else "a" * 4000, context_window=4096
    )
    reply = await Agent("a", config=model).ask("The code is 1234.")
    for _ in range(3):
        reply = await reply.ask("More.")
    summaries = [entry.summary for entry in reply.entries if isinstance(entry, Compacted)]
    assert len(summaries) == 1 and "The code is 1234." in summaries[0]


async def test_sizes_by_kind():
    _, model = await read_back()
    found = sizes(model.requests[-1].messages)
    assert found["results"] > 8000 > found["calls"] > 0 and found["tools"] == 0


@pytest.mark.parametrize(("window", "instructions", "width"), [(8000, 19_000, 1), (8000, 0, 25), (32_000, 0, 120)])
async def test_the_model_sees_each_result_before_it_is_cleared(window, instructions, width):
    steps, seen = iter(range(10)), []

    def answer(request):
        if not request.tools:
            return "Summary."
        seen.append(request.messages[-1].text)
        return "ok" if next(steps, None) is None else [call("dump")] * width

    model = ScriptedModel(then=answer, context_window=window)
    await Agent("a", "i" * instructions, config=model, tools=[Tool(lambda: LOG, name="dump")]).ask("go")
    assert [text.endswith("19999: hay\n") for text in seen[1:]] == [True] * 10


async def test_a_prompt_that_is_smaller_than_its_estimate_leaves_room_for_results():
    model = ScriptedModel(Assistant((call("read_result"),), usage=Usage(70_000)), "ok")
    own = Tool(lambda: LOG, name="read_result")
    reply = await Agent("a", config=model, tools=[own]).ask("слово " * 42_000)
    assert len(results(reply)[0].text) > 10_000 and "with ferrule_read_result" in results(reply)[0].text


async def test_a_result_that_is_to_be_kept_is_whole_and_survives_summaries():
    manual = "Read me. " * 500

    def think(request):
        if "<record>" in request.messages[0].text:
            return "A summary."
        return call("manual") if len(model.requests) < 3 else ["Thinking aloud. " * 200, call("missing")]

    model = ScriptedModel(then=think, context_window=16_000)
    tools = [Tool(lambda: manual, name="manual", keep=True)]
    reply = await Agent("a", config=model, tools=tools, limits=Limits(steps=60, result_size=500)).ask("Go.")
    assert sum(bool(getattr(entry, "summary", None)) for entry in reply.entries) > 1
    assert sum(manual in message.text for message in reply.messages) == 1


async def test_a_toolsets_guidance_follows_the_instructions():
    class Shop(Toolset):
        guidance = "Prices are in cents."

    model = ScriptedModel("Done.")
    await Agent("a", "Be brief.", config=model, tools=[Shop(name="shop")]).ask("Go.")
    assert model.requests[0].instructions == "Be brief.\n\n# shop\nPrices are in cents."
