"""An agent's tools at one moment, and the part of them that is enabled for one run."""

from functools import cached_property
from typing import Any, TypeVar

from ferrule._runtime.futures import awaited
from ferrule.core.context import RunContext
from ferrule.core.entries import ToolId
from ferrule.core.errors import ToolError
from ferrule.core.messages import ToolSpec
from ferrule.core.text import clip, close_matches, legal_name
from ferrule.core.tokens import tools_size
from ferrule.tools.tool import Enabled, Tool

Key = TypeVar("Key")
Value = TypeVar("Value")

_KEPT = 64  # listings of one registry, and parts of one listing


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
        self._enabled: dict[tuple[bool, ...], Listing] = {}

    @property
    def whole(self) -> "Listing":
        """The listing that this one is a part of."""
        return self._whole or self

    @cached_property
    def size(self) -> int:
        return tools_size(self.specs)

    @cached_property
    def conditions(self) -> dict[Enabled, list[str]]:
        """Each `enabled` function, with the tools that depend on it."""
        found: dict[Enabled, list[str]] = {}
        for name, tool in self.tools.items():
            for condition in tool.conditions:
                found.setdefault(condition, []).append(name)
        return found

    @cached_property
    def may_ask(self) -> bool:
        return any(tool.approval or tool.external or tool.effect == "composite" for tool in self.tools.values())

    def without(self, names: frozenset[str]) -> "Listing":
        if not names:
            return self
        if not (subset := self._subsets.get(names)):
            tools = {name: tool for name, tool in self.tools.items() if name not in names}
            subset = Listing(tools, tuple(self.by_name[name] for name in tools), self.whole)
            self._subsets = with_room(self._subsets) | {names: subset}
        return subset

    def where(self, verdicts: tuple[bool, ...]) -> "Listing":
        """The tools that are enabled, given the verdict on each of `conditions`."""
        if not (subset := self._enabled.get(verdicts)):
            failed = (names for names, holds in zip(self.conditions.values(), verdicts, strict=True) if not holds)
            subset = self.without(frozenset().union(*failed))
            if subset is not self:
                self._enabled = with_room(self._enabled) | {verdicts: subset}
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
        if owner := next((known for known, tool in self.tools.items() if name in tool.function_names), None):
            raise ToolError(f"Not run: {name} is a function for programs. Give {owner} a program that calls it.")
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
        return [lowered[known] for known in dict.fromkeys(close_matches(name, lowered, 3) + inside[:3])]


class Verdicts:
    """What the `enabled` functions have said of one run. Each is asked once, so the run's tools do not shift."""

    def __init__(self) -> None:
        self._verdicts: dict[Enabled, bool] = {}
        self._latest: tuple[Listing, Listing] | None = None

    async def holds(self, condition: Enabled, context: RunContext[Any]) -> bool:
        if condition not in self._verdicts:
            self._verdicts[condition] = bool(await awaited(condition(context)))
        return self._verdicts[condition]

    def has_held(self, condition: Enabled | None) -> bool:
        return condition is None or self._verdicts.get(condition, False)

    async def apply(self, listing: Listing, context: RunContext[Any]) -> Listing:
        if not self._latest or self._latest[0] is not listing:
            verdicts = tuple([await self.holds(condition, context) for condition in listing.conditions])
            self._latest = listing, listing.where(verdicts)
        return self._latest[1]


def with_room(cache: dict[Key, Value]) -> dict[Key, Value]:
    """Caches are replaced, never changed, since several threads read them."""
    return cache if len(cache) < _KEPT else dict(list(cache.items())[1:])
