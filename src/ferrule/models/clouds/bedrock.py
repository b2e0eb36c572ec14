"""Claude on Amazon Bedrock, through InvokeModel."""

import os
import re
import threading
from base64 import b64decode
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import msgspec
from msgspec.structs import replace

from ferrule._runtime.thread_pool import in_thread
from ferrule.core.errors import ConfigError, MissingExtra, MissingKey
from ferrule.core.protocols import Request
from ferrule.models import errors
from ferrule.models.clouds.common import anthropic_version, checked_name, may_sign_in
from ferrule.models.codecs.anthropic import AnthropicCodec
from ferrule.models.codecs.base import Json
from ferrule.models.credentials import endpoint_for
from ferrule.models.http.endpoint import SignedHeaders
from ferrule.models.http.model import HttpModel
from ferrule.models.http.sse import StreamParser
from ferrule.models.providers import PROVIDERS
from ferrule.models.settings import ModelSettings

try:
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.eventstream import EventStreamBuffer, ParserError
    from botocore.exceptions import BotoCoreError
    from botocore.session import Session
except ImportError:
    raise MissingExtra("Amazon Bedrock", "bedrock") from None

_OWN_HOSTS = r"([\w-]+\.)?bedrock-runtime(-fips)?\.[a-z]+(-[a-z]+)+-\d\.((vpce\.)?amazonaws\.com(\.cn)?|api\.aws)"
_OTHER_VENDORS = r"(^|\.)(ai21|amazon|cohere|deepseek|google|meta|mistral|openai|qwen|writer)\."
# What an exception inside a stream would have had for a status.
_STATUSES = {"throttlingException": 429, "validationException": 400}


def bedrock_model(name: str, settings: ModelSettings) -> HttpModel:
    if re.search(_OTHER_VENDORS, name):
        raise ConfigError(f"bedrock: is for Claude. For {name}, give OpenAIConfig Bedrock's OpenAI-compatible address.")
    region = checked_name("region", settings.region or os.environ.get("AWS_REGION") or _configured_region())
    domain = "amazonaws.com.cn" if region.startswith("cn-") else "amazonaws.com"
    provider = replace(PROVIDERS["bedrock"], url=f"https://bedrock-runtime.{region}.{domain}")
    trusted = may_sign_in(settings, provider, _OWN_HOSTS)
    if trusted and not settings.api_key:
        settings = replace(settings, api_key=os.environ.get("AWS_BEARER_TOKEN_BEDROCK", "").strip() or None)
    endpoint = endpoint_for(_with_betas_in_body(settings), provider)
    if trusted and not (endpoint.sign or "authorization" in endpoint.headers):
        endpoint.sign = AwsSigner(region)
    return BedrockModel(name, endpoint, "anthropic")


def _configured_region() -> str:
    try:
        region: str | None = Session().get_config_variable("region")
    except BotoCoreError as error:
        raise ConfigError(f"The AWS configuration cannot be used: {error}") from None
    if not region:
        raise ConfigError("Bedrock needs a region. Set AWS_REGION, or pass region.")
    return region


def _with_betas_in_body(settings: ModelSettings) -> ModelSettings:
    """Bedrock does not read them from the header."""
    headers, betas = {}, list(settings.extra_body.get("anthropic_beta") or ())
    for name, value in settings.extra_headers.items():
        if name.lower() == "anthropic-beta":
            betas += str(value).replace(",", " ").split()
        else:
            headers[name] = value
    if not betas:
        return settings
    body = {**settings.extra_body, "anthropic_beta": list(dict.fromkeys(betas))}
    return replace(settings, extra_headers=headers, extra_body=body)


class AwsSigner:
    """Signs with what AWS's usual chain finds: variables, a profile, single sign-on, or the machine's role."""

    def __init__(self, region: str) -> None:
        self._region = region
        self._session = Session()
        self._lock = threading.Lock()

    async def __call__(self, method: str, url: str, headers: Mapping[str, str], body: bytes) -> SignedHeaders:
        return await in_thread(self._sign, AWSRequest(method, url, dict(headers), body))  # the chain may block

    def _sign(self, request: Any) -> SignedHeaders:
        with self._lock:
            credentials = self._session.get_credentials()
        if not credentials:
            raise MissingKey("No AWS credentials were found. Run `aws configure`, or set AWS_BEARER_TOKEN_BEDROCK.")
        current = credentials.get_frozen_credentials()
        SigV4Auth(current, "bedrock", self._region).add_auth(request)
        return SignedHeaders(dict(request.headers), (current.secret_key, current.token or ""))


class BedrockCodec(AnthropicCodec):
    headers = (("accept", "application/json"),)

    def path(self, stream: bool) -> str:
        return f"/model/{quote(self.model, safe=':')}/{'invoke-with-response-stream' if stream else 'invoke'}"

    def head(self, request: Request, tools: list[Any], choice: str | None, stream: bool) -> tuple[Json, list[Any]]:
        head, leading = super().head(request, tools, choice, stream)
        version = anthropic_version(self.settings, older="bedrock-2023-05-31")
        return head | {"model": None, "stream": None, "anthropic_version": version}, leading


class AwsEventParser:
    """AWS's binary frames, each of which wraps one of Anthropic's events."""

    def __init__(self) -> None:
        self._frames = EventStreamBuffer()

    def feed(self, chunk: bytes) -> list[bytes]:
        self._frames.add_data(chunk)
        events = []
        try:
            for frame in self._frames:
                headers = frame.headers
                if headers.get(":message-type") != "event":
                    words = frame.payload or str(headers.get(":error-message")).encode()
                    raise errors.classify(_STATUSES.get(headers.get(":exception-type")), words)
                if headers.get(":event-type") == "chunk":
                    events.append(b64decode(msgspec.json.decode(frame.payload)["bytes"]))
        except (ParserError, ValueError, KeyError, TypeError) as error:
            raise errors.unreadable(error) from None
        return events

    def finish(self) -> list[bytes]:
        return []


class BedrockModel(HttpModel):
    codec_type = BedrockCodec

    def stream_parser(self, content_type: str) -> StreamParser | None:
        return AwsEventParser() if "vnd.amazon.eventstream" in content_type else super().stream_parser(content_type)
