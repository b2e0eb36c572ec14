"""What `reply.messages` holds, and what a model of your own takes and returns."""

from ferrule.core.messages import (
    Assistant,
    Call,
    Citation,
    HostedTool,
    Media,
    Message,
    Native,
    Text,
    Thinking,
    ToolResult,
    ToolsLoaded,
    ToolSpec,
    Usage,
    User,
)
from ferrule.core.openai_format import from_openai, to_openai
from ferrule.core.protocols import Model, Request, Sink

__all__ = [
    "Assistant",
    "Call",
    "Citation",
    "HostedTool",
    "Media",
    "Message",
    "Model",
    "Native",
    "Request",
    "Sink",
    "Text",
    "Thinking",
    "ToolResult",
    "ToolSpec",
    "ToolsLoaded",
    "Usage",
    "User",
    "from_openai",
    "to_openai",
]
