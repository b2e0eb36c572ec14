import pytest

from ferrule import Agent, Context, Middleware, OutcomeUnknown, Result, Tool, errors, tool
from ferrule.stores import SQLiteStore
from ferrule.testing import ScriptedModel, call
from tests.support import results, statuses

LOCATE = Tool.define({"name": "locate", "parameters": {"type": "object", "properties": {"exact": {"type": "boolean"}}}})


class Passing(Middleware):
    async def on_call(self, call, proceed):
        return await proceed(call)


@pytest.fixture
def make(tmp_path):
    def make(*script, tools=(LOCATE,), **settings):
        return Agent(
            "a",
            config=ScriptedModel(*script, then="Done."),
            tools=tools,
            store=SQLiteStore(tmp_path / "t.db"),
            **settings,
        )

    return make


@pytest.mark.parametrize("middleware", [[], [Passing()]])
@pytest.mark.parametrize(
    ("value", "status", "text"),
    [
        ({"city": "Oslo"}, "ok", '{"city": "Oslo"}'),
        (None, "ok", "The tool finished and returned nothing."),
        (Result("Oslo", data=[59.9]), "ok", "Oslo"),
        (PermissionError("No."), "error", "Error: PermissionError: No."),
        (OutcomeUnknown("The tab closed."), "unknown", "Unknown: The tab closed."),
    ],
)
async def test_a_result_comes_from_another_process_and_counts_once(make, middleware, value, status, text):
    paused = await make([call("locate", exact="true"), call("locate", exact=7)], middleware=middleware).ask(
        "Where?", thread="t"
    )
    [waiting] = paused.pending
    assert (waiting.kind, waiting.arguments) == ("result", {"exact": True})
    result = results(await make(middleware=middleware).resume("t", results={waiting.id: value}))[0]
    assert (result.status, result.data) == (status, getattr(value, "data", None)) and result.text.startswith(text)
    with pytest.raises(errors.ResumeError, match="not waiting for a result"):
        await make().resume("t", results={waiting.id: value})


async def test_an_approval_comes_first_and_neither_answers_the_other(make):
    @tool(external=True, approval=True)
    def sign(paper: str):
        raise AssertionError

    agent = make(call("sign", paper="lease"), tools=[sign])
    [asked] = (await agent.ask("Sign.", thread="t")).pending
    with pytest.raises(errors.ResumeError, match="waits for an approval"):
        await agent.resume("t", results={asked.id: "Signed."})
    paused = await agent.resume("t", approve={asked.id: {"paper": "will"}})
    assert [(each.id, each.kind, each.arguments) for each in paused.pending] == [
        (asked.id, "result", {"paper": "will"})
    ]
    for wrong in {"approve": asked.id}, {"results": {asked.id: "Signed.", "other": 1}}:
        with pytest.raises(errors.ResumeError):
            await agent.resume("t", **wrong)
    assert await agent.store.read("t") == paused.entries
    assert statuses(await make(tools=[]).resume("t", results={asked.id: "Signed."})) == ["ok"]


async def test_middleware_sees_the_result(make):
    class Shouting(Middleware):
        async def on_call(self, call, proceed):
            return (await proceed(call)).upper()

    paused = await make(call("locate"), middleware=[Shouting()]).ask("Where?")
    assert results(await paused.resume(results={paused.pending[0].id: "Oslo"}))[0].text == "OSLO"


async def test_a_call_that_was_handed_out_and_never_answered_is_in_doubt(make):
    paused = await make(call("locate"), call("locate")).ask("Where?")
    assert statuses(await paused.ask("Well?")) == ["unknown", "denied"]


async def test_it_works_under_a_child_and_under_a_composite_tool(make):
    async def outer(context: Context):
        return (await context.call(LOCATE))["city"]

    clerk = Agent(
        "clerk", config=ScriptedModel(call("locate"), lambda request: request.messages[-1].text[:9]), tools=[LOCATE]
    )
    paused = await make([call("clerk", task="Go."), call("outer")], tools=[clerk, Tool(outer, effect="composite")]).ask(
        "Go."
    )
    reply = await paused.resume(results={each.id: {"city": "Oslo", "more": "x" * 90_000} for each in paused.pending})
    assert [result.text for result in results(reply)] == ['{"city": ', "Oslo"]


async def test_no_secret_in_a_result_s_data_is_stored(make, monkeypatch):
    monkeypatch.setenv("MAPS_KEY", "a1b2c3d4e5f6g7h8")
    reply = await make(call("locate")).ask("Where?")
    reply = await reply.resume(results={reply.pending[0].id: Result("Oslo", data={"key": "a1b2c3d4e5f6g7h8"})})
    assert "a1b2c3d4e5f6g7h8" not in repr(reply.entries)
