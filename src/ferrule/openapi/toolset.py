"""An HTTP API as a toolset."""

import logging
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial
from typing import Any

from yarl import URL

from ferrule._runtime.logs import warn_visibly
from ferrule.core.canonical import digest
from ferrule.core.errors import ConfigError, Unreachable
from ferrule.core.schemas import Schema, copy_schema, walk
from ferrule.openapi import client
from ferrule.openapi.abridge import Abridger, shorten
from ferrule.openapi.arguments import Arguments
from ferrule.openapi.credentials import Credentials, Values, api_keys, checked_headers
from ferrule.openapi.document import Document, SpecError
from ferrule.openapi.loading import Spec, load, web_address
from ferrule.openapi.operations import Operation, find_operations
from ferrule.openapi.reader import OperationReader
from ferrule.openapi.request import build_request
from ferrule.openapi.responses import ResponseReader, result_of
from ferrule.openapi.schemas import SchemaConverter
from ferrule.openapi.selection import check_selectors, selects
from ferrule.tools.context import Context
from ferrule.tools.tool import DEFAULT_TIMEOUT, Enabled, Options, Tool
from ferrule.tools.toolset import Approval, Toolset, as_patterns, option_rules
from ferrule.tools.validation import Checker

_DESCRIPTION_SIZE = 900  # characters; with the route, within the 1,024 that some models' APIs allow
_MAX_WARNINGS = 10

warn = partial(warn_visibly, logging.getLogger("ferrule.openapi"))


class OperationTool(Tool):
    """`parameters` may be abridged, so calls are checked against the whole schema."""

    route: str
    whole_schema: Schema
    schemas: SchemaConverter
    read_returns: Callable[[], Schema | None]

    @property
    def version(self) -> str:
        """An approval does not hold once the name stands for another method or path."""
        return digest([super().version, self.route])

    @cached_property
    def returns(self) -> Schema | None:
        """Responses are most of a large spec, so each is read only when it is asked for."""
        return self.read_returns()

    @cached_property
    def checker(self) -> Checker:
        schema = copy_schema(self.whole_schema | {"$defs": self.schemas.definitions(self.whole_schema)})
        for node in walk(schema):
            # The branches of a `oneOf` often overlap by mistake, so that the API takes what its spec forbids.
            if "oneOf" in node and "anyOf" not in node:
                node["anyOf"] = node.pop("oneOf")
        return Checker(schema)


class OpenAPI(Toolset):
    """The operations of a Swagger 2.0 or OpenAPI 3 spec, which is a dict, or the path or URL of JSON or YAML.

    `headers` and `query` go with every request, unseen by the model. Each is a mapping, or a function of the
    `RunContext` that returns one. `include`, `exclude`, `approval`, `pinned` and the keys of `tool_options` take
    names and patterns such as "list_*", methods such as "DELETE", routes such as "POST /pets/*", and "tag:NAME".
    """

    fixed = False  # so that two APIs may have operations of the same name
    ordered = True

    def __init__(
        self,
        spec: Spec,
        *,
        base_url: str | None = None,
        headers: Values | None = None,
        query: Values | None = None,
        name: str = "",
        include: Iterable[str] | None = None,
        exclude: Iterable[str] = (),
        enabled: Enabled | None = None,
        approval: Approval = False,
        pinned: bool | Iterable[str] = False,
        timeout: float | None = DEFAULT_TIMEOUT,
        tool_options: Mapping[str, Options] | None = None,
        hide_parameters: Iterable[str] = (),
        max_schema_bytes: int = 8000,
        max_response_bytes: int = 10_000_000,
    ) -> None:
        for option, size in ("max_schema_bytes", max_schema_bytes), ("max_response_bytes", max_response_bytes):
            if not isinstance(size, int) or size < 1:
                raise ConfigError(f"{option} must be a positive whole number, not {size!r}.")
        self._rules = option_rules(timeout, approval, pinned, tool_options)
        self._base_url = None if base_url is None else _checked_base(base_url)
        self._max_response_bytes = max_response_bytes
        document = load(spec, self._base_url, checked_headers(headers) if isinstance(headers, Mapping) else {})
        try:
            super().__init__(name=name or _default_name(document), include=include, exclude=exclude, enabled=enabled)
            self._credentials = Credentials(headers, query, api_keys(document), as_patterns(hide_parameters))
            self._operations, self.left_out = find_operations(document)
            self._reader = OperationReader(document)
        except SpecError as error:
            raise ConfigError(f"{document.name}, {error}.") from None
        selectors = (*(self.include or ()), *self.exclude, *(selector for selector, _ in self._rules))
        check_selectors(selectors, self._operations, self.name)
        self._abridger = Abridger(self._reader.schemas, max_schema_bytes)
        self._responses = ResponseReader(document, max_schema_bytes)
        self._servers: set[str | None] = set()
        self._takes_etags = False  # only then is a response's ETag of use to a model
        self.tools = self._make_tools()
        self._check_servers(document)
        self._report(document.name)

    @property
    def identity(self) -> str:
        """A new key leaves it as it is. Another address, or another tenant in a plain header, does not."""
        return repr([sorted(filter(None, self._servers)), self._credentials.plain_values])

    def ready(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"OpenAPI({self.name!r})"

    def _make_tools(self) -> tuple[Tool, ...]:
        tools = []
        for operation in self._operations:
            included = self.include is None or any(selects(each, operation) for each in self.include)
            if not included or any(selects(each, operation) for each in self.exclude):
                continue
            try:
                tools.append(self._tool(operation))
            except SpecError as error:
                self.left_out[operation.route] = str(error)
            except RecursionError:
                self.left_out[operation.route] = str(SpecError(operation.place, "its schemas are nested too deeply"))
        return tuple(tools)

    def _tool(self, operation: Operation) -> Tool:
        details, schemas = self._reader.read(operation), self._reader.schemas
        server = self._base_url or self._reader.server(operation)
        parameters = (parameter for parameter in details.parameters if not self._credentials.hides(parameter))
        arguments = Arguments(parameters, details.body, schemas)
        schemas.check_references(arguments.schema)
        definition = {
            "name": operation.name,
            "description": f"{shorten(details.description, _DESCRIPTION_SIZE)}\n\n{operation.route}".lstrip(),
            "parameters": self._abridger.shown(arguments.schema),
        }
        options: Any = {"effect": "read" if operation.method in client.READS else "write"}
        for selector, given in self._rules:
            if selects(selector, operation):
                options |= given
        tool = OperationTool.define(definition, partial(self._call, operation, arguments, server), **options)
        tool.route, tool.whole_schema, tool.schemas = operation.route, arguments.schema, schemas
        tool.server = self.name
        tool.read_returns = partial(self._responses.schema, operation)
        self._servers.add(server)
        self._takes_etags |= any(each.name.lower() == "if-match" for each in arguments.parameters.values())
        return tool

    async def _call(
        self, operation: Operation, arguments: Arguments, server: str | None, values: Any, context: Context[Any]
    ) -> Any:
        if not server:
            raise Unreachable("Not sent: the spec does not say where the API is, and the user gave no base_url.")
        request = build_request(operation, arguments, values, self._credentials.reserved, self._operations)
        headers, query = await self._credentials.for_call(context)
        request.add_credentials(headers, query)
        url = URL(request.url(str(URL(server)).rstrip("/")), encoded=True)
        response = await client.send(request.method, url, request.all_headers(), request.body, self._max_response_bytes)
        return result_of(response, request.method, self._credentials.secrets(headers, query), self._takes_etags)

    def _check_servers(self, document: Document) -> None:
        """Whoever can edit a spec must not be able to choose where the credentials go."""
        if self._base_url or not self._credentials:
            return
        for server in sorted(filter(None, self._servers)):
            if not document.url or URL(server).origin() != URL(document.url).origin():
                raise ConfigError(
                    f"Credentials go only where you say. {document.name} names the server {server!r}. "
                    "If that is right, give it as the base URL (base_url, or --base-url)."
                )

    def _report(self, name: str) -> None:
        faults = list(self.left_out.items())
        if faults and not self.tools:
            raise ConfigError(f"{name}, {faults[0][1]}. No operation can be used.")
        for route, fault in faults[:_MAX_WARNINGS]:
            warn(f"{route} is left out. {name}, {fault}.")
        if len(faults) > _MAX_WARNINGS:
            warn(f"{len(faults) - _MAX_WARNINGS:,} more operations of {self.name} are left out. See its left_out.")
        if ignored := self._reader.schemas.ignored:
            others = f", as are {len(ignored) - 1:,} more such faults" if ignored[1:] else ""
            warn(f"{name}, {ignored[0]}. It is ignored{others}.")
        if not self.tools:
            warn(f"{name} gives no tools: it has no operations, or none is included.")
        if None in self._servers:
            warn(f"{name} does not say where the API is. Its tools cannot be called until you give the base URL.")


def _checked_base(base_url: str) -> str:
    url = web_address(base_url, "base_url")
    if url.user or url.password or url.query_string or url.fragment:
        raise ConfigError("base_url cannot have a user, a query or a fragment. Credentials go in headers or query.")
    return str(url).rstrip("/")


def _default_name(document: Document) -> str:
    words = re.findall(r"[a-z0-9]+", str(document.get("#/info/title") or "").lower())
    return "_".join(words[:3])[:24] or "api"
