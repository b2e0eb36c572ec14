"""Writing a value into a path, a query, a header or a form, in the style that the spec asks for."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any
from urllib.parse import quote

import msgspec
import uritemplate

from ferrule.openapi.media_types import is_json
from ferrule.openapi.reader import Encoding, Parameter

Escape = Callable[[str], str]

CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")  # none may be in a header
percent_encode: Escape = partial(quote, safe="")
_keep_reserved: Escape = partial(quote, safe=":/?@!$'()*,[]")  # all but those that would end the value
_cookie_encode: Escape = partial(quote, safe="!#$&'()*+/:<=>?@[]^`{|}")
_OPERATORS = {"simple": "", "label": ".", "matrix": ";"}


def text_of(value: Any) -> str:
    """No style can nest, so anything that is not a simple value is JSON."""
    if isinstance(value, str):
        return value
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e16:
        return str(int(value))  # 5.0 passes as an integer in a schema, but not on a server
    return msgspec.json.encode(value).decode()


def path_text(parameter: Parameter, value: Any) -> str:
    encoding = parameter.encoding
    value = _as_content(value, encoding)
    if isinstance(value, dict):
        value = [(key, text_of(member)) for key, member in value.items()]
    elif isinstance(value, list):
        value = [text_of(item) for item in value]
        if encoding.delimiter != ",":
            value = encoding.delimiter.join(value)
    else:
        value = text_of(value)
    name = percent_encode(parameter.name) if encoding.style == "matrix" else "value"
    template = "{" + _OPERATORS[encoding.style or "simple"] + name + ("*}" if encoding.explode else "}")
    return uritemplate.expand(template, {name: value})


def header_text(parameter: Parameter, value: Any) -> str:
    encoding = parameter.encoding
    value = _as_content(value, encoding)
    if isinstance(value, dict) and encoding.explode:
        return ",".join(f"{key}={text_of(member)}" for key, member in value.items())
    return encoding.delimiter.join(_items(value))


def query_pairs(name: str, value: Any, encoding: Encoding) -> list[tuple[str, str]]:
    """The names as they are, and the values percent-encoded."""
    return pairs(name, value, encoding, _keep_reserved if encoding.allow_reserved else percent_encode)


def urlencoded(pairs: Iterable[tuple[str, str]]) -> str:
    return "&".join(f"{quote(name, safe='$')}={value}" for name, value in pairs)


def cookie_pairs(name: str, value: Any, encoding: Encoding) -> list[tuple[str, str]]:
    return pairs(name, value, encoding, _cookie_encode)


def pairs(name: str, value: Any, encoding: Encoding, escape: Escape) -> list[tuple[str, str]]:
    """The form styles, for which RFC 6570 has no operators but one."""
    if value is None:
        return []
    value = _as_content(value, encoding)
    if encoding.style == "deepObject":
        return [(key, escape(text_of(member))) for key, member in _bracketed(name, value)]
    if isinstance(value, list) and encoding.explode:
        return [(name, escape(text_of(item))) for item in value if item is not None]
    if isinstance(value, dict) and encoding.style is None:
        return [(name, escape(text_of(value)))]
    if isinstance(value, dict) and encoding.explode:
        return [pair for key, member in value.items() for pair in pairs(key, member, Encoding(), escape)]
    if value in ([], {}):
        return []
    delimiter = "," if encoding.delimiter == "," else escape(encoding.delimiter)
    return [(name, delimiter.join(map(escape, _items(value))))]


def _as_content(value: Any, encoding: Encoding) -> Any:
    return msgspec.json.encode(value).decode() if encoding.media_type and is_json(encoding.media_type) else value


def _items(value: Any) -> list[str]:
    if isinstance(value, dict):
        return [text_of(item) for member in value.items() for item in member]
    return [text_of(item) for item in value] if isinstance(value, list) else [text_of(value)]


def _bracketed(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """OpenAPI defines one level. The APIs that use this style, such as Stripe's, go on in the same way."""
    if isinstance(value, dict | list):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _bracketed(f"{name}[{key}]", member)
    elif value is not None:
        yield name, value
