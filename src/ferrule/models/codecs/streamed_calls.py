"""Putting calls together from a stream's pieces, which gateways repeat, accumulate and number in many ways."""

import json
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import msgspec

from ferrule.core.events import CallDelta
from ferrule.core.messages import Call, ToolSpec
from ferrule.models.codecs.reader import Emit

_PLACEHOLDERS = ("", "{}", "null")


class StreamedCall(msgspec.Struct, eq=False):
    """One call. Its deltas add up to its arguments, unless the server went back on what it had sent."""

    id: str
    name: str
    _emit: Emit
    native: Any = None
    pieces: list[str] = []
    _shown: int = 0  # how many pieces have gone out as deltas

    def add(self, piece: str) -> None:
        if not piece:
            return
        in_doubt = self._shown < len(self.pieces) or self._may_not_continue(piece)
        self.pieces.append(piece)
        if not in_doubt:
            self._shown += 1
            self._emit(CallDelta(self.id, self.name, piece))

    def is_whole(self) -> bool:
        return bool(self.pieces) and self.pieces[-1].rstrip().endswith("}") and _is_object(self.arguments())

    def is_blank(self) -> bool:
        return all(piece.strip() in _PLACEHOLDERS for piece in self.pieces)

    def arguments(self) -> str:
        """The one object that the pieces mean. If there is none, their plain sum, which will be refused."""
        joined = "".join(self.pieces)
        if len(self.pieces) < 2 or _is_object(joined):
            return joined
        return next(filter(_is_object, _readings(self.pieces)), joined)

    def finish(self) -> Call:
        """The call, once the deltas that were held back have gone out."""
        arguments = self.arguments()
        if self._shown < len(self.pieces):
            shown = "".join(self.pieces[: self._shown])
            if arguments.startswith(shown) and arguments != shown:
                self._emit(CallDelta(self.id, self.name, arguments[len(shown) :]))
            self._shown = len(self.pieces)
        return Call(self.id, self.name, arguments, self.native)

    def _may_not_continue(self, piece: str) -> bool:
        """Whether the piece may be a placeholder, or the start of a repeat."""
        if not self.pieces:
            return piece.strip() in _PLACEHOLDERS
        if not piece.startswith("{"):
            return False
        last = self.pieces[-1]
        return last.rstrip().endswith("}") or (len(self.pieces) == 1 and piece.startswith(last))


class ChatCalls(msgspec.Struct):
    """The calls of one Chat message. An index, an id or a name may each be missing, repeated or new in any piece."""

    emit: Emit
    _tools: Iterable[ToolSpec] = ()
    _calls: list[StreamedCall] = []
    _by_index: dict[int | None, StreamedCall] = {}
    _by_id: dict[str, StreamedCall] = {}
    _echoes: set[StreamedCall] = set()  # begun by a name that may only have been sent again

    @property
    def has_begun(self) -> bool:
        return bool(self._calls)

    def begin(self, id: str, name: str) -> StreamedCall:
        call = StreamedCall(id, name, self.emit)
        self._calls.append(call)
        return call

    def add_piece(self, index: int | None, id: str, name: str, arguments: str) -> StreamedCall:
        call = self._owner(index, id, name, arguments)
        call.id = call.id or id
        if name and not call.name.endswith(name):
            call.name = _joined_name(call.name, name)
        self._by_index[index] = call
        if id:
            self._by_id[id] = call
        call.add(arguments)
        return call

    def finish(self) -> list[Call]:
        calls: list[StreamedCall] = []
        for call in self._calls:
            is_echo = call in self._echoes
            if not (call.name or call.pieces) or (is_echo and call.is_blank()):
                continue
            if is_echo and calls and _grows_into(calls[-1], call):
                calls.pop()
            calls.append(call)
        return [call.finish() for call in calls]

    def _owner(self, index: int | None, id: str, name: str, arguments: str) -> StreamedCall:
        """The call that a piece belongs to, which may be a new one."""
        at_index = self._by_index.get(index)
        if at_index is None and index is None and not id and self._calls:
            at_index = self._calls[-1]
        if at_index is None:
            return self._owner_at_new_index(id, name, arguments)
        call = at_index if at_index.id == id else self._by_id.get(id, at_index)
        if not (name and call.name):
            return call
        has_new_id = bool(id and call.id) and id not in self._by_id
        if name != call.name:
            return call if not has_new_id and self._continues_name(call, name) else self.begin(id, name)
        if has_new_id:
            return call if _continues_arguments(call, arguments) else self.begin(id, name)
        return self._owner_of_repeated_name(call, id, arguments)

    def _owner_at_new_index(self, id: str, name: str, arguments: str) -> StreamedCall:
        if not self._calls:
            return self.begin(id, name)
        if id in self._by_id:
            call = self._by_id[id]
            continues = not name or (name == call.name and _continues_arguments(call, arguments))
        else:
            call = self._calls[-1]
            # The next call may announce its id, and even its arguments, before its name.
            continues = not name and (not id or _continues_arguments(call, arguments))
        return call if continues else self.begin(id, name)

    def _owner_of_repeated_name(self, call: StreamedCall, id: str, arguments: str) -> StreamedCall:
        """Some servers send the name in every piece, and some give every call the same index and id."""
        may_begin = arguments.lstrip().startswith("{") or not (arguments or call.id)
        if not may_begin or (call.id and call.is_blank()) or not call.is_whole():
            return call
        # With the same id and arguments it is the same call, and the loop runs it once.
        another = self.begin(id or call.id, call.name)
        if call.id or not arguments:
            self._echoes.add(another)
        return another

    def _continues_name(self, call: StreamedCall, piece: str) -> bool:
        known = {spec.name for spec in self._tools}
        if call.name.endswith(piece) and piece not in known:
            return True
        if call.is_whole() and not call.is_blank():
            return False
        if call.name in known and piece in known and not call.id:
            return False
        joined = _joined_name(call.name, piece)
        return any(name.startswith(joined) for name in known) or not (call.pieces or call.name in known)


def _grows_into(call: StreamedCall, later: StreamedCall) -> bool:
    """Some gateways close the arguments so far in every piece, so that each looks like a whole call."""
    if not call.id or (call.id, call.name) != (later.id, later.name):
        return False
    draft, arguments = call.arguments(), later.arguments()
    return draft != arguments and arguments.startswith(draft.rstrip('"]} \n'))


def _joined_name(start: str, piece: str) -> str:
    return piece if piece.startswith(start) else start + piece


def _continues_arguments(call: StreamedCall, piece: str) -> bool:
    """Whether a piece that looks like another call's has only the next of this one's arguments."""
    if not piece or call.is_whole():
        return False
    if not call.pieces or not piece.lstrip().startswith("{"):
        return True
    return call.pieces[-1].rstrip().endswith((":", ",", "["))  # an inner object begins


def _readings(pieces: list[str]) -> Iterator[str]:
    """What pieces that do not simply add up may mean."""
    start, end = 0, len(pieces)
    while start < end and pieces[start].strip() in _PLACEHOLDERS:
        start += 1
    while start < end and pieces[end - 1].strip() in _PLACEHOLDERS:
        end -= 1
    if not (pieces := pieces[start:end]):
        yield "{}"
        return
    joined = "".join(pieces)
    yield joined
    if all(later.startswith(earlier) for earlier, later in pairwise(pieces)):  # each holds all so far
        yield pieces[-1]
    if pieces[-1].startswith("".join(pieces[:-1])):  # the last sums the others up
        yield pieces[-1]
    if pieces[::2] == pieces[1::2]:  # each came twice
        yield "".join(pieces[::2])
    yield _repeated_value(joined.strip())


def _repeated_value(text: str) -> str:
    """The first JSON value, if the text is that value several times over."""
    decode = json.JSONDecoder().raw_decode
    try:
        first, size = decode(text)
        position = size
        while position < len(text):
            if text[position].isspace():
                position += 1
                continue
            value, position = decode(text, position)
            if value != first:
                return ""
    except (ValueError, RecursionError):
        return ""
    return text[:size]


def _is_object(text: str) -> bool:
    try:
        return isinstance(msgspec.json.decode(text), dict)
    except (msgspec.MsgspecError, RecursionError):
        return False
