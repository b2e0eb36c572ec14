"""Showing a schema that is too large within a budget. Arguments are still checked against the whole.

Every argument starts as a stub, which has its type and the names of its fields. Stubs are then opened, one level at
a time, for as long as there is room. Each one hands its priority down to its members, so a small or
required object is shown in depth before a sprawling one is.
"""

import heapq
import re
from itertools import count
from typing import Any

from ferrule.core.schemas import Schema
from ferrule.openapi.schemas import SchemaConverter, size_of

_DESCRIPTION_SIZES = (300, 120, 60, 0)  # characters for each argument, tried in turn
_STUBS_SHARE = 0.65  # of the budget
_INNER_DESCRIPTION = 80
_LIST_SIZE = 200  # characters of choices or of field names in a stub
_REQUIRED_WEIGHT = 4
_BRANCH_SHARE = 0.9  # for a union's branch or a list's items
_KEPT = ("type", "format", "const", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_MARKUP = re.compile(r"</?(?:p|a|code|strong|em|br)\b[^<>]*>|(?<=\])\([^()\s]*\)")


def shorten(text: str, size: int) -> str:
    """Cut at the end of a sentence if there is one, and drop the markup that would take up the room."""
    if len(text) <= size:
        return text
    text = _MARKUP.sub("", text[: size * 4]).strip()
    if len(text) <= size:
        return text
    end = max(text.rfind(". ", 0, size), text.rfind(".\n", 0, size))
    return text[: end + 1] if end > size // 4 else f"{text[:size].rstrip()}…"


class Abridger:
    def __init__(self, schemas: SchemaConverter, budget: int) -> None:
        self._schemas = schemas
        self._budget = budget
        # By a schema's id, which stays its own because the schema is kept too. Operations share most of theirs.
        self._summaries: dict[int, tuple[Schema, str]] = {}
        self._opened: dict[int, tuple[Schema, list[tuple[Schema, float]], Schema, int]] = {}

    def shown(self, schema: Schema) -> Schema:
        """The schema with its definitions if they fit the budget, else as much of it as does."""
        definitions = self._schemas.definitions(schema, self._budget - size_of(schema))
        if definitions is None:
            return self._abridge(schema)
        return schema | {"$defs": definitions} if definitions else schema

    def shown_value(self, schema: Schema) -> Schema:
        """As `shown`, for a schema of any type."""
        holder = self.shown({"type": "object", "properties": {"value": schema}, "additionalProperties": False})
        value: Schema = holder["properties"].get("value", {})
        return value | {"$defs": holder["$defs"]} if "$defs" in holder else value

    def _abridge(self, schema: Schema) -> Schema:
        required = schema.get("required", ())
        for size in _DESCRIPTION_SIZES:
            stubs = {name: self._stub(each, size) for name, each in schema["properties"].items()}
            if size_of(stubs) <= self._budget * _STUBS_SHARE:
                break
        root: Schema = {"type": "object", "properties": stubs}
        if required:
            root["required"] = required
        if schema["additionalProperties"] is False:
            root["additionalProperties"] = False
        if size_of(root) > self._budget:
            return self._names_only(schema, root)
        self._open_stubs(schema, root)
        return root

    def _names_only(self, schema: Schema, root: Schema) -> Schema:
        """Hundreds of arguments: the required ones, then as many others as fit."""
        required = schema.get("required", ())
        root = root | {"properties": {}, "description": "It takes more arguments than are shown here."}
        root.pop("additionalProperties", None)
        room = self._budget - size_of(root)
        for name in dict.fromkeys([*required, *schema["properties"]]):
            kind = self._schemas.merged(schema["properties"][name]).get("type")
            stub = {"type": kind} if kind else {}
            room -= size_of({name: stub})
            if room >= 0 or name in required:
                root["properties"][name] = stub
        return root

    def _open_stubs(self, schema: Schema, root: Schema) -> None:
        room = self._budget - size_of(root)
        queue: list[tuple[float, int, float, Schema, Schema]] = []
        order = count()

        def offer(full: Schema, stub: Schema, share: float) -> None:
            members, _, cost = self._open(full)
            if members or (cost and "enum" not in stub):
                heapq.heappush(queue, (cost / share, next(order), share, full, stub))

        for (full, share), stub in zip(_shares(schema), root["properties"].values(), strict=True):
            offer(full, stub, share)
        while queue and room > 0:
            _, _, share, full, stub = heapq.heappop(queue)
            members, template, cost = self._open(full)
            if cost > room:
                continue
            opened, stubs = _copy(template)
            description = stub.get("description", "").removesuffix(self._summary(self._schemas.merged(full))).strip()
            room += size_of(stub)
            stub.pop("description", None)
            stub |= opened | ({"description": description} if description else {})
            room -= size_of(stub)
            for (member, part), inner in zip(members, stubs, strict=True):
                offer(member, inner, share * part)

    def _open(self, full: Schema) -> tuple[list[tuple[Schema, float]], Schema, int]:
        """Its members with their shares, the keywords that show them as stubs, and the size of those."""
        is_reference = "$ref" in full and full.keys() <= {"$ref", "description"}
        key = id(self._schemas.definition(full["$ref"]) if is_reference else full)
        if key not in self._opened:
            schema = self._schemas.merged(full)
            members: list[tuple[Schema, float]] = []
            opened: Schema = {}
            if schema.get("properties"):
                members = _shares(schema)
                opened["properties"] = {n: self._stub(m, _INNER_DESCRIPTION) for n, m in schema["properties"].items()}
                if schema.get("required"):
                    opened["required"] = schema["required"]
            elif branches := schema.get("anyOf") or schema.get("oneOf"):
                members = [(branch, _BRANCH_SHARE) for branch in branches]
                opened["anyOf"] = [self._stub(branch, _INNER_DESCRIPTION) for branch in branches]
            elif keyword := next((k for k in ("items", "additionalProperties") if isinstance(schema.get(k), dict)), ""):
                members = [(schema[keyword], _BRANCH_SHARE)]
                opened[keyword] = self._stub(schema[keyword], _INNER_DESCRIPTION)
            elif "enum" in schema:
                opened["enum"] = schema["enum"]
            self._opened[key] = full, members, opened, size_of(opened) if opened else 0
        return self._opened[key][1:]

    def _stub(self, full: Schema, description_size: int) -> Schema:
        schema = self._schemas.merged(full)
        stub = {key: schema[key] for key in _KEPT if key in schema}
        if "enum" in schema and size_of(schema["enum"]) <= _LIST_SIZE:
            stub["enum"] = schema["enum"]
        if isinstance(schema.get("default"), int | float | str):
            stub["default"] = schema["default"]
        words = shorten(schema.get("description", ""), description_size) if description_size else ""
        if description := f"{words} {self._summary(schema)}".strip():
            stub["description"] = description
        return stub

    def _summary(self, schema: Schema) -> str:
        if id(schema) not in self._summaries:
            self._summaries[id(schema)] = schema, self._summarize(schema)
        return self._summaries[id(schema)][1]

    def _summarize(self, schema: Schema) -> str:
        """In words, the most useful part of what a stub leaves out."""
        if "enum" in schema and size_of(schema["enum"]) > _LIST_SIZE:
            return f"One of: {_listed(schema['enum'])}"
        for _ in range(2):  # through a list, and a union with an empty value
            inner = schema.get("items") or next(iter(schema.get("anyOf") or schema.get("oneOf") or ()), None)
            if schema.get("properties") or not isinstance(inner, dict):
                break
            schema = self._schemas.merged(inner)
        if not schema.get("properties"):
            return ""
        return f"Fields: {_listed(dict.fromkeys([*schema.get('required', ()), *schema['properties']]))}"


def _shares(schema: Schema) -> list[tuple[Schema, float]]:
    required = schema.get("required", ())
    weights = [_REQUIRED_WEIGHT if name in required else 1 for name in schema["properties"]]
    total = sum(weights) + 1
    return [(member, weight / total) for member, weight in zip(schema["properties"].values(), weights, strict=True)]


def _copy(template: Schema) -> tuple[Schema, list[Schema]]:
    """A copy whose stubs may be opened in their turn, and those stubs."""
    if "properties" in template:
        properties = {name: dict(stub) for name, stub in template["properties"].items()}
        return template | {"properties": properties}, list(properties.values())
    if "enum" in template:
        return template, []
    if "anyOf" in template:
        stubs = [dict(stub) for stub in template["anyOf"]]
        return {"anyOf": stubs}, stubs
    copied = {keyword: dict(stub) for keyword, stub in template.items()}
    return copied, list(copied.values())


def _listed(values: Any) -> str:
    text = ", ".join(map(str, values))
    return text if len(text) <= _LIST_SIZE else f"{text[:_LIST_SIZE].rpartition(', ')[0]}, …"
