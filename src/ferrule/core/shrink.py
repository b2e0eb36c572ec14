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
    summary = User((Text(f"{SUMMARY_HEADING}\n\n{entry.summary}"),), note=True, at=entry.at)
    return [*kept, summary, *_kept_results(old), *recent]


def survives(message: Message) -> bool:
    """Whether compaction leaves it whole."""
    return isinstance(message, ToolResult | User) and message.keep


def _kept_results(old: list[Message]) -> list[Message]:
    """Their calls are gone, so they go on as notes, each only once."""
    notes: dict[str, Message] = {}
    for message in filter(survives, old):
        if isinstance(message, ToolResult):
            text = f"An earlier result of {message.name}, which still holds:\n{message.text}"
            notes[text] = User((Text(text), *message.media), note=True, at=message.at, keep=True)
        elif isinstance(message, User):
            notes[message.text] = message
    return list(notes.values())


def cleared(message: Message, reader: str = "") -> Message:
    if not isinstance(message, ToolResult) or message.keep:
        return message
    if len(message.text) <= _WORTH_CLEARING and not message.media:
        return message
    stub = f'{message.text[:_HINT]}… [Cleared to save room. {reader} has the text, as handle "{message.call_id}".]'
    return replace(message, text=stub, media=(), whole="")


def loaded_names(messages: list[Message]) -> set[str]:
    return {spec.name for message in messages if isinstance(message, ToolsLoaded) for spec in message.tools}
