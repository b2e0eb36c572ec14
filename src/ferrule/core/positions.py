"""Where a reader is in a thread's events. A position is one number, which only grows, and is the same in any process.

Each entry has a slot of positions. The characters of a model's message are counted from the slot's start, so that
a reader who saw half of the message as it was written can be given just the rest. Events follow those.

A message that is still being written is a draft. It takes the slot of the next entry. If the journal does not
go on with that very text, an entry comes first that ends the draft, and a reader who saw part of it gets `Reset`.
"""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from ferrule.core.entries import Compacted, Discarded, Entry, Hidden, Offered, Omitted
from ferrule.core.errors import ConfigError
from ferrule.core.events import CallDelta, Delta, Event, Reset
from ferrule.core.lasting_events import pieces_of, read_saved
from ferrule.core.messages import Assistant, ToolsLoaded

Numbered = tuple[int, Event]

SLOT = 10_000_000
_RESET = 9_000_000  # the offsets below are a message's characters, and those above are events
_PROGRESS = 9_100_000


def position_before(index: int) -> int:
    """That of a reader who has seen all the entries before this one."""
    return index * SLOT


def progress_position(saved: int, count: int) -> int:
    """That of the `count`th report of progress since the journal had `saved` entries."""
    return (saved - 1) * SLOT + min(_PROGRESS + count, SLOT - 1)


def ends_draft(entry: Entry) -> bool:
    """False for those that may be recorded on the way to a message."""
    if isinstance(entry, Compacted):
        return entry.count > 0
    return not isinstance(entry, Offered | Hidden | Omitted | Discarded | ToolsLoaded)


class Cursor:
    """Numbers the events of entries and drafts, and leaves out those that its reader has seen.

    Give it the entries in order, from the one at `index`.
    """

    is_over = False  # its reader wants nothing more

    def __init__(self, after: int) -> None:
        self.position = after
        self.index = self._floor = after // SLOT  # a draft with a slot below the floor has ended

    @property
    def characters_seen(self) -> int:
        """Of a message whose end has not been seen."""
        slot, offset = divmod(self.position, SLOT)
        return offset if offset < _RESET and slot >= self._floor else 0

    def entry(self, index: int, entry: Entry, events: Sequence[Event]) -> list[Numbered]:
        if index < self.index:
            return []
        self.index = index + 1
        if not ends_draft(entry):
            return []
        start, seen = index * SLOT, self.characters_seen
        self._floor = index + 1
        numbered: list[Numbered] = []
        if isinstance(entry, Assistant):  # the whole arguments of its calls come with `ToolCall`
            numbered += [each for each in _unseen(pieces_of(entry), start, 0, seen) if type(each[1]) is not CallDelta]
        elif seen:
            numbered.append((start + _RESET, Reset("The message was left unfinished.")))
        numbered += enumerate(events, start + _RESET + 1)
        return self.unseen(numbered)

    def expects_draft(self, slot: int) -> bool:
        return self._floor <= slot <= self.index and self.position < slot * SLOT + _RESET

    def draft(self, slot: int, pieces: Iterable[Delta], skipped: int = 0) -> list[Numbered]:
        """`skipped` counts the characters before the first of the pieces."""
        return self.unseen(_unseen(pieces, slot * SLOT, skipped, self.characters_seen))

    def unseen(self, numbered: Iterable[Numbered]) -> list[Numbered]:
        new = [each for each in numbered if each[0] > self.position]
        if new:
            self.position = new[-1][0]
        return new


def cursor_at(after: int) -> Cursor:
    if type(after) is not int or after < 0:
        raise ConfigError(f"after is 0 or a position that watch gave, not {after!r:.80}.")
    return Cursor(after)


def events_in(entries: Iterable[Entry], after: int = 0) -> Iterator[Numbered]:
    """A journal's events with their positions, from the one after `after`. A message's text is one delta."""
    cursor = Cursor(after)
    for saved in read_saved(entries, cursor.index):
        yield from cursor.entry(*saved)


def _unseen(pieces: Iterable[Delta], start: int, offset: int, seen: int) -> Iterator[Numbered]:
    for piece in pieces:
        before, offset = offset, offset + len(piece.text)
        if offset > seen:
            yield start + offset, piece if before >= seen else replace(piece, text=piece.text[seen - before :])
