import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ferrule import Tool, ToolError
from ferrule.core import json_repair
from ferrule.errors import DefinitionError
from tests.support import result_of, shared

ADDRESS = {"type": "object", "properties": {"floor": {"type": "integer"}, "note": {"type": "string"}}}
SCHEMA = {
    "type": "object",
    "properties": {
        "n": {"type": "integer"},
        "text": {"type": "string"},
        "flag": {"type": "boolean"},
        "maybe": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
        "either": {"anyOf": [{"type": "string", "minLength": 5}, {"type": "integer"}]},
        "address": {"anyOf": [{"$ref": "#/$defs/Address"}, {"type": "null"}]},
        "list": {"type": "array", "items": {"type": "number"}},
        "size": {"enum": [1, 2]},
        "speed": {"enum": ["slow", "fast"]},
        "counts": {"type": "object", "additionalProperties": {"type": "integer"}},
    },
    "additionalProperties": False,
    "$defs": {"Address": ADDRESS | {"required": ["floor"]}},
}
TOOL = Tool.define({"name": "t", "parameters": SCHEMA}, dict)


@pytest.mark.parametrize(
    ("raw", "meant"),
    [
        ("", {}),
        ("null", {}),
        ('```json\n{"n": 1}\n```', {"n": 1}),
        ('```{"n": 1,}```', {"n": 1}),
        (json.dumps(json.dumps({"n": 1})), {"n": 1}),
        ('{"list": [1, 2, ], "text": ",] ,}",\n}', {"list": [1, 2], "text": ",] ,}"}),
        ('{"n": "5", "maybe": "-6", "flag": "true", "size": "2"}', {"n": 5, "maybe": -6, "flag": True, "size": 2}),
        ('{"list": "[\\"1.5\\"]"}', {"list": [1.5]}),
        ('{"address": "{\\"floor\\": \\"4\\", \\"note\\": \\"7\\"}"}', {"address": {"floor": 4, "note": "7"}}),
        ('{"n": null, "maybe": null, "address": {"floor": 1, "note": null}}', {"maybe": None, "address": {"floor": 1}}),
        ('{"counts": {"0": "1", "007": "2"}}', {"counts": {"0": 1, "007": 2}}),
    ],
)
def test_repairs(raw, meant):
    checked = TOOL.check(raw)
    assert checked.arguments == json.loads(checked.text) == meant
    assert checked.repairs


@pytest.mark.parametrize("text", ["None", "null", "5", '{"a": 1}', "```x```", " a,] ", "[1,]", "\\n"])
def test_a_string_is_never_altered(text):
    assert TOOL.check(json.dumps({"text": text, "n": "1"})[:-1] + ",}").arguments["text"] == text


@pytest.mark.parametrize(
    ("raw", "words"),
    [
        ('{"text": "pay 10', "not valid JSON"),
        ('{"n": 1,', "not valid JSON"),
        ('{"n": 1}{"n": 2}', "not valid JSON"),
        ('{"n": NaN}', "not valid JSON"),
        ('{"text": "\\ud800"}', "not valid JSON"),
        ("[1]", "expected a JSON object of named values, got array"),
        ('{"n": 1, "n": 2}', "'n' is given twice"),
        ('{"n": "many"}', 'n: expected integer, got string "many"'),
        ('{"n": "5.5"}', 'n: expected integer, got string "5.5"'),
        ('{"n": "007"}', "n: expected integer"),
        ('{"n": true}', "n: expected integer, got boolean true"),
        ('{"text": 5}', "text: expected string, got integer 5"),
        ('{"maybe": "x"}', "maybe: expected integer or null"),
        ('{"either": "12"}', "shorter than 5"),
        ('{"speed": "warp"}', 'speed: expected "slow" or "fast", got string "warp"'),
        ('{"address": {}}', "address.floor: required, but missing; expected integer"),
        ('{"address": {"floor": null}}', "address.floor: expected integer, got null"),
        ('{"counts": {"a": null}}', "counts.a: expected integer, got null"),
        ('{"list": "[1, 2"}', "list: expected array"),
        ('{"txet": "a"}', "txet: no such field (did you mean text?)"),
        ('{"other": null}', "other: no such field"),
        pytest.param('{"list": ' + "[" * 100 + "]" * 100 + "}", "more than 64 levels", id="deep"),
        pytest.param('{"list": ' + "[" * 500_000, "more than 64 levels", id="very deep"),
        pytest.param('{"text": "' + "a" * json_repair.MAX_SIZE + '"}', "too large", id="large"),
        pytest.param('{"text": "' + '\\"' * 400_000, "not valid JSON", id="quotes"),
        pytest.param('{"list": [' + '"x",' * 100_000 + "1]}", "list[0]: expected number", id="many faults"),
    ],
)
def test_refusals_name_the_cause_briefly(raw, words):
    with pytest.raises(ToolError) as refusal:
        TOOL.check(raw)
    assert words in str(refusal.value) and len(str(refusal.value)) < 1000


async def test_a_tool_with_no_parameters_names_the_argument_that_it_refuses():
    def ping(): ...

    assert "host: no such field" in (await result_of(ping, '{"host": "a"}')).text


@pytest.mark.parametrize("key", ["parameters", "arguments", "input_schema", "inputSchema"])
async def test_define_takes_the_schema_under_any_usual_key(key):
    tool = Tool.define({"name": "shop.list", key: ADDRESS}, lambda arguments: arguments)
    assert (tool.name, tool.parameters) == ("shop.list", ADDRESS)
    assert (await result_of(tool, '{"floor": "2", "extra": 1}')).text == '{"floor": 2, "extra": 1}'


@pytest.mark.parametrize(
    "definition", [{}, {"name": "a", "parameters": []}, {"name": "a", "parameters": {"type": "string"}}, "a"]
)
def test_bad_definitions(definition):
    with pytest.raises(DefinitionError):
        Tool.define(definition, dict)


async def test_a_schema_in_another_file_is_never_read(tmp_path):
    (tmp_path / "any.json").write_text("{}")
    schema = {"type": "object", "properties": {"a": {"$ref": (tmp_path / "any.json").as_uri()}}}
    result = await result_of(Tool.define({"name": "t", "parameters": schema}, dict), '{"a": 1}')
    assert "its schema is invalid" in result.text


def test_real_definitions_can_all_be_checked():
    unusable = []
    for line in shared("real-tools/real-tools.jsonl").read_text("utf-8").splitlines():
        tool = Tool.define(json.loads(line), dict)
        for value in ("5", None, [{}]):
            try:
                tool.check(json.dumps(dict.fromkeys(tool.parameters.get("properties") or (), value)))
            except ToolError as error:
                unusable += [str(error)] * ("schema is invalid" in str(error))
    assert len(set(unusable)) <= 2, set(unusable)


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["floor", "0", ""]), inner) | inner.map(json.dumps),
    max_leaves=6,
)
ARGUMENTS = st.dictionaries(st.sampled_from(list(SCHEMA["properties"])), VALUES, max_size=3)


@pytest.mark.slow
@settings(derandomize=True, max_examples=300, deadline=None)
@given(ARGUMENTS, st.integers(0, 200))
def test_any_arguments_are_refused_or_valid_and_a_cut_is_always_refused(arguments, cut):
    raw = json.dumps(arguments)
    with suppress(ToolError):
        checked = TOOL.check(raw)
        assert not TOOL.check(checked.text).repairs
        if isinstance(arguments.get("text"), str):
            assert checked.arguments["text"] == arguments["text"]
    with pytest.raises(ToolError):
        TOOL.check(raw[: 1 + cut % (len(raw) - 1)])


def test_a_mass_of_wrong_values_is_refused_without_listing_them_all():
    def total(numbers: list[int]) -> None: ...

    assert Tool(total).check(json.dumps({"numbers": [1] * 200_000})).values
    with pytest.raises(ToolError, match="over 50,000 values"):
        Tool(total).check(json.dumps({"numbers": [1] * 100 + ["x"] * 200_000}))
