import pytest


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in "CONFIG", "DATA", "STATE":
        monkeypatch.setenv(f"XDG_{name}_HOME", str(tmp_path / name.lower()))
    for folder in "home", "config/ferrule", "project/.ferrule", "project/.git", "project/app":
        (tmp_path / folder).mkdir(parents=True)
    return tmp_path / "project"
