"""A small embedding model on this machine: all-MiniLM-L6-v2, which llama.cpp runs in a child process."""

import os
from functools import cache
from os import PathLike

from ferrule.core.errors import MissingExtra
from ferrule.models.local.files import EMBEDDING, has_extra
from ferrule.models.local.server import Server, start
from ferrule.models.settings import ModelSettings
from ferrule.search.embedders import CachedEmbedder
from ferrule.search.openai import request_embeddings

_WINDOW = 512  # tokens
_MAX_THREADS = 4


class LocalEmbedder(CachedEmbedder):
    """`model` is "embedding", which is downloaded on first use, or a GGUF file as `LocalConfig` takes it."""

    def __init__(self, model: str | PathLike[str] = "embedding", *, cache: bool | str | PathLike[str] = True) -> None:
        if not has_extra():
            raise MissingExtra("A local embedding model", "local")
        self._model = os.fspath(model)
        super().__init__(self._request, EMBEDDING if self._model == "embedding" else self._model, cache=cache)
        self._server: Server | None = None

    def _request(self, texts: list[str]) -> list[list[float]]:
        if not (self._server and self._server.alive):
            threads = min(max((os.cpu_count() or 1) // 2, 1), _MAX_THREADS)  # the rest are the application's
            self._server = start(self._model, _WINDOW, threads, embedding=True)
            self._endpoint = self._server.endpoint(ModelSettings(retries=1))
        return request_embeddings(self._endpoint, self.name, texts)


@cache
def shared_embedder() -> LocalEmbedder:
    """What `tool_search="local"` means. All agents share it, and so the model and their indexes."""
    return LocalEmbedder()
