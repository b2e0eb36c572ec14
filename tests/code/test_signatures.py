"""What a model is told of the functions in its program."""

import ast
import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Literal, NamedTuple

import pytest
from pydantic import BaseModel, Field, computed_field

from ferrule import Agent, Media, Result, Tool, Toolset
from ferrule.code import Code
from ferrule.code.functions import Function, python_names
from ferrule.code.toolset import MODULES
from ferrule.testing import ScriptedModel, call
from tests.code.shop import Order, run
from tests.support import results, shared


def signature(given):
    tool = given if isinstance(given, Tool) else Tool(given)
    return Function(tool.name, tool).signature


def test_a_signature():
    def find(kind: Literal["a", "b"], since: date | None = None, limit: Annotated[int, "At most."] = 5) -> list[Order]:
        """Find orders."""

    assert signature(find).splitlines() == [
        "async def find(*, kind: Literal['a', 'b'], since: str | None = None, limit: int = 5)"
        ' -> list[{"id": int, "late": bool}]:',
        '    """Find orders.',
        "    since: (format date)",
        '    limit: At most."""',
    ]


class Row(NamedTuple):
    id: int


class Price(BaseModel):
    net: int = Field(alias="Net")

    @computed_field
    def gross(self) -> int:
        return self.net * 2


@dataclass
class Node:
    children: "list[Node]"
    label: str = ""


@pytest.mark.parametrize(
    ("annotation", "shown"),
    [
        (None, "None"),
        (Result[int], "int"),
        (str | Media, "str"),
        (list[str | Media], "str"),
        (Iterator[Row], 'list[{"id": int}]'),
        (dict[str, float] | None, "dict[str, float] | None"),
        (Price, '{"net": int, "gross": int}'),
        (Node, '{"children": list[dict], "label": str}'),
        ("OnlyForCheckers", "Any"),
        (type("Opaque", (), {}), "Any"),
    ],
)
def test_return_types(annotation, shown):
    def get(): ...

    get.__annotations__["return"] = annotation
    assert signature(get).splitlines()[0].removesuffix(" ...") == f"async def get() -> {shown}:"


async def test_names_that_python_cannot_spell():
    fields = {"from": {"type": "string"}, "x-id": {"type": "integer"}, "x_id": {"type": "integer"}}
    send = Tool.define({"name": "send-mail", "parameters": {"properties": fields}}, lambda arguments: arguments)
    result = await run(send, "await send_mail(from_='a', x_id_=1, x_id=2)")
    assert json.loads(result.text) == {"from": "a", "x-id": 1, "x_id": 2}


async def test_the_modules_that_are_promised_exist():
    assert (await run([], "import " + MODULES.replace(" ", ", "))).status == "ok"


async def test_a_toolset_keeps_its_guidance():
    class Guided(Toolset):
        guidance = "Amounts are in cents."

    [run_code] = await Code(Guided()).open()
    assert run_code.description.endswith("Amounts are in cents.")


@pytest.mark.parametrize("window", [None, 4096])
async def test_a_search_finds_signatures_among_thousands(shop, window):
    many = [Tool.define({"name": f"report_{number}", "description": "A report."}, dict) for number in range(3000)]
    steps = call("search_tools", query="pay an order back"), call("run_code", code="await refund(id=1)"), "Done."
    model = ScriptedModel(*steps, context_window=window)
    found, ran = results(await Agent("a", config=model, tools=[Code([many, shop.tools])]).ask("Go."))
    assert [spec.name for spec in model.requests[0].tools] == ["run_code", "search_tools"]
    assert sum(len(spec.description) for spec in model.requests[0].tools) < 2000
    assert found.text.startswith("async def refund(*, id: int") and ran.text == "R1"


@pytest.mark.slow
def test_every_real_tool_has_a_signature_that_is_python():
    definitions = list(map(json.loads, shared("real-tools/real-tools.jsonl").read_bytes().splitlines()))
    assert len(definitions) > 1000
    for definition in definitions:
        [name] = python_names([definition["name"]])
        [function] = ast.parse(Function(name, Tool.define(definition)).signature).body
        assert function.name == name


@pytest.mark.parametrize(("output", "spelt"), [(str, "str"), (list[Order], 'list[{"id": int, "late": bool}]')])
def test_a_child_agent_returns_its_output(output, spelt):
    assert f"-> {spelt}:" in signature(Agent("clerk", config=ScriptedModel(), output=output).as_tool())


def test_a_field_has_its_type_in_every_branch():
    cat = {"properties": {"kind": {"const": "cat"}, "lives": {}}}
    dog = {"properties": {"kind": {"const": "dog"}}}
    schema = {"type": "object", "properties": {"lives": {"type": "integer"}, "kind": {}}, "oneOf": [cat, dog]}
    shown = signature(Tool.define({"name": "adopt", "parameters": schema}))
    assert "lives: int = ..., kind: Literal['cat'] | Literal['dog'] = ..." in shown
