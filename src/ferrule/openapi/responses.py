"""What an operation answers: its schema in the spec, and a real response as a tool's result."""

import re
import threading
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import msgspec

from ferrule.core.errors import OutcomeUnknown, ToolError
from ferrule.core.messages import Media
from ferrule.core.schemas import Schema
from ferrule.core.secrets import redact
from ferrule.openapi.abridge import Abridger
from ferrule.openapi.client import READS, HttpResponse
from ferrule.openapi.document import Document, SpecError, expect, inside
from ferrule.openapi.media_types import is_json
from ferrule.openapi.operations import Operation
from ferrule.openapi.schemas import SchemaConverter, joined
from ferrule.tools.returns import NEXT_PAGE, Result, described
from ferrule.tools.serialization import render

_MEDIA = ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf")
_GATEWAY_FAILURES = (502, 504)
_SEE_OTHER = 303  # how servers answer a write that they have carried out
_FOUND = 302  # which some use for that, and others to send a stranger to their login page
_NEXT_LINK = re.compile(r"""<([^<>]*)>[^<]*?\brel=["']?next\b(?!"; results="false)""", re.IGNORECASE)
_NEXT_HEADER = re.compile(r"next[-_]?(page|cursor|token|link|offset|$)|continuation", re.IGNORECASE)
_USEFUL_HEADER = re.compile(r"(^|-)(location|content-range|total(-?(count|pages|results))?|cursor)$", re.IGNORECASE)


class ResponseReader:
    def __init__(self, document: Document, budget: int) -> None:
        self._document = document
        self._schemas = SchemaConverter(document, omit="writeOnly")
        self._abridger = Abridger(self._schemas, budget)
        self._lock = threading.Lock()

    def schema(self, operation: Operation) -> Schema | None:
        """Of the JSON that a successful call returns, within the budget. A fault in it does not stop any call."""
        with self._lock, suppress(SpecError, RecursionError):
            place = f"{operation.place}/responses"
            statuses = [status for status in self._document.members(place) if status.startswith("2")]
            schemas = [self._json_schema(inside(place, status)) for status in statuses]
            if any(schemas):
                # A response with no JSON comes back as text, such as "HTTP 204 No Content".
                return self._abridger.shown_value(joined("anyOf", [each or {"type": "string"} for each in schemas]))
        return None

    def _json_schema(self, place: str) -> Schema | None:
        response, place = self._document.follow(self._document.get(place), place)
        if not self._document.is_swagger:
            content = expect(response.get("content"), dict, place)
            offered = (media for media_type, media in content.items() if is_json(media_type) or media_type == "*/*")
            response = expect(next(offered, None), dict, place)
        if "schema" not in response:
            return None
        schema = self._schemas.convert(response["schema"], place)
        return None if schema.get("format") == "binary" else schema


def result_of(response: HttpResponse, method: str, secrets: Collection[str], shows_etag: bool) -> Any:
    """JSON as its value, a picture or a PDF as media, and the rest as text. Raises `ToolError` for an HTTP error."""
    carried_out = response.status < 300 or (response.status == _SEE_OTHER and method not in READS)
    if not carried_out:
        is_in_doubt = response.status in _GATEWAY_FAILURES or (response.status == _FOUND and method not in READS)
        kind = OutcomeUnknown if is_in_doubt else ToolError
        raise kind(redact(f"{_heading(response)}\n{_text(response)}".rstrip(), secrets))
    if response.is_cut:
        too_large = f"The response is larger than {len(response.content):,} bytes, and was not read."
        if method in READS:
            raise ToolError(f"{too_large} Ask for less, such as one page.")
        return redact(f"{_heading(response)}\nThe call was carried out. {too_large}", secrets)
    if method in ("HEAD", "OPTIONS") and not response.content:
        lines = [f"{name}: {value}" for name, value in response.headers.items() if name.lower() != "set-cookie"]
        return redact("\n".join([response.status_line, *lines]), secrets)
    if response.status >= 300 or not response.content.strip():
        return redact(_heading(response), secrets)
    if response.media_type in _MEDIA:
        return Media(response.content, response.media_type)
    value: Any = redact(_text(response), secrets)
    if is_json(response.media_type):
        with suppress(msgspec.DecodeError, RecursionError):
            value = msgspec.json.decode(value)
    return _with_headers(value, response, secrets, shows_etag)


def _with_headers(value: Any, response: HttpResponse, secrets: Collection[str], shows_etag: bool) -> Any:
    """A model also gets the headers that it needs to go on. Code gets the value alone."""
    pages: list[str] = []
    lines: list[str] = []
    for name, text in response.headers.items():
        text = redact(text, secrets)
        if name.lower() == "link" and (link := _NEXT_LINK.search(text)):
            pages.insert(0, link[1])
            lines.append(f'Link: <{link[1]}>; rel="next"')
        elif text and _NEXT_HEADER.search(name):
            pages.append(text)
            lines.append(f"{name}: {text}")
        elif text and (_USEFUL_HEADER.search(name) or (shows_etag and name.lower() == "etag")):
            lines.append(f"{name}: {text}")
    if not lines:
        return value
    shown = described("\n".join([render(value)[0], "", *lines]), value)
    return Result(shown, {NEXT_PAGE: pages[0]}) if pages else shown


def _heading(response: HttpResponse) -> str:
    lines = [response.status_line]
    lines += [f"{name}: {response.headers[name]}" for name in ("Location", "Retry-After") if name in response.headers]
    if response.status // 100 == 3 and "Location" in response.headers:
        lines.append("Redirects are not followed.")
    return "\n".join(lines)


def _text(response: HttpResponse) -> str:
    try:
        text = response.content.decode(response.charset or "utf-8-sig", "replace")
    except LookupError:  # no such charset
        text = response.content.decode("utf-8-sig", "replace")
    if "\0" in text:
        return f"{len(response.content):,} bytes of {response.media_type}, which cannot be shown as text."
    return text.removeprefix("\ufeff")
