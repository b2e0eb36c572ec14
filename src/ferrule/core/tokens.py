"""How much room a message takes, in bytes of text. Only a provider can count its own tokens."""

from functools import lru_cache

from msgspec.json import encode

from ferrule.core.file_formats import page_count
from ferrule.core.messages import Assistant, Call, Media, Message, Native, Part, ToolResult, ToolSpec, User

BYTES_PER_TOKEN = 3.5  # prose has about 4 and JSON about 3
_DENSE = 2.0  # a rate below this is no accident of the content
_DENSEST = 0.7
_SAMPLE = 500  # bytes from which a rate can be told
_FRAME = 16  # a message's role and punctuation
_IMAGE = int(1600 * BYTES_PER_TOKEN)  # providers scale a picture down to about this


def tokens(size: int) -> int:
    return round(size / BYTES_PER_TOKEN)


def observed_rate(size: int, counted: int, known: float) -> float:
    """The bytes a token, given that `size` further bytes have added `counted` tokens."""
    if size < _SAMPLE or counted <= 0:
        return known
    return max(size / counted, _DENSEST) if size / counted < _DENSE else BYTES_PER_TOKEN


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
        return _media_size(part)
    if not isinstance(part, Native):
        return text_size(part.text)
    is_image = part.hosted and part.hosted.name == "image_generation"
    return _IMAGE if is_image else len(encode(part.native)) // 2


def _media_size(media: Media) -> int:
    if media.media_type == "application/pdf":
        return _IMAGE * _pages(media.data)  # a page costs about as much as a picture, however many bytes it takes
    is_text = media.media_type.startswith(("text/", "application/json"))
    return len(media.data) if is_text else _IMAGE


_pages = lru_cache(maxsize=4)(page_count)


def has_media(message: Message) -> bool:
    if type(message) is ToolResult:
        return bool(message.media)
    return type(message) is User and any(type(part) is Media for part in message.parts)
