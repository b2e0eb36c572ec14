"""Finding the few tools that fit a request among thousands."""

from ferrule.search.embedders import Embedder
from ferrule.search.index import ToolIndex

__all__ = ["Embedder", "ToolIndex"]
