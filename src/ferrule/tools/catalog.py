"""An agent's tools, under the names that the model uses."""

import asyncio
import threading
from collections import Counter
from collections.abc import Iterable, Sequence
from copy import copy
from difflib import get_close_matches
from heapq import nlargest
from operator import is_
from typing import Any

from ferrule.core.errors import DefinitionError, ToolError
from ferrule.core.messages import ToolSpec
from ferrule.core.sizes import tools_size
from ferrule.core.text import clip, legal_name, tagged
from ferrule.tools.tool import Tool
from ferrule.tools.toolset import Toolset


class Listing:
    """The tools at one moment. It never changes."""

    def __init__(self, tools: dict[str, Tool], specs: tuple[ToolSpec, ...]) -> None:
        self.tools = tools  # by the name that the model uses
        self.specs = specs
        self.names = tuple(tools)
        self.by_name = dict(zip(tools, specs, strict=True))
        self.pinned = tuple(name for name, tool in tools.items() if tool.pinned)
        self.size = tools_size(specs)
        self.cache: dict[Any, Any] = {}  # for what is worked out from it, such as a search index

    def find(self, name: str) -> Tool:
        """Raises `ToolError` with the nearest names."""
        if tool := self.tools.get(name) or next((t for t in self.tools.values() if t.name == name), None):
            return tool
        missing = f"There is no tool named {clip(name, 80)!r}."
        if near := self._nearest(name[:128].lower()):
            raise ToolError(f"{missing} The nearest names are: {', '.join(near)}.")
        if 0 < len(self.tools) <= 30:
            raise ToolError(f"{missing} The tools are: {', '.join(self.tools)}.")
        raise ToolError(f"{missing} Use only the tools that you were given.")

    def name_of(self, tool: Tool) -> str:
        """The name that the model uses for it."""
        return next((name for name, each in self.tools.items() if each is tool), tool.name)

    def _nearest(self, name: str) -> list[str]:
        lowered = {known.lower(): known for known in self.tools}
        inside = [known for known in lowered if len(name) > 2 and (name in known or known in name)]
        pieces = {name[start : start + 3] for start in range(len(name) - 2)}
        likely = nlargest(200, lowered, key=lambda known: sum(map(known.__contains__, pieces)))  # difflib is slow
        return [lowered[known] for known in dict.fromkeys(get_close_matches(name, likely, 3) + inside[:3])]


class Catalog:
    """Names are given once and kept, so a toolset that comes and goes never takes over another's calls."""

    def __init__(self, tools: Iterable[Any] = ()) -> None:
        self.toolsets: list[Toolset] = []
        self.secrets: tuple[str, ...] = ()
        self._changing: list[Toolset] = []
        self._own: dict[str, Tool] = {}
        self._opened: list[Sequence[Tool]] = []
        self._names: dict[tuple[int, str], str] = {}  # by toolset (-1 for none) and tool name
        self._specs: dict[str, ToolSpec | None] = {}  # by the name given, in the order given
        self._listing: Listing | None = None
        self._lock = threading.Lock()
        self._closing = False
        self.add(tools)

    def add(self, item: Any) -> None:
        """Add a function, a `Tool`, a toolset, an agent, or a list of them."""
        if isinstance(item, Toolset):
            self._add_toolset(item)
        elif isinstance(item, Tool):
            self._add_tool(item)
        elif hasattr(item, "as_tool"):
            self._add_tool(item.as_tool())
        elif isinstance(item, Iterable) and not (callable(item) or isinstance(item, str | bytes | dict)):
            for each in item:
                self.add(each)
        elif isinstance(item, dict):
            raise DefinitionError("A JSON definition needs a handler. Use Tool.define(definition, handler).")
        else:
            self._add_tool(Tool(item))

    @property
    def items(self) -> list[Tool | Toolset]:
        """What another catalogue needs in order to offer the same tools."""
        grouped = {id(tool) for toolset in self.toolsets if toolset.fixed for tool in toolset.tools}
        return [*(tool for tool in self._own.values() if id(tool) not in grouped), *self.toolsets]

    @property
    def down(self) -> list[str]:
        """The names of the toolsets that failed to start."""
        return [toolset.name for toolset in self.toolsets if toolset.error]

    def _add_toolset(self, toolset: Toolset) -> None:
        if toolset in self.toolsets:
            raise DefinitionError(f"The toolset {toolset.name or type(toolset).__name__} was added twice.")
        if toolset.fixed:
            self.add(toolset.tools)
        else:
            self._changing.append(toolset)
        self.toolsets.append(toolset)

    def _add_tool(self, tool: Tool) -> None:
        with self._lock:
            if tool.name in self._own:
                raise DefinitionError(f'There is already a tool named {tool.name!r}. Give one a name="…" of its own.')
            self._own[tool.name] = tool
            self.secrets += tuple(key for key in tool.secrets if key not in self.secrets)
            self._name(-1, tool.name, tool.name)
            self._listing = None

    async def open(self) -> Listing:
        """Ask the changing toolsets for their tools, and list them all."""
        if self._changing:
            if all(toolset.ready() for toolset in self._changing):
                opened = [await toolset.open() for toolset in self._changing]
            else:
                opened = await asyncio.gather(*(toolset.open() for toolset in self._changing))
            if len(opened) != len(self._opened) or not all(map(is_, opened, self._opened)):
                with self._lock:
                    self._opened, self._listing = opened, None
        return self._listing or self._list()

    async def close(self) -> None:
        if self._closing:  # an agent may be its own descendant
            return
        self._closing = True
        closing: list[Any] = [*self.toolsets, *(tool for tool in self._own.values() if tool.effect == "agent")]
        try:
            await asyncio.gather(*(item.close() for item in closing))
        finally:
            self._closing = False

    def _list(self) -> Listing:
        with self._lock:
            found = {self._names[-1, name]: tool for name, tool in self._own.items()} | self._from_toolsets()
            tools = {name: found[name] for name in self._specs if name in found}
            self._listing = Listing(tools, tuple(map(self._spec, tools, tools.values())))
            return self._listing

    def _from_toolsets(self) -> dict[str, Tool]:
        counts = Counter(tool.name for tools in self._opened for tool in tools)
        found = {}
        for index, tools in enumerate(self._opened):
            label = self._changing[index].name or f"set{index + 1}"
            for tool in tools:
                shared = counts[tool.name] > 1 or legal_name(tool.name) in self._specs
                name = self._name(index, tool.name, f"{label}_{tool.name}" if shared else tool.name)
                found[name] = copy(tool)
                found[name].source = label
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
