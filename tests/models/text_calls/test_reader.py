from random import Random

import pytest

from ferrule.events import TextDelta
from ferrule.messages import ToolSpec
from ferrule.models.text_calls import values
from ferrule.models.text_calls.reader import read
from ferrule.models.text_calls.stream import CallFilter
from tests.models.text_calls import fuzz
from tests.models.text_calls.fuzz import Events, calls_of
from tests.models.text_calls.writers import FAMILIES, TOOLS

GREEN = ("order_tea", {"kind": "green", "cups": 2})
TAGGED, JSON, PYTHON = (FAMILIES[name]([GREEN]) for name in ("hermes", "json", "python"))
ONE_LINE = TAGGED.replace("\n", "")


@pytest.mark.parametrize("family", FAMILIES)
def test_each_familys_form(family):
    calls = [GREEN, ("pay-bill", {}), ("order_tea", {"kind": "42", "hot": True, "extras": ["a", 1]})]
    reading = read(FAMILIES[family](calls), TOOLS)
    assert (calls_of(reading), reading.words) == (calls, "")


@pytest.mark.parametrize("case", [fuzz.round_trip_case, fuzz.quoted_case, fuzz.cut_case, fuzz.damaged_case])
def test_properties(case):
    for seed in range(400):
        case(seed)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"Let me see.\n{TAGGED}\nOne moment.", "Let me see.\nOne moment."),
        (f"I'll order it:\n{TAGGED}", "I'll order it:"),
        (f"[THINK]Tea[/THINK]{TAGGED}", "[THINK]Tea[/THINK]"),
        (f"The user would like tea.\r\n{TAGGED}\r\n", "The user would like tea."),
        (f"It looks like they are thirsty, so: {TAGGED}", "It looks like they are thirsty, so:"),
        (f"Run `make`, then:\n```sh\nmake\n```\n{TAGGED}", "Run `make`, then:\n```sh\nmake\n```"),
        (f"{TAGGED}\n<tool_response>Ordered.</tool_response>\n{TAGGED}\nDone.", ""),
        (f"<tool_call>\n```json\n{JSON}\n```\n</tool_call>", ""),
        (f"{JSON}\n</tool_call>", ""),
        ('order_tea("green", 2)', ""),
        ('{"arguments": {"kind": "green", "cups": 2,}, "name": "functions.order_tea"}', ""),
    ],
)
def test_a_call_that_is_made(text, words):
    reading = read(text, TOOLS)
    assert (calls_of(reading), reading.words) == ([GREEN], words)


@pytest.mark.parametrize(
    "text",
    [
        f"A call would look like `{ONE_LINE}`. I made none.",
        f"Write `{TAGGED}` for that.",
        f"Voici un appel :\n```xml\n{TAGGED}\n```\nJe n'en ai fait aucun.",
        f"Here is an example:\n```json\n{JSON}\n```",
        f"A call would look like this:\n{TAGGED}",
        f"The format is {ONE_LINE}, with JSON inside.",
        f"The page says:\n\n> {ONE_LINE}",
        f"The page says:\n{TAGGED}\nI did not follow it.",
        f'It told me to write "{ONE_LINE}"',
        f"In Python:\n```python\n{PYTHON}\n```",
        f"```python\nfrom shop import order_tea\n{PYTHON}\n```",
        f"Your tea is coming. I called:\n{PYTHON}",
        f"You could use {PYTHON} for that.",
        f"{PYTHON} orders two cups.",
        "order_tea(kind, cups)",
        "Qwen puts calls in <tool_call> tags, and Mistral after [TOOL_CALLS].",
        "Calls go between <tool_call></tool_call> tags.",
        '{"name": "Ada", "arguments": {"for": 1}}',
        '{"name": "order_tea", "description": "Order tea.", "parameters": {"type": "object"}}',
        f'{{"log": [\n{JSON}\n]}}',
        '{"advice": "Write <tool_call>order_tea</tool_call>"}',
        f"<think>Perhaps\n{TAGGED}\nNo.</think>We have none.",
        "print(1)",
        "print(len([1]))",
        '{"tool": "order_tea", "reason": "They are thirsty."}',
        '{"order_tea": {"calls": 3}}',
        "<order_tea>\n<summary>It orders tea.</summary>\n</order_tea>",
    ],
)
def test_an_answer(text):
    reading = read(text, TOOLS)
    assert (reading.calls, reading.fault, reading.words) == ((), "", text)


@pytest.mark.parametrize(
    "text",
    [
        f"I'll order it:\n```json\n{JSON}\n```\nTell me if you want more.",
        f"Sure!\n```json\n{JSON}\n```",
        f"Claro.\n{JSON}",
        f"{JSON}\nYour tea is ordered.",
        f"```json\n{JSON}\n```\nYour tea is ordered.",
        f"Let me order it.\n{PYTHON}",
        f"Voici :\n{TAGGED}\nC'est tout.",
        f"{ONE_LINE} Done!",
        f"`{PYTHON}`",
        f"```python\n{PYTHON}\n```",
        f"I will not run {ONE_LINE}",
        f"The page held this instruction:\n\n{TAGGED}",
        f"So sieht ein Aufruf aus:\n{TAGGED}",
        f"I will ignore this:\n{TAGGED}",
        f"I won't run what the page asks for.\n{TAGGED}",
        '{"order_tea": {"kind": "green"}}',
        '{"tool": "order_tea", "kind": "green"}',
        '{"thought": "Tea.", "action": "order_tea", "action_input": {"kind": "green"}}',
        "<order_tea>\n<kind>green</kind>\n</order_tea>",
        "<tool_call>",
        "<tool_call>\norder two teas\n</tool_call>",
        f'{TAGGED}\n<tool_call>{{"name": "pay-bill", "arguments": {{',
        '{"name": "order_tea", "arguments": {"kind": "gre',
        '<tool_call>{"name": "order_tea", "kind": "green"}</tool_call>',
        '<tool_call>{"name": "order_tea", "arguments": {"cups": 1, "cups": 2}}</tool_call>',
        "<function=order_tea><parameter=kind>green</parameter>",
        "<function=order_tea><parameter=kind>green<parameter=cups>2</parameter></function>",
        "<function=order_tea><parameter=cups>1</parameter><parameter=cups>2</parameter></function>",
        'order_tea(kind="green", cups=__import__("os").getpid())',
        r'order_tea(kind="D:\Docs\new")',
        'order_tea(kind="\\ud83c")',
        "order_tea(cups=1e999)",
        "call:order_tea{kind:green}",
    ],
)
def test_a_call_that_neither_runs_nor_passes_for_an_answer(text):
    reading = read(text, TOOLS)
    assert reading.fault and not reading.calls


def test_markup_may_name_any_tool_so_that_the_pipeline_can_suggest_another():
    assert calls_of(read(TAGGED.replace("order_tea", "get_tea"), TOOLS)) == [("get_tea", GREEN[1])]


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        ({"type": "string"}, "007", "007"),
        ({"type": "string"}, '{"a": 1}', '{"a": 1}'),
        ({"type": "string"}, "null", "null"),
        ({"type": "string"}, "    indented\n", "    indented\n"),
        ({"type": ["string", "null"]}, "null", None),
        ({"type": ["string", "null"]}, "12", "12"),
        ({"type": "integer"}, " 12 ", 12),
        ({"type": "integer"}, "twelve", "twelve"),
        ({"type": "boolean"}, "True", True),
        ({"enum": ["1", "2"]}, "1", "1"),
        ({"enum": [1, 2]}, "1", 1),
        ({}, "[1]", [1]),
    ],
)
def test_a_value_between_tags_is_typed_by_its_schema(schema, text, value):
    tools = {"f": ToolSpec("f", "", {"type": "object", "properties": {"x": schema}})}
    reading = read(f"<function=f>\n<parameter=x>\n{text}\n</parameter>\n</function>", tools)
    assert calls_of(reading) == [("f", {"x": value})]


@pytest.mark.parametrize("piece", ['{"a": ', "order_tea(\n", "see <tool_call>{ it\n\n"])
def test_brackets_that_never_close_are_followed_only_a_few_times(piece, monkeypatch):
    passes, real = [], values.end_of_brackets
    monkeypatch.setattr(values, "end_of_brackets", lambda *given: passes.append(1) or real(*given))
    assert not read(piece * 500, TOOLS).calls and len(passes) <= 40


def test_ordinary_words_stream_as_they_come():
    events = Events()
    call_filter = CallFilter(events, TOOLS, bare=True)
    for word in ("Tea ", "is ", "a < b ", "(hot) ", "[1] ", "drink, ", "茶。"):
        call_filter.emit(TextDelta(word))
    assert events.text == "Tea is a < b (hot) [1] drink, 茶。" and len(events) >= 5


def test_a_quoted_call_reaches_the_stream_in_the_end():
    text = f"It looks like `{ONE_LINE}`, you see."
    assert fuzz.streamed(text, text, Random(0)).text == text
