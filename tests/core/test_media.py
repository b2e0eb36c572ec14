import enum
import io
import os
import random
import sys
import zlib
from base64 import b64decode
from pathlib import Path

import msgspec
import pytest
from PIL import Image

from ferrule import Agent, Media, Tool
from ferrule.core.file_formats import image_size, page_count
from ferrule.errors import ConfigError
from ferrule.messages import Assistant, Call, ToolResult
from ferrule.models.codecs.images import fit_image
from ferrule.stores import SQLiteStore
from ferrule.testing import ScriptedModel, call
from tests.models.helpers import body_of, codec_of, user
from tests.support import results


def saved(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def picture(width=5, height=3, format="PNG", mode="RGB", **options):
    return saved(Image.new(mode, (width, height)), format, **options)


def opened(media):
    return Image.open(io.BytesIO(media.data))


PNG = picture()
Kind = enum.StrEnum("Kind", {"CSV": "text/csv"})


@pytest.mark.parametrize(
    ("given", "fields"),
    [
        ((PNG, "image/jpeg"), (PNG, "image/png", "")),
        ((PNG, None, None), (PNG, "image/png", "")),
        ((bytearray(PNG), "", Path("a.png")), (PNG, "image/png", "a.png")),
        ((memoryview(PNG), "png", 7), (PNG, "image/png", "7")),
        ((io.BytesIO(PNG), b"image/png", b"caf\xe9"), (PNG, "image/png", "caf\\xe9")),
        ((b"%PDF-1.7", "application/octet-stream", "caf\udce9"), (b"%PDF-1.7", "application/pdf", "caf\\udce9")),
        (("<svg/>", "image/svg+xml"), (b"<svg/>", "image/svg+xml", "")),
        (("GIF89a,é", Kind.CSV), ("GIF89a,é".encode(), "text/csv", "")),
    ],
)
def test_a_field_with_one_meaning_is_mended_and_can_be_read_back(given, fields):
    media = Media(*given)
    assert (media.data, media.media_type, media.name) == fields
    assert msgspec.json.decode(msgspec.json.encode(media), type=Media) == media


@pytest.mark.parametrize("given", [("aGk=", "image/png"), (None, "image/png"), ("image/png", PNG), (b"x", None)])
async def test_any_other_is_refused_and_the_thread_goes_on(given, tmp_path):
    with pytest.raises(ConfigError):
        Media(*given)
    tools = [Tool(lambda: Media(*given), name="draw")]
    model = ScriptedModel(call("draw"), then="Done.")
    async with Agent("a", config=model, tools=tools, store=SQLiteStore(tmp_path / "t.db")) as agent:
        assert "Media" in results(await agent.ask("Draw.", thread="t"))[0].text
        assert (await agent.ask("Thanks.", thread="t")).text == "Done."


def test_whatever_could_be_stored_before_is_still_read():
    assert msgspec.json.decode('{"data": "", "media_type": ""}', type=Media).data == b""


def test_a_file_needs_no_extension(tmp_path):
    (tmp_path / "scan").write_bytes(PNG)
    assert Media.from_file(tmp_path / "scan") == Media(PNG, "image/png", "scan")


@pytest.mark.parametrize(
    ("format", "options"),
    [
        ("PNG", {}),
        ("GIF", {}),
        ("JPEG", {"comment": b"\xff\xc0" * 50}),
        ("JPEG", {"progressive": True}),
        ("WEBP", {}),
        ("WEBP", {"lossless": True}),
        ("WEBP", {"mode": "RGBA"}),
    ],
)
def test_type_and_size_come_from_the_bytes(format, options):
    data = picture(300, 7, format, **options)
    assert (Media(data, "image/x").media_type, image_size(data)) == (f"image/{format.lower()}", (300, 7))
    assert {image_size(data[:cut]) for cut in range(300)} <= {None, (300, 7)}


@pytest.mark.parametrize("mode", ["1", "P", "L", "I;16", "RGB", "RGBA"])
def test_a_tall_image_is_scaled_down(mode):
    fitted = fit_image(Media(picture(100, 900, mode=mode), "image/png", "page"), 10_000, 450)
    assert (fitted.media_type, fitted.name, opened(fitted).size) == ("image/png", "page", (50, 450))


def test_a_heavy_image_is_made_lighter():
    noise = Image.frombytes("RGBA", (300, 300), random.Random(0).randbytes(360_000))
    fitted = fit_image(Media(saved(noise), "image/png"), 8000)
    assert fitted.media_type == "image/jpeg" and len(fitted.data) <= 8000 and opened(fitted).width > 50


def test_a_photo_stays_upright():
    exif = Image.Exif()
    exif[0x0112] = 6  # turned by a quarter
    assert opened(fit_image(Media(picture(200, 100, "JPEG", exif=exif), "image/jpeg"), 10_000, 100)).size == (50, 100)


def test_a_note_stands_in_for_what_cannot_be_shrunk(monkeypatch):
    assert "cannot be read" in fit_image(Media(picture(10, 901)[:40], "image/png"), 10_000, 450).text
    tall = Media(picture(10, 902), "image/png")
    monkeypatch.setitem(sys.modules, "PIL", None)
    assert "450 pixels a side and Pillow is not installed" in fit_image(tall, 10_000, 450).text
    assert fit_image(tall, 10_000, 902) is tall


def test_the_provider_gets_the_smaller_copy_in_prompts_and_results():
    tall = Media(picture(10, 9000), "image/png")
    history = [user(tall), Assistant((Call("c", "look", "{}"),)), ToolResult("c", "look", "ok", "Here.", (tall,))]
    prompt, _, result = body_of(codec_of("anthropic"), history)["messages"]
    for block in (prompt["content"][0], result["content"][0]["content"][1]):
        assert image_size(b64decode(block["source"]["data"]))[1] == 8000


def test_pages_are_counted():
    page = Image.new("1", (8, 8))
    assert page_count(saved(page, "PDF", save_all=True, append_images=[page] * 6)) == 7
    objects = zlib.compress(b"<</Type/Pages/Count 3>>" + b"<</Type/Page/Parent 1 0 R>>" * 3)
    stream = b"2 0 obj<</Type/ObjStm/Filter/FlateDecode>>stream\r\n" + objects + b"\nendstream endobj\n"
    assert page_count(b"%PDF-1.5\n" + stream * 2) == 6
    assert page_count(b"%PDF-1.5\n/ObjStm stream\n" + os.urandom(1000) + b"endstream") == 1
