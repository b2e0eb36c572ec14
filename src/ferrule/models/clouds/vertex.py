"""Claude and Gemini on Google's Vertex AI."""

import os
import re
import threading
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlsplit

from msgspec.structs import replace

from ferrule._runtime.thread_pool import in_thread
from ferrule.core.errors import ConfigError, MissingExtra, MissingKey
from ferrule.core.protocols import Request
from ferrule.models.clouds.common import anthropic_version, checked_name, may_sign_in
from ferrule.models.codecs.anthropic import AnthropicCodec
from ferrule.models.codecs.base import Json
from ferrule.models.credentials import endpoint_for
from ferrule.models.http.endpoint import ProviderEndpoint, SignedHeaders
from ferrule.models.http.model import HttpModel
from ferrule.models.providers import PROVIDERS, VERTEX_CLAUDE, Provider
from ferrule.models.settings import ModelSettings

_OWN_HOSTS = r"([\w-]+-)?aiplatform[\w.-]*\.googleapis\.com"
_SCOPES = ("https://www.googleapis.com/auth/cloud-platform",)


def vertex_claude(name: str, settings: ModelSettings) -> HttpModel:
    region = settings.region or _variable("CLOUD_ML_REGION", "GOOGLE_CLOUD_LOCATION")
    project = settings.project or _variable("ANTHROPIC_VERTEX_PROJECT_ID", "GOOGLE_CLOUD_PROJECT")
    return VertexClaudeModel(name, _endpoint(settings, VERTEX_CLAUDE, "anthropic", region, project), "anthropic")


def vertex_gemini(name: str, settings: ModelSettings) -> HttpModel:
    provider, name = PROVIDERS["vertex"], name.removeprefix("publishers/").removeprefix("google/")
    region, project = settings.region, settings.project
    if not (settings.api_key and isinstance(settings.api_key, str)):
        region, project = region or _variable("GOOGLE_CLOUD_LOCATION"), project or _variable("GOOGLE_CLOUD_PROJECT")
    if not (settings.api_key or region or project) and may_sign_in(settings, _at(provider, "global"), _OWN_HOSTS):
        settings = replace(settings, api_key=_variable(*PROVIDERS["gemini"].key_variables))
    if settings.api_key and isinstance(settings.api_key, str):  # an API key, which knows its own project
        provider = replace(provider, key_header="x-goog-api-key")
    return HttpModel(name, _endpoint(settings, provider, "google", region, project), "gemini")


def _endpoint(
    settings: ModelSettings, provider: Provider, publisher: str, region: str | None, project: str | None
) -> ProviderEndpoint:
    region = checked_name("region", region or "global")
    provider = _at(provider, region)
    endpoint = endpoint_for(settings, provider)
    has_key = endpoint.sign or {"authorization", "x-goog-api-key"} & endpoint.headers.keys()
    url = urlsplit(endpoint.url)
    is_complete = re.search(r"/publishers/\w+$", url.path)
    if not has_key and may_sign_in(settings, provider, _OWN_HOSTS):
        endpoint.sign = signer = GoogleSigner(names_quota_project=publisher == "google")
        if not (project or is_complete):
            project = signer.project()
    if is_complete:
        return endpoint
    if not project and "x-goog-api-key" not in endpoint.headers:
        raise ConfigError("Vertex AI needs a project. Set GOOGLE_CLOUD_PROJECT, or pass project.")
    scope = f"/projects/{checked_name('project', project)}/locations/{region}" if project else ""
    endpoint.url = url._replace(path=f"{url.path}{scope}/publishers/{publisher}").geturl()
    return endpoint


def _at(provider: Provider, region: str) -> Provider:
    hosts = {"global": "aiplatform", "us": "aiplatform.us.rep", "eu": "aiplatform.eu.rep"}
    return replace(provider, url=f"https://{hosts.get(region, f'{region}-aiplatform')}.googleapis.com")


def _variable(*names: str) -> str | None:
    return next(filter(None, (os.environ.get(name, "").strip() for name in names)), None)


class GoogleSigner:
    """Signs with Application Default Credentials, and refreshes their token before it expires."""

    def __init__(self, names_quota_project: bool) -> None:
        try:
            from google.auth.transport import requests
        except ImportError:
            raise MissingExtra("Signing in to Vertex AI", "vertex") from None
        self._transport = requests.Request()
        self._names_quota_project = names_quota_project
        self._credentials: Any = None
        self._lock = threading.Lock()

    def project(self) -> str | None:
        """Load the credentials, and give the project that they belong to. This may block."""
        import google.auth
        from google.auth.exceptions import DefaultCredentialsError

        try:
            self._credentials, project = google.auth.default(scopes=_SCOPES)
        except DefaultCredentialsError as error:
            advice = "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS."
            raise MissingKey(f"No Google Cloud credentials were found. {advice} {error}") from None
        return project

    async def __call__(self, method: str, url: str, headers: Mapping[str, str], body: bytes) -> SignedHeaders:
        if not (self._credentials and self._credentials.valid):
            await in_thread(self._refresh)
        token, signed = self._credentials.token, dict(headers)
        signed["authorization"] = f"Bearer {token}"
        if self._names_quota_project and self._credentials.quota_project_id:
            signed.setdefault("x-goog-user-project", self._credentials.quota_project_id)
        return SignedHeaders(signed, (token,))

    def _refresh(self) -> None:
        with self._lock:
            if not self._credentials:
                self.project()
            if not self._credentials.valid:
                self._credentials.refresh(self._transport)


class VertexClaudeCodec(AnthropicCodec):
    headers = (("accept", "application/json"),)

    def path(self, stream: bool) -> str:
        return f"/models/{quote(self.model, safe='@')}:{'streamRawPredict' if stream else 'rawPredict'}"

    def head(self, request: Request, tools: list[Any], choice: str | None, stream: bool) -> tuple[Json, list[Any]]:
        head, leading = super().head(request, tools, choice, stream)
        version = anthropic_version(self.settings, older="vertex-2023-10-16")
        return head | {"model": None, "anthropic_version": version}, leading


class VertexClaudeModel(HttpModel):
    codec_type = VertexClaudeCodec
