"""Where a request's tokens go. These are estimates: only a provider can count its own."""

from collections.abc import Iterable

from ferrule.core.entries import Offered
from ferrule.core.messages import Assistant, Call, Message, ToolResult, User
from ferrule.core.tokens import message_size, part_size, tokens

KINDS = ("instructions", "tools", "user", "calls", "results", "answers")


def sizes(messages: Iterable[Message], offered: Offered | None = None) -> dict[str, int]:
    """Tokens by kind. For a journal, pass its state's `messages` and `offered`."""
    found = dict.fromkeys(KINDS, 0)
    if offered:
        found["instructions"], found["tools"] = offered.instructions_size, offered.tools_size
    for message in messages:
        size = message_size(message)
        if isinstance(message, Assistant):
            calls = sum(part_size(part) for part in message.parts if isinstance(part, Call))
            found["calls"] += calls
            found["answers"] += size - calls
        elif isinstance(message, User):
            found["user"] += size
        elif isinstance(message, ToolResult):
            found["results"] += size
        else:
            found["tools"] += size
    return {kind: tokens(size) for kind, size in found.items()}
