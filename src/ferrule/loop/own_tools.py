"""Ferrule's own three tools: one finds tools, one calls them by name, and one reads a large result."""

from functools import cache
from typing import TYPE_CHECKING, Any

import msgspec

from ferrule.context import results
from ferrule.context.offer import own_name
from ferrule.context.results import READER
from ferrule.core.messages import Call, ToolSpec
from ferrule.core.state import State
from ferrule.search import finder
from ferrule.search.finder import DISPATCH, SEARCH
from ferrule.tools.catalog import Listing
from ferrule.tools.tool import Tool

if TYPE_CHECKING:
    from ferrule.loop.judge import CallContext

_READER_DESCRIPTION = (
    "Read or search an earlier result that was cut short or cleared, without calling its tool again. "
    "It returns one page, or with `search`, each match and its offset."
)
_READER_SCHEMA = {
    "type": "object",
    "properties": {
        "handle": {"type": "string", "description": "As given in the result."},
        "offset": {"type": "integer", "minimum": 0, "default": 0, "description": "The character to start at."},
        "search": {"type": "string", "description": "Plain text to find, in any letter case."},
    },
    "required": ["handle"],
    "additionalProperties": False,
}
SPECS = {
    SEARCH: ToolSpec(SEARCH, "", finder.SEARCH_SCHEMA),
    DISPATCH: ToolSpec(DISPATCH, finder.DISPATCH_DESCRIPTION, finder.DISPATCH_SCHEMA),
    READER: ToolSpec(READER, _READER_DESCRIPTION, _READER_SCHEMA),
}
SOURCE = "(ferrule)"
_NOTICE = 100  # characters left for a page's last line


def resolve(call: Call, listing: Listing, state: State) -> tuple[Tool, str]:
    """The tool that a call means, and its raw arguments. Raises `ToolError`."""
    name, arguments = call.name, call.arguments
    if name in listing.tools:
        return listing.tools[name], arguments
    if name == own_name(DISPATCH, listing) and (state.searching or state.loaded):
        wrapper = _tool(DISPATCH).check(arguments).arguments
        name, arguments = wrapper["name"], msgspec.json.encode(wrapper.get("arguments", {})).decode()
    for own, offered in ((SEARCH, state.searching), (READER, state.searching or state.handles)):
        if offered and name == own_name(own, listing):
            return _tool(own), arguments
    return listing.find(name), arguments


@cache
def _tool(name: str) -> Tool:
    handler = _search if name == SEARCH else _read  # a dispatch is only ever checked, never run
    tool = Tool.define(msgspec.structs.asdict(SPECS[name]), handler, effect="read")
    tool.source = SOURCE
    return tool


async def _search(arguments: dict[str, Any], context: "CallContext") -> str:
    run = context.run
    listing = await run.setup.catalog.open()
    found = await run.offer.finder(listing).find(arguments["query"], int(arguments.get("limit", 5)))
    if not found:
        return finder.NOTHING_FOUND
    found = finder.within(found, _room(context, " " * 100_000)) or found[:1]
    if run.setup.model.adds_tools:
        run.offer.load(found)
        return f"These tools are now in your list: {', '.join(spec.name for spec in found)}."
    return f"Run any of these with {own_name(DISPATCH, listing)}:\n{finder.definitions(found)}"


async def _read(arguments: dict[str, Any], context: "CallContext") -> str:
    text, offset = results.whole(context.run.state, arguments["handle"]), int(arguments.get("offset", 0))
    size = _room(context, text[offset : offset + 100_000])
    if wanted := arguments.get("search"):
        return results.search(text, wanted, offset, size)
    return results.page(text, offset, size)


def _room(context: "CallContext", sample: str) -> int:
    run = context.run
    room = results.room(run.setup.limits.result_size, run.setup.model, run.state, sample)
    return max(int(room * 0.9) - _NOTICE, 1)
