"""CPU time to check, repair or refuse awkward arguments, at two sizes. Usage: python bench/arguments.py [WORD]

Each line gives the time for the larger size and its ratio to that for a quarter of the size, which is about 4 where
the cost follows the size.
"""

import json
import sys
import time
from contextlib import suppress
from typing import Literal

from pydantic import BaseModel

from ferrule import Tool, ToolError
from ferrule.tools.output import Output

SIZE = 400_000  # characters
DEPTH = 60


class Number(BaseModel):
    op: Literal["number"]
    value: float


class Sum(BaseModel):
    op: Literal["sum"]
    terms: "list[Expression]"


class Product(BaseModel):
    op: Literal["product"]
    terms: "list[Expression]"


Expression = Number | Sum | Product


def calculate(e: Expression, numbers: list[int] | None = None, text: str = ""): ...


def tree(size, value):
    """As deep as the limit allows, with all its leaves at the bottom."""
    node = {"op": "sum", "terms": [{"op": "number", "value": value}] * (size // 32)}
    for _ in range(DEPTH // 2 - 1):
        node = {"op": "product", "terms": [node]}
    return node


def wide(size, field):
    return {"type": "object", "properties": {f"p{n}": field for n in range(size // 40)}, "additionalProperties": False}


def chain(size):
    """Each definition is a union of two references to the next, so there are 2**n ways to the last."""
    count = size // 16_000
    definitions = {f"d{n}": {"anyOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(count)}
    return {"properties": {"a": {"$ref": "#/$defs/d0"}}, "$defs": definitions | {f"d{count}": {"type": "integer"}}}


def layers(size):
    """The same, with one level of the value for each."""
    count = size // 16_000
    definitions = {
        f"d{n}": {"anyOf": [{"properties": {"a": {"$ref": f"#/$defs/d{n + 1}"}}, "required": [key]} for key in "ab"]}
        for n in range(count)
    }
    value = "x"
    for _ in range(count):
        value = {"a": value}
    return {"$ref": "#/$defs/d0", "$defs": definitions | {f"d{count}": {"type": "integer"}}}, value


def ring(size):
    count = size // 100
    definitions = {f"d{n}": {"properties": {"next": {"$ref": f"#/$defs/d{(n + 1) % count}"}}} for n in range(count)}
    return {"properties": {"a": {"type": "integer"}, "next": {"$ref": "#/$defs/d0"}}, "$defs": definitions}


def with_schema(schema, arguments):
    return lambda: Tool.define({"name": "t", "parameters": schema}, dict).check(json.dumps(arguments))


def with_text(text):
    return lambda: TOOL.check(text)


def answer(text):
    return lambda: ANSWER.read(text)


TOOL, ANSWER = Tool(calculate), Output(Expression)
LEAF = {"op": "number", "value": 1}
CASES = {
    "tree, valid": lambda n: with_text(json.dumps({"e": tree(n, 1)})),
    "tree, every leaf repaired": lambda n: with_text(json.dumps({"e": tree(n, "1")})),
    "tree, every leaf wrong": lambda n: with_text(json.dumps({"e": tree(n, "x")})),
    "list, every item repaired": lambda n: with_text(json.dumps({"e": LEAF, "numbers": ["1"] * (n // 5)})),
    "list, every item wrong": lambda n: with_text(json.dumps({"e": LEAF, "numbers": ["x"] * (n // 5)})),
    "unknown fields": lambda n: with_text(json.dumps({f"k{i}": 1 for i in range(n // 12)})),
    "Python's literals": lambda n: with_text(repr({"e": LEAF, "numbers": (1,) * (n // 3)})),
    "line breaks": lambda n: with_text(json.dumps({"e": LEAF})[:-1] + ', "text": "' + "a\n" * (n // 2) + '"}'),
    "open brackets": lambda n: with_text("Here: " + "([" * (n // 2) + "{}"),
    "quotes and spaces": lambda n: with_text("' " * (n // 4) + " " * (n // 2) + '{"a": 1}'),
    "fences": lambda n: with_text("```a" * (n // 4)),
    "answer, every leaf repaired": lambda n: answer(json.dumps({"value": tree(n, "1")})),
    "answer, reasoning": lambda n: answer("<think></think>" * (n // 30) + "<think>" * (n // 14)),
    "schema, repaired": lambda n: with_schema(wide(n, {"type": "int", "required": True}), {}),
    "schema, nulls": lambda n: with_schema(wide(n, {"type": "integer"}), {f"p{i}": None for i in range(n // 40)}),
    "schema, ring of references": lambda n: with_schema(ring(n), {"a": "x"}),
    "schema, chain of unions": lambda n: with_schema(chain(n), {"a": "x"}),
    "schema, layers of unions": lambda n: with_schema(*layers(n)),
    "schema, pattern": lambda n: with_schema({"properties": {"a": {"pattern": "^(a+)+$"}}}, {"a": "a" * n + "!"}),
}


def seconds(work):
    began = time.process_time()
    with suppress(ToolError):
        work()
    return time.process_time() - began


if __name__ == "__main__":
    for name, case in CASES.items():
        if "".join(sys.argv[1:]) in name:
            small, large = seconds(case(SIZE // 4)), seconds(case(SIZE))
            print(f"{name:30} {large * 1000:8.0f} ms {large / small:6.1f}x", flush=True)
