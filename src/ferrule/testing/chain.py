"""A conversation in a form that each request shares with the one before, so that a step costs only what it adds."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

Piece = tuple[str, str]  # a label such as "result of add", and the text
T = TypeVar("T")


class Chain:
    """A last piece and a link to those before it. Chains that grow from one empty chain are equal only if identical."""

    def __init__(self, before: "Chain | None" = None, piece: Piece = ("", "")) -> None:
        self.before: Chain = before or self
        self.piece = piece
        self.length: int = before.length + 1 if before else 0
        self._after: dict[Piece, Chain] = {}

    def plus(self, pieces: Iterable[Piece]) -> "Chain":
        chain = self
        for piece in pieces:
            chain = chain._after.get(piece) or chain._after.setdefault(piece, Chain(chain, piece))
        return chain

    def start(self, length: int) -> "Chain":
        """The first `length` pieces."""
        chain = self
        while chain.length > max(length, 0):
            chain = chain.before
        return chain

    def since(self, length: int) -> list[Piece]:
        """The pieces after the first `length`."""
        chain, found = self, []
        while chain.length > length:
            found.append(chain.piece)
            chain = chain.before
        return found[::-1]

    def shared(self, other: "Chain") -> int:
        """How many pieces the two have in common before they part."""
        mine, theirs = self.start(other.length), other.start(self.length)
        while mine is not theirs:
            mine, theirs = mine.before, theirs.before
        return mine.length

    def fold(self, known: dict["Chain", T], step: Callable[[T, "Chain"], T]) -> T:
        """Carry a value along from the last link that is in `known`, adding each link on the way to it."""
        chain, todo = self, []
        while chain not in known:
            todo.append(chain)
            chain = chain.before
        for link in reversed(todo):
            known[link] = step(known[link.before], link)
        return known[self]

    def descendants(self) -> Iterator["Chain"]:
        """This chain and all that grew from it, in the order of their pieces."""
        stack = [self]
        while stack:
            yield (chain := stack.pop())
            stack += (chain._after[piece] for piece in sorted(chain._after, reverse=True))
