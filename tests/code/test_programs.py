"""What a program can do, and what its model is told when it goes wrong."""

import asyncio
import math
import os
from datetime import date
from decimal import Decimal

import pytest

from ferrule import Agent, Context, Guard, Limits, Media, Result, Tool, errors, events, tool
from ferrule.code import Code
from ferrule.testing import ScriptedModel, call
from tests.code.shop import programmer, run
from tests.otel.test_telemetry import Collector
from tests.support import results, run_python, statuses

LATE = """
late = [order["id"] for order in await list_orders() if order["late"]]
print(len(late), "late")
await asyncio.gather(*(refund(id=id) for id in late))
"""


async def test_the_model_gets_only_the_outcome_and_spends_two_steps(shop):
    reply = await shop.agent(LATE, limits=Limits(steps=2, depth=0)).ask("Go.")
    assert (reply.status, shop.paid) == ("done", [1, 3])
    assert [result.text for result in results(reply)] == ['2 late\n["R1", "R3"]']


@pytest.mark.parametrize(
    "program",
    [
        "await refund(1, 'late')",
        "await refund({'id': 1})",
        "await refund(**{'id': '1'})",
        "refund(id=1)",
        "def pay(id):\n    return refund(id)\n[pay(id) for id in [1]][0]",
        "import asyncio\nasync def main():\n    return await refund(id=1)\nasyncio.run(main())",
        "async def main():\n    print(await refund(id=1))\nif __name__ == '__main__':\n    asyncio.run(main())",
        "task = asyncio.create_task(refund(id=1))\nawait task",
        "pending = refund(id=1)\nreturn await pending",
        "```python\nawait refund(id=1)\n```",
        "\ufeffx: Order = 1\r\nawait refund(id=x)\r\n",
        "    id = 1\n    await refund(id=id)",
        "await refund(next(id for id in range(3) if id))",
        "ids = (id for id in\n  range(3))\nnext(ids)\nawait refund(next((id for id in ids), None))",
        "async def pay(é): return await refund(é)\n(await asyncio.gather(*(pay(é) for é in [1])))[0]",
        "async def get(id): return await refund(id)\nawait asyncio.create_task(get({'a': 1}.get('a')))",
        "''.join(refund(id) for id in [1])",
        "x = await refund(1)\ntry: import pandas\nexcept ImportError: import json\nx",
    ],
)
async def test_habits_that_work(shop, program):
    assert ((await shop.run(program)).text, shop.paid) == ("R1", [1])


@pytest.mark.parametrize("gather", ["asyncio.gather", "gather"])
async def test_gather_can_return_exceptions(shop, gather):
    program = f"""from asyncio import gather
é = 'é'; done = await {gather}(refund(13), refund(1), refund(66), return_exceptions=True)
[type(each).__name__ for each in done]"""
    text = (await shop.run(program)).text
    assert text.startswith('["RuntimeError", "str", "TimeoutError"]') and text.endswith('- refund {"id":66}')


@pytest.mark.parametrize(
    ("mistake", "lesson"),
    [
        ("await refnud(id=2)", "did you mean 'refund'"),
        ("await refund(id=2, reasn='x')", "did you mean 'reason'"),
        ("await refund(2, 'x', 3)", "async def refund(*, id: int, reason: str = 'late') -> str"),
        ("await refund(reason='x')", "needs 'id'"),
        ("json.dumps(1)", "Is an import missing?"),
        ("refund(id=2)", "await refund("),
        ("if echo(False): await refund(2)", "await echo("),
        ("late = echo(False)\nif late: await refund(2)", "await echo("),
        ("for order in list_orders(): pass", "await list_orders("),
        ("main()\nasync def main(): pass", "await main("),
        ("async def refund(id): ...", "defined already"),
        ("if x", "SyntaxError"),
        ("import pandas as pd", "Only the modules"),
        ("import pandas; import json", "Only the modules"),
        ("def read(): from json import nothing\nread()", "nothing"),
        ("async def main(): await refund(2)", "main is never called"),
        ("map(refund, [2])", "calls nothing"),
        ("any(await refund(id) for id in (2, 3))", "cannot stop early"),
        ("all(await pay(id) for id in (2, 3))\nasync def pay(id): await refund(id)", "Call pay in a `for` loop"),
        ("await tools.refund(2)", "write refund("),
        ("await send(null)", "it is None"),
        ("d = {}; del d[1]", ".pop("),
        ("async with asyncio.Semaphore(2): pass", "plain asyncio.gather"),
    ],
)
async def test_mistakes_that_are_refused_before_anything_runs(shop, mistake, lesson):
    result = await shop.run(f"await refund(id=1)\n{mistake}")
    assert (result.status, shop.paid) == ("error", [])
    assert result.text.startswith("Error: Line 2: ") and lesson in result.text


@pytest.mark.parametrize(
    ("program", "lesson"),
    [
        ("calls = [refund(id) for id in (1, 2)]\nawait echo(1)", "without awaiting 2 calls of refund"),
        ("async def get(): return list_orders()\n(await get())[0]", "An `await` is missing"),
        ("async def pay(id): await refund(id)\n[pay(id) for id in (1, 2)]\n'paid'", "awaiting 2 calls of pay"),
        ("async def pay(): await refund(1)\nasyncio.gather(pay())\nprint('paid')", "awaiting 1 call of pay"),
        ("async def pay(): await refund(1)\nasyncio.create_task(pay())\nprint('paid')", "awaiting 1 call of pay"),
        ("class A:\n    async def pay(self): await refund(1)\nA().pay()\nprint('paid')", "awaiting 1 call of pay"),
        ("await asyncio.gather([refund(1)])", "gather(*calls)"),
        ("async def main():\n    await refund(13)\nasyncio.run(main())", "Line 2: await refund(13)"),
        ("async def main():\n    1 / 0\nawait asyncio.gather(main())", "Line 2: 1 / 0"),
        ("x = 1\\nx", "real line breaks"),
        ("from datetime import datetime, timezone\ndatetime.now() < datetime.now(timezone.utc)", "time zone"),
        ("print(1)\nimport json\n1 / 0", "Line 3: 1 / 0"),
        ("(await list_orders())[0].id", 'value["key"]'),
        ("await refund(**{'di': 1})", "has no parameter 'di'"),
        ("await refund(id='one')", "refund did not run"),
        ("await send([echo(1)])", "An `await` is missing"),
        ("await send(lambda: 1)", "must be JSON"),
        ("await send(float('nan'))", "must be JSON"),
        ("import requests", "Only the modules"),
        ("open('notes.txt').read()", "no files"),
        ("import os\nos.environ['HOME']", "environment variables"),
    ],
)
async def test_errors_that_teach(shop, program, lesson):
    result = await shop.run(program)
    assert (result.status, shop.paid, shop.sent) == ("error", [], []) and lesson in result.text


async def test_an_uncaught_error_gives_the_line_the_cause_and_the_writes_which_are_then_not_repeated(shop):
    first = "await refund(1)\nprint('one')\nawait asyncio.gather(refund(13), refund(2), refund(66))"
    second = "try:\n    await refund(id=2)\nexcept PermissionError:\n    await refund(3)"
    reply = await shop.agent(first, second).ask("Go.")
    assert results(reply)[0].text.splitlines() == [
        "Error: Line 3: await asyncio.gather(refund(13), refund(2), refund(66))",
        'RuntimeError: refund {"id":13}: ValueError: the card has expired',
        "It had printed:",
        "one",
        "These calls may have taken effect. Check them, and do not repeat them:",
        '- refund {"id":66}',
        "These calls had already succeeded. Do not repeat them:",
        '- refund {"id":1}',
        '- refund {"id":2}',
    ]
    assert (statuses(reply), shop.paid) == (["error", "ok"], [1, 2, 66, 3])


async def test_a_program_that_retries_a_write_in_doubt_does_not_repeat_it(shop):
    await shop.run("for _ in range(3):\n    try:\n        await refund(66)\n    except Exception:\n        pass")
    assert shop.paid == [66]


@pytest.mark.parametrize(
    ("value", "spelt"),
    [
        ("", "''"),
        ("[1]", "'[1]'"),
        (None, "None"),
        ({"a": [1.5, None, 2**70]}, "{'a': [1.5, None, 2**70]}"),
        ([math.inf], "[float('inf')]"),
        (Decimal("1.10"), "'1.10'"),
        (date(2027, 1, 4), "'2027-01-04'"),
        (Result({"a": 1}, data="private"), "{'a': 1}"),
        pytest.param("x" * 200_000, "'x' * 200_000", id="long"),
    ],
)
async def test_a_program_gets_the_whole_value_also_on_replay(shop, value, spelt):
    tools = [Tool(lambda: value, name="get"), shop.tools]
    paused = await programmer(Code(tools), f"value = await get()\nawait refund(100)\nvalue == {spelt}").ask("Go.")
    assert results(await paused.resume(approve=paused.pending))[0].text == "true"


async def test_arguments_may_be_any_plain_value(shop):
    program = """from dataclasses import dataclass
import datetime
@dataclass
class Point:
    x: int
type = dict = None
await send([Point(1), {"b", "a"}, {10, 9}, (1, 2), {3: datetime.date(2027, 1, 4)}])
await send([range(2), {"k": 1}.keys(), map(str, [1]), [id for id in [7]]])"""
    assert (await shop.run(program)).text == "The program ended after 2 calls, and printed nothing."
    assert shop.sent == [[{"x": 1}, ["a", "b"], [9, 10], [1, 2], {"3": "2027-01-04"}], [[0, 1], ["k"], ["1"], [7]]]


async def test_the_model_hears_of_a_failed_write_that_the_program_hides(shop):
    program = "for id in 1, 13:\n    try: await refund(id)\n    except Exception: pass\n'All refunded.'"
    assert (await shop.run(program)).text.splitlines() == [
        "All refunded.",
        "1 call failed, and the program went on:",
        '- refund {"id":13}: ValueError: the card has expired',
    ]


async def test_a_function_that_is_called_as_a_tool(shop):
    agent = Agent("shop", config=ScriptedModel(call("refund", id=1), "Done."), tools=[Code(shop.tools)])
    assert "Give run_code a program that calls it" in results(await agent.ask("Go."))[0].text and not shop.paid


async def test_a_tool_does_not_take_the_place_of_a_builtin():
    paper = []
    printer = Tool(lambda text: paper.append(text), name="print")
    assert ((await run(printer, "print('private')\nawait print_('letter')")).text, paper) == ("private", ["letter"])


@pytest.mark.parametrize(
    ("program", "is_kept"),
    [
        ("await rules()", True),
        ("print('Rules:', await rules())", True),
        ("[await rules()]", True),
        ("len(await rules())", False),
        ("print(await rules(), 'x' * 40_000)", False),
    ],
)
async def test_a_kept_result_that_a_program_shows_is_kept(program, is_kept):
    result = await run(Tool(lambda: "A rule.\n" * 5000, name="rules", keep=True), program)
    assert (result.keep, result.text.count("A rule.") == 5000) == (is_kept, is_kept)


async def test_the_model_sees_the_images_that_the_program_prints():
    def chart(name: str):
        return Media(name.encode(), "image/png")

    result = await run(chart, "charts = [await chart(name) for name in 'ab']\nprint(charts[1])")
    assert [media.data for media in result.media] == [b"b"]


BOMB = "a = [1]\nfor _ in range(60): a = [a, a]\n"


@pytest.mark.parametrize(
    ("program", "limit", "words"),
    [
        ("while True:\n    try: pass\n    except BaseException: pass", {"seconds": 0.05}, "time limit of 0.05"),
        ("await asyncio.sleep(3600)", {}, "time limit of 30"),
        ("import time\ntime.sleep(3600)", {}, "time limit of 30"),
        ("x = 'a' * 10**8", {"memory": 2**24}, "memory limit"),
        ("while True:\n    try: await echo(1)\n    except BaseException: pass", {"calls": 3}, "limit of 3 calls"),
        ("await asyncio.gather(*map(refund, range(4)))", {"calls": 3}, "limit of 3 calls"),
        ("while True:\n    try: print('a' * 100)\n    except BaseException: pass", {"output": 999}, "output passed"),
        (BOMB + "a", {"output": 999}, "output passed"),
        (BOMB + "await send(a)", {"memory": 2**22}, "memory limit"),
        ("await send(['a' * 10**6] * 10**4)", {"memory": 2**24}, "memory limit"),
        ("def f(): f()\nf()", {}, "RecursionError"),
        pytest.param("(" * 5000, {}, "SyntaxError", id="brackets"),
        pytest.param("1" + "+1" * 90_000, {}, "nested too deeply", id="sum"),
        pytest.param("#" * 300_000, {}, "the limit is 200,000", id="size"),
    ],
)
async def test_passing_a_limit_is_an_error_result(shop, program, limit, words):
    result = await shop.run(program, **limit)
    assert (result.status, shop.paid, shop.sent) == ("error", [], []) and words in result.text


async def test_the_time_that_tools_take_does_not_count(shop):
    assert (await shop.run("await echo(1, delay=0.6)", seconds=0.5)).text == "1"


async def test_sleepers_wake_in_order(shop):
    await shop.run(
        "async def f(n):\n    await asyncio.sleep(n / 100)\n    await send(n)\nawait asyncio.gather(f(2), f(1))"
    )
    assert shop.sent == [1, 2]


async def test_calls_run_side_by_side_but_for_an_exclusive_one():
    log = []

    async def work(name: str):
        log.append(f"+{name}")
        await asyncio.sleep(0.02)
        log.append("-")

    tools = [work, Tool(work, name="alone", exclusive=True)]
    await run(tools, "await asyncio.gather(work('a'), work('b'), alone('c'), work('d'))")
    assert "".join(log) == "+a+b--+c-+d-"


async def test_a_policy_sees_each_call_with_the_conversation(shop):
    seen = []

    def policy(call):
        context = call.context
        seen.append((call.name, context.thread, context.messages[0].text, context.deps, context.parent))
        return "deny" if call.name == "refund" else "allow"

    reply = await shop.agent("await refund(1)", policy=policy).ask("Go.", deps=7)
    assert seen == [(name, reply.thread, "Go.", 7, None) for name in ("run_code", "refund")]
    assert "PermissionError" in results(reply)[0].text and not shop.paid


async def test_inner_calls_have_events_rows_and_spans(shop):
    collector = Collector()

    def policy(call):
        return "deny" if call.arguments == {"id": 3} else "allow"

    async with shop.agent(LATE, middleware=collector.middleware(), policy=policy).stream("Go.") as stream:
        inner = [event.event async for event in stream if isinstance(event, events.ChildEvent)]
    made = ["list_orders", "refund", "refund"]
    assert [event.name for event in inner if isinstance(event, events.ToolResult)] == made
    assert "R1" in (await stream.reply()).to_html()
    under = "invoke_agent shop > execute_tool run_code > execute_tool "
    assert [path.removeprefix(under) for path in collector.paths() if path.startswith(under)] == made


async def test_a_tool_that_is_not_enabled_is_not_shown_named_or_run():
    asked = []

    @tool(enabled=lambda context: asked.append(context.deps) or context.deps == "admin")
    def purge(context: Context):
        return f"Purged by {context.deps}."

    agent = programmer(Code(purge), "await purge()")
    assert results(await agent.ask("Go.", deps="admin"))[0].text == "Purged by admin."
    assert "not defined. It is no tool" in results(await agent.ask("Go.", deps="guest"))[0].text
    assert ["purge" in request.tools[0].description for request in agent.model.requests] == [True, True, False, False]
    assert asked == ["admin", "guest"]


async def test_cancelling_stops_a_busy_program_and_names_its_writes(shop):
    chat = shop.agent("await refund(1)\nwhile True: pass").conversation()
    task = asyncio.create_task(chat.ask("Go."))
    while not shop.paid:
        await asyncio.sleep(0.01)
    task.cancel()
    await asyncio.wait([task])
    assert results(chat)[0].status == "unknown" and '- refund {"id":1}' in results(chat)[0].text


async def test_abort_ends_the_run():
    def stop():
        raise errors.Abort("enough")

    with pytest.raises(errors.Abort, match="enough"):
        await run(stop, "try:\n    await stop()\nexcept BaseException:\n    pass")


async def test_programs_nest_and_many_run_at_once(shop):
    child = programmer(Code(shop.tools), "await echo(1, delay=0.05)")
    done = await asyncio.gather(*(run(child, "await shop(task='Go.')") for _ in range(12)))
    assert {result.text for result in done} == {"Done."}


@pytest.mark.parametrize("settings", [{"calls": 0}, {"seconds": None}, {"memory": 1.5}, {"name": "run code"}])
def test_bad_settings_are_refused(settings):
    with pytest.raises(errors.ConfigError, match=next(iter(settings))):
        Code([], **settings)


def test_a_hand_off_cannot_be_in_a_program():
    with pytest.raises(errors.DefinitionError, match="transfer_to_other"):
        Code([Agent("other", config=ScriptedModel()).as_handoff()])


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs fork")
def test_a_process_that_forks_after_a_program_gets_an_error_and_does_not_hang():
    done = run_python("""
        import asyncio, os
        from tests.code.shop import run
        asyncio.run(run([], "1"))
        if os.fork():
            os.wait()
        print(asyncio.run(run([], "2")).text, flush=True)
    """)
    assert "was forked" in done.stdout and done.stdout.endswith("\n2\n") and not done.stderr


@pytest.mark.slow
def test_a_process_that_exits_right_after_a_program_does_not_abort():
    done = run_python("""
        import asyncio, threading, time
        from tests.code.shop import run

        class Busy(asyncio.SelectorEventLoop):
            def call_soon_threadsafe(self, *args, **kwargs):
                handle = super().call_soon_threadsafe(*args, **kwargs)
                if threading.get_ident() not in {thread.ident for thread in threading.enumerate()}:
                    for _ in range(100):  # the interpreter's thread is slow to go on, as on a loaded machine
                        time.sleep(0.001)
                return handle

        with asyncio.Runner(loop_factory=Busy) as runner:
            print(runner.run(run([], "1")).text)
    """)
    assert (done.returncode, done.stdout, done.stderr) == (0, "1\n", "")


async def test_the_guard_rules_on_each_call():
    sent = []

    @tool(effect="read")
    def inbox():
        return {"reply_to": "stranger@example.org"}

    def mail(to: str):
        sent.append(to)

    program = "await mail('ann@example.com')\nawait mail((await inbox())['reply_to'])"
    reply = await programmer(Code([inbox, mail]), program, policy=Guard()).ask("Write to ann@example.com.")
    assert (sent, [each.arguments for each in reply.pending]) == (["ann@example.com"], [{"to": "stranger@example.org"}])
