import os

import pytest

from ferrule.models.http import endpoint
from tests.models.servers import APIS

_SETTINGS = ("_API_KEY", "_AUTH_TOKEN", "_BASE_URL", "_ENDPOINT", "OLLAMA_HOST", "FERRULE_MODEL")


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    """No real key or address may reach a test, and loopback is reached directly."""
    for name in os.environ:
        if name.endswith(_SETTINGS) and not name.startswith("HF_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", f"127.0.0.1,{os.environ.get('no_proxy') or os.environ.get('NO_PROXY', '')}")
    monkeypatch.setattr(endpoint, "FIRST_WAIT", 0.002)


@pytest.fixture(params=APIS)
def api(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["plain", "streamed"])
def stream(request):
    return request.param
