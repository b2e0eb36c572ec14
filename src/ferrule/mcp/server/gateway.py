"""What a served client is shown, and which tool its call means: all the tools, or a search in their place."""

import asyncio
from typing import Any

from msgspec.json import encode
from msgspec.structs import asdict

from ferrule.loop.builtin_tools import builtin
from ferrule.search import meta_tools
from ferrule.search.meta_tools import DISPATCH, SEARCH, Finder
from ferrule.tools.listing import Listing
from ferrule.tools.registry import Registry
from ferrule.tools.tool import Tool

_HINTS = {"read": {"readOnlyHint": True}, "idempotent": {"idempotentHint": True}}


class ToolList:
    list_timeout = float("inf")  # seconds that `entries` waits for the servers behind it

    def __init__(self, registry: Registry) -> None:
        self.registry = registry

    async def entries(self) -> list[dict[str, Any]]:
        return [_entry(name, tool) for name, tool in (await self.registry.open()).tools.items()]

    def resolve(self, listing: Listing, name: str, arguments: Any) -> tuple[Tool, Any]:
        """The tool that a call means, and its arguments. Raises `ToolError`."""
        return listing.find(name), arguments


class Gateway(ToolList):
    """Shows the pinned tools, a search, and a way to call what it finds."""

    list_timeout = 5  # some clients give up on a server after ten

    def __init__(self, registry: Registry, embedder: Any, result_size: int) -> None:
        super().__init__(registry)
        self._embedder, self._result_size = embedder, result_size
        self._search = Tool.define(asdict(meta_tools.SEARCH_SPEC), self._find, effect="read")
        self._dispatch = builtin(DISPATCH)  # it is only checked: the tool that it names runs in its place

    async def entries(self) -> list[dict[str, Any]]:
        """A slow server does not hold this up. The client hears of the change once it has started."""
        try:
            listing = await asyncio.wait_for(self.registry.open(), self.list_timeout)
        except TimeoutError:
            outline, tools = "", {}
        else:
            outline, tools = meta_tools.outline(listing), listing.tools
        search = _entry(SEARCH, self._search) | {"description": meta_tools.search_description(outline)}
        pinned = (_entry(name, tool) for name, tool in tools.items() if tool.pinned and name not in (SEARCH, DISPATCH))
        return [search, _entry(DISPATCH, self._dispatch), *pinned]

    def resolve(self, listing: Listing, name: str, arguments: Any) -> tuple[Tool, Any]:
        if name == DISPATCH:
            wrapper = self._dispatch.check(encode(arguments).decode()).arguments
            name, arguments = wrapper["name"], wrapper.get("arguments", {})
            if name in listing.tools:  # even one that is named like the search
                return listing.tools[name], arguments
        return self._search if name == SEARCH else listing.find(name), arguments

    async def _find(self, arguments: dict[str, Any]) -> str:
        listing = await self.registry.open()
        found = await Finder.of(listing, self._embedder).find(arguments["query"], int(arguments.get("limit", 5)))
        if not found:
            if down := self.registry.down:
                return f"{meta_tools.NOTHING_FOUND} These servers are not running: {', '.join(down)}."
            return meta_tools.NOTHING_FOUND
        found = meta_tools.within(found, self._result_size * 0.9) or found[:1]
        return f"Run any of these with {DISPATCH}:\n{meta_tools.definitions(found)}"


def _entry(name: str, tool: Tool) -> dict[str, Any]:
    entry = {"name": name, "description": tool.description, "inputSchema": {**tool.parameters, "type": "object"}}
    return entry | {"annotations": _HINTS[tool.effect]} if tool.effect in _HINTS else entry
