import codecs
import os
import re
import tracemalloc

import pytest

from ferrule import Media

PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"


@pytest.mark.parametrize(
    "data",
    [
        "tea\n\n\tcafé\n".encode(),
        "tea\n\n\tcafé".encode(),
        "tea\r\n\r\n\tcafé\r\n".encode(),
        "tea\r\r\tcafé\r".encode(),
        "tea\n\n\tcafé\n".encode("utf-8-sig"),
        codecs.BOM_UTF16_LE + "tea\r\n\r\n\tcafé\r\n".encode("utf-16-le"),
        codecs.BOM_UTF16_BE + "tea\n\n\tcafé\n".encode("utf-16-be"),
    ],
)
def test_text_reads_the_same_however_it_was_saved(desk, data):
    desk.put({"menu.txt": data})
    assert desk.read("menu.txt") == "1\ttea\n2\t\n3\t\tcafé"
    assert desk.read("menu.txt", offset=3) == "3\t\tcafé"
    assert desk.call("search_files", pattern="café$") == "menu.txt:3: \tcafé"


def test_only_line_endings_end_lines(desk):
    desk.put({"a.txt": "one\x0cpage\u2028more\ntwo\n"})
    assert desk.read("a.txt", offset=2) == "2\ttwo"


@pytest.mark.parametrize("data", [b"", codecs.BOM_UTF8])
def test_an_empty_file_says_so(desk, data):
    desk.put({"a.txt": data})
    assert desk.read("a.txt") == "a.txt is empty."


def test_following_the_pages_gives_every_line_once(desk):
    lines = [f"line {number} " + "x" * (number % 90) for number in range(1, 3001)]
    desk.put({"a.txt": "\n".join(lines)})
    seen, offset = [], 1
    while offset:
        page = desk.read("a.txt", offset=offset)
        assert len(page) < 26_000
        more = re.search(r"\n\[.*offset=(\d+)\.\]$", page)
        seen += page[: more.start() if more else None].split("\n")
        offset = more and int(more[1])
    assert seen == [f"{number}\t{line}" for number, line in enumerate(lines, 1)]


@pytest.mark.parametrize("text", ["a\nb\nc\n", "a\nb\nc"])
@pytest.mark.parametrize("offset", [4, 5, 10**30])
def test_an_offset_past_the_end_gives_the_length(desk, text, offset):
    desk.put({"a.txt": text})
    assert "only 3 lines" in desk.refusal("read_file", path="a.txt", offset=offset)


def test_a_long_line_is_cut_and_marked(desk):
    desk.put({"a.js": "x" * 2_000_000 + "\nnext\n", "b.js": "y" * 9000})
    first, second = desk.read("a.js").split("\n")
    assert len(first) < 2200 and "cut: it has 2,000,000 characters" in first
    assert second == "2\tnext"
    assert desk.read("b.js", limit=1) == "1\t" + "y" * 9000


def test_memory_does_not_grow_with_the_file(desk):
    desk.put({"a.log": b"x" * 20_000_000 + b"\n" + b"line\n" * 1_000_000})
    tracemalloc.start()
    page = desk.read("a.log", offset=1_000_001)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert page == "1000001\tline" and peak < 10_000_000


def test_a_binary_file_gets_a_short_notice(desk):
    data = b"\x7fELF\2\1\1\0\0" * 5000
    desk.put({"a.txt": data})
    assert desk.read("a.txt").startswith(f"a.txt is a binary file of {len(data):,} bytes")


def test_an_image_is_known_by_its_bytes(desk):
    desk.put({"photo.jpg": PNG, "notes.png": "GIF89a is a format\n", "huge.png": PNG + bytes(4_000_000)})
    assert desk.read("photo.jpg") == Media(PNG, "image/png", "photo.jpg")
    assert desk.read("notes.png") == "1\tGIF89a is a format"
    assert "smaller copy" in desk.refusal("read_file", path="huge.png")


def test_a_wrong_name_is_answered_with_similar_ones(desk):
    desk.put({"src/menu.tsx": "", "lib/Menu.ts": "", "src/data/menu-items.json": "", "src/cart.ts": ""})
    message = desk.refusal("read_file", path="src/menu.ts")
    assert "no such file" in message and "src/menu.tsx, lib/Menu.ts, src/data/menu-items.json." in message
    assert "src/cart.ts" in desk.refusal("edit_file", path="src/crat.ts", old="a", new="b")
    assert "Similar names: src." in desk.refusal("list_files", path="srcs")


def test_a_folder_or_a_pipe_is_refused_at_once(desk):
    desk.put({"src/a.py": ""})
    os.mkfifo(desk.root / "pipe")
    assert "list_files" in desk.refusal("read_file", path="src")
    assert "list_files" in desk.refusal("read_file", path="")
    assert "Not a regular file" in desk.refusal("read_file", path="pipe")
    assert "Not a regular file" in desk.refusal("write_file", path="pipe", content="x")
    assert "Not a regular file" in desk.refusal("search_files", path="pipe", pattern="x")


def test_a_pdf_goes_to_the_model_as_one(desk):
    page = b"1 0 obj << /Type /Page >> endobj\n"
    desk.put({"menu": b"%PDF-1.4\n" + page, "book.pdf": b"%PDF-1.4\n" + page * 101})
    assert desk.read("menu") == Media(desk.get("menu"), "application/pdf", "menu")
    assert "101 pages" in desk.refusal("read_file", path="book.pdf")


def test_a_screenshot_is_found_by_an_ordinary_space(desk):
    desk.put({"Shot at 9.15\u202fAM.txt": "tea"})
    assert desk.read("Shot at 9.15 AM.txt") == "1\ttea"
