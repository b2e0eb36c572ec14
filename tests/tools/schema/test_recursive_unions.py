"""At these depths, work that grew with each level would never end."""

import datetime
import json
from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec
import pytest
from pydantic import BaseModel, ConfigDict, Field, field_validator
from typing_extensions import TypeAliasType, TypedDict

from ferrule import Tool, ToolError
from ferrule.tools.output import Output

DEPTH = 60
CONVERTED = []


class Leaf(BaseModel):
    model_config = ConfigDict(strict=True)
    op: Literal["leaf"]
    value: int
    day: datetime.date | None = None

    @field_validator("value")
    @classmethod
    def not_thirteen(cls, value):
        CONVERTED.append(value)
        if value == 13:
            raise ValueError("unlucky {number}")
        return value


def models(alias):
    """Two kinds of node that hold the union of this name."""
    return [
        type(
            f"{op}{alias}",
            (BaseModel,),
            {"__annotations__": {"left": alias, "right": alias, "op": Literal[op]}, "__module__": __name__},
        )
        for op in ("add", "div")
    ]


Add, Div = models("Plain")
Plain = Leaf | Add | Div
TaggedAdd, TaggedDiv = models("Tagged")
Tagged = Annotated[Leaf | TaggedAdd | TaggedDiv, Field(discriminator="op")]
AliasAdd, AliasDiv = models("Alias")
Alias = TypeAliasType("Alias", Leaf | AliasAdd | AliasDiv)


@dataclass
class DataAdd:
    left: "Data"
    right: "Data"
    op: Literal["add"]


class DictDiv(TypedDict):
    left: "Data"
    right: "Data"
    op: Literal["div"]


Data = Leaf | DataAdd | DictDiv


class StructLeaf(msgspec.Struct, tag="leaf", tag_field="op"):
    value: int
    day: datetime.date | None = None


class StructAdd(msgspec.Struct, tag="add", tag_field="op"):
    left: "Structs"
    right: "Structs"


class StructDiv(StructAdd, tag="div"):
    pass


Structs = StructLeaf | StructAdd | StructDiv
KINDS = pytest.mark.parametrize(
    "kind", [Plain, Tagged, Alias, Data, Structs], ids=["plain", "tagged", "alias", "data", "structs"]
)


def tree(**leaf):
    node = {**leaf, "op": "leaf"}
    for _ in range(DEPTH):
        node = {"left": node, "right": {"op": "leaf", "value": 1}, "op": "div"}
    return node


def deepest(node):
    for _ in range(DEPTH):
        node = node["left"] if isinstance(node, dict) else node.left
    return node


def converted(kind, value):
    def calculate(e: kind): ...

    return Tool(calculate).check(json.dumps({"e": value})).values["e"]


@KINDS
def test_a_deep_leaf_is_repaired_and_converted(kind):
    leaf = deepest(converted(kind, tree(value="5", day="2027-01-15")))
    assert (leaf.value, leaf.day) == (5, datetime.date(2027, 1, 15))


@KINDS
def test_so_is_one_in_a_typed_answer(kind):
    assert deepest(Output(kind).read(json.dumps({"value": tree(value="5")}))).value == 5


@KINDS
@pytest.mark.parametrize(
    ("leaf", "words"),
    [
        ({"value": "five"}, 'left.value: expected integer, got string "five"'),
        ({}, "left.value: required, but missing; expected integer"),
        ({"value": 1, "dya": None}, "left.dya: no such field (did you mean day?)"),
        ({"value": 1, "day": "soon"}, "left.day"),
    ],
)
def test_a_deep_fault_is_named_briefly(kind, leaf, words):
    with pytest.raises(ToolError) as refusal:
        converted(kind, tree(**leaf))
    message = str(refusal.value)
    assert words in message.replace(".Leaf", "").replace(".leaf", "") and len(message) < 1500


@pytest.mark.parametrize("kind", [Plain, Data])
def test_a_validator_runs_once_for_each_value_and_its_refusal_arrives(kind):
    CONVERTED.clear()
    converted(kind, tree(value=7))
    assert CONVERTED.count(7) == 1
    with pytest.raises(ToolError, match=r"unlucky \{number\}; got 13"):
        converted(kind, tree(value=13))


def nested(leaf, key="all"):
    for _ in range(DEPTH // 2):
        leaf = {key: [leaf]}
    return leaf


def list_of(key, reference):
    return {"type": "object", "properties": {key: {"type": "array", "items": {"$ref": reference}}}, "required": [key]}


NUMBER = {"type": "object", "properties": {"n": {"type": "integer"}, "m": {"type": "integer"}}, "required": ["n"]}
LIST = {"properties": {"all": {"items": {"$ref": "#"}}, "n": {"type": "integer"}, "m": {"type": "integer"}}}


@pytest.mark.parametrize(
    "schema",
    [
        {"anyOf": [list_of("any", "#"), list_of("all", "#"), NUMBER]},
        {"allOf": [LIST, LIST, LIST]},
        {"$id": "https://example.com/tree", "allOf": [LIST, LIST]},
        {"$anchor": "node", "oneOf": [list_of("any", "#node"), list_of("all", "#node"), NUMBER]},
        {"$id": "urn:x:tree", "anyOf": [list_of("any", "urn:x:tree"), list_of("all", "urn:x:tree#"), NUMBER]},
        {"allOf": [{"$id": "Node", "anyOf": [list_of("any", "Node"), list_of("all", "#"), NUMBER]}]},
        {"$dynamicAnchor": "n", "allOf": [{"properties": {"all": {"items": {"$dynamicRef": "#n"}}}}, LIST]},
        {"$ref": "#/$defs/树 [1]", "$defs": {"树 [1]": {"anyOf": [list_of("all", "#/$defs/树 [1]"), NUMBER]}}},
        {"$ref": "#/parts/a", "parts": {"a": {"anyOf": [list_of("all", "#/parts/a"), NUMBER]}}},
        {"allOf": [LIST, LIST], "properties": {"old": {"minimum": 1, "exclusiveMinimum": True}}},
    ],
)
def test_a_schema_given_as_json(schema):
    tool = Tool.define({"name": "t", "parameters": schema}, dict)
    assert tool.check(json.dumps(nested({"n": "5", "m": None}))).arguments == nested({"n": 5})
    with pytest.raises(ToolError, match=r"all\[0\].n: expected integer"):
        tool.check(json.dumps(nested({"n": "x"})))


def test_branches_that_cannot_be_told_apart():
    schema = {"oneOf": [list_of("all", "#"), list_of("all", "#"), NUMBER]}
    with pytest.raises(ToolError, match="oneOf"):
        Tool.define({"name": "t", "parameters": schema}, dict).check(json.dumps(nested({"n": "x"})))


def test_unions_that_share_definitions_without_a_cycle():
    def level(n):
        below = {"$ref": f"#/$defs/d{n + 1}"}
        return {"anyOf": [below, below] if n % 2 else [{"properties": {"a": below}, "type": "object"}] * 2}

    definitions = {f"d{n}": level(n) for n in range(DEPTH)} | {f"d{DEPTH}": {"type": "integer"}}
    value = "x"
    for _ in range(DEPTH // 2):
        value = {"a": value}
    with pytest.raises(ToolError, match="anyOf"):
        Tool.define({"name": "t", "parameters": {"$ref": "#/$defs/d0", "$defs": definitions}}, dict).check(
            json.dumps(value)
        )


def test_a_reference_to_itself_is_no_crash():
    looping = {"anyOf": [{"$ref": "#/properties/a", "minimum": 5}, {"type": "string"}]}
    with pytest.raises(ToolError):
        Tool.define({"name": "t", "parameters": {"properties": {"a": looping}}}, dict).check('{"a": 1}')
