"""Offering tools to MCP clients."""

import asyncio
from collections.abc import Iterable
from typing import Any, TypedDict, Unpack

from ferrule.core.errors import ConfigError
from ferrule.core.limits import Limits
from ferrule.core.secrets import is_secret
from ferrule.mcp.client.transport import need_sdk
from ferrule.tools.registry import Registry


class Settings(TypedDict, total=False):
    name: str
    instructions: str
    deps: Any  # what tools get as `context.deps`
    search: bool  # show a search and a way to call what it finds, in place of the tools
    embedder: Any  # for that search
    result_size: int  # characters
    port: int | None  # serve HTTP, not stdio; 0 takes a free one
    host: str
    token: str | None  # that HTTP clients must send as a bearer token
    origins: Iterable[str]  # of web pages that may call, besides those on this machine


def serve(*tools: Any, **settings: Unpack[Settings]) -> None:
    """Serve whatever an agent's `tools=` takes, until the client leaves or the program is stopped."""
    asyncio.run(serve_async(*tools, **settings))


async def serve_async(*tools: Any, **settings: Unpack[Settings]) -> None:
    """`serve`, on the running event loop. The toolsets are closed when it ends."""
    need_sdk()
    from ferrule.mcp.server.gateway import Gateway, Menu
    from ferrule.mcp.server.handlers import Service

    _check(settings)
    registry, token = Registry(tools), settings.get("token")
    size = Limits(result_size=settings.get("result_size", Limits.result_size)).result_size
    menu = Gateway(registry, settings.get("embedder"), size) if settings.get("search") else Menu(registry)
    keys = (token or "", *registry.secrets)
    name, instructions = settings.get("name", "ferrule"), settings.get("instructions", "")
    service = Service(menu, name, instructions, settings.get("deps"), size, filter(is_secret, keys))
    if (port := settings.get("port")) is None:
        from ferrule.mcp.server.stdio import serve_stdio

        await serve_stdio(service)
    else:
        from ferrule.mcp.server.http import serve_http

        await serve_http(service, settings.get("host", "127.0.0.1"), port, token, settings.get("origins", ()))


def _check(settings: Settings) -> None:
    if unknown := settings.keys() - Settings.__optional_keys__:
        known = ", ".join(sorted(Settings.__optional_keys__))
        raise ConfigError(f"serve has no setting {min(unknown)!r}. The settings are {known}.")
    if settings.get("port") is None and (settings.get("host") or settings.get("origins")):
        raise ConfigError("A host or an origin is for HTTP, which needs a port too.")
