"""The events of `agent.stream`."""

from ferrule.core.events import (
    CallDelta,
    ChildEvent,
    Compaction,
    Event,
    Handoff,
    PartialOutput,
    Pending,
    Progress,
    Reset,
    StepFinished,
    TextDelta,
    ThinkingDelta,
    ToolCall,
)
from ferrule.core.lasting_events import events_in
from ferrule.core.messages import HostedCall, ToolResult

__all__ = [
    "CallDelta",
    "ChildEvent",
    "Compaction",
    "Event",
    "Handoff",
    "HostedCall",
    "PartialOutput",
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
