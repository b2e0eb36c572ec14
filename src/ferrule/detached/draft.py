"""A model's message while it is being written."""

from bisect import bisect_right
from collections.abc import Iterable

from msgspec import Struct

from ferrule.core.events import CallDelta, Delta, PartialOutput, TextDelta, ThinkingDelta
from ferrule.core.lasting_events import joined, pieces_of
from ferrule.core.messages import Assistant
from ferrule.core.positions import Cursor, Numbered


class Draft(Struct):
    """Its lists only grow, so other threads may read it while the run adds to it."""

    slot: int
    pieces: list[Delta] = []
    ends: list[int] = []  # how many characters there are up to the end of each piece
    partial: PartialOutput | None = None

    @property
    def text(self) -> str:
        return "".join(piece.text for piece in self.pieces if type(piece) is TextDelta)

    def add(self, piece: Delta) -> None:
        self.pieces.append(piece)
        self.ends.append((self.ends[-1] if self.ends else 0) + len(piece.text))

    def read(self, cursor: Cursor) -> list[Numbered]:
        """What the cursor's reader has not seen, in as few events as it can be."""
        if not cursor.expects_draft(self.slot):
            return []
        first = bisect_right(self.ends, cursor.characters_seen)
        new = cursor.draft(self.slot, joined(self.pieces[first:]), self.ends[first - 1] if first else 0)
        if new and self.partial:
            new.append((cursor.position, self.partial))
        return new

    def compact(self) -> "Draft":
        draft = Draft(self.slot, partial=self.partial)
        for piece in joined(self.pieces):
            draft.add(piece)
        return draft

    def begins(self, message: Assistant) -> bool:
        """Whether a reader who has seen any part of this draft can be given the rest from the message."""
        drafted, whole = joined(self.pieces), pieces_of(message)
        return all(
            _tape(whole, kind).ljust(self.ends[-1], "\0").startswith(_tape(drafted, kind))
            for kind in (ThinkingDelta, TextDelta)
        )


def _tape(pieces: Iterable[Delta], kind: type[ThinkingDelta | TextDelta | CallDelta]) -> str:
    """The characters of one kind at their offsets, with blanks for the rest."""
    return "".join(piece.text if type(piece) is kind else "\0" * len(piece.text) for piece in pieces)
