"""YAML as OpenAPI means it: version 1.2, where `NO`, `on`, `12:30` and `2024-01-01` are text, as is every key.

PyYAML's own loaders follow version 1.1, and its quick one overflows the stack on deep nesting, so the values are
built here from its parser's events.
"""

import math
import re
from typing import Any

import yaml
from msgspec import Struct

from ferrule.core.errors import ConfigError
from ferrule.core.text import clip

_MAX_DEPTH = 200
_VALUES_PER_CHARACTER = 20  # aliases could make a small file stand for billions of values
_CONSTANTS = {
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
    **dict.fromkeys(("null", "Null", "NULL", "~", ""), None),
}
_NUMBER = re.compile(r"[-+]?(?:0|[1-9][0-9]{0,99}|(?=\.[0-9]))(\.[0-9]*)?([eE][-+]?[0-9]+)?")


class _YamlNode(Struct):
    value: Any
    line: int
    text: str | None = None  # a scalar as it was written
    size: int = 1  # in values, with aliases written out
    anchor: str | None = None
    children: "list[_YamlNode]" = []


def read_yaml(text: str, name: str) -> Any:
    try:
        return _build(text, name)
    except yaml.MarkedYAMLError as error:
        index = error.problem_mark.line if error.problem_mark else 0
        line = "".join(text.splitlines()[index : index + 1])  # its repr shows a tab or a no-break space
        problem = f"{clip(line, 60)!r} is neither JSON nor YAML: {error.problem}"
        raise ConfigError(f"{name}, line {index + 1}: {problem}.") from None
    except yaml.YAMLError as error:
        raise ConfigError(f"{name} is neither JSON nor YAML: {error}") from None


def _build(text: str, name: str) -> Any:
    stream = _YamlNode([], 1)
    stack = [stream]
    anchors: dict[str, _YamlNode] = {}
    for event in yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
        line = event.start_mark.line + 1 if event.start_mark else 1
        if isinstance(event, yaml.ScalarEvent):
            is_plain = not event.style and event.tag != "tag:yaml.org,2002:str"
            node = _YamlNode(_scalar(event.value) if is_plain else event.value, line, event.value, anchor=event.anchor)
        elif isinstance(event, yaml.CollectionStartEvent):
            if len(stack) > _MAX_DEPTH:
                raise ConfigError(f"{name}, line {line}: this is nested too deeply.")
            stack.append(_YamlNode({} if isinstance(event, yaml.MappingStartEvent) else [], line, anchor=event.anchor))
            continue
        elif isinstance(event, yaml.CollectionEndEvent):
            node = stack.pop()
            _close(node, name)
            if node.size > len(text) * _VALUES_PER_CHARACTER:
                raise ConfigError(f"{name}, line {node.line}: aliases make this stand for too many values.")
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise ConfigError(f"{name}, line {line}: *{event.anchor} is not defined above, or holds itself.")
            node = anchors[event.anchor]
        else:
            continue
        if node.anchor:
            anchors[node.anchor] = node
        stack[-1].children.append(node)
    documents = [node for node in stream.children if node.value is not None]
    if len(documents) > 1:
        raise ConfigError(f"{name}, line {documents[1].line}: a second YAML document begins. A spec is one.")
    return documents[0].value if documents else None


def _scalar(text: str) -> Any:
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    if not (number := _NUMBER.fullmatch(text)):
        return text
    if not (number[1] or number[2]):
        return int(text)
    return float(text) if math.isfinite(float(text)) else text


def _close(node: _YamlNode, name: str) -> None:
    """Make a collection's value from its children."""
    children, node.children = node.children, []
    node.size += sum(child.size for child in children)
    if isinstance(node.value, list):
        node.value = [child.value for child in children]
        if all(child.text is not None for child in children):
            node.children = children  # for `_keep_spelling`
        return
    fields: dict[str, _YamlNode] = {}
    for key, child in zip(children[::2], children[1::2], strict=True):
        if key.text is None:
            raise ConfigError(f"{name}, line {key.line}: a key must be text.")
        if key.text in fields and fields[key.text].value != child.value:
            raise ConfigError(f"{name}, line {key.line}: {key.text!r:.80} is given twice.")
        fields[key.text] = child
    node.value = {key: child.value for key, child in fields.items()}
    if node.value.get("type") == "string":
        _keep_spelling(node.value, fields)
    if "<<" in fields:
        _merge_bases(node)


def _merge_bases(node: _YamlNode) -> None:
    """A merge key names a mapping, or a list of them. The node's own keys win, and then the earlier base's."""
    bases = node.value["<<"]
    bases = bases if isinstance(bases, list) else [bases]
    if all(isinstance(base, dict) for base in bases):
        del node.value["<<"]
        for base in bases:
            node.value = base | node.value


def _keep_spelling(schema: dict[str, Any], fields: dict[str, _YamlNode]) -> None:
    """The choices of a string are text even where the quotes were forgotten: 1.10 is not 1.1."""
    if "enum" in fields and fields["enum"].children:
        schema["enum"] = [None if choice.value is None else choice.text for choice in fields["enum"].children]
    if isinstance(schema.get("default"), int | float):
        schema["default"] = fields["default"].text
