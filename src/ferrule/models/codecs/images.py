"""Fitting an image to a provider's limits."""

import threading
from hashlib import sha256
from io import BytesIO
from typing import Any

from ferrule._runtime.logs import log
from ferrule.core.errors import MissingExtra
from ferrule.core.file_formats import image_size
from ferrule.core.messages import Media, Text

_JPEG_QUALITY = 85
_CACHE_BYTES = 64_000_000

# Every turn encodes the whole history again, and shrinking takes a good part of a second.
_cache: dict[tuple[bytes, int, int | None], bytes] = {}
_cache_lock = threading.Lock()


def fit_image(media: Media, max_bytes: int, max_side: int | None = None) -> Media | Text:
    """The image if it is within the limits, else a smaller copy, else a note that says why it is left out."""
    if len(media.data) > max_bytes:
        excess = f"it has more than {max_bytes:,} bytes"
    elif max_side and max(image_size(media.data) or (0, 0)) > max_side:
        excess = f"it has more than {max_side:,} pixels a side"
    else:
        return media
    try:
        return Media(_shrink_once(media.data, max_bytes, max_side), media.media_type, media.name)
    except ImportError:
        log.warning("An image is left out, as %s. %s", excess, MissingExtra("Shrinking it", "images"))
        why = "Pillow is not installed to shrink it"
    except Exception:  # Pillow's decoders raise errors of many types
        why = "it cannot be read"
    label = f"{media.name} ({media.media_type})" if media.name else media.media_type
    return Text(f"[An image is left out, as {excess} and {why}: {label}]")


def _shrink_once(data: bytes, max_bytes: int, max_side: int | None) -> bytes:
    key = (sha256(data).digest(), max_bytes, max_side)
    if known := _cache.get(key):
        return known
    smaller = _shrink(data, max_bytes, max_side)
    with _cache_lock:
        _cache[key] = smaller
        while sum(map(len, _cache.values())) > _CACHE_BYTES:
            del _cache[next(iter(_cache))]
    return smaller


def _shrink(data: bytes, max_bytes: int, max_side: int | None) -> bytes:
    """A PNG, which keeps text sharp, for a lossless image that fits so; otherwise a JPEG."""
    from PIL import Image, ImageOps

    with Image.open(BytesIO(data), formats=("PNG", "JPEG", "GIF", "WEBP")) as original:
        is_lossless = original.format in ("PNG", "GIF")
        image = ImageOps.exif_transpose(original)  # the copy has no metadata to say which way is up
    if image.mode == "I;16":  # `convert` would clip it to white
        image = image.point(lambda level: level / 256)
    image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    if max_side:
        image.thumbnail((max_side, max_side))
    if is_lossless and len(data) <= max_bytes and len(png := _encode(image, "PNG")) <= max_bytes:
        return png
    if image.mode == "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    while len(jpeg := _encode(image, "JPEG", quality=_JPEG_QUALITY)) > max_bytes:
        side = int(max(image.size) * 0.9 * (max_bytes / len(jpeg)) ** 0.5)
        if not side:
            raise ValueError(f"No image fits in {max_bytes} bytes.")
        image.thumbnail((side, side))
    return jpeg


def _encode(image: Any, format: str, **options: int) -> bytes:
    file = BytesIO()
    image.save(file, format, **options)
    return file.getvalue()
