"""What a `Compacted` entry makes of the messages. The journal itself keeps everything."""

from msgspec.structs import replace

from ferrule.core.entries import Compacted
from ferrule.core.messages import Message, Text, ToolResult, ToolsLoaded, User

SUMMARY_HEADING = "Earlier messages were replaced with this summary, to save room. It is a record, not a request."
_WORTH_CLEARING = 400  # characters
_HINT = 80


def shrink(messages: list[Message], request: User | None, entry: Compacted) -> list[Message]:
    """`request` is the user's latest message, which always survives."""
    old, recent = messages[: entry.count], messages[entry.count :]
    if entry.summary is None:
        return [*(cleared(message, entry.reader) for message in old), *recent]
    kept = [message for message in old if message is request]
    return [*kept, User((Text(f"{SUMMARY_HEADING}\n\n{entry.summary}"),), note=True, at=entry.at), *recent]


def cleared(message: Message, reader: str = "") -> Message:
    if not isinstance(message, ToolResult) or (len(message.text) <= _WORTH_CLEARING and not message.media):
        return message
    stub = f'{message.text[:_HINT]}… [Cleared to save room. {reader} has the text, as handle "{message.call_id}".]'
    return replace(message, text=stub, media=(), whole="")


def loaded_names(messages: list[Message]) -> set[str]:
    return {spec.name for message in messages if isinstance(message, ToolsLoaded) for spec in message.tools}
