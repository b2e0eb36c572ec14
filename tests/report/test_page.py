"""What the page says. How it looks and behaves is in test_browser.py."""

import asyncio
import re
from html import unescape

import pytest

from ferrule import Agent, FerruleError, Limits, report
from ferrule.core.entries import Asked, Compacted, Decided, Finished, Started
from ferrule.core.errors import ConfigError, ProviderError
from ferrule.core.fold import replay
from ferrule.core.messages import Assistant, Call, Citation, HostedCall, Native, Text, ToolResult, Usage, User
from ferrule.prompt.breakdown import sizes
from ferrule.report.markup import duration
from ferrule.report.timeline import StepRow, rows
from ferrule.stores import SQLiteStore
from ferrule.testing import ScriptedModel, call
from tests.report.runs import crawl, trip


def words(page):
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", page.partition("<body>")[2])).split())


async def test_every_fact_of_a_run_is_there():
    _, reply = await trip()
    text = words(reply.to_html())
    for fact in (
        "4 tools offered: find_trains, get_weather, book, hotels",
        'As the model wrote it get_weather {"city": "Bergen",} Repairs removed a trailing comma',
        "Result Error: The station in Voss does not answer.",
        "Asked about book. Approved after",
        'find_hotels {"city":"Bergen"}',
        "Model requests 6 Tool calls 6",
        f"Tokens in {reply.usage.input_tokens:,} From the cache "
        f"{reply.usage.cache_read_tokens / reply.usage.input_tokens:.0%} Tokens out {reply.usage.output_tokens}",
        f"Cost ${reply.usage.cost:.4f}",
    ):
        assert fact in text


def test_a_stored_thread_has_its_children_from_sync_and_async_code(tmp_path):
    store = SQLiteStore(tmp_path / "threads.db")

    async def main():
        _, reply = await trip(store)
        return reply, reply.to_html(), await report.page(SQLiteStore(tmp_path / "threads.db"), reply.thread)

    reply, in_a_loop, stored = asyncio.run(main())
    assert "find_hotels" in stored
    assert reply.to_html() == in_a_loop == stored


async def test_a_missing_thread_is_an_error(tmp_path):
    with pytest.raises(ConfigError, match="no thread 'nope'"):
        await report.page(SQLiteStore(tmp_path / "threads.db"), "nope")


@pytest.mark.parametrize("stored", [False, True])
async def test_an_earlier_reply_shows_its_child_as_it_was(stored, tmp_path):
    child = Agent("clerk", config=ScriptedModel(call("pay"), "All paid."))
    child.tool(lambda: "Receipt 77", name="pay", approval=True)
    store = SQLiteStore(tmp_path / "threads.db") if stored else None
    agent = Agent("boss", config=ScriptedModel(call("clerk", task="Pay."), "Done."), tools=[child], store=store)
    paused = await agent.ask("Go.")
    done = await paused.resume(approve=paused.pending)
    assert "Receipt 77" in words(done.to_html())
    assert "Receipt 77" not in words(paused.to_html())
    assert f"It waits for a decision on {paused.pending[0].id}." in words(paused.to_html())


def test_waiting_for_a_person_is_not_working_time():
    entries = [
        User((Text("Pay."),), at=100),
        Assistant((Call("a", "pay", '{"sum": 9}'),), at=100, seconds=2),
        Asked("a", "pay", '{"sum": 9}', at=102),
        Finished("paused", at=102),
        Decided("a", True, '{"sum":5}', at=702),
        Started("a", "pay", '{"sum":5}', "write", at=5000),
        ToolResult("a", "pay", "ok", "Paid.", at=5006),
        Assistant((Text("Paid."),), at=5006, seconds=2),
        Finished("done", at=5008),
    ]
    page = report.render("t", {"t": entries})
    assert "Working time 10.0 s" in words(page)
    assert 'Approved after 10.0 min. The arguments were changed to {"sum":5}' in words(page)
    assert re.findall(r"left:([\d.]+)%;width:([\d.]+)%", page) == [
        ("0.00", "20.00"),
        ("20.00", "60.00"),
        ("80.00", "20.00"),
    ]


async def test_a_journal_can_be_drawn_wherever_a_crash_cut_it():
    entries = (await trip())[1].entries
    for length in range(len(entries) + 1):
        part = entries[:length]
        status = part[-1].status if part and isinstance(part[-1], Finished) else "unfinished"
        assert f"{status} Thread t" in words(report.render("t", {"t": part}))


async def test_a_failure_and_a_limit_are_named():
    with pytest.raises(FerruleError) as failure:
        await Agent("a", config=ScriptedModel(ProviderError("The server is down."))).ask("Hi")
    assert "Stopped failed ProviderError: The server is down." in words(failure.value.reply.to_html())
    reply = await Agent("a", config=ScriptedModel(then=call("x")), limits=Limits(steps=2)).ask("Hi")
    assert "Stopped limit the limit of 2 steps" in words(reply.to_html())


def test_one_unknown_price_makes_the_cost_unknown():
    usages = Usage(10, 1, cost=0.5), Usage(10, 1, model="no-such-model")
    entries = [User((Text("Hi"),)), *(Assistant((Text("Hi"),), usage=usage) for usage in usages)]
    assert "Cost unknown" in words(report.render("t", {"t": entries}))


async def test_the_context_follows_compaction():
    reply = await crawl(150, window=4000)
    entries = reply.entries
    steps = [row for row in rows("t", {"t": entries}) if isinstance(row, StepRow)]
    assert "Compacted" in words(reply.to_html())
    for step in steps[::7]:
        state = replay(entries[: entries.index(step.message)])
        whole, counted = sizes(state.messages, state.offered), step.message.usage.input_tokens
        assert sum(step.context.values()) == pytest.approx(counted, abs=3)
        assert step.context["results"] / counted == pytest.approx(whole["results"] / sum(whole.values()), abs=0.03)


async def test_the_steps_of_a_child_count_towards_a_section():
    child = Agent("clerk", config=ScriptedModel(*[call("count")] * 48, "48."))
    child.tool(lambda: 1, name="count")
    reply = await Agent("boss", config=ScriptedModel(call("clerk", task="Count."), "Done."), tools=[child]).ask("Go.")
    labels = re.findall(r'class="part"[^>]*><summary><b>([^<]*)', reply.to_html())
    assert labels == ["Steps 1 to 1.24", "Steps 1.25 to 1.49", "Step 2"]


def test_an_overflow_that_only_corrects_the_window_is_no_compaction():
    text = words(report.render("t", {"t": [Compacted(0, window=4096, model="m")]}))
    assert "the context holds 4,096 tokens" in text and "Compacted" not in text


@pytest.mark.parametrize(
    ("seconds", "text"), [(0, "<1 ms"), (0.25, "250 ms"), (0.9999, "1.0 s"), (150, "2.5 min"), (7200, "2.0 h")]
)
def test_durations(seconds, text):
    assert duration(seconds) == text


async def test_hosted_calls_and_sources_are_shown_as_text():
    source = Citation("javascript:alert(1)", "<b>Oslo</b>")
    parts = (
        Native(None, HostedCall("web_search", {"query": "Oslo"}, [{"title": "<script>"}])),
        Native(None, HostedCall("image_generation", None, "A" * 1_000_000)),
        Native(None, HostedCall("file_search")),
        Text("It grows.", citations=(source, source)),
    )
    page = (await Agent("a", config=ScriptedModel(Assistant(parts))).ask("Oslo?")).to_html()
    for fact in (
        'web_search, run by the provider { "query": "Oslo" } [ { "title": "<script>" } ]',
        "file_search, run by the provider It gave no details.",
        "Sources <b>Oslo</b>: javascript:alert(1) Request",
        "3 hosted calls 1 source",
    ):
        assert fact in words(page)
    assert "<script" not in page and 'href="javascript' not in page and len(page) < 100_000
