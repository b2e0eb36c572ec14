"""Server-sent events and lines of JSON, from bytes that may be split anywhere."""

from typing import Protocol


class StreamParser(Protocol):
    """From a stream's bytes to its events' data."""

    def feed(self, chunk: bytes) -> list[bytes]: ...

    def finish(self) -> list[bytes]: ...


class LineParser:
    """Each line is an event."""

    def __init__(self) -> None:
        self._unfinished: list[bytes] = []

    def feed(self, chunk: bytes) -> list[bytes]:
        self._unfinished.append(chunk)
        if b"\n" not in chunk:
            return []
        *lines, rest = b"".join(self._unfinished).split(b"\n")
        self._unfinished = [rest]
        return [line for line in lines if line.strip()]

    def finish(self) -> list[bytes]:
        return self.feed(b"\n")


class EventParser:
    """Gives each event's data. Names and ids are passed over: every API repeats the name in the data."""

    def __init__(self) -> None:
        self._unfinished: list[bytes] = []  # joined only at a line's end, so a long line costs linear time
        self._data: list[bytes] = []
        self._after_cr = False
        self._first = True

    def feed(self, chunk: bytes) -> list[bytes]:
        if self._after_cr or b"\r" in chunk:
            chunk = self._plain_newlines(chunk)
        if self._unfinished or b"\n" not in chunk:
            self._unfinished.append(chunk)
            if b"\n" not in chunk:
                return []
            chunk, self._unfinished = b"".join(self._unfinished), []
        if self._first:
            chunk, self._first = chunk.removeprefix(b"\xef\xbb\xbf"), False
        lines = chunk.split(b"\n")
        if rest := lines.pop():
            self._unfinished.append(rest)
        events, data = [], self._data
        for line in lines:
            if not line:
                if data:
                    events.append(b"\n".join(data))
                    data.clear()
            elif line.startswith(b"data:") and (value := line[5:].strip()):
                data.append(value)
        return events

    def finish(self) -> list[bytes]:
        """The last event, for a server that leaves out the closing blank line."""
        self._after_cr = False
        return self.feed(b"\n\n")

    def _plain_newlines(self, chunk: bytes) -> bytes:
        if not chunk:
            return chunk
        splits_pair = self._after_cr and chunk.startswith(b"\n")  # its CR has ended the line already
        self._after_cr = chunk.endswith(b"\r")
        if splits_pair:
            chunk = chunk[1:]
        return chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
