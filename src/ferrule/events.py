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
    Steered,
    StepFinished,
    TextDelta,
    ThinkingDelta,
    ToolCall,
)
from ferrule.core.messages import HostedCall, ToolResult
from ferrule.core.positions import events_in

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
    "Steered",
    "StepFinished",
    "TextDelta",
    "ThinkingDelta",
    "ToolCall",
    "ToolResult",
    "events_in",
]
