"""Tools as Python functions: their names, and how arguments bind."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from keyword import iskeyword
from typing import Any

from ferrule.code.signatures import fields_of, required_of, write_signature
from ferrule.core.schemas import alternatives
from ferrule.core.text import clip, close_matches, count
from ferrule.tools.tool import Tool

# Names that programs use without a thought. A tool called `print` must not get what a program prints.
_COMMON_BUILTINS = (
    "abs all any asyncio bool bytes chr dict divmod enumerate filter float format getattr hasattr hash int isinstance "
    "iter len list map max min next object ord pow print range repr reversed round set sorted str sum tuple type zip"
)
RESERVED = frozenset(_COMMON_BUILTINS.split())


class Function:
    def __init__(self, name: str, tool: Tool) -> None:
        self.name, self.tool = name, tool

    @cached_property
    def _fields(self) -> dict[str, Any]:
        return fields_of(self.tool.parameters, self.tool.parameters)

    @cached_property
    def parameters(self) -> dict[str, str]:
        """The tool's name for each, by its name in Python."""
        return python_names(self._fields)

    @cached_property
    def _required(self) -> dict[str, str]:
        required = required_of(self.tool.parameters)
        return {name: field for name, field in self.parameters.items() if field in required}

    @cached_property
    def _takes_others(self) -> bool:
        schema = self.tool.parameters
        return bool(schema.get("additionalProperties", not self._fields) or schema.get("patternProperties"))

    def bind(self, positional: Sequence[Any], keywords: Mapping[str, Any], *, partly: bool = False) -> dict[str, Any]:
        """The tool's arguments. Raises `TypeError`. With `partly`, more of them may be still to come."""
        if len(positional) == 1 and not keywords and self._is_all_arguments(positional[0]):
            return self.bind((), positional[0], partly=partly)
        if len(positional) > len(self.parameters):
            raise self._misuse(f"takes {count(len(self.parameters), 'argument')}, and was given {len(positional)}")
        arguments = dict(zip(self.parameters.values(), positional, strict=False))
        for keyword, value in keywords.items():
            field = self.parameters.get(keyword, keyword)
            if field not in self._fields and not self._takes_others:
                raise self._misuse(f"has no parameter {clip(keyword, 80)!r}{suggestion(keyword, self.parameters)}")
            if field in arguments:
                raise self._misuse(f"was given {keyword!r} twice")
            arguments[field] = value
        missing = [name for name, field in self._required.items() if field not in arguments]
        if missing and not partly:
            raise self._misuse(f"needs {' and '.join(map(repr, missing))}")
        return arguments

    def _is_all_arguments(self, value: Any) -> bool:
        """As in `refund({"id": 1})`, where the first parameter takes no dict."""
        if not isinstance(value, dict):
            return False
        first = next(iter(self._fields.values()), {"type": "null"})
        kinds = [option["type"] for option in alternatives(first, self.tool.parameters) if "type" in option]
        return bool(kinds) and not any("object" in kind for kind in kinds)  # each is a name, or a list of names

    def _misuse(self, problem: str) -> TypeError:
        return TypeError(f"{self.name}() {problem}. It is:\n{self.signature}")

    @cached_property
    def signature(self) -> str:
        return write_signature(self.name, self.tool, self.parameters)


def python_names(names: Iterable[str], reserved: Collection[str] = ()) -> dict[str, str]:
    """Each name by an identifier for it. One that is a free identifier already keeps its spelling."""
    names = list(names)
    kept = {name for name in names if name.isidentifier() and not iskeyword(name) and name not in reserved}
    found: dict[str, str] = {}
    for name in names:
        spelt = name
        if name not in kept:
            spelt = re.sub(r"\W+|^(?=\d)|^$", "_", name, flags=re.ASCII)
            while iskeyword(spelt) or spelt in reserved or spelt in kept or spelt in found:
                spelt += "_"
        found[spelt] = name
    return found


def suggestion(name: str, known: Iterable[str]) -> str:
    near = close_matches(name[:128], known, 3)
    return f" (did you mean {' or '.join(map(repr, near))}?)" if near else ""
