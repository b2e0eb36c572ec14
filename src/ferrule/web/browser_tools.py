"""The tools that a browser declares. Their calls wait until it sends their results."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import msgspec

from ferrule._runtime.logs import log
from ferrule.agent import Agent
from ferrule.core.context import RunContext
from ferrule.core.errors import DefinitionError
from ferrule.core.text import legal_name
from ferrule.prompt.truncation import READER
from ferrule.search.meta_tools import DISPATCH, SEARCH
from ferrule.stores import SQLStore
from ferrule.tools.tool import Tool
from ferrule.tools.toolset import Toolset
from ferrule.web.submission import Json, Rejected, WebLimits

SOURCE = "ferrule.web"  # of their calls; a server's own toolset may well be named "browser"
KEPT = 64  # how many sets of declared tools are cached
_MOST_NAMES = 100_000  # an agent never forgets a name that it has given to a tool
_BUILTIN = frozenset({SEARCH, DISPATCH, READER})


class _DeclaredTools(Toolset):
    fixed = False  # so that it is compared with what the server's other toolsets offer at each moment
    yields = True
    follows_handoffs = True

    def __init__(self, definitions: list[Json]) -> None:
        by_name = {each["name"]: each for each in definitions if each["name"] not in _BUILTIN}
        super().__init__([Tool.define(each, pinned=True) for each in by_name.values()], name=SOURCE)

    def ready(self) -> bool:
        return True


class BrowserTools(Toolset):
    """For the agent of a Temporal worker: the tools that each thread's browser has declared, read from the store."""

    fixed = False
    yields = True
    follows_handoffs = True

    def __init__(self, store: SQLStore) -> None:
        super().__init__(name=SOURCE)
        self._store = store
        self._names: set[str] = set()
        self._tools_of = lru_cache(KEPT)(_tools_of)

    async def open(self, context: RunContext[Any] | None = None) -> Sequence[Tool]:
        note = await self._store.note(context.thread) if context else {}
        tools = self._tools_of(msgspec.json.encode(note.get("tools", [])))
        names = {tool.name for tool in tools}
        if len(self._names) >= _MOST_NAMES and not names <= self._names:
            log.warning("Browsers have declared %d names of tools, and this process takes no more.", _MOST_NAMES)
            return ()
        self._names |= names
        return tools


def _tools_of(definitions: bytes) -> Sequence[Tool]:
    return _DeclaredTools(msgspec.json.decode(definitions)).tools


class Declared(msgspec.Struct):
    """A tool as a request has it."""

    name: str = ""
    description: str | None = None
    parameters: Json | None = None


def definitions_of(declared: list[Declared], limits: WebLimits) -> list[Json]:
    if len(declared) > limits.tools or len(msgspec.json.encode(declared)) > limits.tools_size:
        raise Rejected(413, f"A client may declare {limits.tools} tools, in {limits.tools_size:,} bytes.")
    for tool in declared:
        if not tool.name or legal_name(tool.name) != tool.name:
            raise Rejected(400, f"{tool.name!r:.80} cannot be a tool's name. Use letters, digits, _ and -.")
    return [msgspec.structs.asdict(tool) for tool in declared]


def with_browser_tools(agent: Agent[Any, Any], definitions: list[Json]) -> Agent[Any, Any]:
    try:
        toolset = _DeclaredTools(definitions)
    except (DefinitionError, RecursionError) as error:
        raise Rejected(400, f"A declared tool cannot be used: {error!s:.300}") from None
    agent = agent.replace()
    if not any(isinstance(each, BrowserTools) for each in agent.registry.toolsets):
        agent.add(toolset)
    return agent
