"""Reading an operation's parameters, body and server, in one form for all versions of OpenAPI."""

import re
from functools import lru_cache
from typing import Any
from urllib.parse import urljoin, urlsplit

import msgspec
from msgspec import Struct

from ferrule.core.schemas import Schema
from ferrule.core.text import is_web_address
from ferrule.openapi.document import Document, SpecError, check_spelling, decode, expect, inside, is_true
from ferrule.openapi.media_types import FORM, JSON, MULTIPART, essence, preferred
from ferrule.openapi.operations import PLACEHOLDER, Operation
from ferrule.openapi.schemas import SchemaConverter

HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_FIELDS = {"summary", "description", "deprecated", "parameters", "requestBody", "consumes"}
_STYLES = {  # the default first
    "path": ("simple", "label", "matrix"),
    "query": ("form", "spaceDelimited", "pipeDelimited", "deepObject"),
    "header": ("simple",),
    "cookie": ("form",),
}
_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|", "ssv": " ", "tsv": "\t", "pipes": "|"}

Declared = dict[tuple[str, str], tuple[dict[str, Any], str]]  # parameters with their places, by location and name


class Encoding(Struct, frozen=True):
    """How a value is written. With no `style`, it is written as `media_type`, or as suits its own type."""

    style: str | None = None
    explode: bool = True
    delimiter: str = ","
    allow_reserved: bool = False
    media_type: str | None = None


class Parameter(Struct, frozen=True):
    name: str
    location: str
    schema: Schema
    required: bool
    encoding: Encoding


class RequestBody(Struct, frozen=True):
    media_type: str
    schema: Schema
    required: bool
    encodings: dict[str, Encoding] = {}  # of a form's fields


class OperationDetails(Struct, frozen=True):
    description: str
    parameters: list[Parameter]
    body: RequestBody | None


class OperationReader:
    def __init__(self, document: Document) -> None:
        self.schemas = SchemaConverter(document, omit="readOnly")
        self._document = document
        self._shared: dict[str, tuple[dict[str, Any], str]] = {}  # parameters, by reference
        self._parameters: dict[bytes, Parameter] = {}  # by their JSON, since large specs repeat them word for word
        self._top = {key: document.get(f"#/{key}") for key in ("servers", "host", "basePath", "schemes", "consumes")}

    def read(self, operation: Operation) -> OperationDetails:
        """Raises `SpecError`."""
        if not operation.path.startswith("/"):
            raise SpecError(operation.item, "a path must begin with /")
        members = self._document.members(operation.place)
        check_spelling(members, operation.place)
        fields = {key: decode(raw, operation.place) for key, raw in members.items() if key in _FIELDS}
        declared = self._declared_parameters(operation, fields)
        if self._document.is_swagger:
            body = self._swagger_body(declared, fields)
            declared = {key: each for key, each in declared.items() if key[0] not in ("body", "formdata")}
        else:
            body = self._body(fields.get("requestBody"), f"{operation.place}/requestBody")
        placeholders = PLACEHOLDER.findall(operation.template)
        for name in placeholders:
            declared.setdefault(("path", name), ({"name": name, "in": "path", "type": "string"}, operation.place))
        parameters = []
        for (location, name), (parameter, place) in declared.items():
            if location == "path" and name not in placeholders:
                continue
            key = msgspec.json.encode(parameter)
            if key not in self._parameters:
                self._parameters[key] = self._parameter(location, parameter, place)
            parameters.append(self._parameters[key])
        return OperationDetails(_description(fields), parameters, body)

    def server(self, operation: Operation) -> str | None:
        """The first address that the spec gives, if that is a whole one. A relative one counts from the spec's URL."""
        get = self._document.get
        if self._document.is_swagger:
            source = urlsplit(self._document.url)
            schemes = get(f"{operation.place}/schemes") or self._top["schemes"] or [source.scheme or "https"]
            scheme = "http" if schemes in (["http"], "http") else "https"
            host, path = self._top["host"] or source.netloc, str(self._top["basePath"] or "")
            url = f"{scheme}://{host}/{path.lstrip('/')}"
        else:
            servers = get(f"{operation.place}/servers") or get(f"{operation.item}/servers") or self._top["servers"]
            url = _first_server(servers)
        return _absolute(url, self._document.url)

    def _declared_parameters(self, operation: Operation, fields: dict[str, Any]) -> Declared:
        """The operation's own replace those of its path."""
        declared = {}
        of_path = self._document.get(f"{operation.item}/parameters")
        for owner, listed in (operation.item, of_path), (operation.place, fields.get("parameters")):
            for index, entry in enumerate(expect(listed, list, f"{owner}/parameters")):
                parameter, place = self._follow(entry, f"{owner}/parameters/{index}")
                location, name = parameter.get("in"), parameter.get("name")
                if not (isinstance(location, str) and isinstance(name, str) and name):
                    raise SpecError(place, 'a parameter needs "name" and "in"')
                location = location.lower()
                declared[location, name.lower() if location == "header" else name] = parameter, place
        return declared

    def _follow(self, entry: Any, place: str) -> tuple[dict[str, Any], str]:
        reference = entry.get("$ref") if isinstance(entry, dict) else None
        if not isinstance(reference, str):
            return self._document.follow(entry, place)
        if reference not in self._shared:
            self._shared[reference] = self._document.follow(entry, place)
        return self._shared[reference]

    def _parameter(self, location: str, parameter: dict[str, Any], place: str) -> Parameter:
        name = parameter["name"]
        if location not in _STYLES:
            raise SpecError(place, f'"in" must be path, query, header or cookie, not {location!r:.40}')
        if location in ("header", "cookie") and not HEADER_NAME.fullmatch(name):
            raise SpecError(place, f"{name!r:.80} cannot be the name of a {location}")
        if content := expect(parameter.get("content"), dict, f"{place}/content"):
            media_type = preferred(content)
            original = expect(content[media_type], dict, f"{place}/content").get("schema")
            encoding = Encoding(_STYLES[location][0], media_type=media_type)
        else:
            original = parameter.get("schema", parameter)  # Swagger has the keywords in the parameter itself
            encoding = self._encoding(parameter, location, place)
        schema = _described(self.schemas.convert(original, f"{place}/schema"), parameter)
        return Parameter(name, location, schema, location == "path" or is_true(parameter.get("required")), encoding)

    def _encoding(self, given: dict[str, Any], location: str, place: str) -> Encoding:
        styles = _STYLES[location]
        if self._document.is_swagger:
            form = str(given.get("collectionFormat"))
            return Encoding(styles[0], form == "multi", _DELIMITERS.get(form, ","))
        style = given.get("style") or styles[0]
        if style in ("simple", "form") and style not in styles:  # a common slip, and each location has just one
            style = styles[0]
        if style not in styles:
            raise SpecError(place, f"the style must be {' or '.join(styles)}, not {style!r:.40}")
        explode = is_true(given.get("explode", style == "form" and given.get("style") != "simple"))
        return Encoding(style, explode, _DELIMITERS.get(style, ","), is_true(given.get("allowReserved")))

    def _body(self, given: Any, place: str) -> RequestBody | None:
        body, place = self._document.follow(given, place)
        if not (content := expect(body.get("content"), dict, f"{place}/content")):
            return None
        media_type = preferred(content)
        place = inside(f"{place}/content", media_type)
        media = expect(content[media_type], dict, place)
        schema = _described(self.schemas.convert(media.get("schema"), f"{place}/schema"), body)
        encodings = {}
        for name, each in expect(media.get("encoding"), dict, f"{place}/encoding").items():
            rules = expect(each, dict, inside(f"{place}/encoding", name))
            if rules.keys() & {"style", "explode", "allowReserved"}:
                encodings[name] = self._encoding(rules, "query", inside(f"{place}/encoding", name))
            elif isinstance(rules.get("contentType"), str):
                encodings[name] = Encoding(media_type=rules["contentType"].partition(",")[0].strip())
        return RequestBody(self._concrete(media_type, schema), schema, is_true(body.get("required")), encodings)

    def _swagger_body(self, declared: Declared, fields: dict[str, Any]) -> RequestBody | None:
        consumes = [str(each) for each in expect(fields.get("consumes") or self._top["consumes"], list, "#/consumes")]
        properties, required, encodings = {}, [], {}
        for (location, name), (parameter, place) in declared.items():
            if location == "body":
                schema = _described(self.schemas.convert(parameter.get("schema"), f"{place}/schema"), parameter)
                media_type = self._concrete(preferred(consumes or [JSON]), schema)
                return RequestBody(media_type, schema, is_true(parameter.get("required")))
            if location == "formdata":
                properties[name] = self.schemas.convert(parameter, place)
                encodings[name] = self._encoding(parameter, "query", place)
                if is_true(parameter.get("required")):
                    required.append(name)
        if not properties:
            return None
        offered = set(map(essence, consumes))
        has_file = any(schema.get("format") == "binary" for schema in properties.values())
        media_type = MULTIPART if has_file or (MULTIPART in offered and FORM not in offered) else FORM
        schema = {"type": "object", "properties": properties, "required": required}
        return RequestBody(media_type, schema, bool(required), encodings)

    def _concrete(self, media_type: str, schema: Schema) -> str:
        """A request cannot have a type such as */*. Only for a file is it left open, since a file has its own."""
        if essence(media_type) == "text/*":
            return "text/plain"
        takes_json = essence(media_type) in ("*/*", "application/*", "application/*+json")
        return JSON if takes_json and self.schemas.merged(schema).get("format") != "binary" else media_type


@lru_cache(64)
def _absolute(url: str, spec_url: str) -> str | None:
    """`None` unless a request could be sent there."""
    try:
        whole = urljoin(spec_url, url)
    except ValueError:
        return None
    return urlsplit(whole).geturl().rstrip("/") if is_web_address(whole) and "{" not in url else None


def _first_server(servers: Any) -> str:
    servers = expect(servers, list, "#/servers")
    server = expect(servers[0] if servers else None, dict, "#/servers/0")
    variables = expect(server.get("variables"), dict, "#/servers/0/variables")

    def default(placeholder: re.Match[str]) -> str:
        variable = variables.get(placeholder[1])
        return str(variable.get("default", placeholder[0])) if isinstance(variable, dict) else placeholder[0]

    return PLACEHOLDER.sub(default, expect(server.get("url"), str, "#/servers/0/url").strip() or "/")


def _described(schema: Schema, owner: dict[str, Any]) -> Schema:
    description = owner.get("description")
    if not (description and isinstance(description, str)) or description in schema.get("description", ""):
        return schema
    if schema.get("format") == "binary":  # which says how to give a file
        description = f"{description} {schema['description']}"
    return schema | {"description": description}


def _description(fields: dict[str, Any]) -> str:
    summary, details = (str(fields.get(key) or "").strip() for key in ("summary", "description"))
    parts = ["Deprecated."] if is_true(fields.get("deprecated")) else []
    if not details.startswith(summary):
        parts.append(summary)
    return "\n\n".join(filter(None, [*parts, details]))
