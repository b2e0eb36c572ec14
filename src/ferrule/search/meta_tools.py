"""What stands in for a catalogue that is too large to send: an outline, a search and a way to call."""

import logging
import re
import threading
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from msgspec.json import encode

from ferrule._runtime.thread_pool import in_thread
from ferrule.core.messages import ToolSpec
from ferrule.core.text import clip
from ferrule.core.tokens import tools_size
from ferrule.tools.listing import Listing

if TYPE_CHECKING:
    from ferrule.search import ToolIndex

log = logging.getLogger("ferrule")

SEARCH, DISPATCH = "search_tools", "call_tool"
_SEARCH_SCHEMA = {
    "type": "object",
    "properties": {
        "query": {"type": "string", "description": "One thing to do, in a few words, or a tool's exact name."},
        "limit": {"type": "integer", "minimum": 1, "maximum": 20, "default": 5},
    },
    "required": ["query"],
    "additionalProperties": False,
}
_DISPATCH_SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "description": "The tool's exact name."},
        "arguments": {"type": "object", "description": "Its arguments, fitting its parameters."},
    },
    "required": ["name"],
    "additionalProperties": False,
}
SEARCH_SPEC = ToolSpec(SEARCH, "", _SEARCH_SCHEMA)
DISPATCH_SPEC = ToolSpec(
    DISPATCH, f"Run a tool that is not in your list, such as one found with {SEARCH}.", _DISPATCH_SCHEMA
)
NOTHING_FOUND = "No tool matches. Try other words for the action and for the thing that it acts on."
OUTLINE_SIZE = 2400  # characters
_WORD = re.compile(r"[A-Z]?[a-z]{3,}|[A-Z]{2,}(?![a-z])")
_COMMON = {"get", "set", "list", "create", "delete", "update", "add", "remove", "tool", "for", "from", "and", "the"}


class Finder:
    """Searches one listing. Get it with `Finder.of`, so that the index is built once."""

    def __init__(self, listing: Listing, embedder: Any) -> None:
        self._tools = listing.tools
        self._specs = listing.by_name
        self._spec_of = {id(tool): self._specs[name] for name, tool in self._tools.items()}
        self._embedder = embedder
        self._indexes: dict[bool, ToolIndex] = {}
        self._lock = threading.Lock()

    @classmethod
    def of(cls, listing: Listing, embedder: Any = None) -> "Finder":
        key = cls, id(embedder)
        finder: Finder = listing.cache.get(key) or listing.cache.setdefault(key, cls(listing, embedder))
        return finder

    async def find(self, query: str, limit: int, among: Listing | None = None) -> list[ToolSpec]:
        """The best first, of the whole listing or of a part of it. If the embedder fails, words alone count."""
        specs = among.by_name if among else self._specs
        wanted = limit
        while True:
            ranked = await in_thread(self._search, query, wanted)
            found = [spec for spec in ranked if spec.name in specs]
            if len(found) >= limit or len(ranked) < wanted:
                break
            wanted *= 8
        if exact := specs.get(query.strip()):
            found = [exact, *(spec for spec in found if spec is not exact)]
        return found[:limit]

    def _search(self, query: str, limit: int) -> list[ToolSpec]:
        if self._embedder:
            try:
                return [self._spec_of[id(tool)] for tool in self._index(True).search(query, limit)]
            except Exception as error:  # an embedder is the user's code
                log.warning("Searching for tools without embeddings. %s", error)
        return [self._spec_of[id(tool)] for tool in self._index(False).search(query, limit)]

    def _index(self, embedded: bool) -> "ToolIndex":
        from ferrule.search import ToolIndex

        with self._lock:
            if embedded not in self._indexes:
                self._indexes[embedded] = ToolIndex(self._tools.values(), self._embedder if embedded else None)
            return self._indexes[embedded]


def search_description(outline: str) -> str:
    return (
        "Find more tools. Your list shows only a few of those that exist, so search before you conclude that "
        f"something cannot be done, and once for each step of a task.\n{outline}"
    )


def outline(listing: Listing, size: int = OUTLINE_SIZE) -> str:
    """What exists, in about `size` characters: the names if they fit, else each toolset's commonest words."""
    key = outline, size
    return str(listing.cache.get(key) or listing.cache.setdefault(key, _outline(listing, size)))


def _outline(listing: Listing, size: int) -> str:
    heading = f"There are {len(listing.tools):,} tools"
    if sum(len(name) + 2 for name in listing.tools) <= size:
        return f"{heading}: {', '.join(listing.tools)}."
    groups = defaultdict(list)
    for tool in listing.tools.values():
        groups[tool.source].append(tool.name)
    share = size // len(groups)
    largest_first = sorted(groups.items(), key=lambda group: -len(group[1]))
    lines = (
        f"{source or 'general'} ({len(names)}){_topics(names, share - len(source) - 8)}"
        for source, names in largest_first
    )
    return f"{heading}, for:\n" + clip("\n".join(lines), size)


def definitions(specs: Iterable[ToolSpec]) -> str:
    """One line of JSON for each tool."""
    return "\n".join(encode(spec).decode() for spec in specs)


def within(specs: Iterable[ToolSpec], size: float) -> list[ToolSpec]:
    """As many as fit in `size` bytes, in order."""
    kept = []
    for spec in specs:
        if (needed := tools_size((spec,))) <= size:
            kept.append(spec)
            size -= needed
    return kept


def _topics(names: list[str], size: int) -> str:
    counts = Counter(word.lower() for name in names for word in _WORD.findall(name))
    words = " ".join(word for word, _ in counts.most_common(size) if word not in _COMMON) + " "
    kept = words[: max(size, 0)].rpartition(" ")[0]
    return kept and f": {kept}"
