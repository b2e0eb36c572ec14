"""The events of `agent.stream`."""

from ferrule.core.events import (
    ChildEvent,
    Compaction,
    Event,
    Pending,
    Progress,
    Reset,
    StepFinished,
    TextDelta,
    ThinkingDelta,
    ToolCall,
)
from ferrule.core.lasting_events import events_in
from ferrule.core.messages import ToolResult

__all__ = [
    "ChildEvent",
    "Compaction",
    "Event",
    "Pending",
    "Progress",
    "Reset",
    "StepFinished",
    "TextDelta",
    "ThinkingDelta",
    "ToolCall",
    "ToolResult",
    "events_in",
]
