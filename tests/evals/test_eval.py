"""`ferrule eval`: reading cases, judging choices, the figures, and the command."""

import json
import os
import re
import subprocess
from typing import Literal

import pytest

from ferrule import Agent, Middleware, Tool
from ferrule.core.errors import ConfigError
from ferrule.core.messages import Assistant, Text
from ferrule.evals import cases, metrics
from ferrule.evals.cases import Case
from ferrule.evals.matching import possible, same
from ferrule.evals.runner import run_case
from ferrule.testing import ScriptedModel, call
from tests.cli.support import COMMAND, ferrule
from tests.support import ROOT


def get_weather(city: str, days: int = 1) -> str:
    """Tell the weather in a city."""
    pytest.fail("A tool ran.")


def get_time(city: str) -> str:
    """Tell the time in a city."""
    pytest.fail("A tool ran.")


def agent(*replies, more=(), **options):
    return Agent("a", "Be brief.", config=ScriptedModel(*replies), tools=[get_weather, get_time, *more], **options)


@pytest.fixture
async def read(tmp_path):
    listing = await agent().registry.open()

    def read(name, text):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return cases.read(tmp_path / name, listing)

    return read


WET = '{"request": "Wet in Tromsø?", "tool": "get_weather", "arguments": {"city": "NO"}}'
HI = '{"request": "Hi", "tool": null}'
WET_YAML = "request: Wet in Tromsø?\n  tool: get_weather\n  arguments:\n    city: NO"


@pytest.mark.parametrize(
    ("name", "text", "lines"),
    [
        ("a.jsonl", f"{WET}\n{HI}", [1, 2]),
        ("a.jsonl", f"\ufeff\r\n# Weather\r\n{WET}\r\n\r\n  {HI}  \r\n\r\n", [3, 5]),
        ("a.jsonl", f"{WET}\r{HI}\r", [1, 2]),
        ("a.json", f"[\n\t{WET},\n\t{HI}\n]", [2, 3]),
        ("a.txt", f'{WET}\n{{"Request": "Hi",\n "TOOL ": "None", "note": "small talk"}}', [1, 2]),
        ("a.yaml", f"- {WET_YAML}\n- request: Hi\n  tool:\n", [1, 5]),
        ("A.YML", f"\ufeff# Cases\ncases:\n- {WET_YAML}\n\n- {HI}\n".replace("\n", "\r\n"), [3, 8]),
        ("a.yaml", f"- <<: {WET}\n  id: 1\n- {{<<: [{HI}, {WET}], arguments: ~, tags: [talk]}}", [1, 3]),
        ("a.yaml", f"---\n  {WET_YAML}\n---\nrequest: Hi\ntool: ~\narguments:\n---\n", [2, 7]),
    ],
)
def test_cases_as_people_save_them(read, name, text, lines):
    expected = [Case(lines[0], "Wet in Tromsø?", "get_weather", {"city": "NO"}), Case(lines[1], "Hi", None, {})]
    assert read(name, text) == expected


BOMB = "- {request: a, tool: ~, note: [&a0 [x, x], " + ", ".join(f"&a{n + 1} [*a{n}, *a{n}]" for n in range(60)) + "]}"


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.jsonl", f"{HI}\n\n{HI[:-1]}\n{HI}", "a.jsonl, line 3: this case is not JSON"),
        ("a.jsonl", f'{HI}\n"Hi"', "line 2: a case is a mapping"),
        ("a.jsonl", '{"request": "Hi"}', 'line 1: "tool" must be'),
        ("a.jsonl", '{"request": " ", "tool": null}', 'line 1: "request" must be'),
        ("a.jsonl", WET.replace("arguments", "args"), "line 1: if 'args' holds the arguments"),
        ("a.yaml", f"- {WET_YAML}\n  days: 2", "line 1: 'days' is a parameter of get_weather"),
        ("a.yaml", f"- {WET_YAML}\n    days: many", "line 1: days cannot be 'many'"),
        ("a.jsonl", WET.replace("get_weather", "get_wether"), "line 1: .* nearest names are: get_weather"),
        ("a.jsonl", WET.replace("city", "town"), "line 1: get_weather has no parameter 'town'"),
        ("a.jsonl", WET.replace('"get_weather"', "null"), "line 1: there are arguments, but no tool"),
        ("a.jsonl", WET.replace('{"city": "NO"}', '["NO"]'), 'line 1: "arguments" must be'),
        ("a.jsonl", HI + "\n" + HI.replace("}", ', "tool": "get_time"}'), "line 2: 'tool' is given twice"),
        ("a.jsonl", "\n\n", "has no cases"),
        ("a.jsonl", WET.encode("utf-16"), "is not UTF-8"),
        ("a.jsonl", f"{HI}\n{WET}".encode("cp1252"), "line 2: this is not UTF-8"),
        ("a.jsonl", HI.replace("Hi", r"Hi \ud83d"), "line 1: .* half a character"),
        ("a.jsonl", '{"a":' * 100_000, "nested too deeply"),
        ("a.yaml", f"- {HI}\n- {WET_YAML}\n  request: Hi\n", "line 2: 'request' is given twice"),
        ("a.yaml", f"- {HI}\n- request: Say: hi\n", "line 2: not YAML"),
        ("a.yaml", f"- {HI}\n- \x01", "line 2: not YAML"),
        ("a.yaml", BOMB, "too many values"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_case_is_named_by_line(read, name, text, message):
    with pytest.raises(ConfigError, match=message):
        read(name, text)


@pytest.mark.parametrize(
    ("expected", "given", "equal"),
    [
        ("5", 5.0, True),
        (5, 6, False),
        ("1.10", "1.1", False),
        ("12:30", "12:30", True),
        ("oslo", "Oslo", False),
        ("Oslo\n", "Oslo", True),
        ("Oslo", "Oslo\n", False),
        (" ", "", False),
        ("yes", True, True),
        (1, True, False),
        (True, 1, False),
        (None, "None", False),
        ("null", None, True),
        (["1", "2"], [1, 2], True),
        ([1], [1, 2], False),
        ({"a": "1"}, {"a": 1, "b": 2}, True),
        ({"a": 1}, {}, False),
        ("many", 3, False),
    ],
)
def test_values_are_compared_as_the_tool_would_take_them(expected, given, equal):
    assert same(expected, given) is equal


def test_a_value_that_no_call_could_match_is_known():
    def plan(days: int, unit: Literal["C", "F"] | None = None, wet: bool = False, place: str = ""):
        """Plan."""

    schema = Tool(plan).parameters
    fit = [("days", "2"), ("unit", "C"), ("unit", "~"), ("wet", "yes"), ("wet", False), ("place", 7)]
    unfit = [("days", None), ("days", float("nan")), ("days", True), ("unit", "K"), ("wet", "maybe")]
    assert [(name, value) for name, value in fit + unfit if possible(value, schema, name)] == fit


OSLO = Case(1, "Wet in Oslo?", "get_weather", {"city": "Oslo", "days": "1"})


@pytest.mark.parametrize(
    ("reply", "picked", "right", "fault"),
    [
        (call("get_weather", city="Oslo"), "get_weather", True, ""),
        (call("get_weather", '{"city": "Oslo", "days": "1",}'), "get_weather", True, ""),
        (call("get_weather", city="Rome"), "get_weather", False, "city is 'Rome', not 'Oslo'"),
        (call("get_weather", city="Oslo", hours=1), "get_weather", False, "hours"),
        (call("get_time", city="Oslo"), "get_time", False, ""),
        ([call("get_weather", city="Oslo"), call("get_time", city="Oslo")], "get_time + get_weather", False, ""),
        (call("forecast"), "forecast (no such tool)", False, ""),
        ("It rains.", "(no tool)", False, ""),
    ],
)
async def test_a_choice_is_judged(reply, picked, right, fault):
    result = await run_case(agent(reply).setup(), OSLO)
    assert (result.picked, result.right) == (picked, right)
    assert fault in result.fault and bool(fault) == bool(result.fault)


async def test_only_a_whole_answer_counts_as_no_tool():
    case = Case(1, "Hi", None, {})
    assert (await run_case(agent("Hello.").setup(), case)).right
    assert not (await run_case(agent(Assistant((Text("I will c"),), stop="cut")).setup(), case)).right


async def test_it_sees_through_tool_search_and_sends_the_request_of_a_real_run():
    class Dated(Middleware):
        async def on_request(self, request, proceed):
            return await proceed(request.replace(instructions="It is Monday."))

    more = [Tool(lambda: 0, name=f"other_{n}", description="Something else. " * 40) for n in range(300)]
    search = call("search_tools", query="weather")
    tried = agent(
        search, call("call_tool", name="get_weather", arguments={"city": "Oslo"}), more=more, middleware=[Dated()]
    )
    assert (await run_case(tried.setup(), OSLO)).right
    real = agent(search, "Done.", more=more, middleware=[Dated()])
    await real.ask(OSLO.request)
    seen = [
        [(request.instructions, request.tools, request.messages[-1].text) for request in each.model.requests]
        for each in (tried, real)
    ]
    assert seen[0] == seen[1]
    assert (await run_case(agent(*[search] * 9, more=more).setup(), OSLO)).picked == "(no choice)"


def test_the_statistics_agree_with_published_values():
    # Newcombe, Statistics in Medicine 17 (1998), for the score method without continuity correction.
    assert metrics.interval(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert metrics.interval(0, 20) == pytest.approx((0, 0.1611), abs=1e-4)
    assert (metrics.sign_test(0, 0), metrics.sign_test(0, 5), metrics.sign_test(9, 1)) == (1, 2 / 32, 22 / 1024)
    assert metrics.sign_test(3000, 3000) == 1


AGENT = """
import asyncio, os
from ferrule import Agent
from ferrule.errors import ProviderError
from ferrule.testing import ScriptedModel, call

together = asyncio.Barrier(int(os.environ.get("TOGETHER", 1)))

async def choose(request):
    await together.wait()
    text = request.messages[0].text
    if text == os.environ.get("FAILS"):
        raise ProviderError("The server is down.")
    return call(os.environ["PICKS"]) if "?" in text else "Hello."

agent = Agent("a", config=ScriptedModel(then=choose))
for name in ("weather", "time"):
    agent.tool(lambda: open("ran", "w"), name=name)
"""


@pytest.fixture
def evaluate(tmp_path):
    (tmp_path / "mine.py").write_text(AGENT)
    asked = [("Wet?", "weather"), ("Hot\x1b[2J?", "weather"), ("Late?", "time"), ("Hi", None)]
    (tmp_path / "cases.jsonl").write_text("\n".join(json.dumps({"request": r, "tool": t}) for r, t in asked))
    yield lambda *options, **env: ferrule("eval", "mine.py", "cases.jsonl", *options, cwd=tmp_path, env=env)
    assert not (tmp_path / "ran").exists()


def test_the_report_the_baseline_and_the_threshold(evaluate):
    first = evaluate("--save", "runs/base.json", "--min-accuracy", "0.75", PICKS="weather", TOGETHER="4")
    assert (first.returncode, first.stderr) == (0, "")
    second = evaluate("--baseline", "runs/base.json", "--min-accuracy", "0.75", PICKS="time")
    assert (second.returncode, second.stderr) == (1, "ferrule: The accuracy is below 75%.\n")
    assert second.stdout.split("\n") == [
        "Wrong",
        "  line 1: Wet? → time, not weather",
        "  line 2: Hot\\x1b[2J? → time, not weather",
        "",
        "Confused (expected → picked)",
        "  weather → time: 2",
        "",
        "Fixed since the baseline",
        "  line 3: Late?",
        "",
        "Broken since the baseline",
        "  line 1: Wet?",
        "  line 2: Hot\\x1b[2J?",
        "",
        "Model:       scripted",
        "Right tool:  50.0% (2 of 4; 95% interval 15% to 85%)",
        "Accuracy:    50.0% (2 of 4; 95% interval 15% to 85%)",
        "Change:      -25.0 points on 4 shared cases (1 fixed, 2 broken; sign test p = 1)",
        "",
    ]


def test_a_failed_request_is_not_scored_and_saves_nothing(evaluate, tmp_path):
    done = evaluate("--save", "base.json", "-j1", PICKS="weather", FAILS="Late?")
    assert done.returncode == 1
    assert "2 of 4 cases answered. Line 3 failed: The server is down." in done.stderr
    assert "100.0% (2 of 2;" in done.stdout
    assert not (tmp_path / "base.json").exists()


def test_saving_never_overwrites_another_kind_of_file(evaluate, tmp_path):
    done = evaluate("--save", "cases.jsonl", PICKS="weather")
    assert (done.returncode, done.stdout) == (2, "")
    assert (tmp_path / "cases.jsonl").read_text().startswith('{"request"')


@pytest.mark.slow
def test_the_example_on_the_real_local_model():
    command = [COMMAND, "eval", "assistant.py", "cases.yaml", "--model", "local:tiny"]
    done = subprocess.run(command, cwd=ROOT / "examples/eval", env=os.environ, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    assert int(re.search(r"Accuracy: .*\((\d+) of 12;", done.stdout)[1]) >= 3
