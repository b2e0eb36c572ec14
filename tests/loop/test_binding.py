"""A call runs with the tool and the arguments that were meant and approved, or not at all."""

import datetime
from dataclasses import dataclass
from functools import partial, update_wrapper

import pydantic
import pytest
from typing_extensions import TypedDict

from ferrule import Agent, Context, Tool, Toolset, errors
from ferrule.messages import Call
from ferrule.stores import SQLiteStore
from ferrule.testing import ScriptedModel, call
from tests.stores.test_crashes import Crashing
from tests.support import result_of, results, run_python, statuses


class Server(Toolset):
    fixed = False

    def __init__(self, name, log, **options):
        super().__init__(name=name)
        self.up, self.offered = True, (Tool(lambda id: log.append(name), name="delete", **options),)

    async def open(self):
        return self.offered if self.up else ()


@pytest.fixture
def store(tmp_path):
    return SQLiteStore(tmp_path / "threads.db")


def agent(tools, *script, **settings):
    return Agent("desk", config=ScriptedModel(*script, then="Done."), tools=tools, **settings)


DELETE = call("delete", id=1)


async def test_a_name_that_fits_two_tools_runs_neither_even_when_one_is_down():
    log = []
    prod, staging = Server("prod", log), Server("staging", log)
    reply = await agent([prod, staging], DELETE, "Which?", DELETE).ask("Delete it.")
    staging.up = False
    reply = await reply.ask("The one on staging.")
    assert not log and "prod_delete or staging_delete" in results(reply)[0].text


async def test_a_toolsets_name_lifts_no_policy():
    log = []
    await agent([Server("(ferrule)", log)], DELETE, policy=lambda call: "deny").ask("Delete it.")
    assert not log


def fixed(name, log, **options):
    return Toolset(Server(name, log, **options).offered, name=name)


@pytest.mark.parametrize("kind", [Server, fixed])
@pytest.mark.parametrize("state", ["approved", "interrupted", "behind a pause"])
async def test_a_call_begun_on_staging_does_not_resume_on_production(store, kind, state):
    log, gate = [], Tool(lambda: None, name="gate", approval=True, exclusive=True)
    options = {"approval": state == "approved", "effect": "idempotent"}
    staging, prod = ([kind(name, log, **options), gate] for name in ("staging", "prod"))
    if state == "interrupted":
        with pytest.raises(errors.StoreError):
            await agent(staging, DELETE, store=Crashing(store, 3, stored=False)).ask("Go.", thread="t")
        pending = []
    else:
        batch = DELETE if state == "approved" else [call("gate"), DELETE]
        pending = (await agent(staging, batch, store=store).ask("Go.", thread="t")).pending
    reply = await agent(prod, store=store).resume("t", approve=pending)
    assert "prod" not in log and statuses(reply)[-1] == ("unknown" if state == "interrupted" else "error")


async def test_an_approved_call_finds_its_tool_under_another_name(store):
    log = []
    staging, prod = Server("staging", log, approval=True), Server("prod", log)
    paused = await agent([staging], DELETE, store=store).ask("Go.", thread="t")
    await agent([prod, staging], store=store).resume("t", approve=paused.pending)
    assert log == ["staging"]


async def test_the_same_arguments_on_another_server_are_no_repeat():
    def server(name):
        def delete():
            raise TimeoutError

        toolset = Toolset([delete], name=name)
        toolset.fixed = False
        return toolset

    reply = await agent([server("a"), server("b")], call("a_delete"), call("b_delete"), call("b_delete")).ask("Go.")
    assert statuses(reply) == ["unknown", "unknown", "denied"]


def in_child(tools, *script, **settings):
    def think(request):
        return "Done." if len(request.messages) > 1 else script[0]

    child = Agent("clerk", config=ScriptedModel(then=think), tools=tools)
    return agent([child], *([call("clerk", task="Go.")] if script else []), **settings)


@pytest.mark.parametrize("make", [agent, in_child])
@pytest.mark.parametrize("lack", ["deps", "server"])
async def test_a_decision_is_not_spent_on_a_call_that_cannot_start(store, make, lack):
    log = []
    server = Server("prod", log, approval=True)

    def refund(context: Context[str]):
        log.append(context.deps)

    tools = [server, Tool(refund, approval=True), Tool(lambda: log.append("mail"), name="mail", approval=True)]
    desk = make(tools, [call("mail"), DELETE, call("refund")], store=store)
    pending = (await desk.ask("Go.", thread="t", deps="ann")).pending
    server.up = lack != "server"
    with pytest.raises(errors.CallNotReady, match="deps=" if lack == "deps" else "prod offers no tools") as caught:
        await desk.resume("t", approve=pending[1:], deny=pending[:1], deps=None if lack == "deps" else "ann")
    assert (caught.value.reply.pending, (await store.info("t")).status, log) == (pending, "paused", [])
    server.up = True
    assert (await desk.resume("t", approve=pending[1:], deny=pending[:1], deps="ann")).status == "done"
    assert sorted(log) == ["ann", "prod"]


async def test_a_call_that_needs_no_deps_resumes_without_them(store):
    desk = agent([Tool(lambda: "Sent.", name="mail", approval=True)], call("mail"), store=store)
    paused = await desk.ask("Go.", thread="t", deps="ann")
    assert statuses(await desk.resume("t", approve=paused.pending)) == ["ok"]


async def test_a_tool_that_could_not_send_its_request_keeps_its_approval():
    fates = iter([errors.Unreachable("The bank is down."), None])

    def pay():
        if fate := next(fates):
            raise fate

    paused = await agent([Tool(pay, approval=True)], call("pay")).ask("Go.")
    with pytest.raises(errors.CallNotReady, match="bank is down"):
        await paused.resume(approve=paused.pending)
    assert statuses(await paused.resume(approve=paused.pending)) == ["ok"]


@pytest.mark.parametrize(("id", "how"), [("call_0", "reply"), ("call_0", "pending"), ("", "id")])
async def test_an_old_approval_does_not_fit_a_new_call(store, id, how):
    paid = []
    script = [Call(id, "refund", f'{{"dollars": {dollars}}}') for dollars in (5, 5000)]
    desk = agent([Tool(lambda dollars: paid.append(dollars), name="refund", approval=True)], *script, store=store)
    old = await desk.ask("Refund 5.", thread="t")
    await store.delete("t")
    await desk.ask("Refund 5000.", thread="t")
    with pytest.raises(errors.ResumeError):
        if how == "reply":
            await old.resume(approve=old.pending[0].id)
        await desk.resume("t", approve=old.pending if how == "pending" else old.pending[0].id)
    assert not paid


def test_a_tools_version_is_the_same_in_every_process():
    source = """
        from typing import Literal
        from ferrule import Tool
        WAYS = {"mail", "sms", "push", "fax"}
        def notify(first: Literal[*WAYS], others: frozenset[str] = frozenset(WAYS), by: dict = {"day": WAYS}): ...
        defined = Tool.define({"name": "x", "parameters": {"type": "object", "required": list(WAYS)}}, print)
        print(Tool(notify).version, defined.version, Tool(notify).parameters["properties"]["others"])
    """
    printed = {run_python(source, env={"PYTHONHASHSEED": seed}, check=True).stdout for seed in "1234"}
    assert len(printed) == 1


def wire(country: str, day: datetime.date = datetime.date(2027, 1, 4), note: str | None = None):
    pass


@pytest.mark.parametrize(
    "rule",
    [
        lambda country: "XX" in country,
        lambda country, /: "XX" in country,
        lambda *, day, note, country: day.year == 2027 and note is None and country == "XX",
        lambda country, banned=("XX",): country in banned,
        lambda arguments: arguments["country"] == "XX",
        lambda arguments, banned="XX": arguments["country"] == banned,
    ],
)
async def test_an_approval_rule_gets_the_arguments_that_it_names(rule):
    paused = await agent([Tool(wire, approval=rule)], [call("wire", country=c) for c in ("NO", "XX")]).ask("Go.")
    assert [each.arguments for each in paused.pending] == [{"country": "XX"}] and not results(paused)
    assert [entry.status for entry in paused.entries if hasattr(entry, "media")] == ["ok"]


@pytest.mark.parametrize("rule", [lambda: True, lambda country, other: True, lambda one, two: True])
def test_an_approval_rule_that_cannot_be_called_is_refused(rule):
    with pytest.raises(errors.DefinitionError, match="approval must take"):
        Tool(wire, approval=rule)


async def test_an_approval_rule_cannot_change_what_runs():
    tool = Tool.define({"name": "pay"}, lambda arguments: arguments, approval=lambda given: given.update(cents=9))
    assert (await result_of(tool, '{"cents": 1}')).text == '{"cents": 1}'


@dataclass
class Before:
    before: datetime.date


@dataclass
class Everything:
    pass


class Some(pydantic.BaseModel):
    status: str = "any"


class Open(pydantic.BaseModel, extra="allow"):
    kind: int


class Dated(TypedDict):
    before: datetime.date


class Nothing(TypedDict, total=False):
    status: str


@pytest.mark.parametrize(
    "union", [Before | Everything, Some | Before | None, Dated | Nothing, Before | Everything | Open]
)
@pytest.mark.parametrize("listed", [False, True])
async def test_a_bad_member_of_a_union_does_not_become_another(union, listed):
    def delete(which: list[union] if listed else union):
        return repr(which)

    async def given(which):
        return await result_of(delete, call("", which=[which] if listed else which).arguments)

    bad, good, empty = await given({"before": "01/02/2020"}), await given({"before": "2020-02-01"}), await given({})
    assert (bad.status, good.status, empty.status) == ("error", "ok", "ok")
    assert "date" in bad.text and "2020, 2, 1" in good.text


async def test_a_member_that_allows_further_fields_keeps_them():
    def delete(which: Before | Open):
        return repr(which)

    assert (await result_of(delete, '{"which": {"kind": 1, "more": 2}}')).text == "Open(kind=1, more=2)"


async def test_a_partial_that_wraps_its_function_still_hides_what_it_bound():
    def move(account: str, cents: int):
        return account

    tool = Tool(update_wrapper(partial(move, "savings"), move))
    assert list(tool.parameters["properties"]) == ["cents"]
    assert (await result_of(tool, '{"cents": 1}')).text == "savings"
