"""An agent's tools, under the names that the model uses."""

import asyncio
import inspect
import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from copy import copy
from difflib import get_close_matches
from functools import cached_property
from heapq import nlargest
from operator import is_
from typing import Any, Protocol, Union

from msgspec import Struct

from ferrule.core.canonical import digest
from ferrule.core.context import RunContext
from ferrule.core.entries import ToolId
from ferrule.core.errors import DefinitionError, ToolError
from ferrule.core.messages import HostedTool, ToolSpec
from ferrule.core.text import clip, legal_name, tagged
from ferrule.core.tokens import tools_size
from ferrule.tools.tool import Tool
from ferrule.tools.toolset import Toolset


class HasTool(Protocol):
    """An agent."""

    def as_tool(self) -> Tool: ...


Tools = Union[Callable[..., Any], Tool, Toolset, HostedTool, HasTool, Iterable["Tools"]]  # noqa: UP007 - it refers to itself

_SUBSETS = 32  # of one listing that are kept


class Listing:
    """The tools at one moment. It never changes."""

    def __init__(self, tools: dict[str, Tool], specs: tuple[ToolSpec, ...], whole: "Listing | None" = None) -> None:
        self.tools = tools  # by the name that the model uses
        self.specs = specs
        self.names = tuple(tools)
        self.by_name = dict(zip(tools, specs, strict=True))
        self.pinned = tuple(name for name, tool in tools.items() if tool.pinned)
        self.cache: dict[Any, Any] = {}  # for what is worked out from it, such as a search index
        self._whole = whole
        self._subsets: dict[frozenset[str], Listing] = {}

    @property
    def whole(self) -> "Listing":
        """The listing that this one is a part of."""
        return self._whole or self

    @cached_property
    def size(self) -> int:
        return tools_size(self.specs)

    @cached_property
    def may_ask(self) -> bool:
        return any(tool.approval or tool.effect == "composite" for tool in self.tools.values())

    def without(self, names: frozenset[str]) -> "Listing":
        if not names:
            return self
        if not (subset := self._subsets.get(names)):
            tools = {name: tool for name, tool in self.tools.items() if name not in names}
            subset = Listing(tools, tuple(self.by_name[name] for name in tools), self.whole)
            if len(self._subsets) >= _SUBSETS:
                self._subsets = {}
            self._subsets[names] = subset
        return subset

    def find(self, name: str) -> Tool:
        """Raises `ToolError` with the nearest names."""
        if tool := self.tools.get(name):
            return tool
        meant = [known for known, tool in self.tools.items() if tool.name == name]
        if meant == [legal_name(name)]:  # it was renamed only to suit the APIs
            return self.tools[meant[0]]
        if len(meant) > 1:
            raise ToolError(f"Not run: {clip(name, 80)!r} could mean {' or '.join(meant)}. Call one by its full name.")
        missing = f"There is no tool named {clip(name, 80)!r}."
        if near := meant or self._nearest(name[:128].lower()):
            raise ToolError(f"{missing} The nearest names are: {', '.join(near)}.")
        if 0 < len(self.tools) <= 30:
            raise ToolError(f"{missing} The tools are: {', '.join(self.tools)}.")
        raise ToolError(f"{missing} Use only the tools that you were given.")

    def with_identity(self, identity: ToolId) -> Tool | None:
        """The tool that a journalled call is bound to. Its name for the model may differ from process to process."""
        likely = self.tools.get(identity.name)
        if likely and identity.matches(likely.identity):
            return likely
        namesakes = (tool for tool in self.tools.values() if tool.name == identity.name)
        return next((tool for tool in namesakes if identity.matches(tool.identity)), None)

    def name_of(self, tool: Tool) -> str:
        """The name that the model uses for it."""
        return next((name for name, each in self.tools.items() if each is tool), tool.name)

    def _nearest(self, name: str) -> list[str]:
        lowered = {known.lower(): known for known in self.tools}
        inside = [known for known in lowered if len(name) > 2 and (name in known or known in name)]
        pieces = {name[start : start + 3] for start in range(len(name) - 2)}
        likely = nlargest(200, lowered, key=lambda known: sum(map(known.__contains__, pieces)))  # difflib is slow
        return [lowered[known] for known in dict.fromkeys(get_close_matches(name, likely, 3) + inside[:3])]


class _Source(Struct):
    """A toolset whose tools may change."""

    toolset: Toolset
    prefix: str  # of its tools' names, where they clash
    label: str  # the same, made unique
    takes_context: bool

    async def open(self, context: RunContext[Any]) -> Sequence[Tool]:
        open: Any = self.toolset.open
        return await (open(context) if self.takes_context else open())  # type: ignore[no-any-return]


class Registry:
    """Names are given once and kept, so a toolset that comes and goes never takes over another's calls."""

    def __init__(self, tools: Tools = ()) -> None:
        self.toolsets: list[Toolset] = []
        self.hosted: tuple[HostedTool, ...] = ()
        self.secrets: tuple[str, ...] = ()
        self._sources: list[_Source] = []
        self._own: dict[str, Tool] = {}
        self._names: dict[tuple[int, str], str] = {}  # by source (-1 for none) and tool name
        self._specs: dict[str, ToolSpec | None] = {}  # by the name given, in the order given
        self._latest: tuple[list[Sequence[Tool]], Listing] | None = None  # what the sources gave, and its listing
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

    def add(self, item: Tools) -> None:
        """Add a function, a `Tool`, a toolset, an agent, or a list of them."""
        if isinstance(item, Toolset):
            self._add_toolset(item)
        elif isinstance(item, Tool):
            self._add_tool(item)
        elif isinstance(item, HostedTool):
            self.hosted += (item,)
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
    def down(self) -> list[str]:
        """The names of the toolsets that failed to start."""
        return [toolset.name for toolset in self.toolsets if toolset.error]

    def guidance(self) -> str:
        """What the toolsets have to say to the model, each under its name."""
        said = ((toolset.name, toolset.guidance.strip()) for toolset in self.toolsets)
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

    async def open(self, context: RunContext[Any] | None = None) -> Listing:
        """Ask the changing toolsets for their tools, and list them all."""
        opened: list[Sequence[Tool]] = []
        if self._sources:
            context = context or RunContext()
            if all(source.toolset.ready() for source in self._sources):
                opened = [await source.open(context) for source in self._sources]
            else:
                opened = await asyncio.gather(*(source.open(context) for source in self._sources))
        latest = self._latest
        if latest and len(opened) == len(latest[0]) and all(map(is_, opened, latest[0])):
            return latest[1]
        return self._list(opened)

    async def close(self) -> None:
        if self._closing:  # an agent may be its own descendant
            return
        self._closing = True
        holders = [tool for tool in self._own.values() if tool.effect == "composite"]
        try:
            await asyncio.gather(*(each.close() for each in self.toolsets), *(each.close() for each in holders))
        finally:
            self._closing = False

    def _add_toolset(self, toolset: Toolset) -> None:
        if toolset in self.toolsets:
            raise DefinitionError(f"The toolset {toolset.name or type(toolset).__name__} was added twice.")
        if toolset.fixed:
            self.add(_bound(toolset, toolset.tools, "") if toolset.identity or toolset.ordered else toolset.tools)
        else:
            label = prefix = toolset.name or f"set{len(self._sources) + 1}"
            if any(source.label == label for source in self._sources):
                label = f"{prefix}{len(self._sources) + 1}"
            self._sources.append(_Source(toolset, prefix, label, bool(inspect.signature(toolset.open).parameters)))
        self.toolsets.append(toolset)

    def _add_tool(self, tool: Tool) -> None:
        with self._lock:
            if tool.name in self._own:
                raise DefinitionError(f'There is already a tool named {tool.name!r}. Give one a name="…" of its own.')
            self._own[tool.name] = tool
            self.secrets += tuple(key for key in tool.secrets if key not in self.secrets)
            self._name(-1, tool.name, tool.name)
            self._latest = None

    def _list(self, opened: list[Sequence[Tool]]) -> Listing:
        """Toolsets may give each run other tools, so a listing is made only from what this caller was given."""
        with self._lock:
            found = {self._names[-1, name]: tool for name, tool in self._own.items()} | self._from_sources(opened)
            tools = {name: found[name] for name in self._specs if name in found}
            listing = Listing(tools, tuple(map(self._spec, tools, tools.values())))
            self._latest = opened, listing
            return listing

    def _from_sources(self, opened: list[Sequence[Tool]]) -> dict[str, Tool]:
        counts = Counter(tool.name for tools in opened for tool in tools)
        found = {}
        for index, tools in enumerate(opened):
            source = self._sources[index]
            for tool in _bound(source.toolset, tools, source.label):
                shared = counts[tool.name] > 1 or legal_name(tool.name) in self._specs
                found[self._name(index, tool.name, f"{source.prefix}_{tool.name}" if shared else tool.name)] = tool
        return found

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


def _bound(toolset: Toolset, tools: Iterable[Tool], label: str) -> list[Tool]:
    """Copies that know which toolset they came from."""
    origin = digest(toolset.identity)[:16] if toolset.identity else ""
    copies = [copy(tool) for tool in tools]
    for tool in copies:
        tool.source, tool.origin = label, origin
        tool.queue = f"{id(toolset)}" if toolset.ordered else ""
    return copies
