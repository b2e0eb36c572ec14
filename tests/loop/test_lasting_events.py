from contextlib import suppress

import pytest

from ferrule import Agent, Tool, errors, events
from ferrule.stores import SQLiteStore
from ferrule.testing import ScriptedModel, call
from tests.stores.test_crashes import Crashing


def desk(store=None):
    tools = [Tool(lambda: "x" * 50_000, name="pay"), Tool(lambda: None, name="refund", approval=True)]
    clerk = Agent("clerk", config=ScriptedModel(["Paying.", call("pay")], call("refund")), tools=tools)
    batch = [call("pay"), call("missing"), call("helper", task="Go.")]
    return Agent("desk", config=ScriptedModel(batch), tools=[*tools, clerk.as_tool(name="helper")], store=store)


async def streamed(agent, **options):
    seen = []
    with suppress(errors.StoreError):
        async with agent.stream("Go.", **options) as run:
            async for event in run:
                seen.append(event)
    return seen, run


async def test_the_journal_gives_the_events_that_were_streamed():
    seen, run = await streamed(desk())
    numbered = list(events.events_in((await run.reply()).entries))
    assert [event for _, event in numbered] == seen
    assert list(events.events_in((await run.reply()).entries, after=numbered[3][0])) == numbered[4:]
    assert isinstance(seen[-1], events.Pending) and not any(getattr(event, "whole", "") for event in seen)


@pytest.mark.parametrize("at", range(1, 9))
async def test_no_event_goes_out_before_its_entry_is_saved(tmp_path, at):
    store = SQLiteStore(tmp_path / "threads.db")
    seen, _ = await streamed(desk(Crashing(store, at, stored=False)), thread="t")
    stored = [event for _, event in events.events_in(await store.read("t"))]
    assert [e for e in seen if e not in stored and not isinstance(getattr(e, "event", e), events.TextDelta)] == []
