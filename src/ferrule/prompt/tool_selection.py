"""One run's view of the tools: which are declared in a request, and which can be found, suggested and called.

A request declares all of them while they fit, else a few and a way to find more. The choice is journalled and
after that only added to, so that the request's prefix stays as it was.
"""

from collections import ChainMap
from collections.abc import Callable, Sequence
from time import time
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ferrule.core.entries import Hidden, Offered, PlainEntry
from ferrule.core.messages import Assistant, Message, ToolsLoaded, ToolSpec
from ferrule.core.protocols import Model
from ferrule.core.state import State
from ferrule.core.tokens import BYTES_PER_TOKEN, text_size, tools_size
from ferrule.prompt.truncation import READER, READER_SPEC
from ferrule.prompt.window import window
from ferrule.search import meta_tools
from ferrule.search.meta_tools import DISPATCH_SPEC, SEARCH, SEARCH_SPEC
from ferrule.tools.listing import Listing

if TYPE_CHECKING:
    from ferrule.search.embedders import ToolSearch
    from ferrule.search.finder import Finder

BUDGET_SHARE = 0.15  # of the window
BUDGET_CAP = 20_000  # tokens
_MATCHES_SIZE = 9000  # bytes of definitions that one request of the user's brings in
_FIRST_MATCHES, _LATER_MATCHES = 10, 5
_BUILTINS = 3  # to search, to call by name, and to read a result
_NOTHING = Listing({}, ())


class ToolView:
    """`listing` is set before each request, and the calls in the model's reply are resolved against the same one."""

    def __init__(self, state: State, model: Model, search: "ToolSearch", record: Callable[[PlainEntry], None]) -> None:
        self._state, self._model, self._search, self._record = state, model, search, record
        self.listing = _NOTHING
        self._chosen_for: tuple[object, ...] = ()
        self._specs: tuple[ToolSpec, ...] = ()

    @property
    def is_open(self) -> bool:
        return self.listing is not _NOTHING

    @property
    def visible(self) -> Listing:
        """The tools that the model may find and call: all but those that middleware keeps from it."""
        state, hidden = self._state, self._state.hidden
        if hidden and state.offered and self.builtin_name(SEARCH) in hidden:  # and with it, all that was not declared
            hidden = hidden.union(self.listing.tools.keys() - state.loaded.union(state.offered.names))
        return self.listing.without(hidden)

    @property
    def messages(self) -> Sequence[Message]:
        """The conversation, without the definitions that it has loaded of tools that are not enabled for this run."""
        state, listing = self._state, self.listing
        if listing.whole is listing:
            return state.messages
        off = {name for name in state.loaded if name in listing.whole.tools and name not in listing.tools}
        if not off:
            return state.messages
        messages: list[Message] = []
        for message in state.messages:
            if not isinstance(message, ToolsLoaded):
                messages.append(message)
            elif enabled := tuple(spec for spec in message.tools if spec.name not in off):
                messages.append(replace(message, tools=enabled))
        return messages

    @property
    def finder(self) -> "Finder":
        from ferrule.search.finder import Finder  # most agents never search

        return Finder.of(self.listing.whole, self._search)

    @property
    def reader(self) -> str:
        return self.builtin_name(READER)

    def builtin_name(self, name: str) -> str:
        """Ferrule's own tools give way to a user's of the same name."""
        return f"ferrule_{name}" if name in self.listing.tools else name

    async def specs(self, instructions: str) -> tuple[ToolSpec, ...]:
        """The tools to declare now. Whatever is new is journalled first."""
        state = self._state
        if self._chosen_for != (self.listing, state.offered, state.handles):
            self._specs = await self._choose(text_size(instructions))
            self._chosen_for = self.listing, state.offered, state.handles
        begins_later_turn = len(state.messages) > 1 and state.messages[-1] is state.request
        if state.searching and begins_later_turn:
            self.load(await self._matches(_LATER_MATCHES))
        return self._specs

    def declared(self, specs: tuple[ToolSpec, ...]) -> tuple[ToolSpec, ...]:
        """Take note of the tools that middleware has left in a request, and return them as they are to be sent."""
        hidden: frozenset[str] = frozenset()
        if specs is not self._specs:
            hidden = frozenset({spec.name for spec in self._specs} - {spec.name for spec in specs})
        if hidden != self._state.hidden:
            self._record(Hidden(tuple(sorted(hidden)), time()))
        if not (hidden and self._state.searching):
            return specs
        search = self._search_spec(self._outline(self.visible))  # the outline must not name them either
        return tuple(search if spec.name == search.name else spec for spec in specs)

    async def search(self, query: str, limit: int) -> list[ToolSpec]:
        return await self.finder.find(query, limit, self.visible)

    def load(self, specs: list[ToolSpec]) -> None:
        """Add tools at the conversation's end."""
        known = self._state.loaded.union(self._state.offered.names if self._state.offered else ())
        if new := tuple(spec for spec in specs if spec.name not in known):
            self._record(ToolsLoaded(new, time()))

    async def _choose(self, instructions_size: int) -> tuple[ToolSpec, ...]:
        state, listing = self._state, self.listing
        searching = bool(self._search) and (state.searching or not self._fits())
        if not (state.offered or searching or state.handles or state.loaded):  # the usual first request
            self._record(Offered(listing.names, None, listing.size, instructions_size, time()))
            return listing.specs

        earlier = state.offered if searching == state.searching else None
        if earlier:
            outline, names = earlier.outline, list(earlier.names)
            if outline is not None and listing.whole.conditions:  # an earlier run may have had other tools enabled
                outline = self._outline(listing)
        elif searching:
            outline, names = self._outline(listing), await self._first_choice()
        else:
            outline, names = None, []

        builtins = self._builtin_specs(outline)
        available = ChainMap(builtins, listing.by_name)
        # Middleware is shown the hidden ones each time, so that it can let them through again.
        required = [*(listing.pinned if searching else listing.names), *builtins, *sorted(state.hidden)]
        names = [name for name in dict.fromkeys(names + required) if name in available]
        if self._model.adds_tools:  # new ones then join at the conversation's end, and leave the prefix alone
            if earlier:
                self.load([available[name] for name in names])
            names = [name for name in names if name not in state.loaded]

        specs = tuple(available[name] for name in names)
        offered = Offered(tuple(names), outline, tools_size(specs), instructions_size)
        if not earlier or offered != replace(earlier, at=0.0):
            self._record(replace(offered, at=time()))
        return specs

    def _builtin_specs(self, outline: str | None) -> dict[str, ToolSpec]:
        specs = []
        if outline is not None:
            specs.append(self._search_spec(outline))
            if not self._model.adds_tools:
                specs.append(self._named(DISPATCH_SPEC))
        if outline is not None or self._state.handles:
            specs.append(self._named(READER_SPEC))
        return {spec.name: spec for spec in specs}

    def _search_spec(self, outline: str) -> ToolSpec:
        return replace(self._named(SEARCH_SPEC), description=meta_tools.search_description(outline))

    def _named(self, builtin: ToolSpec) -> ToolSpec:
        return replace(builtin, name=self.builtin_name(builtin.name))

    def _outline(self, listing: Listing) -> str:
        return meta_tools.outline(listing, min(meta_tools.OUTLINE_SIZE, int(self._budget() / 4)))

    def _budget(self) -> float:
        """In bytes."""
        return min(window(self._model, self._state) * BUDGET_SHARE, BUDGET_CAP) * BYTES_PER_TOKEN

    def _fits(self) -> bool:
        listing, most = self.listing, self._model.max_tools
        readers = 1 if self._state.handles else 0
        if most and len(listing.specs) + readers > most:
            return False
        return listing.size <= self._budget() or len(listing.pinned) == len(listing.names)

    async def _first_choice(self) -> list[str]:
        """The pinned tools, those in use before a summary, and the best matches."""
        listing, pinned = self.listing, list(self.listing.pinned)
        calls = (call for message in self._state.messages if isinstance(message, Assistant) for call in message.calls)
        in_use = [listing.by_name[name] for name in dict.fromkeys(call.name for call in calls) if name in listing.tools]
        chosen = meta_tools.within(reversed(in_use), self._budget() / 4) + await self._matches(_FIRST_MATCHES)
        free = max(self._model.max_tools - len(pinned) - _BUILTINS, 0) if self._model.max_tools else None
        return pinned + [spec.name for spec in chosen if spec.name not in pinned][:free]

    async def _matches(self, count: int) -> list[ToolSpec]:
        request = self._state.request.text if self._state.request else ""
        found = await self.search(request, count) if request else []
        return meta_tools.within(found, min(_MATCHES_SIZE, self._budget() / 2))
