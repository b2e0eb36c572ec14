"""Finding the few tools that fit a request among thousands. Most agents never search, so the names load on use."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ferrule.search.embedders import CachedEmbedder, Embedder
    from ferrule.search.index import ToolIndex
    from ferrule.search.local import LocalEmbedder
    from ferrule.search.openai import OpenAIEmbedder

__all__ = ["CachedEmbedder", "Embedder", "LocalEmbedder", "OpenAIEmbedder", "ToolIndex"]
_MODULES = {
    "CachedEmbedder": "embedders",
    "Embedder": "embedders",
    "LocalEmbedder": "local",
    "OpenAIEmbedder": "openai",
    "ToolIndex": "index",
}


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
