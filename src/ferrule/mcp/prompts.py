"""A server's prompts, as a program sees them."""

from typing import Any

from msgspec import Struct

from ferrule.core.messages import Assistant, Media, Text, User
from ferrule.mcp.content import read_block


class PromptArgument(Struct, frozen=True):
    name: str
    description: str = ""
    required: bool = False


class PromptTemplate(Struct, frozen=True):
    """A prompt that a server offers. `MCPServer.get_prompt` fills it in."""

    name: str
    title: str = ""
    description: str = ""
    arguments: tuple[PromptArgument, ...] = ()


class FilledPrompt(Struct, frozen=True):
    messages: tuple[User | Assistant, ...]
    description: str = ""

    @property
    def parts(self) -> list[str | Media]:
        """The messages as one prompt for `ask`. If the assistant has any, each text is marked with its speaker."""
        is_dialogue = any(isinstance(message, Assistant) for message in self.messages)
        found: list[str | Media] = []
        for message in self.messages:
            speaker = f"{type(message).__name__}: " if is_dialogue else ""
            for part in message.parts:
                if isinstance(part, Text):
                    found.append(speaker + part.text)
                elif isinstance(part, Media):
                    found.append(part)
        return found


def read_prompt(result: Any) -> FilledPrompt:
    """From the SDK's `GetPromptResult`. Only a user's message can hold media."""
    messages: list[User | Assistant] = []
    for message in result.messages:
        part = read_block(message.content)
        if isinstance(part, Media):
            messages.append(User((part,)))
        elif message.role == "assistant":
            messages.append(Assistant((Text(part),)))
        else:
            messages.append(User((Text(part),)))
    return FilledPrompt(tuple(messages), result.description or "")
