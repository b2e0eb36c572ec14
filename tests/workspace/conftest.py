import pytest

from tests.support import need
from tests.workspace.support import Desk


@pytest.fixture
def root(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path.resolve() / "project"


@pytest.fixture
def home(tmp_path, monkeypatch):
    (tmp_path / "home").mkdir()
    (tmp_path / "home/diary").write_text("private")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def desk(root):
    desk = Desk(root)
    yield desk
    desk.workspace.stop_background()


@pytest.fixture
def boxed(desk):
    need(desk.workspace.sandbox == "bubblewrap", "A working bubblewrap")
    return desk


@pytest.fixture(params=["sandboxed", "unconfined"])
def shell(request, root):
    """A workspace for each way that a command can be run."""
    return request.getfixturevalue("boxed") if request.param == "sandboxed" else Desk(root, sandbox=False)
