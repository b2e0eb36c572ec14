"""Writing a request's body as JSON, a form, a multipart form, a file or text."""

import base64
import re
from os import urandom
from typing import Any
from urllib.parse import unquote

import msgspec

from ferrule.core.errors import ToolError
from ferrule.openapi import styles
from ferrule.openapi.arguments import Arguments
from ferrule.openapi.media_types import FORM, JSON, MULTIPART, essence, is_json
from ferrule.openapi.reader import Encoding, RequestBody

_BYTES = "application/octet-stream"
_DATA_URL = re.compile(r"data:([\w.+-]+/[\w.+-]+)?((?:;[\w-]+=[^;,]*)*);base64,", re.ASCII)


def encode_body(arguments: Arguments, body: RequestBody, value: Any) -> tuple[str, bytes]:
    """Its type and its content."""
    kind = essence(body.media_type)
    if is_json(kind):
        return body.media_type, msgspec.json.encode(value)
    if kind == FORM and isinstance(value, dict):
        fields = (styles.query_pairs(name, each, body.encodings.get(name, Encoding())) for name, each in value.items())
        return body.media_type, styles.urlencoded(pair for pairs in fields for pair in pairs).encode()
    if kind == MULTIPART:
        if not isinstance(value, dict):
            raise ToolError("Not sent: the body is a form, so it must be an object with a member for each field.")
        return _multipart(value, body, arguments.files)
    own_type, content = None, styles.text_of(value).encode()
    if arguments.body_is_file:
        own_type, _, content = _file("body", styles.text_of(value))
    if "*" in kind:
        return own_type or _BYTES, content
    return body.media_type, content


def _file(field: str, text: str) -> tuple[str | None, str, bytes]:
    """Its type, name and content. It is never a path: the model is given no way to read the disk."""
    if not (url := _DATA_URL.match(text)):
        return None, field, text.encode()
    options = dict(option.split("=", 1) for option in url[2].split(";")[1:])
    try:
        content = base64.b64decode("".join(text[url.end() :].split()), validate=True)
    except ValueError:
        raise ToolError(f"Not sent: {field} is a data: URL, but what follows its comma is not base64.") from None
    return url[1], unquote(options.get("name", field)), content


def _multipart(fields: dict[str, Any], body: RequestBody, files: set[str]) -> tuple[str, bytes]:
    parts = []
    for name, value in fields.items():
        encoding = body.encodings.get(name, Encoding())
        declared = encoding.media_type if encoding.media_type and "*" not in encoding.media_type else None
        items = [item for item in (value if isinstance(value, list) else [value]) if item is not None]
        if name in files:
            for item in items:
                media_type, filename, content = _file(name, styles.text_of(item))
                parts.append(_part(name, content, media_type or declared or _BYTES, filename))
        elif encoding.style or declared:
            parts += [_part(key, text.encode(), declared) for key, text in styles.pairs(name, value, encoding, str)]
        else:
            for item in items:
                media_type = JSON if isinstance(item, dict | list) else None
                parts.append(_part(name, styles.text_of(item).encode(), media_type))
    boundary = urandom(16).hex()
    content = b"".join(f"--{boundary}\r\n".encode() + part for part in parts) + f"--{boundary}--\r\n".encode()
    return f"{MULTIPART}; boundary={boundary}", content


def _part(name: str, content: bytes, media_type: str | None, filename: str | None = None) -> bytes:
    head = f'Content-Disposition: form-data; name="{_quoted(name)}"'
    if filename is not None:
        head += f'; filename="{_quoted(filename)}"'
    if media_type:
        head += f"\r\nContent-Type: {styles.CONTROL.sub('', media_type)}"
    return f"{head}\r\n\r\n".encode() + content + b"\r\n"


def _quoted(name: str) -> str:
    """As browsers do it. aiohttp's writer would also encode brackets, which servers do not decode."""
    return re.sub(r'["\\\x00-\x1f]', lambda found: f"%{ord(found[0]):02X}", name)
