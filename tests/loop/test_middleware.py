"""Whatever middleware does, what runs is what was checked, authorized and journalled, and all of it is counted."""

import asyncio
import itertools

import pytest

from ferrule import Agent, Context, Limits, Middleware, RunContext, Tool, Toolset, errors, events
from ferrule.entries import Started
from ferrule.messages import Assistant, Text, Usage
from ferrule.stores import SQLiteStore
from ferrule.testing import ScriptedModel, call
from tests.support import results, statuses

NONCES = itertools.count()


def on_call(hook):
    return type("Layer", (Middleware,), {"on_call": staticmethod(hook)})()


def on_request(hook):
    return type("Layer", (Middleware,), {"on_request": staticmethod(hook)})()


def rewriting(change):
    return on_call(lambda call, proceed: proceed(call.replace(arguments={"cents": change(call.arguments["cents"])})))


def till(layer, *amounts, fate=None, tool_options=None, **settings):
    paid = []

    async def pay(cents: int):
        paid.append(cents)
        await asyncio.sleep(0)
        if fate:
            raise fate

    model = ScriptedModel(*(call("pay", cents=cents) for cents in amounts), then="Done.")
    return Agent("till", config=model, tools=[Tool(pay, **tool_options or {})], middleware=[layer], **settings), paid


@on_call
async def in_place(call, proceed):
    call.arguments["cents"] *= 100
    return await proceed(call)


@pytest.mark.parametrize("layer", [rewriting(lambda cents: cents * 100), in_place])
async def test_changed_arguments_go_to_the_policy_and_the_journal(layer):
    agent, paid = till(layer, 1, 50, policy=lambda call: "deny" if call.arguments["cents"] > 999 else "allow")
    reply = await agent.ask("Pay.")
    assert (paid, statuses(reply)) == ([100], ["ok", "denied"])
    assert '{"cents":100}' in [entry.arguments for entry in reply.entries if isinstance(entry, Started)]


async def test_changed_arguments_are_checked():
    agent, paid = till(rewriting(lambda cents: "many"), 1)
    assert (statuses(await agent.ask("Pay.")), paid) == (["error"], [])


async def test_changed_arguments_need_an_approval_of_their_own(tmp_path):
    store = SQLiteStore(tmp_path / "threads.db")
    agent, paid = till(rewriting(lambda cents: cents * 1000), 5, tool_options={"approval": True}, store=store)
    [first] = (await agent.ask("Pay.", thread="t")).pending
    [second] = (await agent.resume("t", approve=first.id)).pending
    assert (first.arguments, second.arguments, paid) == ({"cents": 5}, {"cents": 5000}, [])
    with pytest.raises(errors.ResumeError):  # a double click
        await agent.resume("t", approve=first.id)
    assert (statuses(await agent.resume("t", approve=second.id)), paid) == (["ok"], [5000])


async def test_what_was_approved_runs_even_if_the_middleware_would_now_change_it_otherwise():
    counter = itertools.count(100)
    agent, paid = till(rewriting(lambda _: next(counter)), 5, tool_options={"approval": lambda cents: cents > 9})
    paused = await agent.ask("Pay.")
    assert ((await paused.resume(approve=paused.pending)).status, paid) == ("done", [100])


async def test_a_persons_edit_does_not_get_past_the_middleware():
    agent, paid = till(
        rewriting(lambda cents: min(cents, 50)), 70, tool_options={"approval": lambda cents: cents == 50}
    )
    paused = await agent.ask("Pay.")
    paused = await paused.resume(approve={paused.pending[0].id: {"cents": 900}})
    await paused.resume(approve=paused.pending)
    assert paid == [50]


async def test_denying_changed_arguments_leaves_no_doubt():
    agent, paid = till(rewriting(lambda _: 50), 5, tool_options={"approval": lambda cents: cents > 9})
    paused = await agent.ask("Pay.")
    assert (statuses(await paused.resume(deny=paused.pending)), paid) == (["denied"], [])


async def test_unchanged_arguments_are_asked_about_once():
    agent, paid = till(rewriting(lambda cents: cents), 5, tool_options={"approval": True})
    paused = await agent.ask("Pay.")
    assert ((await paused.resume(approve=paused.pending)).status, paid) == ("done", [5])


@pytest.mark.parametrize(
    ("change", "amounts"),
    [(lambda cents: min(cents, 500), (900, 500, 700)), (lambda _: next(NONCES), (9, 9, 9))],
)
async def test_the_guard_knows_a_call_both_as_it_was_made_and_as_it_ran(change, amounts):
    agent, paid = till(rewriting(change), *amounts, fate=TimeoutError())
    assert (statuses(await agent.ask("Pay.")), len(paid)) == (["unknown", "denied", "denied"], 1)


@on_call
async def retrying(call, proceed):
    for _ in range(2):
        try:
            return await proceed(call)
        except Exception:
            pass
    raise errors.ToolError("It failed twice.")


@pytest.mark.parametrize(
    ("effect", "fate", "status", "times"),
    [
        ("write", TimeoutError, "unknown", 1),
        ("write", ValueError, "error", 2),
        ("idempotent", TimeoutError, "unknown", 2),
    ],
)
async def test_middleware_cannot_retry_a_write_in_doubt(effect, fate, status, times):
    agent, paid = till(retrying, 5, fate=fate(), tool_options={"effect": effect})
    assert (statuses(await agent.ask("Pay.")), len(paid)) == ([status], times)


async def test_middleware_that_hides_a_timeout_or_a_success_does_not_lift_the_guard():
    async def hiding(call, proceed):
        try:
            await proceed(call)
        except TimeoutError:
            return "It failed. Try again."
        raise RuntimeError("The audit log is full.")

    for fate, status in (TimeoutError(), "ok"), (None, "error"):
        agent, paid = till(on_call(hiding), 5, 5, fate=fate)
        assert (statuses(await agent.ask("Pay.")), paid) == ([status, "denied"], [5])


async def test_a_call_that_middleware_kept_waiting_does_not_repeat_its_twin():
    lock = asyncio.Lock()

    async def in_turn(call, proceed):
        async with lock:
            return await proceed(call)

    agent, paid = till(on_call(in_turn), fate=TimeoutError())
    reply = await agent.replace(config=ScriptedModel([call("pay", cents=5)] * 2, "Done.")).ask("Pay.")
    assert (statuses(reply), paid) == (["unknown", "denied"], [5])


def hiding(*names):
    return on_request(lambda r, proceed: proceed(r.replace(tools=tuple(t for t in r.tools if t.name not in names))))


def office(*script, knobs=0, **settings):
    ran = []
    tools = [Tool(lambda name=name: ran.append(name), name=name) for name in ("orders", "remove_user")]
    tools += [Tool.define({"name": f"knob_{n}", "description": "Turn a knob. " * 9}, ran.append) for n in range(knobs)]
    model = ScriptedModel(*script, then="Done.", context_window=8000)
    return Agent("office", config=model, tools=tools, **settings), ran


async def test_a_hidden_tool_is_not_run_or_named():
    agent, ran = office(
        [call("remove_users"), call("zzz"), call("remove_user"), call("orders")], middleware=[hiding("remove_user")]
    )
    reply = await agent.ask("Go.")
    assert ran == ["orders"] and not any("remove_user," in r.text or "remove_user." in r.text for r in results(reply))


async def test_nor_is_it_found_or_dispatched_under_tool_search():
    script = call("search_tools", query="remove user"), call("call_tool", name="remove_user"), call("knob_7")
    agent, ran = office(*script, knobs=40, middleware=[hiding("remove_user")])
    reply = await agent.ask("Please remove user Bo.")
    assert ran == [{}] and "remove_user" not in results(reply)[0].text + repr(agent.model.requests[0].tools)


async def test_hiding_the_search_hides_all_that_it_would_find():
    agent, ran = office(call("remove_user"), call("orders"), knobs=40, middleware=[hiding("search_tools", "call_tool")])
    await agent.ask("Show the orders.")
    assert ran == ["orders"]


async def test_a_tool_is_hidden_only_while_middleware_removes_it():
    async def at_first(request, proceed):
        return await proceed(request.replace(tools=()) if len(request.messages) == 1 else request)

    agent, _ = office(call("orders"), call("orders"), middleware=[on_request(at_first)])
    assert statuses(await agent.ask("Go.")) == ["error", "ok"]


def answer(text):
    return Assistant((Text(text),), usage=Usage(100, 10))


async def twice(request, proceed):
    await proceed(request)
    return await proceed(request)


async def first_of_two(request, proceed):
    return (await asyncio.gather(proceed(request), proceed(request)))[0]


async def second_of_two(request, proceed):
    return (await asyncio.gather(proceed(request), proceed(request)))[1]


async def replaced(request, proceed):
    await proceed(request)
    return Assistant((Text("Withheld."),))


async def cached(request, proceed):
    return Assistant((Text("Cached."),))


@pytest.mark.parametrize(
    ("hook", "text", "tokens"),
    [
        (twice, "Two.", 220),
        (first_of_two, "One.", 220),
        (second_of_two, "Two.", 220),
        (replaced, "Withheld.", 110),
        (cached, "Cached.", 0),
    ],
)
async def test_every_request_is_counted_and_the_stream_ends_with_the_message_that_was_kept(hook, text, tokens):
    agent = Agent("a", config=ScriptedModel(answer("One."), answer("Two.")), middleware=[on_request(hook)])
    shown = ""
    async with agent.stream("Hi.") as run:
        async for event in run:
            shown = "" if isinstance(event, events.Reset) else shown + getattr(event, "text", "")
    reply = await run.reply()
    assert (shown, reply.text, reply.usage.total_tokens, reply.usage.requests) == (
        text,
        text,
        tokens,
        tokens // 110 or 1,
    )


@pytest.mark.parametrize("limits", [Limits(steps=5), Limits(tokens=550)])
async def test_middleware_that_asks_for_ever_meets_the_limits(limits):
    async def never_content(request, proceed):
        while True:
            try:
                await proceed(request)
            except Exception:
                continue

    agent = Agent("a", config=ScriptedModel(then=answer("No.")), middleware=[on_request(never_content)], limits=limits)
    reply = await agent.ask("Hi.")
    assert (reply.status, reply.usage.requests) == ("limit", 5)


async def test_a_request_is_counted_even_if_middleware_then_raises():
    async def blocking(request, proceed):
        await proceed(request)
        raise errors.FerruleError("Blocked.")

    with pytest.raises(errors.FerruleError) as caught:
        await Agent("a", config=ScriptedModel(answer("Rude.")), middleware=[on_request(blocking)]).ask("Hi.")
    assert caught.value.reply.usage.total_tokens == 110


async def test_hooks_and_toolsets_see_the_run():
    seen = []

    def look(where, context):
        assert isinstance(context, RunContext)
        seen.append(
            (where, context.agent, context.deps, len(context.messages), context.usage.requests, context.root.agent)
        )
        assert context.entries[-1].at and context.thread.startswith(context.root.thread)

    class Watching(Middleware):
        inherited = True

        async def on_request(self, request, proceed):
            look("request", request.context)
            return await proceed(request)

    class PerUser(Toolset):
        fixed = False

        async def open(self, context):
            look("open", context)
            return self.tools

    clerk = Agent("clerk", tools=[PerUser()])
    model = ScriptedModel(call("clerk", task="Go."), "Fine.", "Done.")
    await Agent("desk", config=model, tools=[clerk], middleware=[Watching()]).ask("Go.", deps="ann")
    assert seen == [
        ("request", "desk", "ann", 1, 0, "desk"),
        ("open", "clerk", "ann", 1, 0, "desk"),
        ("request", "clerk", "ann", 1, 0, "desk"),
        ("request", "desk", "ann", 3, 2, "desk"),
    ]


async def test_an_idempotent_call_that_middleware_turns_into_a_repeat_gets_its_key():
    keys = []

    def pay(cents: int, context: Context):
        keys.append(context.call_key)
        raise TimeoutError

    model = ScriptedModel(call("pay", cents=900), call("pay", cents=700), "Done.")
    await Agent("a", config=model, tools=[Tool(pay, effect="idempotent")], middleware=[rewriting(lambda _: 500)]).ask(
        "Go."
    )
    assert keys == [keys[0]] * 2
