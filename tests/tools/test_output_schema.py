"""A JSON Schema as an agent's `output`."""

import pytest

from ferrule import Agent, ToolError
from ferrule.errors import ConfigError
from ferrule.events import PartialOutput
from ferrule.testing import ScriptedModel
from ferrule.tools.output import Output

CITY = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "people": {"type": "integer"}},
    "required": ["name", "people"],
}
OSLO = {"name": "Oslo", "people": 7}


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        (CITY, '{"name": "Oslo", "people": "7"}', OSLO),
        ({"type": "json_schema", "json_schema": {"name": "city", "schema": CITY}}, repr(OSLO), OSLO),
        ({"type": "array", "items": {"$ref": "#/$defs/c"}, "$defs": {"c": CITY}}, repr({"value": [OSLO]}), [OSLO]),
        ({"type": "array", "items": {"$ref": "#"}}, '{"value": [[], [[]]]}', [[], [[]]]),
        ({"enum": ["yes", "no"]}, '{"value": "no"}', "no"),
        ({"type": "int"}, "5", 5),
    ],
)
async def test_the_answer_is_plain_json(schema, text, value):
    agent = Agent("atlas", config=ScriptedModel(text), output=schema)
    async with agent.stream("Go.") as run:
        partial = [event.value async for event in run if isinstance(event, PartialOutput)]
        assert (await run.reply()).output == value
    assert Output(schema).schema["type"] == "object"
    assert not text.startswith('{"value"') or partial[-1] == value


async def test_a_wrong_answer_is_corrected():
    model = ScriptedModel('{"name": "Oslo"}', '{"name": "Oslo", "people": 7}')
    reply = await Agent("atlas", config=model).replace(output=CITY).ask("Go.")
    assert reply.output == OSLO
    with pytest.raises(ToolError, match="people: required"):
        Output(CITY).read('{"name": "Oslo"}')


def test_it_streams_as_it_is_written():
    partial = Output(CITY).partial()
    assert partial.feed('{"name": "Os') == {"name": "Os"}


@pytest.mark.parametrize(
    "schema",
    [{}, {"name": str}, {"name": "string"}, {"type": "money"}, {"$ref": "#/$defs/gone"}, {"json_schema": None}],
)
def test_what_is_no_schema_is_refused_at_once(schema):
    with pytest.raises(ConfigError, match="cannot be asked of a model"):
        Agent("atlas", output=schema)
