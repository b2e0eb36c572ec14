"""Holding a history's media to what the provider takes. What it refuses once, it refuses in every later request."""

from collections.abc import Sequence
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from ferrule.core.errors import ConfigError
from ferrule.core.messages import Media, Message, Text, ToolResult, User
from ferrule.models.providers import Provider


class MediaFilter(Struct, frozen=True):
    """Shrinks media, or puts words in its place."""

    model: str
    provider: Provider
    max_side: int | None
    first_with_images: int = 0  # the position of the first message that keeps its images

    def for_history(self, messages: Sequence[Message]) -> "MediaFilter":
        """Stricter, if the provider has limits that depend on how many images a request holds."""
        if not (limits := self.provider.many_images):
            return self
        positions = [position for position, message in enumerate(messages) for _ in range(count_images(message))]
        if len(positions) <= limits.above:
            return self
        first = 0
        if len(positions) > limits.most:  # the oldest leave by halves, so that the cached prefix seldom changes
            half = limits.most // 2
            last_to_leave = (len(positions) - half - 1) // half * half - 1
            first = min(positions[last_to_leave] + 1, positions[-1])
        return replace(self, max_side=limits.max_side, first_with_images=first)

    def result(self, result: ToolResult, position: int) -> ToolResult:
        if not result.media:
            return result
        parts = [self._fitted(media, position) if self._takes(media) else _left_out(media) for media in result.media]
        notes = [part.text for part in parts if isinstance(part, Text)]
        kept = tuple(part for part in parts if isinstance(part, Media))
        return replace(result, text="\n".join([result.text, *notes]), media=kept)

    def prompt(self, prompt: User, position: int, *, is_new: bool) -> User:
        """Raises `ConfigError` for media that the user has just given and the provider cannot take."""
        if all(type(part) is Text for part in prompt.parts):
            return prompt
        return replace(prompt, parts=tuple(self._prompt_part(part, position, is_new) for part in prompt.parts))

    def _prompt_part(self, part: Text | Media, position: int, is_new: bool) -> Text | Media:
        if isinstance(part, Text):
            return part
        if self._takes(part):
            return self._fitted(part, position)
        if part.media_type.startswith(("text/", "application/json")) and not part.url:
            with suppress(UnicodeDecodeError):
                return Text(f"{_label(part)}:\n{part.data.decode('utf-8-sig')}")
        if not is_new:
            return _left_out(part)
        if part.url:
            raise ConfigError(f"{self.model} does not fetch {_label(part)}. Download it, and pass Media(data, type).")
        takes = ", ".join((*self.provider.media, "text in UTF-8"))
        raise ConfigError(f"{self.model} cannot be sent {_label(part)}. It takes: {takes}.")

    def _takes(self, media: Media) -> bool:
        if media.url and not media.media_type.startswith(self.provider.fetches):
            return False
        return media.media_type.startswith(self.provider.media)

    def _fitted(self, media: Media, position: int) -> Media | Text:
        if not _is_image(media):
            return media
        if position < self.first_with_images:
            return Text(f"[An older image is left out, as a request may hold no more: {_label(media)}]")
        from ferrule.models.codecs.images import fit_image

        return media if media.url else fit_image(media, self.provider.max_image, self.max_side)


def count_images(message: Message) -> int:
    if type(message) is ToolResult:
        return sum(map(_is_image, message.media))
    return sum(map(_is_image, message.parts)) if type(message) is User else 0


def _is_image(part: Text | Media) -> bool:
    return type(part) is Media and part.media_type.startswith("image/")


def _label(media: Media) -> str:
    return f"{media.name} ({media.media_type})" if media.name else media.media_type


def _left_out(media: Media) -> Text:
    if media.url:
        return Text(f"[A file is left out, as you cannot be shown it by its address: {media.url}]")
    return Text(f"[A file is left out, as you cannot read its type: {_label(media)}]")
