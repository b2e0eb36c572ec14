"""Where the file tools may not go."""

import os
import sys
from importlib.util import find_spec
from unicodedata import normalize

import pytest

from ferrule import Context
from ferrule.errors import ConfigError
from ferrule.workspace import Workspace
from ferrule.workspace.files.root import Root
from tests.workspace.support import Desk

CALLS = {
    "read_file": {},
    "list_files": {},
    "search_files": {"pattern": "."},
    "edit_file": {"old": "private", "new": "x"},
    "write_file": {"content": "x"},
}


@pytest.mark.parametrize("tool", CALLS)
def test_no_path_leaves_the_root(desk, tmp_path, tool):
    desk.put({"../project-2/a": "private", "src/a": ""})
    outside = tmp_path / "project-2"
    for name, target in {"file": outside / "a", "folder": outside, "dangling": outside / "new"}.items():
        (desk.root / name).symlink_to(target)
    paths = ["../project-2/a", "src/../../project-2/a", str(outside / "a"), "file", "folder/a", "folder/..", "dangling"]
    for path in [*paths, "nothing/../file", ".."]:
        assert "outside the workspace" in desk.refusal(tool, path=path, **CALLS[tool])
    assert os.listdir(outside) == ["a"] and (outside / "a").read_text() == "private"


@pytest.mark.parametrize("tool", CALLS)
def test_a_bad_path_gets_a_message(desk, tool):
    (desk.root / "loop").symlink_to("loop")
    for path in ("a\0b", "a/" * 5000, "n" * 300, "loop"):
        assert len(desk.refusal(tool, path=path, **CALLS[tool])) < 500


def test_paths_that_stay_inside_work(root, tmp_path):
    (tmp_path / "alias").symlink_to(root)
    desk = Desk(tmp_path / "alias")
    desk.put({"src/a": "1"})
    for path in ("./src/../src/a", str(root / "src/a"), str(tmp_path / "alias/src/a")):
        assert desk.read(path) == "1\t1"


@pytest.mark.parametrize("tool", ["read_file", "edit_file", "write_file"])
def test_a_folder_swapped_for_a_link_after_the_check_leads_nowhere(desk, tmp_path, monkeypatch, tool):
    desk.put({"../outside/a": "private"})
    locate = Root.locate

    def locate_then_swap(self, given):
        name = locate(self, given)
        (desk.root / "src").symlink_to(tmp_path / "outside")
        return name

    monkeypatch.setattr(Root, "locate", locate_then_swap)
    assert "private" not in desk.refusal(tool, path="src/a", **CALLS[tool])
    assert desk.get("../outside/a") == b"private"


def test_a_hard_link_does_not_carry_an_edit_outside(desk, tmp_path):
    desk.put({"../cached": "1"})
    os.link(tmp_path / "cached", desk.root / "a")
    assert "other hard links" in desk.edit("a", "1", "2")
    assert desk.get("../cached") == b"1"


@pytest.mark.parametrize("path", [".git/hooks/pre-commit", ".GIT/config", "lib/.git/config", "lib/.git", "hooks/x"])
def test_git_cannot_be_written(desk, path):
    desk.put({".git/hooks/sample": ""})
    (desk.root / "hooks").symlink_to(".git/hooks")
    before = desk.state()
    assert "inside .git" in desk.refusal("write_file", Context(approved=True), path=path, content="x")
    assert desk.state() == before
    desk.write(".github/.gitignore", "x")


@pytest.mark.parametrize(
    "path", [".env", "api/.env.production", ".Env", "id_ed25519", "tls/server.pem", ".aws/config", "api.token", "link"]
)
def test_a_secrets_file_needs_approval(root, path):
    desk = Desk(root, secrets=["*.token"])
    (root / "link").symlink_to(".env")
    desk.put({path: "private"})
    for tool in ("read_file", "edit_file", "write_file"):
        assert "secrets file" in desk.tools[tool].asks({"path": path})
        assert "not approved" in desk.refusal(tool, path=path, **CALLS[tool])
    assert desk.call("read_file", Context(approved=True), path=path) == "1\tprivate"


def test_a_link_named_as_a_secrets_file_needs_approval(desk):
    desk.put({"settings/live": "private"})
    (desk.root / ".env").symlink_to("settings/live")
    assert "not approved" in desk.refusal("read_file", path=".env")


@pytest.mark.parametrize("path", [".env.example", "id_rsa.pub", "environment.py", ".env/lib/a.py", "cacert.pem"])
def test_a_file_that_only_looks_secret_does_not(desk, path):
    desk.put({path: "-----BEGIN CERTIFICATE-----"})
    assert desk.tools["read_file"].asks({"path": path}) is False


def test_a_path_that_turns_secret_after_it_was_judged_is_refused(desk):
    desk.put({".env": "private"})
    assert desk.tools["read_file"].asks({"path": "notes"}) is False
    (desk.root / "notes").symlink_to(".env")
    assert "not approved" in desk.refusal("read_file", path="notes")


def test_ferrules_own_data_and_code_are_out_of_reach(root, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(root / "state"))
    monkeypatch.setenv("XDG_DATA_HOME", str(root / "data"))
    monkeypatch.setattr(sys, "prefix", str(root / ".venv"))
    desk = Desk(root)
    desk.write("a", "needle")
    assert "own data" in desk.refusal("list_files", path="state/ferrule")
    assert "own data" in desk.refusal("write_file", path="data/ferrule/threads.db", content="")
    assert "read-only" in desk.refusal("write_file", path=".venv/lib/site.pth", content="")
    assert desk.call("list_files") == "a\nstate/"
    (root / ".venv").mkdir()
    Desk(root, write=[".venv"]).write(".venv/lib/site.pth", "")


def test_a_new_file_cannot_stand_in_for_a_module_that_ferrule_may_import(desk, monkeypatch):
    desk.write("tomllib.py", "")
    monkeypatch.chdir(desk.root)
    monkeypatch.setattr(sys, "path", ["", *sys.path])
    for path in ("mimetypes.py", "aiohttp/__init__.py"):
        assert "would replace" in desk.refusal("write_file", path=path, content="")
    for path in ("tomllib.py", "menu.py", "menu/json.py", "html/index.html", "json.md"):
        desk.write(path, "# the project's own")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"root": "no/such/folder"}, "folder that exists"),
        ({"root": "/"}, "whole file system"),
        ({"commands": "yes"}, '"ask" or "allow"'),
        ({"read": ["missing"]}, "does not exist"),
        ({"write": ["link"]}, "is a link"),
        ({"env": ["KEY=private"]}, "'KEY' cannot"),
        ({"secrets": ["config/live"]}, "cannot hold /"),
        ({"undo_bytes": -1}, "undo_bytes"),
        ({"exclude": ["run_commands"]}, "No tool matches"),
    ],
)
def test_a_bad_setting_is_named(root, options, message):
    (root / "link").symlink_to(root.parent)
    with pytest.raises(ConfigError, match=message):
        Workspace(**{"root": root} | options)


def test_the_current_folder_may_have_been_deleted(root, monkeypatch):
    monkeypatch.setattr(sys, "path", ["", str(root), *sys.path])
    monkeypatch.setattr(sys, "meta_path", sys.meta_path.copy())
    (root / "gone").mkdir()
    monkeypatch.chdir(root / "gone")
    (root / "gone").rmdir()
    assert "Created" in Desk(root).write("menu_of_teas.py", "")
    assert find_spec("menu_of_teas").origin == str(root / "menu_of_teas.py")


@pytest.mark.parametrize(("on_disk", "typed"), [("NFD", "NFC"), ("NFC", "NFD")])
def test_a_name_is_found_in_either_unicode_form(desk, on_disk, typed):
    name, path = normalize(on_disk, "thé/café.txt"), normalize(typed, "thé/café.txt")
    desk.put({name: "open"})
    assert desk.read(path) == "1\topen"
    desk.write(path, "shut")
    desk.write(normalize(typed, "thé/new"), "")
    assert desk.get(name) == b"shut" and len(os.listdir(desk.root)) == 1
    assert desk.call("list_files", pattern=normalize(typed, "café*")) == name
    assert desk.call("search_files", pattern="shut", path=path) == f"{name}:1: shut"
    assert "not approved" in Desk(desk.root, secrets=[normalize(typed, "café*")]).refusal("read_file", path=path)


@pytest.mark.skipif(sys.platform != "linux", reason="macOS holds the two as one name")
def test_two_names_that_differ_only_in_unicode_form_are_told_apart(desk):
    desk.put({"caf\u00e9": "one", "cafe\u0301": "other"})
    assert desk.call("list_files") == "'cafe\\u0301'\ncaf\u00e9"
    assert (desk.read("caf\u00e9"), desk.read("cafe\u0301")) == ("1\tone", "1\tother")
