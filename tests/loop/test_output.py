from dataclasses import dataclass
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from ferrule import Agent, errors
from ferrule.testing import ScriptedModel, call


@dataclass
class City:
    name: str
    people: int


class Node(BaseModel):
    size: int = Field(gt=0)
    inner: "Node | None" = None


@pytest.mark.parametrize(
    ("output", "text", "value"),
    [
        (City, '```json\n{"name": "Oslo", "people": "7"}\n```', City("Oslo", 7)),
        (list[City], '{"value": [{"name": "Oslo", "people": 7}]}', [City("Oslo", 7)]),
        (list[int], "<think>Is it [2]?</think>\n[1]", [1]),
        (list[int], "[1]", [1]),
        (bool, '{"value": false}', False),
        (Literal["yes", "no"], '"no"', "no"),
        (Node, '{"size": 1, "inner": {"size": 2}}', Node(size=1, inner=Node(size=2))),
        (dict[str, int], '{"value": {"a": 1}}', {"a": 1}),
    ],
)
async def test_a_typed_answer(output, text, value):
    model = ScriptedModel(text)
    assert (await Agent("a", config=model, output=output).ask("go")).output == value
    assert model.requests[0].output["type"] == "object"


async def test_the_model_is_told_what_was_wrong():
    model = ScriptedModel('{"name": "Oslo"}', '{"name": "Oslo", "people": 7}')
    assert (await Agent("a", config=model, output=City).ask("go")).output == City("Oslo", 7)
    assert "people: required, but missing" in model.requests[1].messages[-1].text


async def test_the_retries_are_bounded():
    model = ScriptedModel(then="Oslo")
    with pytest.raises(errors.InvalidOutput) as caught:
        await Agent("a", config=model, output=City).ask("go")
    assert (len(model.requests), caught.value.text) == (3, "Oslo")


async def test_calls_between_bad_answers_do_not_lift_the_bound():
    model = ScriptedModel(*["Oslo", call("look")] * 10)
    with pytest.raises(errors.InvalidOutput):
        await Agent("a", config=model, output=City).ask("go")
    assert len(model.requests) == 5
