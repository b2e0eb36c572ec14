import pytest


@pytest.fixture(scope="session", autouse=True)
def _own_folders(tmp_path_factory):
    """Keep the tests' threads and undo data out of the developer's own."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("XDG_STATE_HOME", "XDG_DATA_HOME"):
            patch.setenv(name, str(tmp_path_factory.mktemp(name)))
        patch.delenv("FERRULE_MODEL", raising=False)
        yield


@pytest.fixture(scope="session")
def llama_server():
    """A real llama.cpp server with Granite 4.0 350M. It has `url` (without /v1) and `key`."""
    from ferrule.models.local.server import start

    return start("tiny", 8192, 1)
