"""Names, addresses, keys and settings. Nothing here leaves the process but to a loopback server."""

import logging
import subprocess
import sys
import traceback

import msgspec
import pytest
from rich.pretty import pretty_repr

from ferrule import Agent, config
from ferrule.config import AnthropicConfig, GeminiConfig, OpenAIConfig, resolve
from ferrule.errors import AuthenticationError, ConfigError, MissingKey
from ferrule.models import local
from ferrule.models.providers import PROVIDERS, named_by
from tests.models.helpers import MAKERS, ask, body_of, codec_of
from tests.models.servers import KEY, Say, Server

BEARER = {"authorization": f"Bearer {KEY}"}
VARIABLES = [variable for host in PROVIDERS.values() for variable in host.key_variables]


def target(choice):
    model = resolve(choice)
    return model.endpoint.url + model.codec.path(False), model.endpoint.headers


@pytest.mark.parametrize(
    ("name", "variable", "url", "headers"),
    [
        ("openai:m", "OPENAI_API_KEY", "https://api.openai.com/v1/responses", BEARER),
        ("anthropic:m", "ANTHROPIC_API_KEY", "https://api.anthropic.com/v1/messages", {"x-api-key": KEY}),
        ("anthropic:m", "ANTHROPIC_AUTH_TOKEN", "https://api.anthropic.com/v1/messages", BEARER),
        (
            "gemini:models/m",
            "GEMINI_API_KEY",
            "https://generativelanguage.googleapis.com/v1beta/models/m:generateContent",
            {"x-goog-api-key": KEY},
        ),
        ("deepseek:m", "DEEPSEEK_API_KEY", "https://api.deepseek.com/chat/completions", BEARER),
        ("Groq: m", "GROQ_API_KEY", "https://api.groq.com/openai/v1/chat/completions", BEARER),
        ("mistral:m", "MISTRAL_API_KEY", "https://api.mistral.ai/v1/chat/completions", BEARER),
        ("openrouter:a/m:free", "OPENROUTER_API_KEY", "https://openrouter.ai/api/v1/chat/completions", BEARER),
        ("xai:m", "XAI_API_KEY", "https://api.x.ai/v1/chat/completions", BEARER),
        ("ollama-chat:qwen3:8b", "OLLAMA_API_KEY", "http://localhost:11434/v1/chat/completions", {}),
        ("ollama-cloud:m", "OLLAMA_API_KEY", "https://ollama.com/v1/chat/completions", BEARER),
        ("vllm:m", "VLLM_API_KEY", "http://localhost:8000/v1/chat/completions", BEARER),
        ("llamacpp:m", "OPENAI_API_KEY", "http://localhost:8080/v1/chat/completions", {}),
    ],
)
def test_a_string_knows_its_address_and_its_key(monkeypatch, name, variable, url, headers):
    monkeypatch.setenv(variable, f"{KEY}\n")
    assert target(name) == (url, headers)


@pytest.mark.parametrize(
    ("name", "variable", "address", "url"),
    [
        ("openai:m", "OPENAI_BASE_URL", "http://gateway.test/v1/", "http://gateway.test/v1/chat/completions"),
        ("anthropic:m", "ANTHROPIC_BASE_URL", "http://gateway.test/a", "http://gateway.test/a/v1/messages"),
        ("anthropic:m", "ANTHROPIC_BASE_URL", "http://gateway.test/v1", "http://gateway.test/v1/messages"),
        ("gemini:m", "GOOGLE_GEMINI_BASE_URL", "http://g.test/v1", "http://g.test/v1/models/m:generateContent"),
        ("azure:m", "AZURE_OPENAI_ENDPOINT", "https://a.test/", "https://a.test/openai/v1/responses"),
        ("ollama-chat:m", "OLLAMA_HOST", "box.test", "http://box.test:11434/v1/chat/completions"),
        ("ollama-chat:m", "OLLAMA_HOST", "0.0.0.0:5000", "http://0.0.0.0:5000/v1/chat/completions"),
    ],
)
def test_a_key_follows_its_providers_own_variable(monkeypatch, name, variable, address, url):
    for each in VARIABLES:
        monkeypatch.setenv(each, f"key-of-{each}")
    monkeypatch.setenv(variable, address)
    found, headers = target(name)
    assert found == url
    assert [value.rpartition("-")[2] for value in headers.values()] == list(named_by(name[:-2], "m").key_variables[:1])


@pytest.mark.parametrize(
    "address",
    [
        "http://127.0.0.1:1/v1",
        "http://api.openai.com/v1",
        "https://api.openai.com.other.test/v1",
        "https://api.openai.com:8443/v1",
        "https://otherapi.openai.com/v1",
        "http://eu.api.openai.com/v1",
        "https://api.anthropic.com@other.test/v1",
        "https://other.test/generativelanguage.googleapis.com",
        "https://gateway.test/theirs/v1",
    ],
)
def test_no_key_is_inherited_by_another_address(monkeypatch, address):
    for variable in VARIABLES:
        monkeypatch.setenv(variable, KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", "https://gateway.test/mine/v1")
    for maker in (OpenAIConfig, AnthropicConfig, GeminiConfig):
        assert target(maker("m", base_url=address))[1] == {}
    assert target(OpenAIConfig("m", base_url=address, host="groq"))[1] == {}


def test_a_vendors_address_gets_that_vendors_key_and_no_other(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "of-openai")
    regional = "https://eu.api.openai.com/v1"
    assert target(OpenAIConfig("m", base_url=regional)) == (
        f"{regional}/responses",
        {"authorization": "Bearer of-openai"},
    )
    groq = OpenAIConfig("m", base_url="https://api.groq.com/openai/v1")
    with pytest.raises(MissingKey, match="GROQ_API_KEY"):
        groq.build()
    monkeypatch.setenv("GROQ_API_KEY", KEY)
    assert target(groq)[1] == BEARER
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", KEY)
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", "https://mine.openai.azure.com")
    assert target(OpenAIConfig("m", base_url="https://mine.openai.azure.com"))[1] == {"api-key": KEY}
    with pytest.raises(MissingKey):
        OpenAIConfig("m", base_url="https://theirs.openai.azure.com").build()


@pytest.mark.parametrize("name", ["openai", "anthropic", "gemini", "deepseek", "groq", "mistral", "openrouter"])
def test_a_missing_key_names_its_variable(name):
    with pytest.raises(MissingKey, match=f"{name.upper()}_API_KEY"):
        resolve(f"{name}:m")


async def test_no_key_shows_in_a_repr_a_log_an_error_a_result_or_the_journal(api, monkeypatch, caplog):
    other, header = "another-providers-key-123", "gateway-token-4567890"
    monkeypatch.setenv("GROQ_API_KEY", other)
    leak = f"{KEY} {other} {header}"
    replies = Say(calls=[("env", {})]), Say(leak, status=500), Say(f"{'x' * 1400}{leak}", status=401)
    with Server(*replies) as server, caplog.at_level(logging.DEBUG, "ferrule"):
        settings = server.config(api, extra_headers={"X-Gateway-Auth": f"Bearer {header}"})
        agent = Agent("a", config=settings)
        agent.tool(lambda: leak, name="env")
        with pytest.raises(AuthenticationError) as raised:
            await agent.ask("Go.")
    shown = [repr(settings), pretty_repr(settings), repr(agent.model), caplog.text, server.requests[1].raw.decode()]
    shown += [*traceback.format_exception(raised.value), msgspec.json.encode(raised.value.reply.entries).decode()]
    assert not any(secret[:12] in text for secret in leak.split() for text in shown)
    assert server.requests[0].headers["x-gateway-auth"] == f"Bearer {header}"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"base_url": "localhost:8000"}, "must be an http"),
        ({"base_url": "http://host:port"}, "must be an http"),
        ({"base_url": "http://me:secret@host"}, "only one"),
        ({"api_key": "two\nlines"}, "not one line"),
        ({"api_key": 5}, "must be text"),
        ({"extra_headers": {"a": "b\r\nc: d"}}, "not one line"),
        ({"extra_body": {"a": object()}}, "JSON can carry"),
        ({"max_tokens": 0}, "positive"),
        ({"retries": -1}, "0 or more"),
        ({"reasoning_effort": "huge"}, "one of none"),
        ({"host": "nobody"}, "one of openai"),
        ({"api": "completions"}, "chat"),
    ],
)
def test_a_bad_setting_names_the_cause(settings, cause):
    with pytest.raises(ConfigError, match=cause):
        OpenAIConfig("m", **{"api_key": KEY} | settings).build()


@pytest.mark.parametrize("choice", ["", "gpt-4o", "openai:", "nobody:m", "azure:m", [], 5, OpenAIConfig])
def test_a_bad_choice_is_refused(choice):
    with pytest.raises(ConfigError):
        resolve(choice)


def test_the_default_is_the_variable_then_a_downloaded_local_model(monkeypatch):
    monkeypatch.setattr(local, "is_downloaded", lambda: False)
    with pytest.raises(ConfigError, match=r"FERRULE_MODEL.*anthropic.*local"):
        resolve(None)
    monkeypatch.setattr(local, "is_downloaded", lambda: True)
    assert resolve(None).name == "local"
    monkeypatch.setenv("FERRULE_MODEL", "ollama:qwen3:8b")
    assert resolve(None).name == "qwen3:8b"


def test_local_strings():
    models = [config.parse(name) for name in ("local", "local:tiny", r"local:C:\m.gguf")]
    assert models == [config.LocalConfig(name) for name in ("default", "tiny", r"C:\m.gguf")]


def test_nothing_is_sent_that_is_neither_set_nor_needed(api):
    needed = {
        "chat": "model messages",
        "responses": "model reasoning input",
        "anthropic": "model max_tokens thinking cache_control messages",
        "gemini": "generationConfig contents",
    }
    assert list(body_of(codec_of(api))) == needed[api].split()


def test_extra_body_is_merged_and_none_removes():
    extra = {"generationConfig": {"topK": 3, "temperature": None}, "tools": [{"googleSearch": {}}]}
    body = body_of(codec_of("gemini", "gemini-2.0-flash", max_tokens=9, temperature=1, extra_body=extra))
    assert (body["generationConfig"], body["tools"]) == ({"maxOutputTokens": 9, "topK": 3}, [{"googleSearch": {}}])


async def test_a_query_in_the_address_is_kept(api, stream):
    with Server("Hi.") as server:
        await ask(Agent("a", config=server.config(api, base_url=f"{server.url}/v1?api-version=1")), stream=stream)
    assert server.requests[0].path.startswith("/v1/") and server.requests[0].path.endswith("api-version=1")
    assert server.requests[0].path.count("?") == 1


@pytest.mark.parametrize(
    ("name", "window", "most", "adds"),
    [
        ("openai:gpt-4o-mini", 128_000, 128, False),
        ("openai:gpt-5", 272_000, 128, False),
        ("openai:gpt-5.4-nano", 272_000, 128, False),
        ("openai:gpt-5.4", 872_000, 128, True),
        ("openai:gpt-6-astra", 872_000, 128, True),
        ("azure:gpt-6-astra", 872_000, 128, False),
        ("anthropic:claude-sonnet-4-5-20250929", 200_000, None, False),
        ("anthropic:claude-opus-4-20250514", 200_000, None, False),
        ("anthropic:claude-opus-4-8", 1_000_000, None, True),
        ("anthropic:claude-sonnet-5", 1_000_000, None, False),
        ("anthropic:claude-haiku-5-5", 1_000_000, None, True),
        ("gemini:gemini-pro-latest", 1_000_000, 512, False),
        ("openrouter:anthropic/claude-opus-4.8", 1_000_000, None, False),
        ("vllm:openai/gpt-oss-20b", None, None, False),
        ("mistral:unheard-of", None, None, False),
    ],
)
def test_what_the_loop_is_told(monkeypatch, name, window, most, adds):
    for variable in VARIABLES:
        monkeypatch.setenv(variable, KEY)
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", "https://mine.openai.azure.com")
    model = resolve(name)
    assert (model.context_window, model.max_tools, model.adds_tools) == (window, most, adds)


def test_a_vendors_limits_and_betas_do_not_bind_another_server(api):
    settings = {"base_url": "http://127.0.0.1:1", "context_window": 5000} | ({} if api in MAKERS else {"api": api})
    model = MAKERS.get(api, OpenAIConfig)("gpt-6-sol claude-opus-5-6", **settings).build()
    assert (model.context_window, model.adds_tools) == (5000, False)
    assert model.max_tools == (512 if api == "gemini" else None)


def test_only_the_codec_in_use_is_imported():
    program = "import sys, ferrule; ferrule.Agent('a', config='vllm:m'); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "ferrule.models.codecs.chat" in loaded
    unused = [f"ferrule.models.{name}" for name in ("responses", "anthropic", "gemini", "local", "fallback")]
    assert not {*unused, "aiohttp", "genai_prices"} & set(loaded)
