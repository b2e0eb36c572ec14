import asyncio
import codecs
import os
import resource

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ferrule import Context
from ferrule.workspace import state_folder
from ferrule.workspace.files import edit
from tests.workspace.support import Desk


def utf16(text):
    return codecs.BOM_UTF16_BE + text.encode("utf-16-be")


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"red\r\nblue\r\n", "red\nblue", "red\ngreen", b"red\r\ngreen\r\n"),
        (b"red\r\nblue\r\n", "red", "red\npink", b"red\r\npink\r\nblue\r\n"),
        (b"red\r\nblue", "blue", "blue\npink", b"red\r\nblue\r\npink"),
        (b"red\r\nblue\r\n", "\nblue", "", b"red\r\n"),
        (b"red\r\nblue\r\n", "red\r\n", "red\n", b"red\nblue\r\n"),
        (b"red\nblue\n", "red\r\nblue", "red\r\npink", b"red\npink\n"),
        (b"red\rblue\r", "red\nblue", "red\npink", b"red\rpink\r"),
        (b"a\r\nb\nc\r\nd\n", "a\nb\nc", "A\nB\nC", b"A\r\nB\nC\r\nd\n"),
        (b"\xef\xbb\xbfone\ntwo\n", "one", "1", b"\xef\xbb\xbf1\ntwo\n"),
        (b"caf\xe9\nn=1\n", "n=1", "n=2", b"caf\xe9\nn=2\n"),
        (b"old:\n\tcc a.c  \n", "old:", "new:", b"new:\n\tcc a.c  \n"),
        (b"a.*b", ".*", r"\1 $& \g<0>", rb"a\1 $& \g<0>b"),
        (utf16("thé\r\nn=1\r\n"), "thé\nn=1", "茶\nn=2", utf16("茶\r\nn=2\r\n")),
    ],
)
def test_an_edit_changes_only_the_matched_bytes(desk, before, old, new, after):
    desk.put({"a": before})
    desk.edit("a", old, new)
    assert desk.get("a") == after


PIECES = st.lists(st.sampled_from([b"a", b" ", b"\t", b"\r\n", b"\n", b"\r", b"\xe9", "é".encode()])).map(b"".join)


@settings(max_examples=200, deadline=None, database=None)
@given(PIECES, st.sampled_from([b"\n", b"\r\n", b"\r"]), PIECES)
def test_whatever_surrounds_a_match_is_kept(left, ending, right):
    after, _ = edit.edit(left + b"<" + ending + b">" + right, "<\n>", "[\n\n]", False)
    assert after == left + b"[" + ending * 2 + b"]" + right


@pytest.mark.parametrize(
    ("before", "old", "new", "message"),
    [
        (b"x = 1\ny\nx = 1\n", "x = 1", "z", "occurs 2 times (lines 1, 3)"),
        (b"x\r\ny\nx\ny\n", "x\ny", "z", "occurs 2 times"),
        (b"aaa", "aa", "b", "occurs 2 times"),
        (b"a", "", "b", "`old` is empty"),
        (b"a", "a", "a", "the same"),
        (b"a\0b", "a", "b", "binary"),
        (b"caf\xe9\nn=1\n", "n=1", "n=é", "not UTF-8"),
        (b"caf\xe9\n", "caf\ufffd", "tea", "cannot be matched"),
        (b"def f():\n\treturn 1\n", "def f():\n    return 1", "", "1\tdef f():\n2\t\treturn 1"),
        (b"a\nprice = 3\nb\n", "2\tprice = 3", "", "without the line numbers.\n2\tprice = 3"),
        (b"one\n", "zzzzzz", "", "Read the file again"),
        (b"a " * 1000, "a", "b" * 60_000, "would grow"),
    ],
    ids=range(12),
)
def test_a_refused_edit_changes_nothing(desk, before, old, new, message):
    desk.put({"a": before})
    assert message in desk.refusal("edit_file", path="a", old=old, new=new, replace_all=len(new) > 100)
    assert desk.get("a") == before and not desk.history.changes()


def test_a_miss_in_a_long_file_shows_the_nearest_passage(desk):
    items = "".join(f"item(\n  name='drink {number}',\n  price=3,\n)\n" for number in range(30_000))
    desk.put({"a": items + "item(\n  name='Iced Tea',\n  price=4,\n)\n"})
    message = desk.refusal("edit_file", path="a", old="name='iced tea',\nprice=3,", new="")
    assert message.endswith("120002\t  name='Iced Tea',\n120003\t  price=4,")


def test_replace_all_reports_the_count_and_the_first_place(desk):
    desk.put({"a": "1\n2\n3\nx\r\n5\nx\n7\n8\n"})
    report = desk.edit("a", "x", "y", replace_all=True)
    assert desk.get("a") == b"1\n2\n3\ny\r\n5\ny\n7\n8\n"
    assert "2 occurrences" in report and report.endswith("2\t2\n3\t3\n4\ty\n5\t5\n6\ty")


@pytest.mark.parametrize(
    ("before", "after"),
    [(b"a\r\n", b"x\r\ny\r\n"), (b"\xef\xbb\xbfa\n", b"\xef\xbb\xbfx\ny\n"), (utf16("a"), utf16("x\ny\n"))],
)
def test_an_overwrite_keeps_what_the_model_cannot_see(desk, before, after):
    desk.put({"a": before})
    desk.read("a")
    desk.write("a", "x\ny\n")
    assert desk.get("a") == after


def test_a_new_file_gets_its_folders_and_its_exact_text(desk):
    assert desk.write("a/b/c.txt", "é\r\nb\n") == "Created a/b/c.txt with 2 lines."
    desk.write("empty", "")
    desk.put({"usual": ""})
    assert desk.get("a/b/c.txt") == "é\r\nb\n".encode() and desk.get("empty") == b""
    assert (desk.root / "empty").stat().st_mode == (desk.root / "usual").stat().st_mode
    assert "Not a directory" in desk.refusal("write_file", path="empty/x", content="")
    assert "names a folder" in desk.refusal("write_file", path="new/", content="")


@pytest.mark.parametrize("mode", [0o755, 0o600])
def test_the_mode_and_the_owner_are_kept(desk, mode):
    desk.put({"run.sh": "echo 1\n"})
    script = desk.root / "run.sh"
    script.chmod(mode)
    if os.geteuid() == 0:
        os.chown(script, 1234, 1234)
    owner = script.stat().st_uid
    desk.edit("run.sh", "1", "2")
    desk.write("run.sh", "echo 3\n")
    assert (script.read_text(), script.stat().st_mode & 0o777, script.stat().st_uid) == ("echo 3\n", mode, owner)


def test_a_read_only_file_is_left_alone(desk):
    desk.put({"a": "1"})
    (desk.root / "a").chmod(0o444)
    assert "read-only" in desk.refusal("edit_file", path="a", old="1", new="2")


def test_a_link_stays_and_its_target_changes(desk):
    desk.put({"real": "1"})
    (desk.root / "link").symlink_to("real")
    desk.edit("link", "1", "2")
    assert desk.get("real") == b"2"
    desk.write("link", "3")
    assert desk.get("real") == b"3" and (desk.root / "link").is_symlink()


def test_a_failed_write_leaves_the_file_whole(desk):
    desk.put({"a": "1"})
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (900_000, limits[1]))
    try:
        message = desk.refusal("edit_file", path="a", old="1", new="2" * 1_000_000)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "too large" in message
    assert os.listdir(desk.root) == ["a"] and desk.get("a") == b"1" and not desk.history.changes()


def test_a_file_that_changed_must_be_read_again(desk):
    desk.put({"a": "x = 1\n"})
    desk.read("a")
    times = (desk.root / "a").stat()
    desk.put({"a": "x = 2\n"})
    os.utime(desk.root / "a", ns=(times.st_atime_ns, times.st_mtime_ns))
    assert "Read it again" in desk.refusal("write_file", path="a", content="y")
    assert "Read it again" in desk.refusal("edit_file", path="a", old="x", new="y")
    desk.read("./a")
    (desk.root / "a").touch()
    desk.write("a", "y")
    assert desk.get("a") == b"y"


def test_what_was_read_belongs_to_one_conversation_in_any_process(desk):
    desk.put({"a": "1"})
    desk.call("read_file", Context(thread="one"), path="a")
    later = Desk(desk.root)
    assert "not read it" in later.refusal("write_file", Context(thread="two"), path="a", content="2")
    later.call("write_file", Context(thread="one"), path="a", content="2")
    assert desk.get("a") == b"2"


def test_the_oldest_reads_are_forgotten(desk, monkeypatch):
    monkeypatch.setattr(state_folder, "MAX_READS", 2)
    desk.put(dict.fromkeys("abc", "1"))
    for name in "abc":
        desk.read(name)
    desk.write("b", "2")
    assert "not read it" in desk.refusal("write_file", path="a", content="2")


async def test_edits_made_at_once_all_land(desk):
    desk.put({"a": "".join(f"line {number}\n" for number in range(6))})
    edits = (
        Desk(desk.root).acall("edit_file", Context(thread=str(number)), path="a", old=f"e {number}", new="ed")
        for number in range(6)
    )
    await asyncio.gather(*edits)
    assert desk.get("a") == b"lined\n" * 6


@pytest.mark.parametrize(("last", "ending"), [(b"", b"\n"), (b"\r\n", b"\r\n")])
def test_a_minified_file_is_split_into_lines_in_one_pass(desk, last, ending):
    desk.put({"a.js": (b"x" * 50 + b";") * 90_000 + last})
    desk.edit("a.js", ";", ";\n", replace_all=True)
    assert desk.get("a.js") == (b"x" * 50 + b";" + ending) * 90_000 + last
