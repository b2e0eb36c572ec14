"""What turns texts into vectors, and the checks and the cache around it."""

import inspect
import math
import threading
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Protocol, TypeAlias

from ferrule.core.errors import ConfigError

Vector: TypeAlias = "array[float]"  # of length 1, or all zeros

BATCH = 64
_PROBE = "Send a message, read a file, and tell the weather in Paris."


class Embedder(Protocol):
    def __call__(self, texts: list[str], /) -> Iterable[Iterable[float]]:
        """One vector for each text, in order. It may block."""


ToolSearch = bool | Literal["local"] | Embedder  # an agent's setting


class CachedEmbedder:
    """Keeps the vectors of tools on disk, so that each is computed once. Queries are never stored.

    `name` tells this model's vectors from others'. `cache` is a file, `True` for the user's cache folder, or `False`.
    """

    def __init__(self, embed: Embedder, name: str, *, cache: bool | str | PathLike[str] = True) -> None:
        if not callable(embed):
            raise ConfigError(f"An embedder is a function from a list of texts to their vectors, not {embed!r:.80}.")
        if inspect.iscoroutinefunction(embed):
            raise ConfigError("An embedder must be a plain function, not async. It is called on a worker thread.")
        self.name = name
        self._embed = embed
        if cache is True:
            from platformdirs import user_cache_path

            cache = user_cache_path("ferrule") / "vectors.sqlite"
        self._path = Path(cache).expanduser() if cache else None
        self._width = 0
        self._call_lock: AbstractContextManager[Any] = threading.Lock()  # few models are thread-safe

    def __call__(self, texts: list[str], /) -> list[Vector]:
        with self._call_lock:
            found = self._embed(texts)
            found = list(found) if isinstance(found, Iterator) else found  # a generator does its work only now
        try:
            vectors = [_unit(array("f", numbers)) for numbers in found]
        except TypeError as error:
            raise ConfigError(f"The embedder must return a list of numbers for each text: {error}.") from None
        if len(vectors) != len(texts):
            raise ConfigError(f"The embedder returned {len(vectors)} vectors for {len(texts)} texts.")
        for vector in vectors:
            self._width = self._width or len(vector)
            if len(vector) != self._width:
                raise ConfigError(f"The embedder returned vectors of both {self._width} and {len(vector)} numbers.")
        return vectors

    def cached(self, texts: Sequence[str]) -> list[Vector]:
        """The vectors of texts that will be asked for again. An interrupted call keeps the batches that it finished."""
        if self._path is None:
            found = {text: vector for batch in self._batches(texts) for text, vector in batch.items()}
            return [found[text] for text in texts]
        from ferrule.search.vector_cache import VectorFile  # only now is sqlite3 needed

        file = VectorFile(self._path, self.name, self([_PROBE])[0])
        found = file.read(texts)
        for batch in self._batches([text for text in texts if text not in found]):
            file.write(batch)
            found |= batch
        return [found[text] for text in texts]

    def _batches(self, texts: Sequence[str]) -> Iterator[dict[str, Vector]]:
        distinct = list(dict.fromkeys(texts))
        for start in range(0, len(distinct), BATCH):
            batch = distinct[start : start + BATCH]
            yield dict(zip(batch, self(batch), strict=True))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


def _unit(vector: Vector) -> Vector:
    length = math.hypot(*vector)
    if not vector or not math.isfinite(length):
        raise ConfigError("The embedder returned a vector that is empty or not finite.")
    return array("f", [number / length for number in vector]) if length else vector
