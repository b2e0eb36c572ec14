"""Tool definitions and output schemas, fitted to each API."""

import json
import logging

import jsonschema_rs
import pytest

from ferrule import Agent, Tool
from ferrule.core.schemas import walk
from ferrule.messages import ToolSpec
from ferrule.models.codecs import schemas
from tests.models import recorded, rules
from tests.models.helpers import ask, body_of, codec_of
from tests.models.servers import Say, Server

TEXT = {"type": "string"}


def closed(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def nested(levels):
    return closed(inner=nested(levels - 1)) if levels else TEXT


RECURSIVE = closed(next={"$ref": "#/$defs/node"}) | {"$defs": {"node": closed(next={"$ref": "#/$defs/node"})}}


def test_all_real_definitions_encode_within_the_rules(api, caplog):
    specs = list(recorded.real_specs())
    before = json.dumps([spec.parameters for spec in specs])
    body = body_of(codec_of(api), tools=specs)
    declared = rules.tools(body)
    assert (len(declared), caplog.messages) == (1500, [])
    for name, schema in declared:
        assert rules.NAME.fullmatch(name)
        assert schema["type"] == "object" and "properties" in schema
        assert not {"oneOf", "anyOf", "allOf", "$schema"} & schema.keys()
        assert all("items" in node for node in walk(schema) if node.get("type") == "array")
        assert api != "anthropic" or all(map(rules.PROPERTY.fullmatch, schema["properties"]))
        jsonschema_rs.Draft202012Validator(schema, offline=True)
    strict = [tool for tool in (tool.get("function", tool) for tool in body["tools"]) if tool.get("strict")]
    assert bool(strict) == (api in ("chat", "responses"))
    for node in (node for tool in strict for node in walk(tool["parameters"])):
        assert not {"oneOf", "allOf", "minLength", "maxLength", "pattern", "default", "uniqueItems"} & node.keys()
        if node.get("type") == "object":
            assert node["additionalProperties"] is False
            assert set(node.get("required", ())) == set(node["properties"])
    assert json.dumps([spec.parameters for spec in specs]) == before


@pytest.mark.parametrize(
    "unusable",
    [
        {"type": "string"},
        {"properties": {"a": {"type": "text"}}},
        {"properties": {"a": {"$ref": "#/$defs/gone"}}},
        {"properties": {"a": {"$ref": "https://schemas.invalid/a.json"}}},
        {"properties": {"a": {"default": object()}}},
        {"properties": ["a"]},
        {"$ref": 5},
    ],
)
def test_an_unusable_definition_is_left_out_with_one_warning(api, unusable, caplog):
    specs = ToolSpec("bad", "", unusable), ToolSpec("good", "", closed())
    with caplog.at_level(logging.WARNING):
        assert [name for name, _ in rules.tools(body_of(codec_of(api), tools=specs))] == ["good"]
        assert "tools" not in body_of(codec_of(api), tools=specs[:1])
    assert len(caplog.messages) == 1
    assert "bad is left out" in caplog.text


def test_older_drafts_keep_their_meaning():
    old = {
        "properties": {
            "size": {"type": "integer", "minimum": 0, "exclusiveMinimum": True},
            "pair": {"type": "array", "items": [TEXT, {"type": "integer"}], "additionalItems": False},
            "same": {"$ref": "#/properties/pair/items/0"},
            "items": {"type": "array"},
        }
    }
    notes = []
    before, after = jsonschema_rs.Draft4Validator(old), jsonschema_rs.Draft202012Validator(schemas.portable(old, notes))
    values = {"size": [0, 1], "pair": [["a", 1], [1, "a"], ["a", 1, 2]], "same": ["a", 1], "items": [[1, "a"]]}
    for case in ({name: value} for name in values for value in values[name]):
        assert before.is_valid(case) == after.is_valid(case), case
    assert len(notes) == 3


def test_a_union_at_the_root_offers_every_branch_and_states_the_rule():
    union = {
        "oneOf": [closed(id=TEXT), {"$ref": "#/$defs/b"}],
        "$defs": {"b": closed(id={"type": "integer"}, url=TEXT)},
    }
    flat = schemas.portable(union)
    assert flat["properties"] == {"id": {"anyOf": [TEXT, {"type": "integer"}]}, "url": TEXT}
    assert "oneOf" in flat["description"]
    assert "oneOf" not in flat and "required" not in flat


@pytest.mark.parametrize(
    ("schema", "openai", "anthropic", "gemini"),
    [
        (closed(a=TEXT, b={"anyOf": [TEXT, {"type": "null"}]}), True, True, True),
        (closed(pattern=TEXT, oneOf=TEXT), True, True, True),
        (closed(a=TEXT) | {"required": []}, False, True, True),
        (closed(a={"type": "object"}), False, False, True),
        (closed(a={"type": "integer", "minimum": 1}), True, False, True),
        (closed(a={"type": "array", "items": TEXT, "minItems": 2}), True, False, True),
        (closed(a={"type": "array", "items": {}}), False, False, False),
        (closed(a={"type": "string", "maxLength": 3}), False, False, False),
        (closed(a={"type": "string", "format": "uri"}), False, False, False),
        (closed(a=True), False, False, False),
        (closed(**{f"a{n}": TEXT for n in range(25)}) | {"required": []}, False, False, True),
        (nested(11), False, True, True),
        (RECURSIVE, False, False, False),
    ],
)
def test_strictness_only_where_the_schema_fits_as_it_is(schema, openai, anthropic, gemini):
    fits = schemas.fits_openai(schema), schemas.fits_anthropic(schema), schemas.fits_gemini(schema)
    assert fits == (openai, anthropic, gemini)


@pytest.mark.parametrize(
    ("api", "settings", "tools", "native", "in_words"),
    [
        ("chat", {}, True, True, False),
        ("chat", {"host": "ollama"}, False, True, True),
        ("chat", {"host": "ollama"}, True, False, True),
        ("chat", {"host": "deepseek"}, False, False, True),
        ("responses", {"base_url": "http://127.0.0.1:1/v1"}, True, True, True),
        ("responses", {"base_url": "http://127.0.0.1:1/v1", "model": "qwen3"}, True, False, True),
        ("chat", {"base_url": "http://127.0.0.1:1/v1", "model": "qwen3"}, False, True, True),
        ("chat", {"base_url": "http://127.0.0.1:1/v1", "model": "deepseek-chat"}, False, False, True),
        ("anthropic", {"model": "claude-sonnet-4-20250514"}, False, False, True),
        ("gemini", {"model": "gemini-2.5-flash"}, False, True, False),
        ("gemini", {"model": "gemini-2.5-flash"}, True, False, True),
    ],
)
def test_how_a_typed_answer_is_asked_for(api, settings, tools, native, in_words):
    body = body_of(codec_of(api, **settings), tools=[ToolSpec("t", "", closed())][:tools], output=closed(a=TEXT))
    assert (
        bool(
            {"response_format", "text", "output_config", "responseJsonSchema"}
            & {*body, *body.get("generationConfig", ())}
        )
        == native
    )
    assert ("final answer as JSON" in json.dumps(body)) == in_words


async def test_parameter_names_that_anthropic_refuses_are_mapped_both_ways(stream):
    got = []
    parameters = closed(**{"$filter": TEXT, "ids[]": {"$ref": "#/properties/$filter"}, "plain": TEXT})
    tool = Tool.define({"name": "find", "parameters": parameters}, got.append)

    def call(body):
        schema = body["tools"][0]["input_schema"]
        arguments = dict(zip(schema["properties"], "abc", strict=True))
        assert jsonschema_rs.is_valid(schema, arguments)
        return Say(calls=[("find", arguments)])

    with Server(call, "Done.") as server:
        await ask(Agent("a", config=server.config("anthropic"), tools=[tool]), stream=stream)
    assert got == [{"$filter": "a", "ids[]": "b", "plain": "c"}]
    body = server.bodies[1]
    assert list(body["messages"][1]["content"][0]["input"]) == list(body["tools"][0]["input_schema"]["properties"])
