"""Finding the few tools that fit a request among thousands. Most agents never search, so the names load on use."""

from typing import TYPE_CHECKING

from ferrule._runtime.lazy import lazy_names

if TYPE_CHECKING:
    from ferrule.search.embedders import CachedEmbedder, Embedder
    from ferrule.search.index import ToolIndex
    from ferrule.search.local import LocalEmbedder
    from ferrule.search.openai import OpenAIEmbedder

__all__ = ["CachedEmbedder", "Embedder", "LocalEmbedder", "OpenAIEmbedder", "ToolIndex"]

_MODULES = {
    "embedders": ("CachedEmbedder", "Embedder"),
    "index": ("ToolIndex",),
    "local": ("LocalEmbedder",),
    "openai": ("OpenAIEmbedder",),
}

if not TYPE_CHECKING:
    __getattr__ = lazy_names(__name__, _MODULES)
