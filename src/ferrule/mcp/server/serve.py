"""Offering tools to MCP clients."""

import asyncio
from collections.abc import Iterable
from typing import Any, TypedDict, Unpack

from ferrule.core.errors import ConfigError
from ferrule.core.limits import Limits
from ferrule.core.secrets import is_secret
from ferrule.mcp.client.transport import require_sdk
from ferrule.tools.registry import Registry


class ServeOptions(TypedDict, total=False):
    name: str
    instructions: str
    deps: Any  # what tools get as `context.deps`
    search: bool  # show a search and a way to call what it finds, in place of the tools
    code: bool  # show one tool that runs a program, in which the tools are functions
    embedder: Any  # for the search of either
    result_size: int  # characters
    port: int | None  # serve HTTP, not stdio; 0 takes a free one
    host: str
    token: str | None  # that HTTP clients must send as a bearer token
    origins: Iterable[str]  # of web pages that may call, besides those on this machine


def serve(*tools: Any, **options: Unpack[ServeOptions]) -> None:
    """Serve whatever an agent's `tools=` takes, until the client leaves or the program is stopped."""
    asyncio.run(serve_async(*tools, **options))


async def serve_async(*tools: Any, **options: Unpack[ServeOptions]) -> None:
    """`serve`, on the running event loop. The toolsets are closed when it ends."""
    require_sdk()
    from ferrule.mcp.server.gateway import CodeGateway, Gateway, ToolList
    from ferrule.mcp.server.handlers import ToolServer

    _check(options)
    registry, token = Registry(tools), options.get("token")
    size = Limits(result_size=options.get("result_size", Limits.result_size)).result_size
    deps, embedder = options.get("deps"), options.get("embedder")
    tool_list = ToolList(registry, deps)
    if options.get("code"):
        tool_list = CodeGateway(registry, deps, embedder)
    elif options.get("search"):
        tool_list = Gateway(registry, deps, embedder, size)
    keys = (token or "", *registry.secrets)
    name, instructions = options.get("name", "ferrule"), options.get("instructions", "")
    server = ToolServer(tool_list, name, instructions, deps, size, filter(is_secret, keys))
    if (port := options.get("port")) is None:
        from ferrule.mcp.server.stdio import serve_stdio

        await serve_stdio(server)
    else:
        from ferrule.mcp.server.http import serve_http

        await serve_http(server, options.get("host", "127.0.0.1"), port, token, options.get("origins", ()))


def _check(options: ServeOptions) -> None:
    if unknown := options.keys() - ServeOptions.__optional_keys__:
        known = ", ".join(sorted(ServeOptions.__optional_keys__))
        raise ConfigError(f"serve has no setting {min(unknown)!r}. The settings are {known}.")
    if options.get("code") and options.get("search"):
        raise ConfigError("Serve with code or with search, not both. Programs get a search when they need one.")
    if options.get("port") is None and (options.get("host") or options.get("origins")):
        raise ConfigError("A host or an origin is for HTTP, which needs a port too.")
