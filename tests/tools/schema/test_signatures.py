import dataclasses
import datetime
import decimal
import enum
import functools
import re
import socket
import sys
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, NotRequired, TypedDict

import annotated_types
import msgspec
import pydantic
import pytest
from pydantic import BaseModel, Field

import ferrule
from ferrule import Agent, Context, Tool, Toolset
from ferrule.errors import DefinitionError
from tests.support import result_of, run_python


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Level(enum.IntEnum):
    LOW = 1


@dataclasses.dataclass
class Cat:
    lives: int


@dataclasses.dataclass
class Dog:
    tricks: list[str]


@dataclasses.dataclass
class Tree:
    branches: list["Tree"] = dataclasses.field(default_factory=list)


class Film(TypedDict):
    title: str
    year: NotRequired[int]


class Point(NamedTuple):
    x: int
    y: int


class Guest(BaseModel, strict=True):
    name: str = Field(alias="fullName")
    born: datetime.date

    @pydantic.field_validator("name")
    @classmethod
    def not_bob(cls, name):
        if name == "Bob":
            raise ValueError("Bob is barred")
        return name


@dataclasses.dataclass
class Order:
    count: Annotated[int, Field(gt=0)]


def taking(annotation):
    def take(value):
        return repr(value)

    take.__annotations__ = {"value": annotation}
    return take


@pytest.mark.parametrize(
    ("annotation", "json", "value"),
    [
        (int, "5.0", 5),
        (float, "5", 5.0),
        (list[int], "[1, 2.0]", [1, 2]),
        (set[str], '["a"]', {"a"}),
        (tuple[int, str], '[1, "a"]', (1, "a")),
        (dict[int, str], '{"1": "a"}', {1: "a"}),
        (Colour, '"red"', Colour.RED),
        (Level, "1.0", Level.LOW),
        (Literal[1, "a"], '"a"', "a"),
        (str | None, '"null"', "null"),
        (int | str, '"5"', "5"),
        (Path, '"a/b"', Path("a/b")),
        (list[Path] | None, '["a"]', [Path("a")]),
        (datetime.date, '"2024-01-02"', datetime.date(2024, 1, 2)),
        (decimal.Decimal, '"1.10"', decimal.Decimal("1.10")),
        (uuid.UUID, f'"{uuid.UUID(int=1)}"', uuid.UUID(int=1)),
        (Film, '{"title": "Up"}', {"title": "Up"}),
        (Point, "[1, 2]", Point(1, 2)),
        (Tree, '{"branches": [{"branches": [{}]}]}', Tree([Tree([Tree()])])),
        (Cat | Dog, '{"tricks": ["sit"]}', Dog(["sit"])),
        (Guest, '{"fullName": "Ann", "born": "2000-01-02"}', Guest(fullName="Ann", born=datetime.date(2000, 1, 2))),
        (Any, '{"a": [null]}', {"a": [None]}),
        (object, "[1]", [1]),
        (dict, '{"a": 1}', {"a": 1}),
    ],
)
async def test_the_function_gets_its_own_types(annotation, json, value):
    assert (await result_of(taking(annotation), f'{{"value": {json}}}')).text == repr(value)


@pytest.mark.parametrize(
    ("annotation", "json", "words"),
    [
        (Annotated[int, Field(ge=1)], "0", "minimum of 1"),
        (Annotated[int, annotated_types.Lt(3)], "3", "maximum of 3"),
        (Annotated[str, msgspec.Meta(max_length=2)], '"abc"', "longer than 2"),
        (list[Order], '[{"count": 0}]', "value[0].count"),
        (pydantic.PositiveInt, "-1", "minimum of 0"),
        (Guest, '{"fullName": "Bob", "born": "2000-01-02"}', "Bob is barred"),
        (datetime.date, '"soon"', "'soon'"),
        (list[datetime.datetime], '["20270115"]', "20270115"),
        (dataclasses.make_dataclass("At", [("at", datetime.datetime)]), '{"at": "2027"}', "2027"),
        (pydantic.create_model("On", on=datetime.datetime), '{"on": "20270115"}', "20270115"),
        (list[int], "[9007199254740993.0]", "int"),
        (Cat, '{"lives": 9, "name": "Tom"}', "value.name: no such field"),
        (Film, '{"title": "Up", "yaer": 1}', "did you mean year?"),
        (Guest, '{"fullName": "Ann", "born": "2000-01-02", "age": 3}', "value.age: no such field"),
    ],
)
async def test_constraints_hold(annotation, json, words):
    result = await result_of(taking(annotation), f'{{"value": {json}}}')
    assert result.status == "error" and words in result.text


GOOGLE = """Rent a bike.

    Never rent two.

    Args:
        days (int): Whole days: at
            least one.

        size: Small or large.

    Returns:
        A receipt.

    Ask first."""
NUMPY = """Rent a bike.

    Never rent two.

    Parameters
    ----------
    days : int
        Whole days: at
        least one.
    size
        Small or large.

    Returns
    -------
    str
        A receipt.

    Ask first."""
SPHINX = """Rent a bike.

    Never rent two.

    :param int days: Whole days: at
        least one.
    :param size: Small or large.
    :type size: str
    :returns: A receipt.

    Ask first."""


@pytest.mark.parametrize("docstring", [GOOGLE, NUMPY, SPHINX])
def test_docstring_styles_lose_nothing(docstring):
    def rent(days: int, size: str): ...

    rent.__doc__ = docstring
    tool = Tool(rent)
    described = {name: schema["description"] for name, schema in tool.parameters["properties"].items()}
    assert described == {"days": "Whole days: at least one.", "size": "Small or large."}
    assert all(words in tool.description for words in ("Rent a bike.", "Never rent two.", "A receipt.", "Ask first."))
    assert "Small or large" not in tool.description


def test_a_section_that_cannot_be_parsed_stays_in_the_description():
    def rent(days: int):
        """Rent.

        Args:
            days - whole days
        """

    assert "days - whole days" in Tool(rent).description


def test_a_whole_schema():
    def paint(wall: Cat, colour: Colour = Colour.RED, coats: Annotated[int, "How many."] = 2, *, ctx: Context[int]): ...

    assert Tool(paint).parameters == {
        "type": "object",
        "properties": {
            "wall": {
                "type": "object",
                "properties": {"lives": {"type": "integer"}},
                "required": ["lives"],
                "additionalProperties": False,
            },
            "colour": {"enum": ["blue", "red"], "type": "string", "default": "red"},
            "coats": {"type": "integer", "description": "How many.", "default": 2},
        },
        "required": ["wall"],
        "additionalProperties": False,
    }


async def test_two_classes_of_one_name_keep_their_own_fields():
    def pair(left, right):
        return f"{left.a} {right.b}"

    pair.__annotations__ = {
        "left": dataclasses.make_dataclass("Item", [("a", int)]),
        "right": dataclasses.make_dataclass("Item", [("b", str)]),
    }
    assert (await result_of(pair, '{"left": {"a": 1}, "right": {"b": "x"}}')).text == "1 x"


async def test_field_defaults_are_values_and_never_shared():
    def collect(items: list[int] = Field(default_factory=list), n: Annotated[int, Field(ge=0)] = 3):  # noqa: B008
        items.append(n)
        return items

    tool = Tool(collect)
    assert [(await result_of(tool)).text for _ in range(2)] == ["[3]", "[3]"]


async def test_a_local_class_that_the_body_never_names():
    @dataclasses.dataclass
    class Seat:
        row: int

    def book(seat: "Seat", context: "Context[int] | None" = None):
        return f"{seat.row} {context.deps}"

    assert (await result_of(book, '{"seat": {"row": 7}}')).text == "7 None"


async def test_other_callables():
    class Doubler:
        async def __call__(self, n: int):
            """Double it."""
            return 2 * n

        @classmethod
        def make(cls, n: int):
            return cls.__name__

    def count(n: int):
        yield from range(n)

    async def count_async(n: int):
        for i in range(n):
            yield i

    def bare():
        return "bare"

    assert (Tool(Doubler()).name, Tool(Doubler()).description) == ("Doubler", "Double it.")
    for function, text in [(Doubler(), "4"), (Doubler.make, "Doubler"), (count, "[0, 1]"), (count_async, "[0, 1]")]:
        assert (await result_of(function, '{"n": 2}')).text == text
    assert (await result_of(Cat, '{"lives": 9}')).text == '{"lives": 9}'
    assert (await result_of(functools.lru_cache(bare), "")).text == "bare"
    assert (await result_of(Tool(lambda n: n, name="same"), '{"n": 2}')).text == "2"


async def test_options_survive_methods_wrappers_and_partials():
    class Bank:
        @ferrule.tool(approval=True, name="pay_out")
        async def pay(self, amount: int, to: str):
            """Pay."""
            return amount

    tool = Tool(functools.partial(Bank().pay, to="Ann"))
    assert (tool.name, tool.description, tool.approval) == ("pay_out", "Pay.", True)
    assert list(tool.parameters["properties"]) == ["amount"]
    assert await Bank().pay(3, "Ann") == 3


def test_one_function_can_be_two_tools():
    def ping(): ...

    first, second = ferrule.tool(ping, name="a"), ferrule.tool(ping, name="b")
    assert [Tool(each).name for each in (first, second, ping)] == ["a", "b", "ping"]


def needs_socket(connection: socket.socket): ...
def needs_missing(thing: "Missing"): ...  # noqa: F821


@pytest.mark.parametrize(
    ("thing", "words"),
    [
        (needs_socket, "`connection`: socket has no JSON form"),
        (needs_missing, "'Missing' is not defined"),
        (lambda: 1, "lambda has no name"),
        (42, "not callable"),
        (max, "no signature"),
        ({"name": "x"}, "Tool.define"),
    ],
)
def test_what_cannot_be_a_tool_fails_when_added(thing, words):
    with pytest.raises(DefinitionError, match=words):
        Agent("a", tools=[thing])


@pytest.mark.parametrize("options", [{"effect": "reed"}, {"timeout": 0}, {"aproval": True}])
def test_bad_options(options):
    with pytest.raises(DefinitionError, match=next(iter(options))):
        Tool(taking(int), **options)


def test_a_repeated_name_fails_when_added():
    agent = Agent("a", tools=[Toolset([taking(int)])])
    with pytest.raises(DefinitionError, match="already a tool named 'take'"):
        agent.tool(taking(str))


def test_include_and_exclude():
    tools = [Tool(taking(int), name=name) for name in ("git_log", "git_push", "ls")]
    assert [tool.name for tool in Toolset(tools, include=["git_*"], exclude="git_push").tools] == ["git_log"]
    with pytest.raises(DefinitionError, match="No tool matches 'git_psuh'"):
        Toolset(tools, exclude=["git_psuh"])


def test_plain_use_imports_nothing_heavy():
    done = run_python("""
        import sys, dataclasses, ferrule
        @dataclasses.dataclass
        class A: x: int
        def f(a: A, b: list[str] | None = None): ...
        ferrule.Agent("a", tools=[f])
        print([name for name in ("pydantic", "aiohttp", "mcp", "numpy", "rich") if name in sys.modules])
    """)
    assert done.stdout == "[]\n", done.stderr


async def test_postponed_local_classes_that_hold_each_other():
    class Ink(enum.Enum):
        RED = "red"

    @dataclasses.dataclass
    class Pen:
        ink: "Ink"
        spare: "Pen | None" = None

    def write(pen: Pen, context: "Context[Database]"):  # noqa: F821
        return pen.spare.ink.name

    assert (await result_of(write, '{"pen": {"ink": "red", "spare": {"ink": "red"}}}')).text == "RED"


@pytest.mark.parametrize(
    ("annotation", "json", "value"),
    [
        (str | Path, '"a"', "a"),
        (Iterable[int] | None, "[1]", [1]),
        (list[object], "[1]", [1]),
        (datetime.time | None, '"10:30:00"', datetime.time(10, 30)),
    ],
)
async def test_common_types_need_no_pydantic(annotation, json, value, monkeypatch):
    monkeypatch.setitem(sys.modules, "pydantic", None)
    assert (await result_of(taking(annotation), f'{{"value": {json}}}')).text == repr(value)


async def test_a_typed_dict_with_a_field():
    annotation = Annotated[list[Film], Field(min_length=1)]
    assert (await result_of(taking(annotation), '{"value": [{"title": "Up"}]}')).text == "[{'title': 'Up'}]"
    assert "title: required" in (await result_of(taking(annotation), '{"value": [{"year": 1}]}')).text


@pytest.mark.parametrize(
    "docstring",
    [
        "Args:\n        a: First.\n        Never on Sundays: it fails.",
        "Go.\n\nArgs:\n    - a: First.\n\n    Never on Sundays: it fails.",
        "Go.\n\nArgs:\n    `a` (int): First.\n\nNever on Sundays: it fails.",
        "Never on Sundays: it fails.\n\nArgs:\n    a (Literal['a:b']): First.",
        "Never on Sundays: it fails.\n\n:param dict[str, int] a: First.",
    ],
)
def test_loosely_written_docstrings(docstring):
    def go(a): ...

    go.__doc__ = docstring
    assert Tool(go).parameters["properties"]["a"]["description"] == "First."
    assert "Never on Sundays: it fails." in Tool(go).description


def test_a_key_given_as_a_default_stays_out_of_the_schema(monkeypatch):
    monkeypatch.setenv("SOME_KEY", "sk-from-the-environment")
    login = dataclasses.make_dataclass("Login", [("password", str, "hunter2")])

    def search(account: login, api_key: str = "sk-1", x: str = "sk-from-the-environment", sort: str = "new"): ...

    def fetch(url: str = "https://h/?key=abc", headers: dict = {"Authorization": "abc"}): ...  # noqa: B006

    assert re.findall(r"'default': '(.*?)'", str(Tool(search).parameters)) == ["new"]
    assert "abc" not in str(Tool(fetch).parameters)


async def test_user_code_that_runs_before_the_tool_cannot_end_the_run():
    def fails(n: int = Field(default_factory=lambda: 1 // 0)): ...
    def exits(n: Annotated[int, pydantic.AfterValidator(sys.exit)]): ...

    assert (await result_of(fails)).status == (await result_of(exits, '{"n": 1}')).status == "error"
    assert "loses digits" in (await result_of(taking(int), '{"value": 1e30}')).text
    with pytest.raises(DefinitionError, match="not JSON"):
        Tool.define({"name": "t", "parameters": {"properties": {"a": {"type": int}}}}, dict)


async def test_a_local_type_hides_a_global_one():
    class Colour(enum.Enum):
        GREEN = "green"

    class Shop:
        class Level(enum.Enum):
            TOP = "top"

        def paint(self, colour: "Colour", levels: "list[Level]"):
            return colour is Colour.GREEN and levels == [self.Level.TOP]

        def list(self): ...

    assert (await result_of(Shop().paint, '{"colour": "green", "levels": ["top"]}')).text == "true"
