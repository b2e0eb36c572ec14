"""An operation's parameters and body as one flat object of arguments, and the way back."""

from collections.abc import Collection, Iterable
from typing import Any

from ferrule.core.schemas import Schema
from ferrule.openapi.media_types import FORM, MULTIPART, essence, is_json
from ferrule.openapi.reader import Parameter, RequestBody
from ferrule.openapi.schemas import SchemaConverter, as_file, joined

_LOCATIONS = ("path", "query", "header", "cookie")  # in a clash, the earlier keeps its name
_UNIONS = ("oneOf", "anyOf")
# These would count or constrain the parameters too, if they stood beside them.
_WHOLE_OBJECT_RULES = {"not", "if", "enum", "const", "patternProperties", "propertyNames", "maxProperties", "items"}
NO_BODY: Any = object()


class Arguments:
    """`schema` is what the model fills in. `parameters` has each parameter by its argument's name."""

    def __init__(self, parameters: Iterable[Parameter], body: RequestBody | None, schemas: SchemaConverter) -> None:
        self.parameters: dict[str, Parameter] = {}
        self.body = body
        self.files: set[str] = set()  # the body's fields that are files
        self.body_is_file = False
        self.schema: Schema = {"type": "object", "properties": {}, "required": [], "additionalProperties": False}
        self._schemas = schemas
        self._whole_body: str | None = None  # the argument that holds it, unless its fields are arguments
        self._renamed: dict[str, str] = {}  # the body's fields, by argument
        for parameter in sorted(parameters, key=lambda each: _LOCATIONS.index(each.location)):
            name = self._add(parameter.name, parameter.location, parameter.schema, parameter.required)
            self.parameters[name] = parameter
        if body:
            self._add_body(body)
        if not self.schema["required"]:
            del self.schema["required"]

    def body_value(self, arguments: dict[str, Any]) -> Any:
        """The body that these arguments make, or `NO_BODY`."""
        if self._whole_body:
            return arguments.get(self._whole_body, NO_BODY)
        fields = {
            self._renamed.get(name, name): each for name, each in arguments.items() if name not in self.parameters
        }
        return fields if self.body and (fields or self.body.required) else NO_BODY

    def _add(self, name: str, location: str, schema: Schema, required: bool, reserved: Collection[str] = ()) -> str:
        """Returns the argument's name, which has its location in front if its own is taken."""
        properties, own_name = self.schema["properties"], name
        while name in properties or (name != own_name and name in reserved):
            name = f"{location}_{name}"
        properties[name] = schema
        if required:
            self.schema["required"].append(name)
        return name

    def _add_body(self, body: RequestBody) -> None:
        whole = self._schemas.merged(body.schema)
        if not (is_json(body.media_type) or essence(body.media_type) in (FORM, MULTIPART)):
            self._add_raw_body(body, whole)
            return
        if whole.keys() <= {"anyOf", "description"} and whole.get("anyOf", [])[1:] == [{"type": "null"}]:  # nullable
            self._add_body(RequestBody(body.media_type, whole["anyOf"][0], body.required, body.encodings))
            return
        unions = [(key, part[key]) for part in self._schemas.parts(body.schema) for key in _UNIONS if key in part]
        branches = [self._schemas.merged(branch) for _, union in unions for branch in union]
        if essence(body.media_type) == MULTIPART:
            fields = (field for part in (whole, *branches) for field in part.get("properties", {}).items())
            self.files = {name for name, schema in fields if self._holds_files(schema)}
        if not self._can_flatten(whole, branches) or len(unions) > 1:
            self._whole_body = self._add("body", "request", body.schema, body.required)
        elif unions:
            self._add_union(whole, unions[0][0], branches, body.required)
        else:
            self._add_fields(whole, body.required)

    def _add_raw_body(self, body: RequestBody, whole: Schema) -> None:
        """A file, or text such as XML."""
        if whole.keys() <= {"description"}:  # as 3.1 describes a file
            schema = whole = as_file(whole)
        elif whole.get("type") == "string":
            schema = body.schema
        else:
            schema = _as_text(body.media_type, whole)
        self.body_is_file = whole.get("format") == "binary"
        self._whole_body = self._add("body", "request", schema, body.required)

    def _can_flatten(self, whole: Schema, branches: list[Schema]) -> bool:
        parts = (whole, *branches)
        if not all(_is_plain_object(part) for part in parts):
            return False
        if not branches:
            return bool(whole.get("properties")) or whole.get("additionalProperties") is False
        names = {name for part in parts for name in _fields(part)}
        is_nested = any(key in branch for branch in branches for key in _UNIONS)
        is_free_form = not whole.get("properties") and not all(branch.get("properties") for branch in branches)
        return not (is_nested or is_free_form) and names.isdisjoint(self.parameters)

    def _add_fields(self, whole: Schema, body_required: bool) -> None:
        fields, needed = _fields(whole), whole.get("required", ())
        names = {}
        for field, schema in fields.items():
            names[field] = self._add(field, "body", schema, body_required and field in needed, reserved=fields)
        self._renamed = {name: field for field, name in names.items() if name != field}
        self.schema["additionalProperties"] = _extra_fields(whole)
        dependencies = {
            names[field]: [names[other] for other in others if other in names]
            for field, others in whole.get("dependentRequired", {}).items()
            if field in names
        }
        if needed and not body_required:  # the body may be left out, but not half given
            first, *rest = (names[field] for field in needed)
            for name in names.values():
                others = rest if name == first else [first]
                dependencies[name] = list(dict.fromkeys([*dependencies.get(name, ()), *others]))
        if dependencies := {name: others for name, others in dependencies.items() if others}:
            self.schema["dependentRequired"] = dependencies

    def _add_union(self, whole: Schema, keyword: str, branches: list[Schema], body_required: bool) -> None:
        """Every branch's fields become arguments, and the branches keep only what sets them apart."""
        self._add_fields(whole, body_required)
        properties = self.schema["properties"]
        variants: dict[str, list[Schema]] = {}
        for branch in branches:
            for name, schema in branch.get("properties", {}).items():
                variants.setdefault(name, []).append(schema)
        for name, schemas in variants.items():
            properties.setdefault(name, joined("anyOf", schemas))
        rules = []
        for branch in branches:
            for name in branch.get("required", ()):
                properties.setdefault(name, {})
            rule: Schema = {"required": branch["required"]} if branch.get("required") else {}
            if own := branch.get("properties"):
                rule["properties"] = {name: {} if each == properties[name] else each for name, each in own.items()}
            if branch.get("additionalProperties") is False:
                rule["propertyNames"] = {"enum": list({**self.parameters, **_fields(whole), **_fields(branch)})}
            elif _extra_fields(branch) is not False:
                self.schema["additionalProperties"] = True
            rules.append(rule)
        if not body_required and all("required" in rule for rule in rules):
            no_body = {"propertyNames": {"enum": list(self.parameters)}} if self.parameters else {"maxProperties": 0}
            rules.append(no_body)
        self.schema[keyword] = rules

    def _holds_files(self, schema: Schema, depth: int = 2) -> bool:
        """Whether it is a file, a list of them, or may be either."""
        schema = self._schemas.merged(schema)
        if schema.get("format") == "binary":
            return True
        inner = (schema.get("items"), *schema.get("anyOf", ()), *schema.get("oneOf", ()))
        return depth > 0 and any(self._holds_files(each, depth - 1) for each in inner if isinstance(each, dict))


def _is_plain_object(schema: Schema) -> bool:
    return schema.get("type", "object") in ("object", ["object", "null"]) and _WHOLE_OBJECT_RULES.isdisjoint(schema)


def _fields(schema: Schema) -> dict[str, Schema]:
    """The declared properties, and any that are only required."""
    declared: dict[str, Schema] = schema.get("properties", {})
    return declared | {name: {} for name in schema.get("required", ()) if name not in declared}


def _extra_fields(schema: Schema) -> Any:
    """Unless the spec invites other fields, an unknown name is far more likely a slip that the server would ignore."""
    extra = schema.get("additionalProperties", False)
    return True if extra == {} else extra


def _as_text(media_type: str, schema: Schema) -> Schema:
    """For XML and the like, which the model writes out itself."""
    words = [schema.get("description", ""), f"The body, written out as {media_type}."]
    if schema.get("properties"):
        words.append(f"Its fields: {', '.join(schema['properties'])}.")
    return {"type": "string", "description": " ".join(words).lstrip()}
