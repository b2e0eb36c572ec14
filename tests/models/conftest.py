import os

import pytest

from ferrule.models.http import endpoint
from tests.models.servers import APIS

_SETTINGS = ("_API_KEY", "_AUTH_TOKEN", "_BASE_URL", "_ENDPOINT", "OLLAMA_HOST", "FERRULE_MODEL")
_CLOUDS = ("AWS_", "GOOGLE_", "GCLOUD_", "CLOUD_ML_", "ANTHROPIC_VERTEX_")


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    """No real key or address may reach a test, and loopback is reached directly."""
    for name in os.environ:
        if (name.endswith(_SETTINGS) and not name.startswith("HF_")) or name.startswith(_CLOUDS):
            monkeypatch.delenv(name)
    # The clouds' chains of credentials must find none of the user's, and never ask a metadata address.
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG", "GOOGLE_APPLICATION_CREDENTIALS":
        monkeypatch.setenv(name, os.path.join(os.path.dirname(__file__), "absent"))
    monkeypatch.setenv("no_proxy", f"127.0.0.1,{os.environ.get('no_proxy') or os.environ.get('NO_PROXY', '')}")
    monkeypatch.setattr(endpoint, "FIRST_WAIT", 0.0002)


@pytest.fixture(params=APIS)
def api(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["plain", "streamed"])
def stream(request):
    return request.param
