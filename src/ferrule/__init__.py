"""Ferrule gives language models tools."""

from importlib import import_module

TYPE_CHECKING = False  # importing `typing` for this would double the time that `import ferrule` takes

if TYPE_CHECKING:
    from ferrule import config, entries, errors, events, messages
    from ferrule.agent import Agent
    from ferrule.conversation import Conversation, Reply
    from ferrule.core.context import RunContext
    from ferrule.core.errors import Abort, FerruleError, OutcomeUnknown, ToolError
    from ferrule.core.limits import Limits
    from ferrule.core.messages import Media
    from ferrule.guard import Guard
    from ferrule.loop.middleware import Invocation, Middleware, Policy
    from ferrule.skills import Skills
    from ferrule.tools.context import Context
    from ferrule.tools.returns import Final, Result
    from ferrule.tools.tool import Tool, tool
    from ferrule.tools.toolset import Toolset
    from ferrule.workspace import Workspace

__version__ = "0.1.0"
__all__ = [
    "Abort",
    "Agent",
    "Context",
    "Conversation",
    "FerruleError",
    "Final",
    "Guard",
    "Invocation",
    "Limits",
    "Media",
    "Middleware",
    "OutcomeUnknown",
    "Policy",
    "Reply",
    "Result",
    "RunContext",
    "Skills",
    "Tool",
    "ToolError",
    "Toolset",
    "Workspace",
    "config",
    "entries",
    "errors",
    "events",
    "messages",
    "tool",
]

# Names load on first use, so that the command's help and the pytest plugin start at once.
_HOMES = {
    "agent": ("Agent",),
    "conversation": ("Conversation", "Reply"),
    "core.context": ("RunContext",),
    "core.errors": ("Abort", "FerruleError", "OutcomeUnknown", "ToolError"),
    "core.limits": ("Limits",),
    "core.messages": ("Media",),
    "guard": ("Guard",),
    "loop.middleware": ("Invocation", "Middleware", "Policy"),
    "skills": ("Skills",),
    "tools.context": ("Context",),
    "tools.returns": ("Final", "Result"),
    "tools.tool": ("Tool", "tool"),
    "tools.toolset": ("Toolset",),
    "workspace": ("Workspace",),
}
_MODULES = ("config", "entries", "errors", "events", "mcp", "messages", "otel", "search", "stores", "testing", "web")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in _MODULES:
            return import_module(f"ferrule.{name}")
        for module, names in _HOMES.items():
            if name in names:
                value = globals()[name] = getattr(import_module(f"ferrule.{module}"), name)
                return value
        raise AttributeError(f"module 'ferrule' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
