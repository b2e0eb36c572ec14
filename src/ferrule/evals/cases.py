"""Reading the cases of `ferrule eval` from JSON Lines or YAML, each with its line."""

import json
import re
from collections import ChainMap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import yaml
from msgspec import Struct

from ferrule.core.errors import ConfigError, ToolError
from ferrule.core.text import clip
from ferrule.evals.matching import possible
from ferrule.tools.listing import Listing
from ferrule.tools.tool import Tool

_LIKE_ARGUMENTS = re.compile(r"(?<![a-z])(?:arg|kwarg|param)")
_NO_TOOL = ("", "~", "null", "none", "no tool")
_BETWEEN_CASES = re.compile(r"(?:[\s,\[\]]|(?:#|//).*)*+")  # so one JSON array, and comments, are read too
_VALUES_PER_CHARACTER = 20  # YAML's aliases could make a small file stand for billions of values


class Case(Struct, frozen=True):
    """`tool` is `None` if the model should call none. Arguments that are not listed may be anything."""

    line: int
    request: str
    tool: str | None
    arguments: dict[str, Any]


class _BadCase(Exception):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")


def read(path: Path, listing: Listing) -> list[Case]:
    """Raises `ConfigError` at the first case that is malformed or does not fit the tools."""
    try:
        text = path.read_text("utf-8-sig")
        found = _yaml(text) if path.suffix.lower() in (".yaml", ".yml") else _json(text)
        cases = [_case(line, value, listing) for line, value in found]
    except _BadCase as error:
        raise ConfigError(f"{path.name}, {error}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path.name}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from None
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
            raise _BadCase(line, f"this case is not JSON ({error}). A YAML file's name must end in .yaml.") from None
        yield line, value


def _yaml(text: str) -> Iterator[tuple[int, Any]]:
    """Every scalar stays text, since YAML would read NO as false, 1.10 as 1.1 and 12:30 as 750."""
    allowance = len(text) * _VALUES_PER_CHARACTER

    def plain(node: yaml.Node) -> Any:
        nonlocal allowance
        allowance -= 1
        if allowance < 0:
            raise _BadCase(_line(node), "aliases make this file stand for too many values.")
        if isinstance(node, yaml.MappingNode):
            return _merged(_unique(_line(node), [(str(plain(key)), plain(value)) for key, value in node.value]))
        return [plain(item) for item in node.value] if isinstance(node, yaml.SequenceNode) else node.value

    try:
        for node in yaml.compose_all(text, yaml.BaseLoader):
            if isinstance(node, yaml.MappingNode) and [key.value for key, _ in node.value] == ["cases"]:
                node = node.value[0][1]
            items = node.value if isinstance(node, yaml.SequenceNode) else [node]
            yield from ((_line(item), plain(item)) for item in items if item.value != "")
    except yaml.MarkedYAMLError as error:
        raise _BadCase(
            error.problem_mark.line + 1 if error.problem_mark else 1, f"not YAML: {error.problem}."
        ) from None
    except yaml.reader.ReaderError as error:
        raise _BadCase(text.count("\n", 0, error.position) + 1, f"not YAML: {error.reason}.") from None


def _merged(mapping: dict[str, Any]) -> dict[str, Any]:
    """With what YAML's `<<: *other` brings in."""
    bases = mapping.get("<<")
    bases = bases if isinstance(bases, list) else [bases]
    if all(isinstance(base, dict) for base in bases):
        del mapping["<<"]
        return dict(ChainMap(mapping, *bases))
    return mapping


def _line(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1


def _unique(line: int, pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """A key that comes twice is often two cases run together, of which one would be lost."""
    found = {}
    for key, value in pairs:
        if key in found:
            raise _BadCase(line, f"{clip(key, 80)!r} is given twice.")
        found[key] = value
    return found


def _case(line: int, value: Any, listing: Listing) -> Case:
    if not isinstance(value, dict):
        raise _BadCase(line, 'a case is a mapping with "request" and "tool".')
    if re.search("[\ud800-\udfff]", json.dumps(value, ensure_ascii=False)):
        raise _BadCase(line, r"an escape from \ud800 to \udfff is only half a character. Write the character itself.")
    fields = _unique(line, ((key.strip().lower(), item) for key, item in value.items()))
    request, name, arguments = fields.pop("request", None), fields.pop("tool", ...), fields.pop("arguments", None)
    if not isinstance(request, str) or not request.strip():
        raise _BadCase(line, '"request" must be the text to send to the model.')
    if not isinstance(name, str | None):
        raise _BadCase(line, '"tool" must be the name of the expected tool, or null for none.')
    if arguments in _NO_TOOL:
        arguments = None
    if not isinstance(arguments, dict | None):
        raise _BadCase(line, '"arguments" must be a mapping from names to values.')
    name = (name or "").strip()
    if name.lower() in _NO_TOOL and name not in listing.tools:
        if arguments:
            raise _BadCase(line, "there are arguments, but no tool to take them.")
        return Case(line, request, None, {})
    try:
        tool = listing.find(name)
    except ToolError as error:
        raise _BadCase(line, str(error)) from None
    if problem := _misplaced(fields, arguments, tool) or _unfit(arguments or {}, tool):
        raise _BadCase(line, problem)
    return Case(line, request, listing.name_of(tool), arguments or {})


def _misplaced(others: dict[str, Any], arguments: dict[str, Any] | None, tool: Tool) -> str:
    """Other fields are for readers, but arguments that stood among them would silently go unchecked."""
    unlisted = {name.lower() for name in tool.parameters.get("properties", {}) if name not in (arguments or {})}
    for key, value in others.items():
        if key in unlisted:
            return f'{key!r} is a parameter of {tool.name}. Move it under "arguments", or rename it.'
        if arguments is None and (isinstance(value, dict) or _LIKE_ARGUMENTS.search(key)):
            return f'if {clip(key, 80)!r} holds the arguments, name it "arguments". If not, add "arguments": {{}}.'
    return ""


def _unfit(arguments: dict[str, Any], tool: Tool) -> str:
    """An expectation that no call could meet would be counted against the model."""
    names = tool.parameters.get("properties", {})
    for name, value in arguments.items():
        if name not in names and tool.parameters.get("additionalProperties") is False:
            return f"{tool.name} has no parameter {clip(name, 80)!r}. It has: {', '.join(names)}."
        if not possible(value, tool.parameters, name):
            return f"{name} cannot be {clip(repr(value), 80)}. Its schema is {clip(json.dumps(names[name]), 300)}."
    return ""
