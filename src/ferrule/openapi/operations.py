"""Finding a spec's operations, and reading each one's parameters, body and server in one form for all versions."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any
from urllib.parse import urljoin, urlsplit

from msgspec import Struct

from ferrule.core.schemas import Schema
from ferrule.core.text import legal_name, tagged
from ferrule.openapi.document import Document, SpecError, check_spelling, decode, expect, inside, is_true
from ferrule.openapi.schemas import SchemaConverter

METHODS = ("GET", "PUT", "POST", "DELETE", "OPTIONS", "HEAD", "PATCH", "TRACE")
JSON, FORM, MULTIPART = "application/json", "application/x-www-form-urlencoded", "multipart/form-data"
PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)

_READ = {"summary", "description", "deprecated", "parameters", "requestBody", "consumes"}
_BESIDE_METHODS = ("$ref", "summary", "description", "servers", "parameters")
_STYLES = {  # the default first
    "path": ("simple", "label", "matrix"),
    "query": ("form", "spaceDelimited", "pipeDelimited", "deepObject"),
    "header": ("simple",),
    "cookie": ("form",),
}
_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|", "ssv": " ", "tsv": "\t", "pipes": "|"}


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


class Operation(Struct):
    """What is known without converting any schema."""

    method: str
    path: str
    item: str  # the place of its path item
    place: str
    id: str = ""
    name: str = ""
    tags: tuple[str, ...] = ()

    @property
    def route(self) -> str:
        return f"{self.method} {self.path}"

    @property
    def template(self) -> str:
        """Specs add a fragment to a path in order to describe it twice."""
        return self.path.partition("#")[0]


class OperationDetails(Struct, frozen=True):
    description: str
    parameters: list[Parameter]
    body: RequestBody | None


def find_operations(document: Document) -> tuple[list[Operation], dict[str, str]]:
    """The operations, each with a name of its own, and why the paths that cannot be read cannot."""
    check_spelling(document.members("#"), "#")
    operations, faults = [], {}
    for path in document.members("#/paths"):
        if path.startswith("x-"):
            continue
        try:
            item = inside("#/paths", path)
            if "$ref" in document.members(item):
                item = document.follow({"$ref": document.get(f"{item}/$ref")}, item)[1]
            methods = [key for key in document.members(item) if key not in _BESIDE_METHODS and key[:2] != "x-"]
        except SpecError as error:
            faults[path] = str(error)
            continue
        for method in methods:
            operation = Operation(method.upper(), path, item, inside(item, method))
            try:
                if operation.method not in METHODS:
                    raise SpecError(operation.place, f"this must be a method: {', '.join(METHODS).lower()}")
                _identify(operation, document)
                operations.append(operation)
            except SpecError as error:
                faults[operation.route] = str(error)
    _make_names_unique(operations)
    return operations, faults


def _identify(operation: Operation, document: Document) -> None:
    members = document.members(operation.place)
    given, tags = (decode(members[key], operation.place) if key in members else None for key in ("operationId", "tags"))
    operation.id = str(given).strip() if isinstance(given, str | int) else ""
    operation.name = operation.id or _name_from_route(operation)
    operation.tags = tuple(str(tag) for tag in (tags if isinstance(tags, list) else [tags]) if tag is not None)


def _name_from_route(operation: Operation) -> str:
    return legal_name("_".join([operation.method.lower(), *re.findall(r"[^\W_]+", operation.path)]))


def _make_names_unique(operations: list[Operation]) -> None:
    """Every one of a clash is renamed, so that reordering the spec cannot give a name to another operation."""
    counts = Counter(operation.name for operation in operations)
    for operation in operations:
        if counts[operation.name] > 1 and operation.id:
            operation.name = legal_name(f"{operation.id}_{_name_from_route(operation)}")
    counts = Counter(operation.name for operation in operations)
    for operation in operations:
        if counts[operation.name] > 1:
            operation.name = tagged(operation.name, operation.route)


def api_keys(document: Document) -> set[tuple[str, str]]:
    """The location and lowercase name of each parameter that the spec declares to be a credential."""
    place = "#/securityDefinitions" if document.is_swagger else "#/components/securitySchemes"
    schemes = (document.get(inside(place, name)) for name in document.members(place))
    keys = (scheme for scheme in schemes if isinstance(scheme, dict) and scheme.get("type") == "apiKey")
    return {(str(scheme.get("in")).lower(), str(scheme.get("name")).lower()) for scheme in keys}


def essence(media_type: str) -> str:
    return media_type.partition(";")[0].strip().lower()


def is_json(media_type: str) -> bool:
    return essence(media_type).endswith(("/json", "+json"))


class OperationReader:
    def __init__(self, document: Document) -> None:
        self.schemas = SchemaConverter(document, omit="readOnly")
        self._document = document
        self._shared: dict[str, tuple[dict[str, Any], str]] = {}  # parameters, by reference
        self._parameters: dict[tuple[str, str], Parameter] = {}  # by place and name
        self._top = {key: document.get(f"#/{key}") for key in ("servers", "host", "basePath", "schemes", "consumes")}

    def read(self, operation: Operation) -> OperationDetails:
        """Raises `SpecError`."""
        if not operation.path.startswith("/"):
            raise SpecError(operation.item, "a path must begin with /")
        members = self._document.members(operation.place)
        check_spelling(members, operation.place)
        fields = {key: decode(raw, operation.place) for key, raw in members.items() if key in _READ}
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
            if (place, name) not in self._parameters:
                self._parameters[place, name] = self._parameter(location, parameter, place)
            parameters.append(self._parameters[place, name])
        return OperationDetails(_description(fields), parameters, body)

    def server(self, operation: Operation) -> str | None:
        """The first address that the spec gives, if that is a whole one. A relative one counts from the spec's URL."""
        get = self._document.get
        if self._document.is_swagger:
            source = urlsplit(self._document.url)
            schemes = get(f"{operation.place}/schemes") or self._top["schemes"] or [source.scheme or "https"]
            scheme = "http" if schemes in (["http"], "http") else "https"
            url = f"{scheme}://{self._top['host'] or source.netloc}/{str(self._top['basePath'] or '').lstrip('/')}"
        else:
            servers = get(f"{operation.place}/servers") or get(f"{operation.item}/servers") or self._top["servers"]
            url = _first_server(servers)
        try:
            parts = urlsplit(urljoin(self._document.url, url))
        except ValueError:
            return None
        is_whole = parts.scheme in ("http", "https") and parts.hostname and "{" not in url
        return parts.geturl().rstrip("/") if is_whole else None

    def _declared_parameters(
        self, operation: Operation, fields: dict[str, Any]
    ) -> dict[tuple[str, str], tuple[dict[str, Any], str]]:
        """By location and name, each with its place. The operation's own replace those of its path."""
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
            media_type = _preferred(content)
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
        media_type = _preferred(content)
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

    def _swagger_body(
        self, declared: dict[tuple[str, str], tuple[dict[str, Any], str]], fields: dict[str, Any]
    ) -> RequestBody | None:
        consumes = [str(each) for each in expect(fields.get("consumes") or self._top["consumes"], list, "#/consumes")]
        properties, required, encodings = {}, [], {}
        for (location, name), (parameter, place) in declared.items():
            if location == "body":
                schema = _described(self.schemas.convert(parameter.get("schema"), f"{place}/schema"), parameter)
                media_type = self._concrete(_preferred(consumes or [JSON]), schema)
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


def _first_server(servers: Any) -> str:
    server = expect(next(iter(expect(servers, list, "#/servers")), None), dict, "#/servers/0")
    variables = expect(server.get("variables"), dict, "#/servers/0/variables")

    def default(placeholder: re.Match[str]) -> str:
        variable = variables.get(placeholder[1])
        return str(variable.get("default", placeholder[0])) if isinstance(variable, dict) else placeholder[0]

    return PLACEHOLDER.sub(default, expect(server.get("url"), str, "#/servers/0/url").strip() or "/")


def _preferred(media_types: Iterable[str]) -> str:
    """The one that a model can most surely fill in."""

    def rank(media_type: str) -> int:
        name = essence(media_type)
        order = (name == JSON, name == "application/merge-patch+json", is_json(name), name == FORM, name == MULTIPART)
        return (*order, name == "*/*", True).index(True)

    return min(media_types, key=rank)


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
