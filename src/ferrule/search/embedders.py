"""What turns texts into vectors."""

from collections.abc import Sequence
from typing import Protocol


class Embedder(Protocol):
    def __call__(self, texts: list[str], /) -> Sequence[Sequence[float]]:
        """One vector for each text, in order. It may block."""
