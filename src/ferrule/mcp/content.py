"""A tool's result, between MCP's content blocks and Ferrule's text and media."""

import json
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any
from urllib.parse import quote, urlsplit

import msgspec

from ferrule.core.errors import OutcomeUnknown, ToolError
from ferrule.core.messages import Media
from ferrule.core.outcome import LABELS, Outcome
from ferrule.core.schemas import Schema
from ferrule.core.secrets import redact_error
from ferrule.tools.returns import described

# In a result's `_meta`, since MCP has no word for an outcome that is unknown.
_STATUS, _CAUSE = "ferrule/status", "ferrule/cause"
# What a list or a resource must say of itself in the stateless era.
UNCACHED: dict[str, Any] = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}


def read_result(result: Any, secrets: Iterable[str], wrapped: bool = False) -> str | list[str | Media] | None:
    """What a tool of ours would have returned, or raised, in place of the SDK's `CallToolResult`.

    With `wrapped`, the server puts the tool's value in the field "result".
    """
    parts = [read_block(block) for block in result.content]
    value = result.structured_content
    if value is not None and not _is_repeated(value, result.content):
        parts.append(json.dumps(value, ensure_ascii=False))
    texts = [part for part in parts if isinstance(part, str)]
    if result.is_error:
        text = redact_error("\n".join(texts), secrets).strip() or "The tool failed and gave no reason."
        meta = result.meta or {}
        if meta.get(_STATUS) == "unknown":  # this side adds its own label and advice
            raise OutcomeUnknown(redact_error(str(meta.get(_CAUSE) or text), secrets))
        raise ToolError(text)
    if value is not None and len(texts) == len(parts):
        if wrapped and isinstance(value, dict) and "result" in value:
            value = value["result"]
        return described("\n".join(texts), value)
    return joined(parts)


def joined(parts: list[str | Media]) -> str | list[str | Media] | None:
    """The parts as a tool would return them: one text, unless there is media among them."""
    texts = [part for part in parts if isinstance(part, str)]
    if len(texts) < len(parts):
        return parts
    return "\n".join(texts) if texts else None


def unwrapped_schema(schema: Schema | None) -> Schema | None:
    """Python's servers wrap a value that is no object in the field "result". If so, the value's own schema."""
    fields = schema.get("properties") if schema else None
    if not schema or not isinstance(fields, dict) or fields.keys() != {"result"}:
        return None
    is_wrapper = schema.get("x-fastmcp-wrap-result") or str(schema.get("title", "Output")).endswith("Output")
    if not is_wrapper or not isinstance(fields["result"], dict):
        return None
    return fields["result"] | {"$defs": schema.get("$defs", {})}


def read_block(block: Any) -> str | Media:
    if block.type == "text":
        return block.text  # type: ignore[no-any-return]
    if block.type == "resource_link":
        details = ", ".join(filter(None, (block.title or block.name, block.mime_type, block.description)))
        return f"Resource {block.uri} ({details})"
    if block.type != "resource":
        return _media(block.data, block.mime_type)
    return read_contents(block.resource)


def read_contents(resource: Any) -> str | Media:
    """The text or media of a resource that was read, or embedded in a result."""
    if hasattr(resource, "text"):
        return f"Resource {resource.uri}:\n{resource.text}"
    return _media(resource.blob, resource.mime_type or "application/octet-stream", str(resource.uri))


def _media(encoded: str, media_type: str, name: str = "") -> str | Media:
    try:
        data = b64decode("".join(encoded.split()), validate=True)
    except ValueError:
        data = b""
    if not data:
        return f"[{media_type} left out: its data is empty or not base64]"
    if _is_text(media_type):
        return f"Resource {name}:\n{data.decode(errors='replace')}"
    return Media(data, media_type, name)


def _is_repeated(structured: Any, blocks: list[Any]) -> bool:
    """Whether the blocks say what the structured content says. Most servers send both, and the model needs one."""
    texts = [block.text for block in blocks if block.type == "text"]
    inner = None  # the value of its only field, which may be a mere wrapper
    if isinstance(structured, dict) and len(structured) == 1:
        (inner,) = structured.values()
    if inner in texts:
        return True
    values = [_parsed(text) for text in texts]
    if structured in values:
        return True
    if values and inner is not None and inner in (values, texts, *values):  # a list may come as a block for each item
        return True
    encoded_media = [data for block in blocks if (data := _encoded_media(block))]
    written = str(structured) if encoded_media else ""
    return any(data in written for data in encoded_media)


def _encoded_media(block: Any) -> str:
    return getattr(block.resource, "blob", "") if block.type == "resource" else getattr(block, "data", "")


def write_result(outcome: Outcome, clean: Callable[[str, bool], str]) -> dict[str, Any]:
    """MCP's JSON for an outcome. `clean` makes text, which may be an error's, fit to leave the process."""
    failed = outcome.status != "ok"
    text = clean(outcome.text, failed)
    labelled = text if outcome.status == "error" else LABELS[outcome.status] + text
    content = [{"type": "text", "text": labelled}, *map(_write_media, outcome.media)]
    result = {"resultType": "complete", "content": content, "isError": failed}
    if failed:
        meta: dict[str, str] = {_STATUS: outcome.status}
        if outcome.cause:
            meta[_CAUSE] = clean(outcome.cause, failed)
        result["_meta"] = meta
    elif not isinstance(outcome.value, str) and isinstance(structured := _parsed(text), dict):
        result["structuredContent"] = structured
    return result


def _write_media(media: Media) -> dict[str, Any]:
    kind, encoded = media.media_type.partition("/")[0], b64encode(media.data).decode()
    if kind in ("image", "audio"):
        return {"type": kind, "data": encoded, "mimeType": media.media_type}
    uri = media.name if "://" in media.name and urlsplit(media.name).scheme else f"ferrule:///{quote(media.name)}"
    body = {"blob": encoded}
    if _is_text(media.media_type):
        with suppress(UnicodeDecodeError):
            body = {"text": media.data.decode()}
    return {"type": "resource", "resource": {"uri": uri, "mimeType": media.media_type, **body}}


def _is_text(media_type: str) -> bool:
    return media_type.startswith(("text/", "application/json"))


def _parsed(text: str) -> Any:
    """The value that a text spells, or else the text."""
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError):
        return text
