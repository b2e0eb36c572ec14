"""A spec's schemas as plain JSON Schema 2020-12.

Only known keywords with well-formed values are kept, since one stray value would make a model's API refuse the
whole request. A shared schema is converted once, when an operation first needs it.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from math import inf
from typing import Any, Literal

import jsonschema_rs
import msgspec

from ferrule.core.schemas import Schema, walk
from ferrule.openapi.document import Document, SpecError, expect, inside, is_true, misspelling
from ferrule.tools.schema.repair import repair_schema

DEFS = "#/$defs/"
_FILE_HINT = "A file: its text, or data:TYPE;name=FILENAME;base64,DATA."
_SCALARS = ("string", "integer", "number", "boolean")
_TYPES = (*_SCALARS, "array", "object", "null")
_SUBSCHEMAS = {
    *("items", "contains", "additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("not", "if", "then", "else"),
}
_SCHEMA_LISTS = {"allOf", "anyOf", "oneOf", "prefixItems"}
_NESTING = {"$ref", *_SUBSCHEMAS, *_SCHEMA_LISTS}
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
_COUNTS = {"minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"}
_BESIDE_A_REFERENCE = ("$ref", "description", "default", "nullable", "x-nullable")  # before 3.1, the rest is ignored
_MAX_PARENTS = 100
_BRACES = re.compile(r"\\[pPux]\{\w[\w=]*\}|\\.|\{\d+,?\d*\}|([{}])")  # the group is a bare one, which needs escaping


def _is_names(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(name, str) for name in value) and len(set(value)) == len(value)


@lru_cache(4096)
def _compiles(pattern: str) -> bool:
    try:
        jsonschema_rs.Draft202012Validator({"pattern": pattern})
    except ValueError:  # it is in another dialect, and the server will check it
        return False
    return True


# The keywords that are copied as they are, each with the test that its value must pass.
_PLAIN: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(("description", "format", "contentEncoding"), lambda value: isinstance(value, str) and value != ""),
    **dict.fromkeys(("uniqueItems", "deprecated"), lambda value: value is True),
    "const": lambda value: True,
    "default": lambda value: value is not None,
    "enum": lambda value: isinstance(value, list) and bool(value),
    "dependentRequired": lambda value: isinstance(value, dict) and all(map(_is_names, value.values())),
}


class SchemaConverter:
    """References become "#/$defs/NAME", which `definition` and `definitions` resolve. Raises `SpecError`.

    Properties with the keyword `omit` are left out: "readOnly" for requests, and "writeOnly" for responses.
    """

    def __init__(self, document: Document, omit: Literal["readOnly", "writeOnly"]) -> None:
        self._document = document
        self._omit = omit
        self.ignored: list[SpecError] = []  # faults that only loosen a check, which the server makes too
        self._names: dict[str, str] = {}  # by place
        self._places: dict[str, str] = {}  # by name
        self._originals: dict[str, Any] = {}  # by place
        self._converted: dict[str, Schema] = {}  # by name, as are the next two
        self._references: dict[str, list[str]] = {}
        self._sizes: dict[str, int] = {}
        self._sound: set[str] = set()  # names from which every reference can be followed
        self._inline: dict[bytes, Schema] = {}  # by the original's JSON, since large specs repeat themselves
        self._merged: dict[int, tuple[Schema, Schema]] = {}  # by id, which stays its own as the schema is kept

    def convert(self, original: Any, place: str) -> Schema:
        """The result may be shared, so it must not be edited."""
        key = msgspec.json.encode(original)
        if key not in self._inline:
            self._inline[key] = self._convert(_repaired(original), place)
        return self._inline[key]

    def _convert(self, original: Any, place: str, omitted: frozenset[str] = frozenset()) -> Schema:
        """`omitted` has the properties that the schemas joined to this one leave out."""
        if isinstance(original, bool):
            return {} if original else {"not": {}}
        original = expect(original, dict, place)
        if "$ref" in original and not self._document.has_full_json_schema:
            original = {key: original[key] for key in _BESIDE_A_REFERENCE if key in original}
        if "properties" in original or "allOf" in original:
            declared = self._declared_properties(original, place)
            omitted = omitted.union(name for name, each in declared.items() if is_true(each.get(self._omit)))
        schema = self._keywords(original, place, omitted)
        _set_type(schema, original)
        for bound, exclusive in ("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum"):
            if bound in schema and is_true(original.get(exclusive)):  # before 3.1, it is a flag on the bound
                schema[exclusive] = schema.pop(bound)
        if "oneOf" in schema or "anyOf" in schema:
            self._discriminate(schema, original, place)
        elif "discriminator" in original:  # the subtypes are elsewhere, and bring fields of their own
            schema.setdefault("additionalProperties", True)
        if "$ref" in original:
            schema = self._refer(original["$ref"], place, schema)
        if is_true(original.get("nullable")) or is_true(original.get("x-nullable")):
            schema = _or_null(schema)
        return schema

    def definition(self, reference: str) -> Schema:
        name = reference.removeprefix(DEFS)
        if name not in self._converted:
            place = self._places[name]
            schema = self._converted[name] = self._convert(self._original(place), place)
            self._references[name] = _references_in(schema)
            self._sizes[name] = len(name) + size_of(schema)
        return self._converted[name]

    def definitions(self, schema: Schema, room: float = inf) -> dict[str, Schema] | None:
        """All that the schema refers to, at any remove, or `None` if that takes more than `room` bytes."""
        found: dict[str, Schema] = {}
        names = _references_in(schema)
        while names and room >= 0:
            if (name := names.pop()) not in found:
                found[name] = self.definition(name)
                names += self._references[name]
                room -= self._sizes[name]
        return found if room >= 0 else None

    def check_references(self, schema: Schema) -> None:
        """Each shared schema is visited once for the whole spec, however many operations reach it."""
        seen: set[str] = set()
        names = _references_in(schema)
        while names:
            if (name := names.pop()) not in seen and name not in self._sound:
                seen.add(name)
                self.definition(name)
                names += self._references[name]
        self._sound |= seen

    def parts(self, schema: Schema) -> list[Schema]:
        """This schema and those that it is joined to, by `$ref` and `allOf`."""
        found, seen = [schema], set()
        for part in found:
            if "$ref" in part and part["$ref"] not in seen:
                seen.add(part["$ref"])
                found.append(self.definition(part["$ref"]))
            found += part.get("allOf", ())
        return found

    def merged(self, schema: Schema) -> Schema:
        """One schema with the properties of all its parts. Of any other keyword, the outermost counts."""
        if "$ref" not in schema and "allOf" not in schema:
            return schema
        if id(schema) not in self._merged:
            self._merged[id(schema)] = schema, self._merge(schema)
        return self._merged[id(schema)][1]

    def _merge(self, schema: Schema) -> Schema:
        whole: Schema = {}
        variants: dict[str, list[Schema]] = {}
        required: list[str] = []
        for part in self.parts(schema):
            whole |= {key: value for key, value in part.items() if key not in whole and key not in ("$ref", "allOf")}
            required += part.get("required", ())
            for name, each in part.get("properties", {}).items():
                variants.setdefault(name, []).append(each)
        if variants:
            whole["properties"] = {name: joined("allOf", each) for name, each in variants.items()}
        if required:
            whole["required"] = list(dict.fromkeys(required))
        return whole

    def _keywords(self, original: Schema, place: str, omitted: frozenset[str]) -> Schema:
        schema: Schema = {}
        for key, value in original.items():
            if key in _PLAIN:
                if _PLAIN[key](value):
                    schema[key] = value
            elif key in _BOUNDS or key in _COUNTS:
                schema |= self._limit(key, value, place)
            elif key == "pattern" and isinstance(value, str):
                pattern = _BRACES.sub(lambda found: f"\\{found[1]}" if found[1] else found[0], value)
                if _compiles(pattern):
                    schema[key] = pattern
            elif key == "type":
                schema[key] = value
            elif key == "properties":
                members = expect(value, dict, f"{place}/{key}").items()
                schema[key] = {
                    name: self._convert(each, inside(f"{place}/{key}", name))
                    for name, each in members
                    if name not in omitted
                }
            elif key == "patternProperties" and isinstance(value, dict):
                schema[key] = {name: self._convert(each, place) for name, each in value.items() if _compiles(name)}
            elif key == "required" and isinstance(value, list):
                schema[key] = list(dict.fromkeys(n for n in value if isinstance(n, str) and n not in omitted))
            elif (key in _SCHEMA_LISTS and value) or (key == "items" and value and isinstance(value, list)):
                inherited = frozenset() if key in ("items", "prefixItems") else omitted
                schema["prefixItems" if key == "items" else key] = [
                    self._convert(each, f"{place}/{key}/{index}", inherited)
                    for index, each in enumerate(expect(value, list, f"{place}/{key}"))
                ]
            elif key in _SUBSCHEMAS and isinstance(value, dict | bool):
                schema[key] = value if isinstance(value, bool) else self._convert(value, f"{place}/{key}")
            elif key == "example" and isinstance(value, str) and len(value) <= 60 and "enum" not in original:
                schema["examples"] = [value]
            elif problem := misspelling(key):
                self.ignored.append(SpecError(place, problem))
        return schema

    def _limit(self, key: str, value: Any, place: str) -> Schema:
        if isinstance(value, bool):  # a flag, which `_convert` reads
            return {}
        if not isinstance(value, int | float):
            self.ignored.append(SpecError(place, f"{key} must be a number, not {value!r:.40}"))
            return {}
        if key in _COUNTS:  # generators write -1, or the largest integer, for "no limit"
            return {key: int(value)} if 0 <= value < 2**31 - 1 else {}
        if abs(value) < 2**53 and value == int(value):
            value = int(value)
        return {} if key == "multipleOf" and value <= 0 else {key: value}

    def _refer(self, reference: Any, place: str, beside: Schema) -> Schema:
        """A simple value is written in its place, where a model reads it more easily."""
        name = self._name(reference, place)
        original = self._original(reference)
        is_scalar = isinstance(original, dict) and original.get("type") in _SCALARS
        if is_scalar and _NESTING.isdisjoint(original):
            return self.definition(name) | beside
        return {"$ref": DEFS + name, **beside}

    def _name(self, reference: Any, place: str) -> str:
        if not (isinstance(reference, str) and reference in self._names):
            target = self._document.target(reference, place)
            name = re.sub(r"[^\w.-]", "_", target.rpartition("/")[2], flags=re.ASCII) or "_"
            if name in self._places:  # named by its place, so that the order of loading does not count
                name = re.sub(r"[^\w.-]", lambda found: f"_{ord(found[0]):x}", target[2:], flags=re.ASCII)
            self._names[target], self._places[name] = name, target
        return self._names[reference]

    def _original(self, place: str) -> Any:
        if place not in self._originals:
            self._originals[place] = _repaired(self._document.get(place))
        return self._originals[place]

    def _original_parts(self, original: Any, place: str) -> list[Schema]:
        """As `parts`, for a schema that is not yet converted."""
        found = [original]
        for part in found:
            if isinstance(part, dict) and len(found) < _MAX_PARENTS:
                if "$ref" in part:
                    self._name(part["$ref"], place)
                    found.append(self._original(part["$ref"]))
                if isinstance(part.get("allOf"), list):
                    found += part["allOf"]
        return [part for part in found if isinstance(part, dict)]

    def _declared_properties(self, original: Any, place: str) -> dict[str, Schema]:
        """As the spec has them, inherited ones too, each with the keywords of what it refers to."""
        declared: dict[str, Schema] = {}
        for part in self._original_parts(original, place):
            for name, each in expect(part.get("properties"), dict, f"{place}/properties").items():
                keywords = declared.setdefault(name, {})
                if not isinstance(each, dict):
                    continue
                keywords |= each
                if ("$ref" in each or "allOf" in each) and not is_true(each.get(self._omit)):  # else it is not needed
                    for inner in self._original_parts(each, inside(f"{place}/properties", name))[1:]:
                        keywords |= inner
        return declared

    def _discriminate(self, schema: Schema, original: Schema, place: str) -> None:
        """Write into each branch the value that selects it, which a model could not otherwise know."""
        keyword = "oneOf" if "oneOf" in schema else "anyOf"
        for index, branch in enumerate(original[keyword]):
            if not (isinstance(branch, dict) and "$ref" in branch):
                continue
            owners = (original, *self._original_parts(branch, place))  # a branch may inherit it
            discriminator = next((owner["discriminator"] for owner in owners if "discriminator" in owner), None)
            if not isinstance(discriminator, dict) or not isinstance(tag := discriminator.get("propertyName"), str):
                continue
            if "discriminator" not in original and "discriminator" in self._original(branch["$ref"]):
                continue  # it is the branch's own, and tells its subtypes apart
            mapping = expect(discriminator.get("mapping"), dict, f"{place}/discriminator/mapping")
            own = self._declared_properties(branch, place).get(tag, {})
            name = branch["$ref"].rpartition("/")[2]
            values = [value for value, target in mapping.items() if target in (branch["$ref"], name)]
            if "const" in own or len(own.get("enum") or ()) == 1 or ("enum" in own and not values):
                continue
            if own.get("type", "string") == "string" and not is_true(own.get(self._omit)):
                selector = {"properties": {tag: {"enum": values or [name]}}, "required": [tag]}
                schema[keyword][index] = schema[keyword][index] | selector


def size_of(schema: Any) -> int:
    return len(msgspec.json.encode(schema))


def as_file(schema: Schema) -> Schema:
    description = f"{schema.get('description', '')} {_FILE_HINT}".lstrip()
    return {"type": "string", "format": "binary", "description": description}


def joined(keyword: str, schemas: list[Schema]) -> Schema:
    """`allOf` or `anyOf` of them, unless they are all the same."""
    if len(schemas) > 1:
        schemas = list({msgspec.json.encode(schema): schema for schema in schemas}.values())
    return schemas[0] if len(schemas) == 1 else {keyword: schemas}


def _repaired(original: Any) -> Any:
    return repair_schema(original) if isinstance(original, dict) else original


def _references_in(schema: Schema) -> list[str]:
    if b'"$ref"' not in msgspec.json.encode(schema):  # far quicker than a walk
        return []
    return [node["$ref"].removeprefix(DEFS) for node in walk(schema) if "$ref" in node]


def _set_type(schema: Schema, original: Schema) -> None:
    given = schema.get("type")
    is_media = "contentMediaType" in original and original["contentMediaType"] != "application/json"
    if given == "file" or schema.get("format") == "binary" or (is_media and "contentEncoding" not in original):
        schema |= as_file(schema)
    elif not (given in _TYPES or (isinstance(given, list) and all(name in _TYPES for name in given))):
        schema.pop("type", None)
    if "enum" in schema:
        _fit_choices(schema)


def _fit_choices(schema: Schema) -> None:
    """Mend the common slips that would leave no valid value: choices of another type than the schema's."""
    kind, choices = schema.get("type"), schema["enum"]
    if kind == "string":
        schema["enum"] = [msgspec.json.encode(c).decode() if isinstance(c, int | float) else c for c in choices]
    elif kind == "integer":
        schema["enum"] = [int(c) if isinstance(c, str) and re.fullmatch(r"-?[0-9]{1,30}", c) else c for c in choices]
    elif kind == "boolean":
        schema["enum"] = [c == "true" if c in ("true", "false") else c for c in choices]
    elif kind == "array" and not any(isinstance(choice, list) for choice in choices):
        items = schema.get("items")
        schema["items"] = {"enum": schema.pop("enum")} | (items if isinstance(items, dict) else {})


def _or_null(schema: Schema) -> Schema:
    if "$ref" in schema or "const" in schema or not _SCHEMA_LISTS.isdisjoint(schema):
        rules = {key: value for key, value in schema.items() if key != "description"}
        described = {"description": schema["description"]} if "description" in schema else {}
        return {"anyOf": [rules, {"type": "null"}], **described}
    schema = dict(schema)
    if kind := schema.get("type"):
        schema["type"] = list(dict.fromkeys([*(kind if isinstance(kind, list) else [kind]), "null"]))
    if "enum" in schema and None not in schema["enum"]:
        schema["enum"] = [*schema["enum"], None]
    return schema
