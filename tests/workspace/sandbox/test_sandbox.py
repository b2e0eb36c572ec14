"""Each limit of the sandbox, tried on files and servers that the test made."""

import asyncio
import os
import shutil
import socket
import subprocess
import sys
import sysconfig
from contextlib import contextmanager

import pytest

from ferrule.workspace.sandbox.seatbelt import seatbelt_options
from tests.support import need
from tests.workspace.support import Desk, commit_all, git, soon

pytestmark = pytest.mark.usefixtures("boxed")


def succeeds(desk, command):
    return desk.run(command).endswith("Exit code 0.")


def program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def on_path(monkeypatch, *folders):
    monkeypatch.setenv("PATH", os.pathsep.join([*map(str, folders), os.environ["PATH"]]))


@contextmanager
def server(family, address):
    with socket.socket(family) as listener:
        listener.bind(address)
        listener.listen()
        yield listener.getsockname()


def reaches(desk, family, address):
    desk.put({"connect.py": f"import socket; socket.socket({int(family)}).connect({address!r})"})
    result = desk.run(f"{sys.executable} -S connect.py")
    assert result.endswith("Exit code 0.") or "Errno" in result
    return result.endswith("Exit code 0.")


def test_writes_land_only_in_the_workspace(desk, tmp_path, home):
    desk.put({"../outside": "private"})
    (desk.root / "link").symlink_to(tmp_path / "outside")
    desk.run("echo x > inside; echo x > ../outside; echo x > ../new; echo x > link")
    assert desk.get("inside") == b"x\n" and desk.get("../outside") == b"private" and not (tmp_path / "new").exists()
    assert succeeds(desk, "mkdir ~/.npm && echo x > ~/new") and os.listdir(home) == ["diary"]
    assert not succeeds(desk, "test -e ~/new")
    assert succeeds(desk, f"for folder in / /usr /etc {sys.prefix}; do test ! -w $folder || exit 1; done")


def test_the_temporary_folder_is_private(desk, tmp_path):
    desk.put({"../note": "private"})
    assert "private" not in desk.run(f"cat {tmp_path}/note")
    scratch = desk.run("mktemp").split("\n")[0]
    assert scratch.startswith("/tmp/") and not os.path.exists(scratch)
    assert not succeeds(desk, f"test -e {scratch}")


@pytest.mark.parametrize("folder", [".git", "lib/.git"])
def test_git_can_be_read_but_not_changed(desk, folder):
    desk.put({"lib/a": ""})
    commit_all((desk.root / folder).parent)
    before = desk.state()
    attempts = ["echo x >> {}/config", "touch {}/hooks/x", "mv {} moved", "rm -rf {}", "ln {}/config alias"]
    for attempt in attempts:
        assert not succeeds(desk, attempt.format(folder))
    assert desk.state() == before
    assert "The first commit" in desk.run(f"cd {folder}/.. && git status && git log")


def test_a_linked_worktree_sees_its_repository_and_a_forged_one_does_not(desk, tmp_path):
    desk.put({"../main/a": ""})
    commit_all(tmp_path / "main")
    git(tmp_path / "main", "worktree", "add", "../linked")
    assert "The first commit" in Desk(tmp_path / "linked").run("git log")
    desk.put({".git": desk.get("../linked/.git")})
    assert not succeeds(desk, f"ls {tmp_path}/main/.git")


def test_a_command_has_no_privileges_and_sees_no_other_process(desk):
    assert "CapEff:\t0000000000000000" in desk.run("grep CapEff /proc/self/status")
    with subprocess.Popen(["sleep", "86401"]) as other:
        try:
            assert "86401" not in desk.run("cat /proc/[0-9]*/cmdline")
        finally:
            other.kill()


def test_there_is_no_network_unless_it_is_granted(desk):
    with server(socket.AF_INET, ("127.0.0.1", 0)) as address:
        assert not reaches(desk, socket.AF_INET, address)
        assert reaches(Desk(desk.root, network=True), socket.AF_INET, address)


@pytest.mark.parametrize("place", ["outside", "project", "granted", "tool/bin", "tool/lib/run"])
def test_the_hosts_sockets_cannot_be_reached(root, tmp_path, monkeypatch, place):
    for folder in ("outside", "granted", "tool/bin", "tool/lib/run"):
        (tmp_path / folder).mkdir(parents=True)
    on_path(monkeypatch, tmp_path / "tool/bin")
    with server(socket.AF_UNIX, str(tmp_path / place / "s")) as address:
        assert not reaches(Desk(root, read=[tmp_path / "granted"], network=True), socket.AF_UNIX, address)


def test_nor_can_one_with_a_relative_or_an_abstract_name(desk, monkeypatch):
    monkeypatch.chdir(desk.root)
    for name in ("s", f"\0ferrule-test-{os.urandom(8).hex()}"):
        with server(socket.AF_UNIX, name):
            assert not reaches(desk, socket.AF_UNIX, name)


def test_a_command_can_use_sockets_of_its_own(desk):
    script = """from socket import *
for family, address in (AF_INET, ("127.0.0.1", 0)), (AF_UNIX, "own"):
    listener = socket(family); listener.bind(address); listener.listen()
    socket(family).connect(listener.getsockname())
"""
    desk.put({"own.py": script})
    assert succeeds(desk, f"{sys.executable} own.py")
    assert succeeds(desk, "rm own")


def test_secrets_files_are_hidden_and_kept(root):
    desk = Desk(root, secrets=["*.token"])
    secrets = [".env", "config/.env.local", "ignored/deep/id_rsa", ".aws/config", "a.token", "live"]
    desk.put(dict.fromkeys(secrets, "private") | {".gitignore": "ignored\n.env", ".env.example": "public"})
    (root / "prod.env").symlink_to("live")
    output = desk.run("grep -r '' .; cat prod.env; cp .env copy; ln .env hard; mv .env moved; cat copy hard moved")
    assert "private" not in output and "public" in output
    desk.run("echo x > .env; rm -rf .env .aws config ignored")
    assert {desk.get(name) for name in secrets} == {b"private"}


DEEP = "for i in $(seq 25); do mkdir -p $(printf %0200d); cd $(printf %0200d); done"


@pytest.mark.parametrize(
    "change",
    [
        *("mv config other", "mv config .git", "ln -s config/.env .git", "chmod 0 config", "chmod 600 config"),
        f"top=$PWD; {DEEP}; mv $top/config .",
    ],
)
def test_one_command_cannot_uncover_a_secret_for_the_next(desk, change):
    desk.put({"config/.env": "private"})
    assert succeeds(desk, change)
    assert "private" not in desk.run(f"chmod 755 config; grep -R '' .; {DEEP}; cat config/.env")
    desk.history.undo(desk.history.changes())


def test_a_granted_path_that_turns_into_a_link_shows_nothing(root, home):
    (root / "data").mkdir()
    desk = Desk(root, read=["data"])
    assert succeeds(Desk(root), f"rmdir data; ln -s {home} data")
    assert desk.run("cat data/diary").startswith("cat: data/diary: No such file")


def test_git_diff_does_not_show_a_tracked_secret(desk):
    desk.put({".env": "private\n", ".env.example": "one\n"})
    commit_all(desk.root)
    desk.put({".env.example": "two\n"})
    output = desk.run("git diff; git log -p")
    assert "private" not in output and "+two" in output


@pytest.mark.parametrize("command", ["git show HEAD:.env", "git grep -an PIN HEAD", "git log -p --text"])
def test_nor_does_any_other_view_of_the_history(desk, command):
    desk.put({".env": "\ufeffBANK_PIN=7731\r\n"})
    commit_all(desk.root)
    output = desk.run(command)
    assert "7731" not in output and "[a line of a secrets file]" in output


async def test_a_secrets_file_that_is_saved_during_a_command_is_not_shown(desk):
    command = "touch started; until test -s .env; do sleep 0.01; done; grep -r PIN ."
    task = asyncio.create_task(desk.acall("run_command", command=command))
    assert await asyncio.to_thread(soon, (desk.root / "started").exists)
    desk.put({".env": "BANK_PIN=7731\n"})
    assert (await task).startswith("./.env:[a line of a secrets file]\n")


def test_the_home_folder_is_hidden_except_for_toolchains(root, home, monkeypatch):
    program(home / ".pyenv/shims/snake", "cat ~/.pyenv/version")
    program(home / "sdk/bin/kit", "cat ~/sdk/lib/version")
    program(home / ".local/share/pipx/lint/bin/lint", "echo linted")
    program(home / ".cargo/bin/crab", "echo built")
    (home / ".local/bin").mkdir()
    (home / ".local/bin/lint").symlink_to(home / ".local/share/pipx/lint/bin/lint")
    files = {".pyenv/version": "3\n", "sdk/lib/version": "4\n", ".local/lib/a": ""}
    files |= dict.fromkeys([".cargo/credentials.toml", ".local/share/keyring", ".ssh/key", "sdk/.npmrc"], "private")
    Desk(home).put(files)
    on_path(monkeypatch, home, *(home / name for name in (".pyenv/shims", "sdk/bin", ".local/bin", ".cargo/bin")))
    desk = Desk(root)
    assert desk.run("snake; kit; lint; crab") == "3\n4\nlinted\nbuilt\nExit code 0."
    assert "private" not in desk.run("grep -r '' ~")
    assert not succeeds(desk, "touch ~/.pyenv/shims/new")


def test_a_workspace_in_the_home_folder_shows_only_itself(home):
    (home / "code").mkdir()
    assert Desk(home / "code").run("touch a; ls ~").startswith("code\nFiles: a (created).")
    (home / "code/app").mkdir()
    assert not succeeds(Desk(home / "code/app"), "touch ../lost")


def test_nothing_in_the_workspace_can_widen_the_view(desk, home, monkeypatch):
    Desk(home).put({"work/bin/python": "", "work/lib/notes": "private"})
    desk.put({".venv/pyvenv.cfg": f"home = {home}/work/bin", ".python-version": str(home / "work")})
    (desk.root / ".venv/bin").mkdir()
    (desk.root / ".venv/bin/python").symlink_to(home / "work/bin/python")
    for name in ("tools", ".git"):
        (desk.root / name).symlink_to(home / "work")
    on_path(monkeypatch, desk.root / ".venv/bin", desk.root / "tools/bin")
    monkeypatch.setenv("VIRTUAL_ENV", str(desk.root / "tools"))
    assert "private" not in Desk(desk.root).run("cat ~/work/lib/notes tools/lib/notes .git/lib/notes")


def test_ferrule_runs_no_program_from_the_workspace(desk, tmp_path, monkeypatch):
    desk.put({"a": "needle"})
    commit_all(desk.root)
    planted = desk.root / "bin/planted"
    for name in ("planted", "rg", "bwrap", "git", "bash", "sh"):
        program(desk.root / "bin" / name, f"echo ran > {tmp_path}/escaped")
    git(desk.root, "config", "core.fsmonitor", str(planted))
    desk.put({"rg.conf": f"--pre={planted}"})
    monkeypatch.setenv("RIPGREP_CONFIG_PATH", str(desk.root / "rg.conf"))
    monkeypatch.chdir(desk.root / "bin")
    on_path(monkeypatch, desk.root / "bin", ".", "")
    later = Desk(desk.root)
    assert later.call("search_files", pattern="needle") == "a:1: needle"
    assert succeeds(later, "echo > b") and later.history.undo().restored == ("b",)
    assert not (tmp_path / "escaped").exists()


def test_ferrules_own_code_and_data_cannot_be_changed_or_moved_aside(root, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(root / "state"))
    monkeypatch.setenv("XDG_DATA_HOME", str(root / "data"))
    monkeypatch.setattr(sys, "prefix", str(root / "api/.venv"))
    (root / "api/.venv").mkdir(parents=True)
    desk = Desk(root)
    attempts = ["touch api/.venv/a.pth", "mv api b", "ls state/ferrule/*", "mv state b", "mkdir -p data/ferrule/x"]
    assert [attempt for attempt in attempts if succeeds(desk, attempt)] == []
    assert succeeds(Desk(root, write=["api/.venv"]), "touch api/.venv/a.pth")


def test_the_user_can_grant_more(root, home):
    Desk(home).put({"data/a": "shared", "data/.env": "private", "cache/a": ""})
    desk = Desk(root)
    desk.put({".env": "granted"})
    commit_all(root)
    desk = Desk(root, read=["~/data", ".env"], write=[home / "cache", ".git"])
    assert desk.run("cat ~/data/a ~/data/.env .env") == "sharedgranted\nExit code 0."
    assert succeeds(desk, "touch ~/cache/b && git tag v1") and (home / "cache/b").exists()
    assert not succeeds(desk, "touch ~/data/b") and not succeeds(desk, "echo > .env")


def test_pytest_runs_from_a_virtual_environment_in_the_workspace(desk):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", desk.root / ".venv"], check=True)
    packages = next(desk.root.glob(".venv/lib/python*/site-packages"))
    (packages / "outer.pth").write_text(sysconfig.get_path("purelib"))
    desk.put({".gitignore": ".venv", "test_tea.py": "def test_tea(tmp_path):\n    (tmp_path / 'a').touch()\n"})
    assert "1 passed" in desk.run("PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 .venv/bin/python -m pytest -q")


def test_node_runs(desk):
    need(shutil.which("node"), "Node.js")
    desk.put({"a.js": "console.log(require('child_process').execSync('echo 42').toString())"})
    assert desk.run("node a.js") == "42\nExit code 0."


def test_a_path_cannot_add_a_rule_to_the_seatbelt_profile():
    path = '/work/") (allow default) ("'
    _, profile, *parameters = seatbelt_options({"/work": "write", path: "hidden"}, False)
    assert "allow default" not in profile and "network" not in profile and f"P1={path}" in parameters
    assert profile.index('file-write* (subpath (param "P0"') < profile.index('file-write* (subpath (param "P1"')


def test_a_module_that_a_command_plants_is_not_imported_by_chance(desk):
    script = """import importlib, mimetypes, ferrule
from ferrule.testing import ScriptedModel, call
plant = "for name in colorsys winreg; do echo 'print(1 / 0)' > $name.py; done; echo 'print(42)' > answer.py"
model = ScriptedModel(call("run_command", command=plant), "Done.")
ferrule.Agent("a", config=model, tools=[ferrule.Workspace(".", "allow")]).ask_sync("Go.")
importlib.invalidate_caches()
importlib.reload(mimetypes)  # it tries winreg
import colorsys, wave, answer
"""
    desk.put({"agent.py": script, "wave.py": "print('mine')"})
    done = subprocess.run([sys.executable, "agent.py"], cwd=desk.root, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("mine\n42\n", "")
