"""JSON Schemas as the APIs take them. Arguments are still checked against the original."""

import re
from collections import deque
from typing import Any, NamedTuple

import jsonschema_rs
from msgspec.json import encode

from ferrule.core.schemas import Schema, children, copy_schema, pointed_to, walk
from ferrule.core.text import legal_name, tagged

LEGAL_KEY = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_COMBINING = ("allOf", "anyOf", "oneOf")
_NOT_AT_ROOT = (*_COMBINING, "not", "enum", "const")

_COMMON = {"type", "title", "description", "properties", "required", "additionalProperties", "items", "enum"}
_COMMON |= {"anyOf", "$ref", "$defs", "format", "minItems"}
_OPENAI = _COMMON | {"const", "maxItems", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
_ANTHROPIC = _COMMON | {"const", "default"}
_GEMINI = _COMMON | {"default", "prefixItems", "maxItems", "minimum", "maximum"}
# What JavaScript's patterns have and OpenAI's check, or llama.cpp's grammars, refuse.
_RARE_SYNTAX = re.compile(r"\\[pPu]\{|\\[pP][A-Z]|\\k<|\\c[A-Za-z]|\\z|\(\?[=!<]|\[\^\]")
_MAX_INLINED = 200  # references in one schema
_FORMATS = (None, "date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")


class Incompatibility(NamedTuple):
    """Something in a schema that an API refuses, and how its author can do without it."""

    problem: str
    fix: str = "Follow JSON Schema 2020-12."


def portable(parameters: Schema, notes: list[Incompatibility] | None = None) -> Schema:
    """A copy that every API takes: draft 2020-12, with a plain object at the root. Raises `ValueError`.

    What an API would have refused is added to `notes`.
    """
    notes = [] if notes is None else notes
    schema = copy_schema(parameters)
    for node in walk(schema):
        _modernise(node, notes)
    _flatten_root(schema, notes)
    if schema["type"] != "object":
        raise ValueError("its parameters are not an object")
    try:
        jsonschema_rs.meta.validate(schema)
    except jsonschema_rs.ValidationError as error:
        raise ValueError(error.message) from None
    for node in walk(schema):
        if "$ref" in node:
            _target(schema, node["$ref"])
    return schema


def for_openai(schema: Schema) -> Schema:
    """A copy without what OpenAI refuses in any mode: a boolean for `items`, and patterns of rare syntax."""
    copy = copy_schema(schema)
    for node in walk(copy):
        if isinstance(node.get("items"), bool):
            if not node["items"]:
                node.setdefault("maxItems", len(node.get("prefixItems", ())))
            node["items"] = {}
        if isinstance(node.get("pattern"), str) and _RARE_SYNTAX.search(node["pattern"]):
            del node["pattern"]
        if any(map(_RARE_SYNTAX.search, node.get("patternProperties") or ())):
            node["additionalProperties"] = {"anyOf": list(node.pop("patternProperties").values())}
    return copy


def inlined(schema: Schema) -> Schema:
    """A copy with each reference replaced by its target. Where that would never end, only its type is given."""
    definitions = ("$defs", "definitions")
    copy = copy_schema({key: value for key, value in schema.items() if key not in definitions})
    queue: deque[tuple[Schema, tuple[str, ...]]] = deque([(copy, ("#",))])
    remaining = _MAX_INLINED
    while queue:
        node, within = queue.popleft()
        while isinstance(node.get("$ref"), str):
            reference = node.pop("$ref")
            target = _target(schema, reference)
            if reference in within or not remaining:
                target = {key: target[key] for key in ("type", "description") if key in target}
            else:
                remaining, within = remaining - 1, (*within, reference)
            node.update(copy_schema(target) | node)
        if "properties" in node:  # Ollama, which needs this copy, also takes no `true` for a schema
            node["properties"] = {name: {} if each is True else each for name, each in node["properties"].items()}
        queue.extend((child, within) for child in children(node))
    return copy


def fits_openai(schema: Schema) -> bool:
    """Whether strict mode takes the schema as it is. Changing it to fit would change its meaning."""
    nodes = list(walk(schema))
    return (
        all(_fits(node, _OPENAI) and _is_closed(node) and not _optional(node) for node in nodes)
        and sum(len(node.get("properties", ())) for node in nodes) <= 5000
        and sum(len(node.get("enum", ())) for node in nodes) <= 250
        and _depth(schema, 10) <= 10
    )


def fits_anthropic(schema: Schema) -> bool:
    nodes = list(walk(schema))
    return (
        all(_fits(node, _ANTHROPIC) and _is_closed(node) and node.get("minItems", 0) <= 1 for node in nodes)
        and sum(len(_optional(node)) for node in nodes) <= 24
        and sum("anyOf" in node or isinstance(node.get("type"), list) for node in nodes) <= 16
        and _depth(schema, 16) <= 16
    )


def fits_gemini(schema: Schema) -> bool:
    return all(_fits(node, _GEMINI) for node in walk(schema)) and _depth(schema, 16) <= 16


def legal_key(key: str) -> str:
    """Anthropic refuses a parameter with a name such as `$filter` or `ids[]`."""
    return key if LEGAL_KEY.fullmatch(key) else tagged(legal_name(key), key)


def _modernise(node: Schema, notes: list[Incompatibility]) -> None:
    node.pop("$schema", None)
    for bound, exclusive in ("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum"):
        if isinstance(node.get(exclusive), bool):
            fix = 'Give the bound itself, as in "exclusiveMinimum": 0.'
            notes.append(Incompatibility(f"{exclusive} is a boolean, which Anthropic refuses", fix))
            if node.pop(exclusive) and bound in node:
                node[exclusive] = node.pop(bound)
    if isinstance(node.get("items"), list):
        fix = "Write a tuple with `prefixItems`."
        notes.append(Incompatibility("items is a list, which Anthropic and OpenAI refuse", fix))
        if first := node.pop("items"):
            node["prefixItems"] = first
        node["items"] = node.pop("additionalItems", {})
    if _has_type(node, "array") and "items" not in node:
        fix = "Say what the array holds: `list[str]` in Python, or `items` in a schema."
        notes.append(Incompatibility("an array has no items, which OpenAI refuses", fix))
        node["items"] = {}
    if isinstance(node.get("pattern"), str) and re.search(r"\\[pP]\{", node["pattern"]):
        notes.append(Incompatibility("a pattern has a Unicode class, which OpenAI refuses"))
        del node["pattern"]
    if isinstance(node.get("$ref"), str):
        node["$ref"] = re.sub(r"/items/(?=\d+(/|$))", "/prefixItems/", node["$ref"])


def _flatten_root(schema: Schema, notes: list[Incompatibility]) -> None:
    """Gather the branches' properties at the root, and give the rule that joins them in words."""
    if "$ref" in schema:
        schema.update(_target(schema, schema.pop("$ref")) | schema)
    if "type" not in schema or _has_type(schema, "object"):
        schema["type"] = "object"
    properties = schema["properties"] = dict(schema.get("properties") or {})
    rules = {keyword: schema[keyword] for keyword in _NOT_AT_ROOT if keyword in schema}
    if not rules:
        return
    fix = "Put the alternatives under one parameter, or make a tool of each."
    notes.append(Incompatibility(f"the root has {' and '.join(rules)}, which Anthropic and OpenAI refuse", fix))
    offered: dict[str, list[Any]] = {}
    branches = children({keyword: rules.get(keyword) for keyword in _COMBINING})
    for branch in branches:
        branch = _target(schema, branch["$ref"]) if "$ref" in branch else branch
        for name, value in (branch.get("properties") or {}).items():
            if name not in properties and value not in offered.setdefault(name, []):
                offered[name].append(value)
    properties |= {name: values[0] if len(values) == 1 else {"anyOf": values} for name, values in offered.items()}
    for keyword in rules:
        del schema[keyword]
    words = f"The arguments must also fit this schema: {encode(rules).decode()}"
    schema["description"] = f"{schema.get('description', '')} {words}".lstrip()


def _target(root: Schema, reference: str) -> Schema:
    if not reference.startswith("#"):
        raise ValueError(f"it refers to another document, {reference}")
    found = pointed_to(reference, root)
    if not isinstance(found, dict | bool):
        raise ValueError(f"its reference {reference} leads nowhere")
    return found if isinstance(found, dict) else {}


def _fits(node: Schema, keywords: set[str]) -> bool:
    if "$ref" in node:
        return len(node) == 1 and node["$ref"].startswith("#/$defs/")
    members = (*node.get("properties", {}).values(), *node.get("anyOf", ()), node.get("items", {}))
    return (
        node.keys() <= keywords
        and ("type" in node or "anyOf" in node)
        and node.get("format") in _FORMATS
        and ("items" in node or "prefixItems" in node or not _has_type(node, "array"))
        and not any(isinstance(member, bool) for member in members)
        and not any(isinstance(value, dict | list) for value in (*node.get("enum", ()), node.get("const")))
    )


def _has_type(node: Schema, name: str) -> bool:
    given = node.get("type")
    return given == name or (isinstance(given, list) and name in given)


def _is_closed(node: Schema) -> bool:
    return not _has_type(node, "object") or (node.get("additionalProperties") is False and "properties" in node)


def _optional(node: Schema) -> set[str]:
    """The properties that are not required, and any that are required but not declared."""
    return set(node.get("properties", ())) ^ set(node.get("required", ()))


def _depth(root: Schema, limit: int) -> int:
    """The levels of nesting, through references. It stops past `limit`, which is where recursion ends up."""
    level, depth = [root], 0
    while level and depth <= limit:
        resolved = [_target(root, each["$ref"]) if "$ref" in each else each for each in level]
        inner = (child for each in resolved for child in children({**each, "$defs": None}))
        level, depth = list({id(child): child for child in inner}.values()), depth + 1
    return depth
