"""Finding a spec's operations, and giving each a name of its own."""

import re
from collections import Counter

from msgspec import Struct

from ferrule.core.text import legal_name, tagged
from ferrule.openapi.document import Document, SpecError, check_spelling, decode, inside

METHODS = ("GET", "PUT", "POST", "DELETE", "OPTIONS", "HEAD", "PATCH", "TRACE")
PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
_BESIDE_METHODS = ("$ref", "summary", "description", "servers", "parameters")


class Operation(Struct, gc=False):
    """What is known without converting any schema."""

    method: str
    path: str
    item: str  # the place of its path item
    place: str
    prefix: str  # the start of the path, which is the same in every request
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
            methods = [key for key in document.members(item) if key not in _BESIDE_METHODS and not key.startswith("x-")]
        except SpecError as error:
            faults[path] = str(error)
            continue
        prefix = re.split(r"[{?#]", path, maxsplit=1)[0]
        for method in methods:
            operation = Operation(method.upper(), path, item, inside(item, method), prefix)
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
    fields = {key: decode(members[key], operation.place) for key in ("operationId", "tags") if key in members}
    given, tags = fields.get("operationId"), fields.get("tags")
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
