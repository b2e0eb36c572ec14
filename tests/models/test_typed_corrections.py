"""On a server that enforces a schema only without tools, the correction of a typed answer leaves them out."""

from dataclasses import dataclass

import pytest

from ferrule import Agent
from ferrule.core.protocols import Request
from ferrule.messages import Assistant, Text, User
from ferrule.models.typed_answers import corrects_shape
from tests.models.helpers import add
from tests.models.servers import Server

ANSWER = '{"total": 3}'


@dataclass
class Sum:
    total: int


async def bodies(*replies, **settings):
    with Server(*replies, ANSWER) as server:
        agent = Agent("a", config=server.config("chat", "open-model", **settings), tools=[add], output=Sum)
        assert (await agent.ask("Add.")).output == Sum(3)
    return [("Add two numbers." in str(body), "response_format" in body) for body in server.bodies]


@pytest.mark.parametrize("settings", [{"host": "vllm"}, {"host": None, "tool_calls": "text"}])
async def test_the_correction_carries_the_schema_in_place_of_the_tools(settings):
    assert await bodies("It is three.", **settings) == [(True, False), (False, True)]


async def test_the_tools_stay_where_the_schema_is_enforced_beside_them():
    assert await bodies("It is three.", host="openai") == [(True, True)] * 2


async def test_the_tools_stay_when_a_call_was_left_in_the_text():
    assert await bodies("add(left=1, right=2)", host="vllm") == [(True, False)] * 2


@pytest.mark.parametrize(("answer", "expected"), [('{"value": 3}', False), ("3", False), ('{"sum": 3}', True)])
def test_an_answer_of_the_right_shape_was_refused_for_another_reason(answer, expected):
    schema = {"type": "object", "properties": {"value": {"type": "integer"}}, "required": ["value"]}
    messages = [Assistant((Text(answer),)), User((Text("Look again."),), note=True)]
    assert corrects_shape(Request("", messages, (object(),), schema)) == expected
