"""Signals wait in a column of their thread's row, so that sending one and appending an entry never overlap."""

from collections.abc import Sequence
from time import monotonic

import msgspec

from ferrule.core.signals import Signal
from ferrule.stores.connection_thread import ConnectionThread, SQLConnection
from ferrule.stores.leases import renewer
from ferrule.stores.schema import encode

_POLL_SECONDS = 0.15

_decode = msgspec.json.Decoder(list[Signal]).decode


def read_inbox(text: str | None) -> list[Signal]:
    return _decode(text) if text else []


def inbox_text(signals: Sequence[Signal]) -> str | None:
    return encode(signals) if signals else None


def deliver(holder: str, signals: Sequence[Signal]) -> None:
    """Hand them to the holder, if it is in this process."""
    if lease := renewer.held.get(holder):
        lease.receive(signals)


class SignalPoller:
    """One query looks for the signals of all this process's runs. LISTEN would not pass through a pooler."""

    def __init__(self, connection: ConnectionThread) -> None:
        self._connection = connection
        self._due = 0.0

    def tick(self) -> None:
        now = monotonic()
        if now >= self._due:
            self._due = now + 30 * _POLL_SECONDS  # so that polls do not pile up behind a stalled job
            self._connection.submit(self._poll)

    def _poll(self, db: SQLConnection) -> None:
        rows = db.query("SELECT holder, inbox FROM ferrule_threads WHERE inbox IS NOT NULL AND holder IS NOT NULL")
        for holder, inbox in rows:
            deliver(holder, read_inbox(inbox))
        self._due = monotonic() + _POLL_SECONDS
