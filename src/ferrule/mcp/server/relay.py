"""Passing on the prompts and resources of the MCP servers behind this one."""

import asyncio
import re
from typing import Any, NamedTuple
from urllib.parse import quote

from mcp import MCPError, types

from ferrule.core.text import clip, tagged
from ferrule.mcp.client.toolset import MCPServer
from ferrule.mcp.client.transport import RequestFailed, warn
from ferrule.mcp.content import UNCACHED
from ferrule.mcp.server.gateway import ToolList

# The field that names an item of each list.
_KEYS = {"prompts": "name", "resources": "uri", "resource_templates": "uri_template"}
_LIST_SECONDS = 5
_NOT_FOUND = (types.INVALID_PARAMS, types.METHOD_NOT_FOUND, -32002)


class Route(NamedTuple):
    server: MCPServer
    name: str  # the server's own name or URI for the thing


class Relay:
    """A name or a URI stays as it is unless two servers have it. One that was given out never changes its server."""

    def __init__(self, tool_list: ToolList) -> None:
        self._tool_list = tool_list
        self._routes: dict[str, dict[str, Route]] = {kind: {} for kind in _KEYS}
        self._names: dict[tuple[str, MCPServer, str], str] = {}

    async def list_all(self, kind: str) -> list[dict[str, Any]]:
        await self._tool_list.open_in_time()
        servers, key = self._tool_list.running_servers, _KEYS[kind]
        lists = await asyncio.gather(*(_list(server, kind) for server in servers))
        owners: dict[str, set[MCPServer]] = {}
        for server, items in zip(servers, lists, strict=True):
            for item in items:
                owners.setdefault(getattr(item, key), set()).add(server)
        found = {}
        for server, items in zip(servers, lists, strict=True):
            for item in items:
                own = getattr(item, key)
                name = self._name(kind, server, own, is_shared=len(owners[own]) > 1)
                found[name] = _dump(item.model_copy(update={key: name}))
        return list(found.values())

    def _name(self, kind: str, server: MCPServer, own: str, is_shared: bool) -> str:
        routes = self._routes[kind]
        if (kind, server, own) not in self._names:
            name = own
            if is_shared or own in routes:
                name = _prefix(kind, server.name) + own
            if name in routes:
                name = _prefix(kind, tagged(server.name, str(len(routes)))) + own
            self._names[kind, server, own] = name
            routes[name] = Route(server, own)
        return self._names[kind, server, own]

    async def _route(self, kind: str, name: str) -> Route | None:
        if name not in self._routes[kind]:
            await self._tool_list.open()
            await self.list_all(kind)
        return self._routes[kind].get(name)

    async def get_prompt(self, params: types.GetPromptRequestParams) -> dict[str, Any]:
        if not (route := await self._route("prompts", params.name)):
            raise MCPError(types.INVALID_PARAMS, f"There is no prompt {clip(params.name, 80)!r}.")
        server, name = route
        return _dump(await server.request(lambda client: client.get_prompt(name, params.arguments)))

    async def complete(self, params: types.CompleteRequestParams) -> dict[str, Any]:
        is_prompt = isinstance(params.ref, types.PromptReference)
        kind, field = ("prompts", "name") if is_prompt else ("resource_templates", "uri")
        route = await self._route(kind, getattr(params.ref, field))
        if not route or "completions" not in route.server.capabilities:
            return {"completion": {"values": []}}
        reference = params.ref.model_copy(update={field: route.name})
        argument = _dump(params.argument)
        others = params.context.arguments if params.context else None
        return _dump(await route.server.request(lambda client: client.complete(reference, argument, others)))

    async def read_resource(self, params: types.ReadResourceRequestParams) -> dict[str, Any]:
        for server, uri in await self.resource_routes(params.uri):
            try:
                result = await server.request(lambda client: client.read_resource(uri))  # noqa: B023 - awaited here
            except RequestFailed as error:
                if error.code in _NOT_FOUND:
                    continue
                raise
            contents = [_dump(each) | ({"uri": params.uri} if each.uri == uri else {}) for each in result.contents]
            return UNCACHED | {"contents": contents}
        raise MCPError(types.INVALID_PARAMS, f"There is no resource {clip(params.uri, 200)!r}.", {"uri": params.uri})

    async def resource_routes(self, uri: str) -> list[Route]:
        """The server that lists it, else those with a template that it fits, else any: a link need not be listed."""
        if route := await self._route("resources", uri):
            return [route]
        await self.list_all("resource_templates")
        servers = [server for server in self._tool_list.running_servers if "resources" in server.capabilities]
        fitting = [
            Route(server, uri.removeprefix(template.removesuffix(own)))
            for template, (server, own) in self._routes["resource_templates"].items()
            if server in servers and _fits(uri, template)
        ]
        return list(dict.fromkeys(fitting)) or [Route(server, uri) for server in servers]


def _dump(model: Any) -> dict[str, Any]:
    return dict(model.model_dump(mode="json", by_alias=True, exclude_none=True))


async def _list(server: MCPServer, kind: str) -> list[Any]:
    """One server that fails or hangs does not lose the lists of the others."""
    try:
        return await asyncio.wait_for(server.list_all(kind), _LIST_SECONDS)
    except (RequestFailed, TimeoutError) as error:
        reason = str(error) or f"It did not answer within {_LIST_SECONDS} seconds."
    warn(f"The {kind.replace('_', ' ')} of the MCP server {server.name} are left out. {reason}")
    return []


def _prefix(kind: str, server: str) -> str:
    return f"{server}_" if kind == "prompts" else f"ferrule://{quote(server, safe='')}/"


def _fits(uri: str, template: str) -> bool:
    """Whether it has the template's fixed pieces, in order."""
    first, *others = re.split(r"\{[^{}]*\}", template)
    if not uri.startswith(first):
        return False
    rest = uri.removeprefix(first)
    for piece in filter(None, others):
        _, found, rest = rest.partition(piece)
        if not found:
            return False
    return True
