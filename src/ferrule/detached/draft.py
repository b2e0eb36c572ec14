"""What a watcher gets besides the journal: the model's message while it is being written, and tools' progress."""

from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Sequence

from msgspec import Struct

from ferrule.core.events import Delta, PartialOutput, TextDelta, ThinkingDelta
from ferrule.core.lasting_events import Saved, joined, pieces_of
from ferrule.core.messages import Assistant
from ferrule.core.positions import Cursor, Numbered, position_before


class Draft(Struct):
    """Its lists only grow, so other threads may read it while the run adds to it."""

    slot: int  # of positions, as in `core.positions`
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
        skipped = self.ends[first - 1] if first else 0
        new = cursor.draft(self.slot, joined(self.pieces[first:]), skipped)
        if new and self.partial:
            new.append((cursor.position, self.partial))
        return new

    def compact(self) -> "Draft":
        draft = Draft(self.slot, partial=self.partial)
        for piece in joined(self.pieces):
            draft.add(piece)
        return draft

    def is_start_of(self, message: Assistant) -> bool:
        """Whether a reader who has seen any part of this draft can be given the rest from the message."""
        drafted, whole = joined(self.pieces), pieces_of(message)
        for kind in ThinkingDelta, TextDelta:
            padded = _only(kind, whole).ljust(self.ends[-1], "\0")
            if not padded.startswith(_only(kind, drafted)):
                return False
        return True


class Unsaved(Struct):
    draft: Draft | None = None
    progress: list[Numbered] = []

    def read(self, cursor: Cursor, saved: Sequence[Saved]) -> list[Numbered]:
        """The events of the entries and of this that the cursor's reader has not seen, in order."""
        reports = deque(self.progress)
        new = _take_due(reports, cursor)
        for index, entry, events in saved:
            new += cursor.entry(index, entry, events)
            new += _take_due(reports, cursor)
        if self.draft:
            new += self.draft.read(cursor)
        return new


def _take_due(reports: deque[Numbered], cursor: Cursor) -> list[Numbered]:
    """The unseen reports that come before the cursor's next entry."""
    due = []
    while reports and reports[0][0] < position_before(cursor.index):
        due.append(reports.popleft())
    return cursor.unseen(due) if due else due


def _only(kind: type[Delta], pieces: Iterable[Delta]) -> str:
    """The characters of one kind at their offsets, with NUL in place of the others."""
    return "".join(piece.text if type(piece) is kind else "\0" * len(piece.text) for piece in pieces)
