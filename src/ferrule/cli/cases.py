"""Reading the cases of `ferrule eval` from JSON Lines or YAML, each with its line."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import yaml
from msgspec import Struct
from msgspec.structs import replace

from ferrule.core.errors import ConfigError, ToolError
from ferrule.core.text import clip
from ferrule.tools.catalog import Listing

_FIELDS = ("request", "tool", "arguments", "note")
_NO_TOOL = ("", "~", "null", "none", "no tool")
_BETWEEN_CASES = re.compile(r"(?:[\s,\[\]]|(?:#|//).*)*+")  # so one JSON array, and comments, are read too
_VALUES_PER_CHARACTER = 20  # YAML's aliases could make a small file stand for billions of values


class Case(Struct, frozen=True):
    """`tool` is `None` if the model should call none. Arguments that are not listed may be anything."""

    line: int
    request: str
    tool: str | None
    arguments: dict[str, Any]


class _Bad(Exception):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")


def read(path: Path, listing: Listing) -> list[Case]:
    """Raises `ConfigError` at the first case that is malformed or does not fit the tools."""
    try:
        text = path.read_text("utf-8-sig")
        found = _yaml(text) if path.suffix.lower() in (".yaml", ".yml") else _json(text)
        cases = [_fitted(_case(line, value), listing) for line, value in found]
    except _Bad as error:
        raise ConfigError(f"{path.name}, {error}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path.name} is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise ConfigError(f"{path.name} is nested too deeply.") from None
    if not cases:
        raise ConfigError(f"{path.name} has no cases.")
    return cases


def _json(text: str) -> Iterator[tuple[int, Any]]:
    decoder = json.JSONDecoder(object_pairs_hook=lambda pairs: _unique(line, pairs))
    line, counted, end = 1, 0, 0
    while (start := _BETWEEN_CASES.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = decoder.raw_decode(text, start)
        except ValueError as error:
            raise _Bad(line, f"this case is not JSON ({error}). A YAML file's name must end in .yaml.") from None
        yield line, value


def _yaml(text: str) -> Iterator[tuple[int, Any]]:
    """Every scalar stays text, since YAML would read NO as false, 1.10 as 1.1 and 12:30 as 750."""
    allowance = iter(range(len(text) * _VALUES_PER_CHARACTER))

    def plain(node: yaml.Node) -> Any:
        if next(allowance, None) is None:
            raise _Bad(_line(node), "aliases make this file stand for too many values.")
        if isinstance(node, yaml.MappingNode):
            return _unique(_line(node), [(str(plain(key)), plain(value)) for key, value in node.value])
        return [plain(item) for item in node.value] if isinstance(node, yaml.SequenceNode) else node.value

    try:
        for node in yaml.compose_all(text, yaml.BaseLoader):
            if isinstance(node, yaml.MappingNode) and [key.value for key, _ in node.value] == ["cases"]:
                node = node.value[0][1]
            items = node.value if isinstance(node, yaml.SequenceNode) else [node]
            yield from ((_line(item), plain(item)) for item in items if item.value != "")
    except yaml.MarkedYAMLError as error:
        raise _Bad(error.problem_mark.line + 1 if error.problem_mark else 1, f"not YAML: {error.problem}.") from None
    except yaml.reader.ReaderError as error:
        raise _Bad(text.count("\n", 0, error.position) + 1, f"not YAML: {error.reason}.") from None


def _line(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1


def _unique(line: int, pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """A key that comes twice is often two cases run together, of which one would be lost."""
    found = {}
    for key, value in pairs:
        if key in found:
            raise _Bad(line, f"{clip(key, 80)!r} is given twice.")
        found[key] = value
    return found


def _case(line: int, value: Any) -> Case:
    if not isinstance(value, dict):
        raise _Bad(line, 'a case is a mapping with "request" and "tool".')
    fields = _unique(line, ((key.strip().lower(), item) for key, item in value.items()))
    if unknown := [key for key in fields if key not in _FIELDS]:
        raise _Bad(line, f"a case has no field {clip(unknown[0], 80)!r}. Its fields are {', '.join(_FIELDS)}.")
    request, tool, arguments = (fields.get(name) for name in _FIELDS[:3])
    if not isinstance(request, str) or not request.strip():
        raise _Bad(line, '"request" must be the text to send to the model.')
    if "tool" not in fields or not isinstance(tool, str | None):
        raise _Bad(line, '"tool" must be the name of the expected tool, or null for none.')
    if arguments not in (None, *_NO_TOOL) and not isinstance(arguments, dict):
        raise _Bad(line, '"arguments" must be a mapping from names to values.')
    return Case(line, request, tool and tool.strip(), arguments if isinstance(arguments, dict) else {})


def _fitted(case: Case, listing: Listing) -> Case:
    if case.tool is None or (case.tool.lower() in _NO_TOOL and case.tool not in listing.tools):
        if case.arguments:
            raise _Bad(case.line, "there are arguments, but no tool to take them.")
        return replace(case, tool=None)
    try:
        tool = listing.find(case.tool)
    except ToolError as error:
        raise _Bad(case.line, str(error)) from None
    names = tool.parameters.get("properties", {})
    if tool.parameters.get("additionalProperties") is False:
        for name in case.arguments.keys() - names:
            raise _Bad(case.line, f"{case.tool} has no parameter {clip(name, 80)!r}. It has: {', '.join(names)}.")
    return replace(case, tool=next(name for name, each in listing.tools.items() if each is tool))
