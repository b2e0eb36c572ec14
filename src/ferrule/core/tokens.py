"""How much room a message takes, in bytes of text. Only a provider can count its own tokens."""

from msgspec.json import encode

from ferrule.core.messages import Assistant, Call, Media, Message, Native, Part, ToolResult, ToolSpec, User

BYTES_PER_TOKEN = 3.5  # prose has about 4 and JSON about 3
_FRAME = 16  # a message's role and punctuation
_IMAGE = int(1600 * BYTES_PER_TOKEN)  # providers scale a picture down to about this


def tokens(size: int) -> int:
    return round(size / BYTES_PER_TOKEN)


def text_size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode("utf-8", "replace"))


def tools_size(specs: tuple[ToolSpec, ...]) -> int:
    return len(encode(specs)) if specs else 0


def message_size(message: Message) -> int:
    if type(message) is ToolResult:
        size = _FRAME + len(message.call_id) + text_size(message.text)
        return size + sum(map(part_size, message.media)) if message.media else size
    if isinstance(message, User | Assistant):
        return _FRAME + sum(map(part_size, message.parts))
    return _FRAME + tools_size(message.tools)  # type: ignore[union-attr]


def part_size(part: Part | Media) -> int:
    if isinstance(part, Call):
        return _FRAME + len(part.id) + len(part.name) + text_size(part.arguments)
    if isinstance(part, Media):
        # A page of a PDF costs about as much as a picture, and takes some 100 KB.
        return _IMAGE if part.media_type.startswith("image/") else _IMAGE * (1 + len(part.data) // 100_000)
    return len(encode(part.native)) // 2 if isinstance(part, Native) else text_size(part.text)
