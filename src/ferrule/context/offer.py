"""Choosing the tools that a request declares: all of them while they fit, else a few and a way to find more.

The choice is journalled and after that only added to, so that the request's prefix stays as it was.
"""

from collections import ChainMap
from collections.abc import Callable
from time import time
from typing import Any

from msgspec.structs import replace

from ferrule.context.results import READER
from ferrule.context.window import window
from ferrule.core.entries import Entry, Offered
from ferrule.core.messages import Assistant, ToolsLoaded, ToolSpec
from ferrule.core.protocols import Model
from ferrule.core.sizes import BYTES_PER_TOKEN, tools_size
from ferrule.core.state import State
from ferrule.search import finder
from ferrule.search.finder import DISPATCH, SEARCH, Finder
from ferrule.tools.catalog import Listing

BUDGET_SHARE = 0.15  # of the window
BUDGET_CAP = 20_000  # tokens
_MATCHES_SIZE = 9000  # bytes of definitions that one request of the user's brings in
_FIRST_MATCHES, _LATER_MATCHES = 10, 5


def own_name(name: str, listing: Listing) -> str:
    """Ferrule's own tools give way to a user's of the same name."""
    return f"ferrule_{name}" if name in listing.tools else name


class Offer:
    """One run's view of the tools. `own` has the specs of Ferrule's own three, under their usual names."""

    def __init__(
        self, state: State, model: Model, search: Any, own: dict[str, ToolSpec], record: Callable[[Entry], None]
    ) -> None:
        self.state, self.model, self.search, self.own, self.record = state, model, search, own, record
        self._key: tuple[object, ...] = ()
        self._specs: tuple[ToolSpec, ...] = ()
        self.reader = READER  # the name that it has, or will have, in requests

    async def specs(self, listing: Listing, instructions_size: int) -> tuple[ToolSpec, ...]:
        """The tools to declare now. Whatever is new is journalled first."""
        state = self.state
        if self._key != (listing, state.offered, state.handles):
            self.reader = own_name(READER, listing)
            self._specs = await self._revise(listing, instructions_size)
            self._key = listing, state.offered, state.handles
        if state.searching and state.messages[-1] is state.request and len(state.messages) > 1:
            self.load(await self._matches(listing, _LATER_MATCHES))
        return self._specs

    def finder(self, listing: Listing) -> Finder:
        return Finder.of(listing, self.search if callable(self.search) else None)

    def load(self, specs: list[ToolSpec]) -> None:
        """Add tools at the conversation's end."""
        known = self.state.loaded.union(self.state.offered.names if self.state.offered else ())
        if new := tuple(spec for spec in specs if spec.name not in known):
            self.record(ToolsLoaded(new, time()))

    async def _revise(self, listing: Listing, instructions_size: int) -> tuple[ToolSpec, ...]:
        state, offered = self.state, self.state.offered
        searching = bool(self.search) and (state.searching or not self._fits(listing))
        if not (offered or searching or state.handles or state.loaded):  # the usual first request
            self.record(Offered(listing.names, None, listing.size, instructions_size, time()))
            return listing.specs
        if offered and searching == state.searching:
            outline, names = offered.outline, list(offered.names)
        else:
            offered, outline, names = None, None, []
            if searching:
                outline = finder.outline(listing, min(finder.OUTLINE_SIZE, int(self._budget() / 4)))
                names = await self._first_choice(listing)
        own = self._own_specs(listing, outline)
        available = ChainMap(own, listing.by_name)
        required = [*(listing.pinned if searching else listing.names), *own]
        if offered and self.model.adds_tools:
            self.load([available[name] for name in required])
        skipped = state.loaded if self.model.adds_tools else ()
        names = [name for name in dict.fromkeys(names + required) if name in available and name not in skipped]
        specs = tuple(available[name] for name in names)
        entry = Offered(tuple(names), outline, tools_size(specs), instructions_size)
        if not offered or entry != replace(offered, at=0.0):
            self.record(replace(entry, at=time()))
        return specs

    def _own_specs(self, listing: Listing, outline: str | None) -> dict[str, ToolSpec]:
        specs = []
        if outline is not None:
            specs.append(replace(self.own[SEARCH], description=finder.search_description(outline)))
            if not self.model.adds_tools:
                specs.append(self.own[DISPATCH])
        if outline is not None or self.state.handles:
            specs.append(self.own[READER])
        return {(name := own_name(spec.name, listing)): replace(spec, name=name) for spec in specs}

    def _budget(self) -> float:
        """In bytes."""
        return min(window(self.model, self.state) * BUDGET_SHARE, BUDGET_CAP) * BYTES_PER_TOKEN

    def _fits(self, listing: Listing) -> bool:
        if self.model.max_tools and len(listing.specs) + self.state.handles > self.model.max_tools:
            return False
        return listing.size <= self._budget() or len(listing.pinned) == len(listing.names)

    async def _first_choice(self, listing: Listing) -> list[str]:
        """The pinned tools, those in use before a summary, and the best matches."""
        pinned = list(listing.pinned)
        calls = (call for message in self.state.messages if isinstance(message, Assistant) for call in message.calls)
        in_use = [listing.by_name[name] for name in dict.fromkeys(call.name for call in calls) if name in listing.tools]
        chosen = finder.within(reversed(in_use), self._budget() / 4) + await self._matches(listing, _FIRST_MATCHES)
        free = max(self.model.max_tools - len(pinned) - len(self.own), 0) if self.model.max_tools else None
        return pinned + [spec.name for spec in chosen if spec.name not in pinned][:free]

    async def _matches(self, listing: Listing, count: int) -> list[ToolSpec]:
        request = self.state.request.text if self.state.request else ""
        found = await self.finder(listing).find(request, count) if request else []
        return finder.within(found, min(_MATCHES_SIZE, self._budget() / 2))
