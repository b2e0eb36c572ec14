"""Ordinary projects, on ordinary machines."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from ferrule.workspace.sandbox import mounts, probe
from tests.support import ROOT, need
from tests.workspace.support import Desk, commit_all, git

pytestmark = pytest.mark.usefixtures("boxed")
MONOREPO = {
    "package.json": json.dumps({"workspaces": ["packages/*"]}),
    ".gitignore": "node_modules\n.env\n",
    ".env": "private",
    "node_modules/tea/index.js": "module.exports = 42",
    "packages/lib/a": "",
    "packages/app/package.json": json.dumps({"name": "app", "scripts": {"test": "node -p \"require('tea')\""}}),
}


def test_a_package_of_a_monorepo_can_read_the_rest_and_commit(desk, home):
    (home / ".gitconfig").write_text("[user]\nname = Ann\nemail = ann@example.com\n")
    desk.put({name: text for name, text in MONOREPO.items() if name != ".env"})
    commit_all(desk.root)
    desk.put({".env": "private"})
    app = Desk(desk.root / "packages/app")
    assert app.run("touch new; git status --short; cat ../../.env").startswith("?? new\nFiles")
    assert "Read-only" in app.run("touch ../lib/b") and app.data["blocked"] == ["write"]
    app.run("git add . && git commit -m New", write=[".git"])
    assert git(desk.root, "show", "--name-only", "--format=%an") == "Ann\n\npackages/app/new\n"
    assert "No such file" in Desk(app.root, repository=False).run("ls ../lib")


@pytest.mark.slow
def test_npm_finds_hoisted_packages(desk, home):
    need(shutil.which("npm"), "npm")
    desk.put(MONOREPO)
    assert Desk(desk.root / "packages/app").run("npm test").endswith("42\nExit code 0.")


@pytest.mark.parametrize("layout", ["untracked", "ignored", "home"])
def test_a_folder_that_only_lies_in_a_checkout_sees_none_of_it(desk, monkeypatch, layout):
    desk.put({"app.py": "private"})
    if layout == "ignored":
        desk.put({"package.json": MONOREPO["package.json"], ".gitignore": "users\n"})
    elif layout == "home":
        desk.put({"users/ann/a": ""})
        monkeypatch.setenv("HOME", str(desk.root))
    commit_all(desk.root)
    desk.put({"users/ann/package.json": MONOREPO["package.json"], "users/bo/notes": "private"})
    assert "private" not in Desk(desk.root / "users/ann").run("cat ../../app.py ../bo/notes")


def test_a_new_folder_in_a_checkout_has_its_instructions_and_can_ask_for_the_rest(desk):
    desk.put({"AGENTS.md": "Use tabs."})
    commit_all(desk.root)
    (desk.root / "new").mkdir()
    new = Desk(desk.root / "new")
    assert new.workspace.instructions().endswith("Use tabs.") and f'read=["{desk.root}"]' in new.run("git log")
    assert "The first commit" in new.run("git log", read=[str(desk.root)])


@pytest.mark.slow
def test_the_sandbox_starts_where_proc_is_partly_masked(root):
    code = """import pathlib, sys; from tests.workspace.support import Desk
desk = Desk(pathlib.Path(sys.argv[1]))
print(desk.workspace.sandbox, desk.run("ls /proc; touch a; cat /proc/self/status"))"""
    container = ["bwrap", "--unshare-user", "--dev-bind", "/", "/", "--ro-bind", "/dev/null", "/proc/uptime"]
    done = subprocess.run([*container, sys.executable, "-c", code, root], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout.startswith("bubblewrap cat: /proc/self/status"), done
    assert "has no /proc" in done.stdout and (root / "a").exists()


@pytest.mark.parametrize(
    ("text", "is_shown"),
    [
        ("\ufeff# For the old packages\r\nlegacy-peer-deps = true\r\n\r\n@a:registry=https://example.com/\r\n", True),
        ("save-exact=true\n//example.com/:_authToken=x", False),
        ("registry=https://ann:x@example.com/", False),
        ("registry=https://example.com/x7/ann/", False),
    ],
)
def test_npm_has_the_projects_options_unless_a_token_may_be_among_them(desk, text, is_shown):
    desk.put({".npmrc": text})
    assert desk.run("test -s .npmrc").endswith("Exit code 0.") == is_shown


def test_root_is_told_why_it_cannot_write_another_users_project(desk):
    if os.geteuid():
        pytest.skip("Only root can give a folder away.")
    os.chown(desk.root, 1234, 1234)
    assert "as its owner" in desk.run("touch a") and desk.data["blocked"] == ["write"]


def test_apparmors_block_is_explained_with_its_remedy(root, tmp_path, monkeypatch):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1\n")
    (tmp_path / "bwrap").chmod(0o755)
    (tmp_path / "switch").write_text("1\n")
    monkeypatch.setattr(probe, "APPARMOR_SWITCH", tmp_path / "switch")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "AppArmor" in (why := Desk(root).workspace.unconfined) and "apparmor_parser -r" in why


def test_a_command_does_not_run_if_files_move_while_its_sandbox_is_built(desk, monkeypatch):
    desk.put({"config/.env": "private"})
    plan = mounts.SandboxView.__init__

    def plan_and_move(*arguments):
        plan(*arguments)
        (desk.root / "config").rename(desk.root / "other")
        (desk.root / "config").symlink_to("other")

    monkeypatch.setattr(mounts.SandboxView, "__init__", plan_and_move)
    assert "Not run" in desk.refusal("run_command", command="touch ran") and not (desk.root / "ran").exists()
