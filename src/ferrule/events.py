"""The events of `agent.stream`."""

from ferrule.core.events import (
    ChildEvent,
    Event,
    Pending,
    Progress,
    Reset,
    StepFinished,
    TextDelta,
    ThinkingDelta,
    ToolCall,
)
from ferrule.core.messages import ToolResult

__all__ = [
    "ChildEvent",
    "Event",
    "Pending",
    "Progress",
    "Reset",
    "StepFinished",
    "TextDelta",
    "ThinkingDelta",
    "ToolCall",
    "ToolResult",
]
