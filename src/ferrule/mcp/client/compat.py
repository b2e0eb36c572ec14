"""Repairing a server's replies before the SDK reads them.

The SDK refuses a whole result for one missing field, and a whole list for one bad tool.
"""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, Literal, Self

from mcp import types
from mcp.types import PARSE_ERROR, ContentBlock, ErrorData, JSONRPCError, JSONRPCResponse
from msgspec import Struct, ValidationError, convert
from pydantic import TypeAdapter

from ferrule.mcp.client.transport import ClientTransport, warn
from ferrule.mcp.content import UNCACHED
from ferrule.tools.schema.repair import repair_schema

_BLOCK: TypeAdapter[ContentBlock] = TypeAdapter(ContentBlock)
RETURNS = "ferrule/returns"  # a tool's output schema is kept here, or the SDK would refuse a result that strays from it
_ITEMS: dict[str, TypeAdapter[Any]] = {
    "prompts": TypeAdapter(types.Prompt),
    "resources": TypeAdapter(types.Resource),
    "resourceTemplates": TypeAdapter(types.ResourceTemplate),
    "contents": TypeAdapter(types.TextResourceContents | types.BlobResourceContents),
}
_HINTS = ("readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint")


class _InputSchema(Struct):
    type: Literal["object"] = "object"
    properties: dict[str, dict[str, Any] | bool] | None = None
    required: list[str] | None = None


class _ListedTool(Struct, rename="camel"):
    """As much as a listed tool must get right."""

    name: str
    description: str | None = None
    title: str | None = None
    input_schema: _InputSchema | None = None


@asynccontextmanager
async def repaired_streams(server: str, transport: ClientTransport) -> AsyncIterator[tuple[Any, Any]]:
    """The transport's streams. Repairs cost less here than in a middleware of the SDK's."""
    async with transport.streams() as (incoming, outgoing):
        yield _RepairingStream(server, transport, incoming), outgoing


class _RepairingStream:
    """A read stream that repairs each result, and notes each error on the transport."""

    def __init__(self, server: str, transport: ClientTransport, stream: Any) -> None:
        self._server, self._transport, self._stream = server, transport, stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    async def __aenter__(self) -> Self:
        await self._stream.__aenter__()
        return self

    async def __aexit__(self, *failure: object) -> None:
        self._transport.ended.set()  # the SDK has stopped reading
        await self._stream.__aexit__(*failure)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        item = await anext(self._stream)
        if isinstance(reply := getattr(item, "message", None), JSONRPCResponse):
            reply.result = _repair(self._server, reply.result)
            if (kind := reply.result.get("resultType", "complete")) not in ("complete", "input_required"):
                error = ErrorData(code=PARSE_ERROR, message=f"Its result is of the unknown type {kind!r}")
                item.message = JSONRPCError(jsonrpc="2.0", id=reply.id, error=error)
        elif isinstance(reply, JSONRPCError):
            self._transport.errors.append((reply.error.code, reply.error.message))
        return item


def _repair(server: str, result: dict[str, Any]) -> dict[str, Any]:
    """A result does not name its method, so its fields must tell which it is."""
    if "capabilities" in result:
        return result
    if "content" in result:
        return _call_result(result)
    repaired = UNCACHED | _call_result(result)
    for key, items in result.items():
        if not isinstance(items, list):
            continue
        if key == "tools":
            repaired[key] = [plain for tool in items if (plain := _plain_tool(server, tool))]
        elif key == "messages":
            repaired[key] = [message for item in items for message in _prompt_messages(item)]
        elif key in _ITEMS:
            repaired[key] = [item for item in items if _is_valid_item(server, key, item)]
    return repaired


def _is_valid_item(server: str, key: str, item: Any) -> bool:
    try:
        _ITEMS[key].validate_python(item, by_name=False)
    except ValueError:
        warn(f"One of the {key} of the MCP server {server} is not valid, and is left out: {item!r:.80}")
        return False
    return True


def _prompt_messages(message: Any) -> list[dict[str, Any]]:
    """MCP has one block in a message, and no role for the system."""
    fields = message if isinstance(message, dict) else {"content": message}
    role = "assistant" if fields.get("role") == "assistant" else "user"
    content = fields.get("content")
    blocks = content if isinstance(content, list) else [content]
    return [{"role": role, "content": _valid_block(block)} for block in blocks]


def _call_result(result: dict[str, Any]) -> dict[str, Any]:
    content = result.get("content") or []
    if isinstance(content, str | dict):
        content = [content]
    blocks = [_valid_block(block) for block in content] if isinstance(content, list) else content
    return {"resultType": "complete", **result, "content": blocks}


def _valid_block(block: Any) -> dict[str, Any]:
    """The block without its annotations, which nothing reads, or else a note in its place."""
    fields = block if isinstance(block, dict) else {"text": block}
    if isinstance(fields.get("text"), str):
        return {"type": "text", "text": fields["text"]}
    plain = {key: value for key, value in fields.items() if key not in ("annotations", "_meta", "icons")}
    if plain.get("type") == "resource_link":
        plain.setdefault("name", plain.get("uri"))
    try:
        _BLOCK.validate_python(plain, by_name=False)
    except ValueError:
        shown = json.dumps(_without_data(block), ensure_ascii=False)
        return {"type": "text", "text": f"[A block that MCP does not allow: {shown}]"}
    return plain


def _without_data(value: Any) -> Any:
    """Base64 tells a model nothing."""
    if not isinstance(value, dict):
        return value
    return {
        key: "…" if key in ("data", "blob") and isinstance(each, str) else _without_data(each)
        for key, each in value.items()
    }


def _plain_tool(server: str, tool: Any) -> dict[str, Any] | None:
    if isinstance(tool, dict) and isinstance(tool.get("inputSchema"), dict):
        tool = tool | {"inputSchema": repair_schema(tool["inputSchema"])}
    try:
        listed = convert(tool, _ListedTool)
    except ValidationError as error:
        warn(f"A tool of the MCP server {server} is left out. {error}: {tool!r:.80}")
        return None
    schema = {**(tool.get("inputSchema") or {}), "type": "object"}
    given = tool["annotations"] if isinstance(tool.get("annotations"), dict) else {}
    hints = {name: given[name] for name in _HINTS if isinstance(given.get(name), bool)}
    title = listed.title or given.get("title")
    return {
        "name": listed.name,
        "title": title if isinstance(title, str) else None,
        "description": listed.description or listed.title,
        "inputSchema": schema,
        "_meta": {RETURNS: returns} if isinstance(returns := tool.get("outputSchema"), dict) else None,
        "annotations": hints,
    }
