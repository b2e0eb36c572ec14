"""A run never ends "done" on a message that is no answer, whatever the model."""

from dataclasses import dataclass

import pytest

from ferrule import Agent, Limits, Tool, errors, events
from ferrule.messages import Assistant, Text, Thinking, User
from ferrule.testing import ScriptedModel, call
from tests.models.helpers import ask
from tests.models.text_calls.writers import FAMILIES
from tests.support import run_python, statuses

GREEN = ("order_tea", {"kind": "green", "cups": 2})
TAGGED, JSON = (FAMILIES[name]([GREEN]) for name in ("hermes", "json"))
NO_ANSWERS = {
    "a stand-in": "(no content)",
    **{name: write([GREEN]) for name, write in FAMILIES.items()},
    "after words": f"I will order that.\n{TAGGED}",
    "cut short": TAGGED[:40],
    "in the reasoning": Assistant((Thinking(f"They want tea. {TAGGED}"),)),
    "in the reasoning, with a claim": Assistant((Thinking(f"They want tea. {TAGGED}"), Text("It is ordered."))),
    "in a think block": f"<think>{TAGGED}</think>It is ordered.",
    "only reasoning": Assistant((Thinking("So I should"),)),
    "only a think block": "<think>So I should</think>\n",
    "no parts": Assistant(()),
    "only space": " \n\u200b",
    "only stray tokens": "</tool_call>\n<|im_end|>",
    "only a made-up result": "<tool_response>Ordered.</tool_response>",
    "only Mistral's reasoning": "[THINK]So I should[/THINK]",
    "only gpt-oss's reasoning": "<|channel|>analysis<|message|>So I should<|end|>",
    "narrated": '[Calling tool: order_tea({"kind": "green"})]',
    "narrated after words": "I will order that.\n\n[Calling tool order_tea with kind green]",
    "narrated, with a claim": "[Tool call: order_tea]\nIt is ordered.",
    "only Kimi's reasoning": "◁think▷So I should◁/think▷",
    "in a form of its own": '{"tool": "order_tea", "kind": "green"}',
}


def order_tea(kind: str, cups: int = 1) -> str:
    """Order tea."""
    return "Ordered."


@pytest.mark.parametrize("kind", NO_ANSWERS)
async def test_the_model_is_asked_again(kind):
    model = ScriptedModel(NO_ANSWERS[kind], call("order_tea", kind="black"), "It is coming.")
    reply = await Agent("a", config=model, tools=[order_tea]).ask("Tea.")
    assert (reply.text, statuses(reply), reply.messages[1].stop) == ("It is coming.", ["ok"], "invalid")


@pytest.mark.parametrize(
    ("kind", "cure"), [("hermes", 'tool_calls="text"'), ("in the reasoning", "parsers"), ("no parts", "another model")]
)
async def test_the_error_names_the_cure_and_the_model_is_not_told_it(kind, cure):
    model = ScriptedModel(then=NO_ANSWERS[kind])
    with pytest.raises(errors.InvalidOutput, match=cure):
        await Agent("a", config=model, tools=[order_tea]).ask("Tea.")
    notes = [message.text for message in model.requests[-1].messages if type(message) is User and message.note]
    assert len(notes) == Limits().corrections and not any(cure in note for note in notes)


@pytest.mark.parametrize(
    "answer",
    [
        "[Calling code 44] is the United Kingdom's.",
        "The log has:\n```\n[Calling tool: order_tea]\n```\nSo it ran once.",
        f"A call looks like this:\n```\n{TAGGED}\n```\nI made none.",
        Assistant((Thinking(f"I could write\n{TAGGED}\nbut they only asked the price."), Text("Two pounds."))),
        "Use f(x) = {x < 1}.",
    ],
)
async def test_an_answer_stands(answer):
    reply = await Agent("a", config=ScriptedModel(answer), tools=[order_tea]).ask("How?")
    assert (reply.status, statuses(reply)) == ("done", [])


async def test_without_tools_nothing_is_a_call():
    assert (await Agent("a", config=ScriptedModel(TAGGED)).ask("Write a call.")).text == TAGGED


@dataclass
class Plan:
    name: str
    arguments: dict


async def test_a_typed_answer_may_have_a_calls_shape_but_not_its_markup():
    model = ScriptedModel(TAGGED, JSON)
    reply = await Agent("a", config=model, tools=[order_tea], output=Plan).ask("Plan it.")
    assert (reply.output, statuses(reply), len(model.requests)) == (Plan(*GREEN), [], 2)


async def test_a_call_of_a_tool_that_was_not_declared_is_noticed_too():
    many = [Tool(lambda: "", name=f"look_{number}", description="Look. " * 50) for number in range(40)]
    model = ScriptedModel(JSON, "Hello.", context_window=8000)
    reply = await Agent("a", config=model, tools=[*many, order_tea]).ask("Hi.")
    assert "order_tea" not in [tool.name for tool in model.requests[0].tools] and reply.text == "Hello."


async def test_a_streams_reader_is_told_to_discard_the_message():
    seen = []
    await ask(Agent("a", config=ScriptedModel(TAGGED, "Hello."), tools=[order_tea]), stream=True, events=seen)
    assert [type(event) for event in seen[:3]] == [events.TextDelta, events.Reset, events.StepFinished]


def test_an_ordinary_answer_does_not_load_the_reader():
    done = run_python("""
        import sys
        from ferrule import Agent, Tool
        from ferrule.testing import ScriptedModel
        Agent("a", config=ScriptedModel("It is [1] late (I think)."), tools=[Tool(lambda: 1, name="f")]).ask_sync("Hi.")
        assert "ferrule.models.text_calls" not in sys.modules
    """)
    assert done.returncode == 0, done.stderr
