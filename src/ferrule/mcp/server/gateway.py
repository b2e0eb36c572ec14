"""What a served client is shown, and which tool its call means: all the tools, a search, or a way to run programs."""

import asyncio
from contextlib import suppress
from time import monotonic
from typing import Any

from msgspec import to_builtins
from msgspec.json import encode
from msgspec.structs import asdict

from ferrule.core.context import RunContext
from ferrule.core.messages import ToolSpec
from ferrule.loop.builtin_tools import builtin
from ferrule.mcp.client.toolset import MCPServer
from ferrule.search import meta_tools
from ferrule.search.finder import Finder
from ferrule.search.meta_tools import DISPATCH, SEARCH
from ferrule.tools.listing import Listing, Verdicts
from ferrule.tools.registry import Registry
from ferrule.tools.tool import Tool

_EFFECTS = {"read": {"readOnlyHint": True}, "idempotent": {"idempotentHint": True}}
_START_SECONDS = 5  # that a client's first requests wait for the servers behind this one: some give up after ten
_LEAST_SECONDS = 0.5  # that any request waits for them


class ToolList:
    def __init__(self, registry: Registry, deps: Any) -> None:
        self.registry = registry
        self.servers = [toolset for toolset in registry.toolsets if isinstance(toolset, MCPServer)]
        self.answered_early = False  # a client was answered before the toolsets had opened
        self._context, self._verdicts = RunContext(deps), Verdicts()
        self._deadline = monotonic() + _START_SECONDS

    async def open(self) -> Listing:
        return await self.registry.open(self._context, self._verdicts)

    async def open_in_time(self) -> Listing | None:
        """A slow server does not hold this up. Clients hear of the change once it has started."""
        with suppress(TimeoutError):
            return await asyncio.wait_for(self.open(), max(self._deadline - monotonic(), _LEAST_SECONDS))
        if any(server.ready() and server.tools for server in self.servers):
            for server in self.servers:
                server.stop_waiting()
            with suppress(TimeoutError):
                return await asyncio.wait_for(self.open(), _LEAST_SECONDS)
        self.answered_early = True
        return None

    @property
    def running_servers(self) -> list[MCPServer]:
        enabled = (server for server in self.servers if self._verdicts.has_held(server.enabled))
        return [server for server in enabled if server.capabilities and not server.error]

    async def guidance(self) -> str:
        await self.open_in_time()
        return self.registry.guidance(self._verdicts)

    async def entries(self) -> list[dict[str, Any]]:
        listing = await self.open_in_time() or await self.open()
        return [_entry(name, tool) for name, tool in listing.tools.items()]

    def resolve(self, listing: Listing, name: str, arguments: Any) -> tuple[Tool, Any]:
        """The tool that a call means, and its arguments. Raises `ToolError`."""
        return listing.find(name), arguments


class Gateway(ToolList):
    """Shows the pinned tools, a search, and a way to call what it finds."""

    def __init__(self, registry: Registry, deps: Any, embedder: Any, result_size: int) -> None:
        super().__init__(registry, deps)
        self._embedder, self._result_size = embedder, result_size
        self._search = Tool.define(asdict(meta_tools.SEARCH_SPEC), self._find, effect="read")
        self._dispatch = builtin(DISPATCH)  # it is only checked: the tool that it names runs in its place

    async def entries(self) -> list[dict[str, Any]]:
        listing = await self.open_in_time()
        outline = meta_tools.outline(listing) if listing else ""
        tools = listing.tools if listing else {}
        search = _entry(SEARCH, self._search) | {"description": meta_tools.search_description(outline)}
        pinned = (_entry(name, tool) for name, tool in tools.items() if tool.pinned and name not in (SEARCH, DISPATCH))
        return [search, _entry(DISPATCH, self._dispatch), *pinned]

    def resolve(self, listing: Listing, name: str, arguments: Any) -> tuple[Tool, Any]:
        if name == DISPATCH:
            wrapper = self._dispatch.check(encode(arguments).decode()).arguments
            name, arguments = wrapper["name"], wrapper.get("arguments", {})
            if name in listing.tools:  # even one that is named like the search
                return listing.tools[name], arguments
        tool = self._search if name == SEARCH else listing.find(name)
        return tool, arguments

    async def _find(self, arguments: dict[str, Any]) -> str:
        listing, query = await self.open(), arguments["query"]
        finder = Finder.of(listing.whole, self._embedder)
        found = await finder.find(query, int(arguments.get("limit", 5)), listing)
        return await finder.with_hint(self._present(found, listing), query, listing)

    def _present(self, found: list[ToolSpec], listing: Listing) -> str:
        if not found:
            if down := self.registry.down:
                return f"{meta_tools.NOTHING_FOUND} These servers are not running: {', '.join(down)}."
            return meta_tools.NOTHING_FOUND
        found = meta_tools.within(found, self._result_size * 0.9) or found[:1]
        lines = (encode(to_builtins(spec) | _annotations(listing.tools[spec.name])).decode() for spec in found)
        return "\n".join([f"Run any of these with {DISPATCH}:", *lines])


class CodeGateway(ToolList):
    """Shows a tool that runs a program, in which the others are functions."""

    def __init__(self, registry: Registry, deps: Any, embedder: Any) -> None:
        from ferrule.code import Code

        super().__init__(registry, deps)
        self.registry = Registry(Code(registry, embedder=embedder))
        self._without_functions = Registry(Code(()))  # shown while the servers are starting

    async def entries(self) -> list[dict[str, Any]]:
        listing = await self.open_in_time() or await self._without_functions.open()
        return [_entry(name, tool) for name, tool in listing.tools.items()]


def _entry(name: str, tool: Tool) -> dict[str, Any]:
    entry = {"name": name, "description": tool.description, "inputSchema": {**tool.parameters, "type": "object"}}
    if tool.title:
        entry["title"] = tool.title
    return entry | _annotations(tool)


def _annotations(tool: Tool) -> dict[str, Any]:
    """Its server's hints, and over them what the user has said of its effect."""
    hints = {
        "readOnlyHint": tool.read_only_hint,
        "destructiveHint": tool.destructive_hint,
        "idempotentHint": tool.idempotent_hint,
        "openWorldHint": tool.open_world_hint,
    }
    given = {name: value for name, value in hints.items() if value is not None} | _EFFECTS.get(tool.effect, {})
    return {"annotations": given} if given else {}
