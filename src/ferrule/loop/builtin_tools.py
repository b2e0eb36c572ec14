"""Ferrule's own three tools: one finds tools, one calls them by name, and one reads a large result."""

from functools import cache
from typing import Any

import msgspec

from ferrule.core.messages import Call, ToolSpec
from ferrule.loop.job import Job
from ferrule.loop.run import Run
from ferrule.prompt import truncation
from ferrule.prompt.truncation import READER, READER_SPEC
from ferrule.search import meta_tools
from ferrule.search.meta_tools import DISPATCH, DISPATCH_SPEC, SEARCH, SEARCH_SPEC
from ferrule.tools.tool import Tool

_SPECS = {spec.name: spec for spec in (SEARCH_SPEC, DISPATCH_SPEC, READER_SPEC)}
_NOTICE = 100  # characters left for a page's last line


def look_up_unlisted(run: Run, call: Call) -> tuple[Tool, str]:
    """The tool and the arguments that a call means, if its name is none of the agent's. Raises `ToolError`."""
    name, arguments = call.name, call.arguments
    if _means(run, name, DISPATCH):
        wrapper = builtin(DISPATCH).check(arguments).arguments
        name, arguments = wrapper["name"], msgspec.json.encode(wrapper.get("arguments", {})).decode()
    for own in (SEARCH, READER):
        if _means(run, name, own):
            return builtin(own), arguments
    return run.tools.visible.find(name), arguments


def _means(run: Run, name: str, own: str) -> bool:
    state = run.state
    if name != run.tools.builtin_name(own) or name in state.hidden:
        return False
    return state.searching or (own == READER and state.handles) or (own == DISPATCH and bool(state.loaded))


@cache
def builtin(name: str) -> Tool:
    handler = _search if name == SEARCH else _read  # a dispatch is only ever checked, never run
    tool = Tool.define(msgspec.structs.asdict(_SPECS[name]), handler, effect="read")
    tool.builtin = True
    return tool


async def _search(arguments: dict[str, Any], context: Job) -> str:
    run, query = context.run, arguments["query"]
    found = await run.tools.search(query, int(arguments.get("limit", 5)))
    return await run.tools.finder.with_hint(_present(run, found), query, run.tools.visible)


def _present(run: Run, found: list[ToolSpec]) -> str:
    if not found:
        return meta_tools.NOTHING_FOUND
    found = meta_tools.within(found, _room(run, " " * 100_000)) or found[:1]
    if run.model.adds_tools:
        run.tools.load(found)
        return f"These tools are now in your list: {', '.join(spec.name for spec in found)}."
    return f"Run any of these with {run.tools.builtin_name(DISPATCH)}:\n{meta_tools.definitions(found)}"


async def _read(arguments: dict[str, Any], context: Job) -> str:
    run, handle = context.run, arguments["handle"]
    result = await run.journal.result(run.state, handle)
    if not result:
        raise truncation.no_such_result(run.state, handle)
    text, offset = result.whole or result.text, int(arguments.get("offset", 0))
    size = _room(run, text[offset : offset + 100_000])
    if wanted := arguments.get("search"):
        return truncation.search(text, wanted, offset, size)
    return truncation.page(text, offset, size)


def _room(run: Run, sample: str) -> int:
    room = truncation.result_budget(run.limits.result_size, run.model, run.state, sample)
    return max(int(room * 0.9) - _NOTICE, 1)
