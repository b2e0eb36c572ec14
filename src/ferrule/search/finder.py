"""An agent's search of its tools. Agents that have the same tools share one index."""

import threading
from collections.abc import Callable
from time import monotonic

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
_FIRST_PAUSE, _LONGEST_PAUSE = 5, 900  # seconds before an embedder that has failed is tried again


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
        positions = self._shared_index().best(query, limit, mask)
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


class _CircuitBreaker:
    """Once an embedder has failed, no search waits for it. It is tried in the background until it works again."""

    def __init__(self) -> None:
        self.is_open = False
        self._has_warned = False
        self._retry_at, self._pause = 0.0, _FIRST_PAUSE
        self._retry: threading.Thread | None = None
        self._lock = threading.Lock()

    def report_failure(self, error: Exception) -> None:
        """Only the first failure is put before the user."""
        with self._lock:
            self.is_open, self._retry_at = True, monotonic() + self._pause
            has_warned, self._has_warned = self._has_warned, True
        text = f"Searching for tools by words alone, since the embedder failed. {describe(error)}"
        if has_warned:
            log.warning("%s", text)
        else:
            warn_visibly(log, text)

    def retry_if_due(self, attempt: Callable[[], object]) -> None:
        with self._lock:
            if self.is_open and monotonic() >= self._retry_at and not (self._retry and self._retry.is_alive()):
                self._retry = threading.Thread(target=self._try, args=(attempt,), name="ferrule-embedder", daemon=True)
                self._retry.start()

    def _try(self, attempt: Callable[[], object]) -> None:
        try:
            attempt()
        except Exception as error:
            self._pause = min(self._pause * 2, _LONGEST_PAUSE)
            self.report_failure(error)
        else:
            self.is_open, self._pause = False, _FIRST_PAUSE


class _SharedIndex:
    """Each part is built by the first search that needs it, while the others wait."""

    def __init__(self, documents: list[ToolDocument], embedder: Embedder | None, breaker: _CircuitBreaker) -> None:
        self.documents, self.embedder, self.breaker = documents, embedder, breaker
        self._ranker: Ranker | None = None
        self._vectors: VectorIndex | None = None
        self._ranker_lock, self._vectors_lock = threading.Lock(), threading.Lock()

    def ranker(self) -> Ranker:
        with self._ranker_lock:
            self._ranker = self._ranker or Ranker(self.documents)
            return self._ranker

    def best(self, query: str, limit: int, mask: int | None) -> list[int]:
        ranker = self.ranker()
        if self.embedder is not None and self.documents:
            if self.breaker.is_open:
                self.breaker.retry_if_due(lambda: self._vector_index().score([query]))
            elif self._try_to_embed():
                try:
                    return ranker.best(query, limit, self._vectors, mask)
                except Exception as error:  # an embedder is the user's code
                    self.breaker.report_failure(error)
        return ranker.best(query, limit, mask=mask)

    def _try_to_embed(self) -> bool:
        with self._vectors_lock:
            if self.breaker.is_open:  # the search that this one waited for has failed
                return False
            try:
                self._vector_index()
            except Exception as error:
                self.breaker.report_failure(error)
                return False
            return True

    def _vector_index(self) -> VectorIndex:
        assert self.embedder is not None
        self._vectors = self._vectors or VectorIndex(self.documents, self.embedder)
        return self._vectors


class _RecentIndexes:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._indexes: list[_SharedIndex] = []
        self._lock = threading.Lock()

    def get(self, documents: list[ToolDocument], embedder: Embedder | None) -> _SharedIndex:
        with self._lock:
            related = [index for index in self._indexes if index.embedder == embedder]
            found = next((index for index in related if index.documents == documents), None)
            if not found:
                found = _SharedIndex(documents, embedder, related[0].breaker if related else _CircuitBreaker())
            self._indexes = [found, *(index for index in self._indexes if index is not found)][:_KEPT]
            return found


_recent = _RecentIndexes()
in_forked_child(_recent.reset)
