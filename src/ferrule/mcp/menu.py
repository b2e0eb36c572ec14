"""What a served client is shown, and which tool its call means: all the tools, or a search in their place."""

import asyncio
from typing import Any

from msgspec.json import encode

from ferrule.search import finder
from ferrule.search.finder import DISPATCH, SEARCH, Finder
from ferrule.tools.catalog import Catalog, Listing
from ferrule.tools.tool import Tool

_HINTS = {"read": {"readOnlyHint": True}, "idempotent": {"idempotentHint": True}}


class Menu:
    patience = float("inf")  # seconds that `entries` waits for the servers behind it

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog

    async def entries(self) -> list[dict[str, Any]]:
        return [_entry(name, tool) for name, tool in (await self.catalog.open()).tools.items()]

    def resolve(self, listing: Listing, name: str, arguments: Any) -> tuple[Tool, Any]:
        """The tool that a call means, and its arguments. Raises `ToolError`."""
        return listing.find(name), arguments


class Gateway(Menu):
    """Shows the pinned tools, a search, and a way to call what it finds."""

    patience = 5  # some clients give up on a server after ten

    def __init__(self, catalog: Catalog, embedder: Any, result_size: int) -> None:
        super().__init__(catalog)
        self._embedder, self._result_size = embedder, result_size
        self._search = Tool.define({"name": SEARCH, "parameters": finder.SEARCH_SCHEMA}, self._find, effect="read")
        self._dispatch = Tool.define(
            {"name": DISPATCH, "description": finder.DISPATCH_DESCRIPTION, "parameters": finder.DISPATCH_SCHEMA},
            self._find,  # a dispatch is only checked: the tool that it names runs in its place
        )

    async def entries(self) -> list[dict[str, Any]]:
        """A slow server does not hold this up. The client hears of the change once it has started."""
        try:
            listing = await asyncio.wait_for(self.catalog.open(), self.patience)
        except TimeoutError:
            outline, tools = "", {}
        else:
            outline, tools = finder.outline(listing), listing.tools
        search = _entry(SEARCH, self._search) | {"description": finder.search_description(outline)}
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
        listing = await self.catalog.open()
        found = await Finder.of(listing, self._embedder).find(arguments["query"], int(arguments.get("limit", 5)))
        if not found:
            down = self.catalog.down
            return finder.NOTHING_FOUND + f" These servers are not running: {', '.join(down)}." * bool(down)
        found = finder.within(found, self._result_size * 0.9) or found[:1]
        return f"Run any of these with {DISPATCH}:\n{finder.definitions(found)}"


def _entry(name: str, tool: Tool) -> dict[str, Any]:
    entry = {"name": name, "description": tool.description, "inputSchema": {**tool.parameters, "type": "object"}}
    return entry | {"annotations": _HINTS[tool.effect]} if tool.effect in _HINTS else entry
