"""What `reply.entries` and `RunContext.entries` hold, besides the messages."""

from ferrule.core.entries import (
    Asked,
    Assigned,
    Called,
    Compacted,
    Decided,
    Discarded,
    Entry,
    Finished,
    Hidden,
    InDoubt,
    Nested,
    Offered,
    Owned,
    Reopened,
    Resolved,
    Started,
)

__all__ = [
    "Asked",
    "Assigned",
    "Called",
    "Compacted",
    "Decided",
    "Discarded",
    "Entry",
    "Finished",
    "Hidden",
    "InDoubt",
    "Nested",
    "Offered",
    "Owned",
    "Reopened",
    "Resolved",
    "Started",
]
