"""Running the installed command as a user would."""

import os
import subprocess
import sysconfig
import tempfile
from pathlib import Path

COMMAND = str(Path(sysconfig.get_path("scripts")) / "ferrule")
_HOME = tempfile.TemporaryDirectory(prefix="ferrule-home-")


def environment(**extra):
    """No key, model or stored thread of the person who runs the tests."""
    kept = {name: os.environ[name] for name in ("PATH", "TMPDIR", "SYSTEMROOT") if name in os.environ}
    return kept | {"HOME": _HOME.name, "LANG": "C.UTF-8", "COLUMNS": "100"} | extra


def ferrule(*arguments, cwd=None, input="", env=None):
    command = [COMMAND, *map(str, arguments)]
    env = environment(**env or {})
    return subprocess.run(command, cwd=cwd, input=input, env=env, capture_output=True, encoding="utf-8", timeout=120)


def assert_one_line(result, code, *parts):
    assert (result.returncode, result.stdout) == (code, ""), result
    assert result.stderr.startswith("ferrule: ") and result.stderr.count("\n") == 1, result.stderr
    assert all(part in result.stderr for part in parts), result.stderr


def last_said(model):
    """The last message that a scripted server was sent."""
    return model.requests[-1]["messages"][-1]["content"]


def write_settings(project, text):
    (project / ".ferrule").mkdir(exist_ok=True)
    (project / ".ferrule/settings.toml").write_text(text)
