"""Getting a spec from a dict, a file or a URL."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from yarl import URL

from ferrule._runtime.sync_bridge import run_sync
from ferrule.core.errors import ConfigError, ToolError
from ferrule.core.text import clip
from ferrule.openapi import client
from ferrule.openapi.document import MAX_SPEC_BYTES, Document

Spec = Mapping[str, Any] | str | os.PathLike[str]

_FETCH_SECONDS = 120
_MAX_REDIRECTS = 5


def load(spec: Spec, base_url: str | None, headers: Mapping[str, str]) -> Document:
    """`headers` are sent only for a spec that is at the API's own address. Raises `ConfigError`."""
    if isinstance(spec, Mapping):
        return Document.from_mapping(spec)
    if not isinstance(spec, str | os.PathLike) or "\n" in os.fspath(spec):
        raise ConfigError("The spec must be a dict, a path or a URL. Parse a spec's text first.")
    if isinstance(spec, str) and spec.lower().startswith(("http://", "https://")):
        url = web_address(spec, "The spec's URL")
        is_at_base = base_url and URL(base_url).origin() == url.origin()
        return run_sync(_fetch(url, headers if is_at_base else {}))
    path = Path(spec).expanduser()
    try:
        with path.open("rb") as file:
            return Document.from_bytes(file.read(MAX_SPEC_BYTES + 1), path.name)
    except OSError as error:
        raise ConfigError(f"The spec {clip(str(path), 200)} cannot be read: {error.strerror}.") from None


def web_address(text: str, what: str) -> URL:
    try:
        url = URL(text.strip())
    except (AttributeError, TypeError, ValueError):
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise ConfigError(f"{what} is not valid. It needs http:// or https:// and a host.")
    return url


async def _fetch(url: URL, headers: Mapping[str, str]) -> Document:
    name = str(url.with_user(None).with_query(None))
    for _ in range(_MAX_REDIRECTS + 1):
        try:
            response = await client.send("GET", url, headers, None, MAX_SPEC_BYTES + 1, _FETCH_SECONDS)
        except ToolError as error:
            raise ConfigError(f"{name} cannot be fetched. {error}") from None
        if response.status == 200:
            document = Document.from_bytes(response.content, name)
            document.url = name
            return document
        if response.status // 100 != 3 or "Location" not in response.headers:
            break
        url, headers = url.with_user(None).join(URL(response.headers["Location"])), {}
    raise ConfigError(f"{name} cannot be fetched: {response.status_line}.")
