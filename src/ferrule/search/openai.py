"""Embeddings from OpenAI, or from any server that speaks its API, such as Ollama and llama.cpp."""

from collections.abc import Mapping
from contextlib import nullcontext
from os import PathLike
from typing import Any, TypedDict, Unpack

import msgspec

from ferrule._runtime.sync_bridge import run_sync
from ferrule.core.errors import ConfigError
from ferrule.models import errors
from ferrule.models.credentials import resolve_endpoint
from ferrule.models.http.endpoint import ProviderEndpoint
from ferrule.models.settings import ModelSettings
from ferrule.search.embedders import CachedEmbedder


class EmbedderSettings(TypedDict, total=False):
    base_url: str | None
    api_key: str | None
    host: str | None
    extra_headers: Mapping[str, str]
    extra_body: Mapping[str, Any]
    timeout: float | None
    retries: int


class _Embedding(msgspec.Struct):
    embedding: list[float]
    index: int = 0  # some servers leave it out, for the first or for all


class _EmbeddingList(msgspec.Struct):
    data: list[_Embedding]


class OpenAIEmbedder(CachedEmbedder):
    """It takes `OpenAIConfig`'s settings for reaching a server, and follows the same rule on keys.

    It gives up sooner than a model does, since an agent can search without it.
    """

    def __init__(
        self, model: str, *, cache: bool | str | PathLike[str] = True, **connection: Unpack[EmbedderSettings]
    ) -> None:
        if unknown := connection.keys() - EmbedderSettings.__optional_keys__:
            raise ConfigError(f"OpenAIEmbedder has no setting {min(unknown)!r}.")
        super().__init__(self._request, model, cache=cache)
        settings: EmbedderSettings = {"timeout": 60, "retries": 2, **connection}
        self._endpoint = resolve_endpoint(ModelSettings(**settings))
        self._call_lock = nullcontext()

    def _request(self, texts: list[str]) -> list[list[float]]:
        return request_embeddings(self._endpoint, self.name, texts)


def request_embeddings(endpoint: ProviderEndpoint, model: str, texts: list[str]) -> list[list[float]]:
    body = msgspec.json.encode({"model": model, "input": texts, **endpoint.settings.extra_body})
    answer = run_sync(endpoint.post(model, "/embeddings", body))
    try:
        items = msgspec.json.decode(answer, type=_EmbeddingList).data
    except msgspec.DecodeError as error:
        raise errors.broken(f"{endpoint.server} sent no embeddings ({error})") from None
    return [item.embedding for item in sorted(items, key=lambda item: item.index)]
