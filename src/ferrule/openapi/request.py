"""Making an HTTP request of a call's arguments. No I/O, and no value can leave its place."""

import re
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import quote, unquote

from msgspec import Struct

from ferrule.core.errors import ToolError
from ferrule.core.text import clip
from ferrule.openapi import styles
from ferrule.openapi.arguments import NO_BODY, Arguments
from ferrule.openapi.bodies import encode_body
from ferrule.openapi.credentials import cookies_in
from ferrule.openapi.operations import PLACEHOLDER, Operation
from ferrule.openapi.reader import Parameter

_ACCEPT = "application/json, */*;q=0.8"
_LITERAL = "/?&=:@!$'()*+,;%"  # in a path as the spec has it


class HttpRequest(Struct):
    method: str
    path: str  # percent-encoded, as is the query
    query: list[tuple[str, str]]  # the names are not yet encoded
    headers: dict[str, str]
    cookies: list[tuple[str, str]]
    body: bytes | None = None

    def add_credentials(self, headers: Mapping[str, str], query: Mapping[str, str]) -> None:
        """They replace whatever the arguments put under the same names."""
        names, cookies = {name.lower() for name in headers}, cookies_in(headers)
        self.headers = {name: value for name, value in self.headers.items() if name.lower() not in names}
        self.headers |= {name: value for name, value in headers.items() if name.lower() != "cookie"}
        self.cookies = [*(pair for pair in self.cookies if pair[0] not in cookies), *cookies.items()]
        self.query = [pair for pair in self.query if pair[0] not in query]
        self.query += [(name, styles.percent_encode(value)) for name, value in query.items()]

    def url(self, base: str) -> str:
        if not self.query:
            return base + self.path
        return f"{base}{self.path}{'&' if '?' in self.path else '?'}{styles.urlencoded(self.query)}"

    def all_headers(self) -> dict[str, str]:
        if not self.cookies:
            return self.headers
        return self.headers | {"Cookie": "; ".join(f"{name}={value}" for name, value in self.cookies)}


def build_request(
    operation: Operation,
    arguments: Arguments,
    values: dict[str, Any],
    reserved: set[tuple[str, str]],
    others: Iterable[Operation],
) -> HttpRequest:
    """`reserved` has the names of credentials, and `others` all of the spec's operations. Raises `ToolError`."""
    request = HttpRequest(operation.method, "", [], {"Accept": _ACCEPT}, [])
    segments = {}
    for name, parameter in arguments.parameters.items():
        value = values.get(name)
        if parameter.location == "path":
            segments[parameter.name] = _segment(name, parameter, value)
        elif value is None:
            continue
        elif parameter.location == "header":
            request.headers[parameter.name] = _header(name, parameter, value)
        elif parameter.location == "query":
            request.query += styles.query_pairs(parameter.name, value, parameter.encoding)
        else:
            cookies = styles.cookie_pairs(parameter.name, value, parameter.encoding)
            request.cookies += [(styles.percent_encode(key), text) for key, text in cookies]
    for location, pairs in ("query", request.query), ("cookie", request.cookies):
        for key, _ in pairs:  # an object's keys are the model's to choose
            if (location, key.lower()) in reserved:
                raise ToolError(f"Not sent: {key} is a credential, which only the user can set.")
    request.path = _path(operation, segments, others)
    if arguments.body and (body := arguments.body_value(values)) is not NO_BODY:
        request.headers["Content-Type"], request.body = encode_body(arguments, arguments.body, body)
    return request


def _segment(name: str, parameter: Parameter, value: Any) -> str:
    """Servers and proxies decode a path before they resolve its dots, so encoding those would not be enough."""
    text = "" if value is None else styles.path_text(parameter, value)
    steps = re.split(r"[/\\]", unquote(text))
    if not any(steps) or "." in steps or ".." in steps:
        raise ToolError(f'Not sent: {name} is part of the path, so it cannot be empty, or hold "." or ".." as a step.')
    return text


def _header(name: str, parameter: Parameter, value: Any) -> str:
    text = styles.header_text(parameter, value)
    if styles.CONTROL.search(text):
        raise ToolError(f"Not sent: {name} is a header, so it cannot hold a line break or another control character.")
    return text


def _path(operation: Operation, segments: dict[str, str], others: Iterable[Operation]) -> str:
    pieces = PLACEHOLDER.split(operation.template)  # literal text and names, in turn
    path = "".join(segments[piece] if index % 2 else quote(piece, _LITERAL) for index, piece in enumerate(pieces))
    if segments and (other := _captured_by(operation, unquote(path.partition("?")[0]), others)):
        raise ToolError(
            f"Not sent: with these values the path is {clip(unquote(path), 200)}, which belongs to {other.route}."
        )
    return path


def _captured_by(operation: Operation, path: str, others: Iterable[Operation]) -> Operation | None:
    """Another operation that a server would take the path for, and which may be excluded or need approval.

    `/users/{name}` with "all" is `/users/all`. Many servers route on the decoded path, so with "7/keys" it is
    `/users/{name}/keys`.
    """
    own, depth = operation.template.partition("?")[0], path.count("/")
    is_deeper = depth != own.count("/")
    own_literals = len(PLACEHOLDER.sub("", own))
    segments = path.split("/")
    for other in others:
        if other.method != operation.method or not path.startswith(other.prefix):
            continue
        template = other.template.partition("?")[0]
        if template.count("/") != depth:
            continue
        comes_first = is_deeper or len(PLACEHOLDER.sub("", template)) > own_literals
        if comes_first and all(map(_fits, template.split("/"), segments)):
            return other
    return None


def _fits(template: str, segment: str) -> bool:
    """Each placeholder takes one character or more. A regular expression could backtrack for minutes."""
    first, *rest = PLACEHOLDER.split(template)[::2]
    if not rest:
        return segment == first
    if not segment.startswith(first):
        return False
    at = len(first)
    for literal in rest[:-1]:
        if (at := segment.find(literal, at + 1)) < 0:
            return False
        at += len(literal)
    return segment[at + 1 :].endswith(rest[-1]) and len(segment) > at
