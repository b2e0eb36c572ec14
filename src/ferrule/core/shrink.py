"""What a `Compacted` entry makes of the messages. The journal itself keeps everything."""

from zlib import crc32

from msgspec.structs import replace

from ferrule.core.entries import Compacted, Omitted
from ferrule.core.messages import Assistant, Call, Media, Message, Text, ToolResult, ToolsLoaded, User
from ferrule.core.text import head_and_tail

SUMMARY_HEADING = "Earlier messages were replaced with this summary, to save room. It is a record, not a request."
_WORTH_CLEARING = 400  # characters
_HINT = 80


def shrink(messages: list[Message], request: User | None, entry: Compacted) -> list[Message]:
    """`request` is the user's latest message, which always survives."""
    old, recent = messages[: entry.count], messages[entry.count :]
    if entry.cut_to:
        return [*(_cut(message, entry.cut_to, entry.reader) for message in old), *recent]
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
    if message.media:
        stub += " [Its images and files are no longer shown. Call the tool again if you need them.]"
    return replace(message, text=stub, media=(), shortened=True)


def _cut(message: Message, size: int, reader: str) -> Message:
    if not isinstance(message, ToolResult) or len(message.text) <= size:
        return message
    advice = f'Page or search it with {reader}, handle "{message.call_id}".'
    return replace(message, text=head_and_tail(message.text, size, advice), shortened=True)


def without(message: Message, entry: Omitted) -> Message:
    """The message with a note in place of what a provider has refused."""

    def note(media: Media) -> str:
        return f"[{media.name or media.media_type} is left out. {entry.note}]"

    def is_refused(part: object) -> bool:
        return isinstance(part, Media) and media_checksum(part) in entry.media

    if isinstance(message, ToolResult) and message.call_id in entry.results:
        return replace(
            message,
            text=f"[The call's status was {message.status}, but its result is left out. {entry.note}]",
            media=(),
            shortened=False,  # or a summary would be made from the original
        )
    if entry.messages and isinstance(message, User | Assistant) and message_checksum(message) in entry.messages:
        message = _without_words(message, entry.note)
    if isinstance(message, ToolResult) and (refused := [media for media in message.media if is_refused(media)]):
        kept = tuple(media for media in message.media if media not in refused)
        return replace(message, text="\n".join([message.text, *map(note, refused)]), media=kept)
    if isinstance(message, User) and any(map(is_refused, message.parts)):
        parts = (Text(note(part)) if isinstance(part, Media) and is_refused(part) else part for part in message.parts)
        return replace(message, parts=tuple(parts))
    return message


def _without_words(message: User | Assistant, why: str) -> User | Assistant:
    """A user's files stay, and so do the names of a model's calls."""
    if isinstance(message, User):
        media = (part for part in message.parts if isinstance(part, Media))
        return replace(message, parts=(Text(f"[This message's text is left out. {why}]"), *media))
    what = "text and the arguments of its calls are" if message.calls else "text is"
    calls = (Call(call.id, call.name, "{}") for call in message.calls)
    return replace(message, parts=(Text(f"[This message's {what} left out. {why}]"), *calls), origin="", native=None)


def message_checksum(message: User | Assistant) -> int:
    """The time sets it apart from a later message with the same words."""
    calls = [call.id for call in message.calls] if isinstance(message, Assistant) else []
    return crc32(f"{message.at}{message.text}{calls}".encode(errors="replace"))


def media_checksum(media: Media) -> int:
    return crc32(media.data or media.url.encode())


def loaded_names(messages: list[Message]) -> set[str]:
    return {spec.name for message in messages if isinstance(message, ToolsLoaded) for spec in message.tools}
