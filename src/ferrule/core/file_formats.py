"""What a file's bytes say of it: its media type, an image's width and height, and a PDF's pages."""

import re
import struct
import zlib
from collections.abc import Iterator

_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
    "image/bmp": rb"BM....\0\0\0\0..\0\0",
    "image/heic": rb"....ftyphei[cx]",
    "image/avif": rb"....ftypavi[fs]",
    "image/tiff": rb"II\*\0|MM\0\*",
    "application/pdf": rb"%PDF-",
}
_JPEG_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}  # the markers of segments that hold the size
_JPEG_SEGMENTS = 1000  # that are looked at
_PAGE = rb"/Type\s{0,8}/Page(?![A-Za-z])"
_OBJECT_STREAM = rb"/ObjStm\b.{0,300}?stream\r?\n"
_MAX_INFLATED = 16_000_000  # bytes of one PDF's object streams


def media_type_of(data: bytes) -> str | None:
    for media_type, signature in _SIGNATURES.items():
        if re.match(signature, data, re.DOTALL):
            return media_type
    return None


def image_size(data: bytes) -> tuple[int, int] | None:
    """The width and height of a PNG, JPEG, GIF or WebP image; `None` for other data, or a broken header."""
    media_type = media_type_of(data)
    try:
        if media_type == "image/png" and data[12:16] == b"IHDR":
            return struct.unpack_from(">II", data, 16)
        if media_type == "image/gif":
            return struct.unpack_from("<HH", data, 6)
        if media_type == "image/jpeg":
            return _jpeg_size(data)
        if media_type == "image/webp":
            return _webp_size(data)
    except struct.error:
        pass
    return None


def _jpeg_size(data: bytes) -> tuple[int, int] | None:
    position = 2
    for _ in range(_JPEG_SEGMENTS):
        prefix, marker, length = struct.unpack_from(">BBH", data, position)
        if prefix != 0xFF:
            break
        if marker in _JPEG_FRAMES:
            height, width = struct.unpack_from(">HH", data, position + 5)
            return width, height
        position += 1 if marker == 0xFF else 2 + length  # 0xFF pads
    return None


def _webp_size(data: bytes) -> tuple[int, int] | None:
    chunk = data[12:16]
    if chunk == b"VP8 ":
        width, height = struct.unpack_from("<HH", data, 26)
        return width & 0x3FFF, height & 0x3FFF
    if chunk == b"VP8L":
        (bits,) = struct.unpack_from("<I", data, 21)
        return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    if chunk == b"VP8X":
        width, height = struct.unpack_from("3s3s", data, 24)
        return int.from_bytes(width, "little") + 1, int.from_bytes(height, "little") + 1
    return None


def page_count(pdf: bytes) -> int:
    """About how many pages a PDF has. One whose pages cannot be seen, as when it is encrypted, counts as 1."""
    pages = sum(len(re.findall(_PAGE, part)) for part in (pdf, *_object_streams(pdf)))
    return max(pages, 1)


def _object_streams(pdf: bytes) -> Iterator[bytes]:
    """Since PDF 1.5, the objects that describe pages may be compressed."""
    headers = re.compile(_OBJECT_STREAM, re.DOTALL)
    position, room = 0, _MAX_INFLATED
    while room > 0 and (header := headers.search(pdf, position)):
        position = pdf.find(b"endstream", header.end())
        if position < 0:
            return
        try:
            objects = zlib.decompressobj().decompress(pdf[header.end() : position], room)
        except zlib.error:
            continue
        room -= len(objects)
        yield objects
