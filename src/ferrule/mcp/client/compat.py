"""The SDK refuses a whole result for a missing default, and a whole list for one bad tool. This comes first."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, Literal, Self

from mcp.types import PARSE_ERROR, ContentBlock, ErrorData, JSONRPCError, JSONRPCResponse
from msgspec import Struct, ValidationError, convert
from pydantic import TypeAdapter

from ferrule.mcp.client.transport import ClientTransport, warn
from ferrule.tools.schema.repair import repair_schema

_BLOCK: TypeAdapter[ContentBlock] = TypeAdapter(ContentBlock)
RETURNS = "ferrule/returns"  # a tool's output schema is kept here, or the SDK would refuse a result that strays from it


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
    """A middleware of the SDK's could do this too, but any at all makes a call a tenth dearer."""
    async with transport.streams() as (incoming, outgoing):
        yield _RepairingStream(server, transport, incoming), outgoing


class _RepairingStream:
    """A read stream."""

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
    """Only the start, a list and a call get results here, and their fields tell them apart."""
    if "content" not in result and isinstance(result.get("tools"), list):
        tools = [plain for tool in result["tools"] if (plain := _plain_tool(server, tool))]
        return {"resultType": "complete", "ttlMs": 0, "cacheScope": "private", **result, "tools": tools}
    return result if "capabilities" in result else _call_result(result)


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
    hints = tool.get("annotations")
    read_only = isinstance(hints, dict) and hints.get("readOnlyHint") is True
    return {
        "name": listed.name,
        "description": listed.description or listed.title,
        "inputSchema": schema,
        "annotations": {"readOnlyHint": read_only},
        "_meta": {RETURNS: returns} if isinstance(returns := tool.get("outputSchema"), dict) else None,
    }
