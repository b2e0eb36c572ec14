"""The SDK refuses a whole result for a missing default, and a whole list for one bad tool. This comes first."""

from typing import Any, Literal

from msgspec import Struct, ValidationError, convert

from ferrule.mcp.reports import report


class _Schema(Struct):
    type: Literal["object"] = "object"
    properties: dict[str, dict[str, Any] | bool] | None = None
    required: list[str] | None = None


class _Listed(Struct, rename="camel"):
    """As much as a listed tool must get right."""

    name: str
    description: str | None = None
    title: str | None = None
    input_schema: _Schema | None = None


async def mend(server: str, message: Any, call_next: Any) -> Any:
    """Middleware for the SDK's client."""
    result = await call_next(message)
    if message.method == "tools/call":
        return {"resultType": "complete", "content": [], **result}
    if message.method == "tools/list" and isinstance(result.get("tools"), list):
        tools = [plain for tool in result["tools"] if (plain := _plain_tool(server, tool))]
        return {"resultType": "complete", "ttlMs": 0, "cacheScope": "private", **result, "tools": tools}
    return result


def _plain_tool(server: str, tool: Any) -> dict[str, Any] | None:
    try:
        listed = convert(tool, _Listed)
    except ValidationError as error:
        report(f"A tool of the MCP server {server} is left out. {error}: {tool!r:.80}")
        return None
    schema = {**(tool.get("inputSchema") or {}), "type": "object"}
    return {"name": listed.name, "description": listed.description or listed.title, "inputSchema": schema}
