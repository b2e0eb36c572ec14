"""Bedrock, Vertex AI and keys that expire. All credentials are made up, and every request goes to loopback."""

import hmac
import json
import re
from hashlib import sha256
from itertools import count
from urllib.parse import quote

import pytest

from ferrule import Agent, Media
from ferrule.config import AnthropicConfig, GeminiConfig, OpenAIConfig, resolve
from ferrule.errors import AuthenticationError, ConfigError, MissingKey, ProviderError, RateLimited
from ferrule.events import CallDelta
from ferrule.models.clouds.bedrock import AwsEventParser
from tests.models import wire
from tests.models.helpers import add, ask
from tests.models.servers import KEY, Say, Server

CLAUDE_ON_AWS = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
PROFILE = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/a1b2"
CLAUDE_ON_GOOGLE = "claude-sonnet-4-5@20250929"
AWS_SECRET, AWS_TOKEN, GOOGLE_TOKEN = "made-up-secret-0123456789", "made-up-session-0123456789", "made-up-token-01234"
TURN = Say(calls=[("add", {"left": 1, "right": 2})]), "It is 3."
# What names the client, and what HTTP itself adds.
CLIENTS_OWN = ("x-stainless-", "user-agent", "x-goog-api-client", "accept-encoding", "connection", "content-length")


@pytest.fixture
def aws(monkeypatch):
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "MADEUP")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", AWS_SECRET)
    monkeypatch.setenv("AWS_SESSION_TOKEN", AWS_TOKEN)


@pytest.fixture(scope="module")
def private_key():
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric import rsa

    key = rsa.generate_private_key(65537, 2048)
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


@pytest.fixture
def google(monkeypatch, tmp_path, private_key):
    """A server that stands for Vertex AI, and that gives a service account its token."""
    pages = {"/token": {"access_token": GOOGLE_TOKEN, "expires_in": 3600}}
    with Server(*TURN, then="It is 3.", pages=pages) as server:
        account = {
            "type": "service_account",
            "project_id": "of-account",
            "client_email": "nobody@example.test",
            "private_key": private_key.decode(),
            "token_uri": f"{server.url}/token",
        }
        (tmp_path / "account.json").write_text(json.dumps(account))
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "account.json"))
        monkeypatch.setenv("ANTHROPIC_VERTEX_BASE_URL", f"{server.url}/v1")
        monkeypatch.setenv("GOOGLE_VERTEX_BASE_URL", server.url)
        monkeypatch.setenv("GOOGLE_CLOUD_QUOTA_PROJECT", "payer")
        yield server


def shape(seen):
    headers = {name.lower(): value for name, value in seen.headers.items() if not name.lower().startswith(CLIENTS_OWN)}
    return seen.path, headers, seen.body


def send_with_anthropics_sdk(client, model, body, stream, **options):
    fields = {
        name: value for name, value in body.items() if name not in ("anthropic_version", "anthropic_beta", "stream")
    }
    if not stream:
        return client.messages.create(model=model, **fields, **options).content[0].text
    with client.messages.stream(model=model, **fields, **options) as events:
        return events.get_final_text()


def signature_of(seen):
    """Signature Version 4, worked out from the request as it arrived."""
    scope, names = re.search(r"Credential=MADEUP/(\S+), SignedHeaders=(\S+),", seen.headers["authorization"]).groups()
    headers = "".join(f"{name}:{seen.headers[name]}\n" for name in names.split(";"))
    request = "\n".join(["POST", quote(seen.path), "", headers, names, sha256(seen.raw).hexdigest()])
    key = f"AWS4{AWS_SECRET}".encode()
    for step in scope.split("/"):
        key = hmac.digest(key, step.encode(), "sha256")
    text = "\n".join(["AWS4-HMAC-SHA256", seen.headers["x-amz-date"], scope, sha256(request.encode()).hexdigest()])
    return hmac.new(key, text.encode(), "sha256").hexdigest()


@pytest.mark.slow
@pytest.mark.parametrize("model", [CLAUDE_ON_AWS, PROFILE])
async def test_bedrock_gets_what_the_sdk_sends(monkeypatch, aws, model, stream):
    from anthropic import AnthropicBedrock

    betas = {"anthropic-beta": "one, two"}
    with Server(*TURN, then="It is 3.") as server:
        monkeypatch.setenv("ANTHROPIC_BEDROCK_BASE_URL", server.url)
        monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", KEY)
        agent = Agent("a", config=AnthropicConfig(model, host="bedrock", extra_headers=betas), tools=[add])
        reply = await ask(agent, stream=stream)
        with AnthropicBedrock() as client:
            assert send_with_anthropics_sdk(client, model, server.bodies[1], stream, extra_headers=betas) == reply.text
    assert shape(server.requests[1]) == shape(server.requests[2])


@pytest.mark.slow
async def test_claude_on_vertex_gets_what_the_sdk_sends(monkeypatch, google, stream):
    from anthropic import AnthropicVertex

    monkeypatch.setenv("CLOUD_ML_REGION", "us-east5")
    monkeypatch.setenv("ANTHROPIC_VERTEX_PROJECT_ID", "mine")
    reply = await ask(Agent("a", config=f"vertex:{CLAUDE_ON_GOOGLE}", tools=[add]), stream=stream)
    with AnthropicVertex(access_token=GOOGLE_TOKEN) as client:
        assert send_with_anthropics_sdk(client, CLAUDE_ON_GOOGLE, google.bodies[1], stream) == reply.text
    assert shape(google.requests[1]) == shape(google.requests[2])


@pytest.mark.slow
@pytest.mark.parametrize("key", [None, KEY])
async def test_gemini_on_vertex_gets_what_the_sdk_sends(google, key, stream):
    from google.genai import Client
    from google.oauth2.credentials import Credentials

    model, place = "gemini-2.0-flash", {"project": "of-account", "location": "global"}
    await ask(
        Agent("a", config=GeminiConfig(model, host="vertex", api_key=key, max_tokens=99), tools=[add]), stream=stream
    )
    sign_in = {"api_key": key} if key else place | {"credentials": Credentials(GOOGLE_TOKEN, quota_project_id="payer")}
    ours = google.bodies[1]
    settings = {"tools": ours["tools"], "max_output_tokens": 99, "automatic_function_calling": {"disable": True}}
    with Client(vertexai=True, **sign_in) as client:
        send = client.models.generate_content_stream if stream else client.models.generate_content
        list(send(model=model, contents=ours["contents"], config=settings))
    theirs = google.requests[2]
    theirs.body = json.loads(theirs.raw.replace(b"parameters_json_schema", b"parametersJsonSchema"))  # it takes both
    assert shape(google.requests[1]) == shape(theirs)


@pytest.mark.parametrize("model", [CLAUDE_ON_AWS, PROFILE])
async def test_bedrock_is_signed_with_the_usual_credentials(monkeypatch, aws, model, stream):
    events = []
    with Server(*TURN) as server:
        monkeypatch.setenv("ANTHROPIC_BEDROCK_BASE_URL", server.url)
        reply = await ask(Agent("a", config=f"bedrock:{model}", tools=[add]), stream=stream, events=events)
    assert reply.text == "It is 3." and any(type(event) is CallDelta for event in events) == stream
    for seen in server.requests:
        assert "/eu-west-1/bedrock/aws4_request" in seen.headers["authorization"]
        assert seen.headers["authorization"].endswith(signature_of(seen))
        assert seen.headers["x-amz-security-token"] == AWS_TOKEN
        assert "cache_control" not in seen.body and "cache_control" in seen.body["messages"][-1]["content"][-1]


async def test_a_profile_gives_the_region_and_the_credentials(monkeypatch, tmp_path):
    lines = "[profile work]", "region=ap-south-1", "aws_access_key_id=MADEUP", f"aws_secret_access_key={AWS_SECRET}"
    (tmp_path / "config").write_text("\n".join(lines))
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_PROFILE", "work")
    assert resolve(f"bedrock:{CLAUDE_ON_AWS}").base_url == "https://bedrock-runtime.ap-south-1.amazonaws.com"
    with Server("Hi.") as server:
        monkeypatch.setenv("ANTHROPIC_BEDROCK_BASE_URL", server.url)
        await Agent("a", config=f"bedrock:{CLAUDE_ON_AWS}").ask("Hi.")
    assert server.requests[0].headers["authorization"].endswith(signature_of(server.requests[0]))


async def test_an_exception_in_bedrocks_stream_has_its_type(aws):
    throttled = Say(body=[{"exception": "throttlingException", "message": "Too many tokens, please wait."}])
    with Server(then=throttled) as server, pytest.raises(RateLimited, match="please wait"):
        await ask(Agent("a", config=server.config("anthropic", host="bedrock", retries=1)), stream=True)
    assert len(server.requests) == 2


def test_bedrocks_frames_may_be_split_anywhere_but_not_damaged():
    frame, parser = wire.aws_frame({"type": "ping"}), AwsEventParser()
    assert [event for byte in frame * 2 for event in parser.feed(bytes([byte]))] == [b'{"type": "ping"}'] * 2
    with pytest.raises(ProviderError, match="broken"):
        parser.feed(frame[:-9] + b"?" + frame[-8:])


async def test_a_service_account_signs_in_and_names_the_project(google):
    assert (await Agent("a", config="vertex:gemini-2.5-pro", tools=[add]).ask("Add.")).text == "It is 3."
    seen = google.requests[0]
    assert seen.path.startswith(
        "/v1beta1/projects/of-account/locations/global/publishers/google/models/gemini-2.5-pro:"
    )
    assert seen.headers["authorization"] == f"Bearer {GOOGLE_TOKEN}"


@pytest.mark.parametrize(
    ("region", "host"),
    [("global", "aiplatform"), ("eu", "aiplatform.eu.rep"), ("us-east5", "us-east5-aiplatform")],
)
def test_vertex_has_an_address_for_each_region(region, host):
    model = AnthropicConfig(CLAUDE_ON_GOOGLE, host="vertex", region=region, project="mine").build()
    assert model.base_url == f"https://{host}.googleapis.com/v1/projects/mine/locations/{region}/publishers/anthropic"
    assert model.endpoint.sign and model.context_window == 200_000


@pytest.mark.parametrize(
    ("host", "address", "is_signed"),
    [
        ("bedrock", "https://vpce-1a.bedrock-runtime.eu-west-1.vpce.amazonaws.com", True),
        ("bedrock", "https://anyone.execute-api.eu-west-1.amazonaws.com", False),
        ("bedrock", "http://bedrock-runtime.eu-west-1.amazonaws.com", False),
        ("vertex", "https://europe-west4-aiplatform.googleapis.com", True),
        ("vertex", "https://aiplatform.googleapis.com.other.test", False),
    ],
)
def test_a_clouds_sign_in_goes_to_no_other_address(aws, host, address, is_signed):
    model = AnthropicConfig("claude", host=host, base_url=address, project="mine").build()
    assert bool(model.endpoint.sign) == is_signed


async def test_what_is_missing_is_named(monkeypatch):
    for choice, cause in (
        (f"bedrock:{CLAUDE_ON_AWS}", "AWS_REGION"),
        ("bedrock:amazon.nova-pro-v1:0", "is for Claude"),
        ("vertex:gemini-2.5-pro", "application-default login"),
        (AnthropicConfig("claude", host="vertex", api_key=KEY), "GOOGLE_CLOUD_PROJECT"),
        (AnthropicConfig("claude", host="vertex", region="other.test/"), "not the name of a region"),
        (OpenAIConfig("m", host="bedrock"), "bedrock:MODEL"),
    ):
        with pytest.raises(ConfigError, match=cause):
            resolve(choice)
    with Server() as server, pytest.raises(MissingKey, match="No AWS credentials"):
        monkeypatch.setenv("ANTHROPIC_BEDROCK_BASE_URL", server.url)
        await Agent("a", config=AnthropicConfig("claude", host="bedrock", region="eu-west-1")).ask("Hi.")


async def test_claude_on_a_cloud_fetches_nothing_and_takes_a_temperature_in_the_older_version(aws):
    with Server("Hi.") as server:
        agent = Agent("a", config=server.config("anthropic", CLAUDE_ON_AWS, host="bedrock", temperature=0))
        with pytest.raises(ConfigError, match="does not fetch"):
            await agent.ask([Media.from_url("https://example.test/a.png")])
        await agent.ask("Hi.")
    assert server.bodies[0]["anthropic_version"] == "bedrock-2023-05-31"


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_function_gives_each_request_its_key_and_none_leaks(api, is_async):
    numbers, given = count(1), []

    def token():
        given.append(f"expiring-token-{next(numbers):04}")
        return given[-1]

    async def async_token():
        return token()

    with Server(Say(status=401), Say(calls=[("peek", {})]), lambda body: Say(given[-1], status=403)) as server:
        agent = Agent("a", config=server.config(api, api_key=async_token if is_async else token))
        agent.tool(lambda: given[-1], name="peek")
        with pytest.raises(AuthenticationError) as raised:
            await agent.ask("Go.")
    assert [token in str(seen.headers) for token, seen in zip(given, server.requests, strict=True)] == [True] * 3
    assert "expiring-token" not in f"{raised.value} {server.bodies}"


async def test_on_azure_a_functions_key_is_a_bearer_token():
    with Server("Hi.") as server:
        await Agent("a", config=server.config("responses", host="azure", api_key=lambda: KEY)).ask("Hi.")
    headers = server.requests[0].headers
    assert headers["authorization"] == f"Bearer {KEY}" and "api-key" not in headers


@pytest.mark.parametrize(
    ("function", "error", "cause"),
    [(lambda: 1 / 0, AuthenticationError, "ZeroDivisionError"), (lambda: None, ConfigError, "must return the key")],
)
async def test_a_function_that_gives_no_key_is_named(function, error, cause):
    with Server() as server, pytest.raises(error, match=cause):
        await Agent("a", config=server.config("chat", api_key=function)).ask("Hi.")
    assert not server.requests
