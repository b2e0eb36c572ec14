"""An agent's tools, under the names that the model uses."""

import asyncio
import inspect
import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from copy import copy
from functools import partial
from typing import Any, Protocol, Union

from msgspec import Struct

from ferrule.core.canonical import digest
from ferrule.core.context import RunContext
from ferrule.core.entries import ToolId
from ferrule.core.errors import DefinitionError
from ferrule.core.messages import HostedTool, ToolSpec
from ferrule.core.text import legal_name, tagged
from ferrule.tools.adapters import ForeignTool, foreign_class
from ferrule.tools.listing import Listing, Verdicts, with_room
from ferrule.tools.tool import Tool
from ferrule.tools.toolset import Toolset

# Seconds that a slow toolset may hold up a run.
AFTER_ANOTHER = 5  # once another has opened, or as long again as that took
BESIDE_FIXED_TOOLS = 15

_NO_SOURCE = -1  # in place of a source's index, for the agent's own tools


class HasTool(Protocol):
    """An agent."""

    def as_tool(self) -> Tool: ...


Tools = Union[Callable[..., Any], Tool, Toolset, HostedTool, HasTool, ForeignTool, Iterable["Tools"]]  # noqa: UP007 - it refers to itself


class _Source(Struct):
    """A toolset whose tools may change."""

    toolset: Toolset
    prefix: str  # of its tools' names, where they clash
    label: str  # the same, made unique
    parameters: Collection[str]  # of its `open`

    async def open(self, context: RunContext[Any], verdicts: Verdicts | None, needed: bool) -> Sequence[Tool]:
        open: Any = self.toolset.open
        if "verdicts" in self.parameters:
            open = partial(open, verdicts=verdicts, needed=needed)
        return await (open(context) if self.parameters else open())  # type: ignore[no-any-return]


class Registry:
    """Names are given once and kept, so a toolset that comes and goes never takes over another's calls."""

    def __init__(self, tools: Tools = ()) -> None:
        self.toolsets: list[Toolset] = []
        self.agent_tools: tuple[Tool, ...] = ()
        self.hosted: tuple[HostedTool, ...] = ()
        self.secrets: tuple[str, ...] = ()
        self._sources: list[_Source] = []
        self._own: dict[str, Tool] = {}
        self._names: dict[tuple[int, str], str] = {}  # by source and tool name
        self._specs: dict[str, ToolSpec | None] = {}  # by the name given, in the order given
        # By the ids of what the sources gave, which is kept alive beside its listing. It may differ by user.
        self._listings: dict[tuple[int, ...], tuple[list[Sequence[Tool]], Listing]] = {}
        self._lock = threading.Lock()
        self._closing = False
        self.add(tools)

    def copy(self) -> "Registry":
        """The same tools, to be added to apart. It shares their listing, and so its search index, until then."""
        with self._lock:
            other = copy(self)
            other.toolsets, other._sources = self.toolsets.copy(), self._sources.copy()
            other._own, other._names, other._specs = self._own.copy(), self._names.copy(), self._specs.copy()
        other._lock, other._closing = threading.Lock(), False
        return other

    @property
    def is_empty(self) -> bool:
        return not (self._own or self.toolsets)

    def add(self, item: Tools) -> None:
        """Add a function, a `Tool`, a toolset, an agent, or a list of them."""
        if isinstance(item, Toolset):
            self._add_toolset(item)
        elif isinstance(item, Tool):
            self._add_tool(item)
        elif isinstance(item, HostedTool):
            self.hosted += (item,)
        elif foreign_class(item):  # before the next, since LangChain has an `as_tool` of its own
            self._add_tool(Tool(item))  # type: ignore[arg-type]
        elif hasattr(item, "as_tool"):
            self._add_tool(item.as_tool())
        elif isinstance(item, dict):
            raise DefinitionError("A JSON definition needs a handler. Use Tool.define(definition, handler).")
        elif isinstance(item, Iterable) and not (callable(item) or isinstance(item, str | bytes)):
            for each in item:
                self.add(each)
        else:
            self._add_tool(Tool(item))  # type: ignore[arg-type]

    @property
    def only_for_models(self) -> list[Tool | HostedTool]:
        """The tools that code cannot call."""
        return [*self.hosted, *(tool for tool in self.agent_tools if tool.hands_off)]

    def for_code(self) -> "Registry":
        """A copy with all the others."""
        other = self.copy()
        other.hosted, other._listings = (), {}
        other.agent_tools = tuple(tool for tool in self.agent_tools if not tool.hands_off)
        other._own = {name: tool for name, tool in self._own.items() if not tool.hands_off}
        return other

    @property
    def labels(self) -> list[str]:
        return [source.label for source in self._sources]

    @property
    def down(self) -> list[str]:
        """The names of the toolsets that failed to start."""
        return [toolset.name for toolset in self.toolsets if toolset.error]

    def guidance(self, verdicts: Verdicts) -> str:
        """What the enabled toolsets have to say to the model, each under its name."""
        said = ((each.name, each.guidance.strip()) for each in self.toolsets if verdicts.has_held(each.enabled))
        return "\n\n".join(f"# {name}\n{text}" if name else text for name, text in said if text)

    def why_down(self, identity: ToolId, listing: Listing) -> str | None:
        """Why a tool that is missing may yet come back: its toolset reports an error, or offers nothing at all."""
        working: Collection[str] = {tool.source for tool in listing.whole.tools.values()}
        for source in self._sources:
            error = source.toolset.error
            # Format 1 did not record the source of a call that waits.
            if error and identity.source in ("", source.label):
                return f"{source.label} did not start. {error}"
            if identity.source == source.label and source.label not in working:
                return f"{source.label} offers no tools."
        return None

    async def open(
        self, context: RunContext[Any] | None = None, verdicts: Verdicts | None = None, needed: Collection[str] = ()
    ) -> Listing:
        """Ask the changing toolsets for their tools, and list them all.

        With a run's `verdicts`, those that are not enabled for it are left out. Those whose labels are `needed`
        are waited for, however slow.
        """
        opened: list[Sequence[Tool]] = []
        if self._sources:
            opened = await self._open_sources(context or RunContext(), verdicts, needed)
        key = tuple(map(id, opened))
        listing = known[1] if (known := self._listings.get(key)) else self._list(key, opened)
        if verdicts and listing.conditions:
            return await verdicts.apply(listing, context or RunContext())
        return listing

    async def _open_sources(
        self, context: RunContext[Any], verdicts: Verdicts | None, needed: Collection[str]
    ) -> list[Sequence[Tool]]:
        wanted = [
            source
            for source in self._sources
            if not (verdicts and source.toolset.enabled) or await verdicts.holds(source.toolset.enabled, context)
        ]
        if all(source.toolset.ready() for source in wanted):
            opened = [await source.open(context, verdicts, source.label in needed) for source in wanted]
        else:
            opened = await self._open_side_by_side(wanted, context, verdicts, needed)
        by_label = {source.label: tools for source, tools in zip(wanted, opened, strict=True)}
        return [by_label.get(source.label, ()) for source in self._sources]

    async def _open_side_by_side(
        self, sources: list[_Source], context: RunContext[Any], verdicts: Verdicts | None, needed: Collection[str]
    ) -> list[Sequence[Tool]]:
        """With no other tools to work with, a run waits for as long as it takes."""
        loop = asyncio.get_running_loop()
        began, slow = loop.time(), {source.label: source.toolset for source in sources}

        def stop_waiting() -> None:
            for label, toolset in slow.items():
                if label not in needed:
                    toolset.stop_waiting()

        async def open(source: _Source) -> Sequence[Tool]:
            tools = await source.open(context, verdicts, source.label in needed)
            slow.pop(source.label, None)
            if tools and slow:
                timers.append(loop.call_later(max(AFTER_ANOTHER, loop.time() - began), stop_waiting))
            return tools

        timers = [loop.call_later(BESIDE_FIXED_TOOLS, stop_waiting)] if self._own else []
        try:
            return await asyncio.gather(*map(open, sources))
        finally:
            slow.clear()
            for timer in timers:
                timer.cancel()

    async def close(self) -> None:
        if self._closing:  # an agent may be its own descendant
            return
        self._closing = True
        try:
            await asyncio.gather(
                *(each.close() for each in self.toolsets), *(each.close() for each in self.agent_tools)
            )
        finally:
            self._closing = False

    def _add_toolset(self, toolset: Toolset) -> None:
        if toolset in self.toolsets:
            raise DefinitionError(f"The toolset {toolset.name or type(toolset).__name__} was added twice.")
        if toolset.fixed:
            needs_binding = toolset.identity or toolset.ordered or toolset.enabled
            self.add(_bound(toolset, toolset.tools, "") if needs_binding else toolset.tools)
        else:
            label = prefix = toolset.name or f"set{len(self._sources) + 1}"
            if any(source.label == label for source in self._sources):
                label = f"{prefix}{len(self._sources) + 1}"
            self._sources.append(_Source(toolset, prefix, label, inspect.signature(toolset.open).parameters))
            self.secrets += toolset.secrets
        self.toolsets.append(toolset)
        self._listings = {}

    def _add_tool(self, tool: Tool) -> None:
        with self._lock:
            if tool.name in self._own:
                raise DefinitionError(f'There is already a tool named {tool.name!r}. Give one a name="…" of its own.')
            self._own[tool.name] = tool
            self.secrets += tuple(key for key in tool.secrets if key not in self.secrets)
            self._name(_NO_SOURCE, tool.name, tool.name)
            self._listings = {}
            if tool.leads_to_agent:
                self.agent_tools += (tool,)

    def _list(self, key: tuple[int, ...], opened: list[Sequence[Tool]]) -> Listing:
        """Toolsets may give each run other tools, so a listing is made only from what this caller was given."""
        with self._lock:
            found = {self._names[_NO_SOURCE, name]: tool for name, tool in self._own.items()}
            found |= self._from_sources(opened)
            tools = {name: found[name] for name in self._specs if name in found}
            listing = Listing(tools, tuple(map(self._spec, tools, tools.values())))
            self._listings = with_room(self._listings) | {key: (opened, listing)}
            return listing

    def _from_sources(self, opened: list[Sequence[Tool]]) -> dict[str, Tool]:
        opened = self._without_yielded(opened)
        counts = Counter(tool.name for tools in opened for tool in tools)
        found = {}
        for index, tools in enumerate(opened):
            source = self._sources[index]
            for tool in _bound(source.toolset, tools, source.label):
                shared = counts[tool.name] > 1 or legal_name(tool.name) in self._specs
                found[self._name(index, tool.name, f"{source.prefix}_{tool.name}" if shared else tool.name)] = tool
        return found

    def _without_yielded(self, opened: list[Sequence[Tool]]) -> list[Sequence[Tool]]:
        yielding = {index for index, source in enumerate(self._sources) if source.toolset.yields}
        if not yielding:
            return opened
        taken = {_loosely(given) for (index, _), given in self._names.items() if index not in yielding}
        for index, tools in enumerate(opened):
            if index not in yielding:
                prefix = self._sources[index].prefix
                taken.update(_loosely(name) for tool in tools for name in (tool.name, f"{prefix}_{tool.name}"))
        return [
            [tool for tool in tools if _loosely(tool.name) not in taken] if index in yielding else tools
            for index, tools in enumerate(opened)
        ]

    def _name(self, owner: int, own_name: str, wanted: str) -> str:
        if (owner, own_name) not in self._names:
            name = legal_name(wanted)
            if name in self._specs:
                name = tagged(name, f"{owner}:{own_name}")
            self._names[owner, own_name] = name
            self._specs[name] = None
        return self._names[owner, own_name]

    def _spec(self, name: str, tool: Tool) -> ToolSpec:
        """Reuse the spec while the tool is unchanged, and with it each codec's encoding."""
        spec = self._specs[name]
        if not spec or spec.parameters is not tool.parameters or spec.description != tool.description:
            spec = self._specs[name] = ToolSpec(name, tool.description, tool.parameters)
        return spec


def _loosely(name: str) -> str:
    """The same for names that a model may take for each other."""
    return "".join(filter(str.isalnum, legal_name(name))).lower()


def _bound(toolset: Toolset, tools: Iterable[Tool], label: str) -> list[Tool]:
    """Copies that know which toolset they came from."""
    origin = digest(toolset.identity)[:16] if toolset.identity else ""
    copies = [copy(tool) for tool in tools]
    for tool in copies:
        tool.source, tool.origin = label, origin
        tool.queue = f"{id(toolset)}" if toolset.ordered else ""
        if toolset.enabled and toolset.fixed:  # any other is not opened unless it is enabled
            tool.conditions += (toolset.enabled,)
    return copies
