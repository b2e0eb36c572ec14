"""An agent's search of its tools. Agents that have the same tools share one index."""

import threading

from ferrule._runtime.logs import log, warn_visibly
from ferrule._runtime.process_hooks import in_forked_child
from ferrule._runtime.thread_pool import in_thread
from ferrule.core.messages import ToolSpec
from ferrule.search.bm25 import ToolDocument
from ferrule.search.embedders import Embedder, ToolSearch
from ferrule.search.index import Ranker, documents_of
from ferrule.search.language import language_hint, main_language
from ferrule.search.packed_scores import mask_of
from ferrule.search.semantic import VectorIndex
from ferrule.tools.listing import Listing
from ferrule.tools.serialization import describe

_KEPT = 4  # indexes that outlive their agents


class Finder:
    """Searches one listing. Get it with `Finder.of`, so that its index is looked up once."""

    def __init__(self, listing: Listing, embedder: Embedder | None) -> None:
        self._tools, self._specs = listing.tools, listing.by_name
        self._names = listing.names
        self._embedder = embedder
        self._index: _SharedIndex | None = None

    @classmethod
    def of(cls, listing: Listing, tool_search: ToolSearch = True) -> "Finder":
        embedder = embedder_for(tool_search)
        key = cls, id(embedder)
        finder: Finder = listing.cache.get(key) or listing.cache.setdefault(key, cls(listing, embedder))
        return finder

    async def find(self, query: str, limit: int, among: Listing | None = None) -> list[ToolSpec]:
        """The best first, of the whole listing or of a part of it. If the embedder fails, words alone count."""
        specs = among.by_name if among else self._specs
        ranked = await in_thread(self._search, query, limit, self._mask(among))
        found = [specs[name] for name in ranked if name in specs]
        if exact := specs.get(query.strip()):
            found = [exact, *(spec for spec in found if spec is not exact)]
        return found[:limit]

    async def with_hint(self, answer: str, query: str, among: Listing) -> str:
        """The answer to a search, whose first line also tells the model if the query is not in the tools' language."""
        hint = "" if query.strip() in among.tools else await in_thread(self._hint, query, among)
        if not hint:
            return answer
        return f"{hint} {answer}" if "\n" in answer else f"{answer} {hint}"

    def _mask(self, among: Listing | None) -> int | None:
        if not among or among.whole is among:
            return None
        if mask_of not in among.cache:
            among.cache[mask_of] = mask_of(name in among.tools for name in self._names)
        mask: int = among.cache[mask_of]
        return mask

    def _search(self, query: str, limit: int, mask: int | None) -> list[str]:
        index = self._shared_index()
        ranker = index.ranker()
        try:
            positions = ranker.best(query, limit, index.vectors(), mask)
        except Exception as error:  # an embedder is the user's code
            index.report_failure(error)
            positions = ranker.best(query, limit, mask=mask)
        return [self._names[position] for position in positions]

    def _hint(self, query: str, among: Listing) -> str:
        # Of the tools that the model may see, since the hint may quote one.
        if main_language not in among.cache:
            among.cache[main_language] = main_language([spec.description for spec in among.specs])
        language = among.cache[main_language]
        return language_hint(query, language, self._shared_index().ranker().keywords.has) if language else ""

    def _shared_index(self) -> "_SharedIndex":
        self._index = self._index or _recent.get(documents_of(self._tools.values()), self._embedder)
        return self._index


def embedder_for(tool_search: ToolSearch) -> Embedder | None:
    """Raises `MissingExtra`."""
    if tool_search == "local":
        from ferrule.search.local import shared_embedder

        return shared_embedder()
    return tool_search if callable(tool_search) else None


class _SharedIndex:
    """Each part is built by the first search that needs it, while the others wait."""

    def __init__(self, documents: list[ToolDocument], embedder: Embedder | None) -> None:
        self.documents, self.embedder = documents, embedder
        self._ranker: Ranker | None = None
        self._vectors: VectorIndex | None = None
        self._has_warned = False
        self._lock = threading.Lock()

    def ranker(self) -> Ranker:
        with self._lock:
            self._ranker = self._ranker or Ranker(self.documents)
            return self._ranker

    def vectors(self) -> VectorIndex | None:
        with self._lock:
            if not self._vectors and self.embedder is not None and self.documents:
                self._vectors = VectorIndex(self.documents, self.embedder)
            return self._vectors

    def report_failure(self, error: Exception) -> None:
        """The embedder is tried again at each search, so only its first failure is put before the user."""
        text = f"Searching for tools by words alone, since the embedder failed. {describe(error)}"
        if self._has_warned:
            log.warning("%s", text)
        else:
            self._has_warned = True
            warn_visibly(log, text)


class _RecentIndexes:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._indexes: list[_SharedIndex] = []
        self._lock = threading.Lock()

    def get(self, documents: list[ToolDocument], embedder: Embedder | None) -> _SharedIndex:
        with self._lock:
            same = (index for index in self._indexes if index.embedder == embedder and index.documents == documents)
            found = next(same, None) or _SharedIndex(documents, embedder)
            self._indexes = [found, *(index for index in self._indexes if index is not found)][:_KEPT]
            return found


_recent = _RecentIndexes()
in_forked_child(_recent.reset)
