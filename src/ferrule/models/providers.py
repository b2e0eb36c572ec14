"""The servers that Ferrule knows by name, and how each differs from its API's norm."""

import re
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

Api = Literal["chat", "responses", "anthropic", "gemini"]
Headers = tuple[tuple[str, str], ...]

IMAGES = ("image/png", "image/jpeg", "image/webp", "image/gif")
PDF = "application/pdf"
_NINE = r"[A-Za-z0-9]{9}"  # the ids that Mistral's models take


class ManyImages(Struct, frozen=True):
    """The limits on a request with more than `above` images."""

    above: int
    max_side: int  # in pixels
    most: int


class Provider(Struct, frozen=True):
    """The defaults ask nothing special of a Chat server."""

    url: str = ""
    url_variable: str = ""
    key_variables: tuple[str, ...] = ()  # the first that is set wins
    needs_key: bool = False
    key_header: str = "Authorization"
    api: Api = "chat"
    version_path: str = ""  # added to an address that does not end in a version
    name: str = ""  # as the price list has it
    max_tools: int | None = None
    media: tuple[str, ...] = (*IMAGES, PDF)  # the beginnings of the media types that it takes
    max_image: int = 20_000_000  # in bytes
    max_image_side: int | None = None  # in pixels
    many_images: ManyImages | None = None
    fetches: tuple[str, ...] = ("",)  # the beginnings of the media types that it takes by address
    # "always": it holds an answer to a schema and still lets the model call tools. "no tools": only if there are none.
    typed_answers: Literal["always", "no tools", "never"] = "never"
    strict_tools: bool = False
    adds_tools: bool = False  # for the models that can
    truncates: bool = False  # drops what does not fit the context, with no error
    shows_reasoning: bool = True  # may be asked for the text of a model's reasoning
    automatic_cache: bool = True  # takes Anthropic's `cache_control` at the top of a request
    # The rest applies to Chat only.
    inline_refs: bool = False  # loses a schema's `$ref`
    cap_field: str = "max_tokens"
    stream_options: bool = True  # whether a stream's usage must be asked for
    call_ids: str = ""  # the pattern that every id must fit
    needs_reasoning: bool = False  # every message of the model must carry `reasoning_content`
    alternates: bool = False  # calls and results apart, the user and the model must take turns
    pdf_as_url: bool = False
    chat_pdfs: Literal["never", "data", "data or address"] = "data"
    nested_effort: bool = False  # `reasoning: {effort}` rather than `reasoning_effort`
    asks_for_cache: tuple[str, ...] = ()  # the beginnings of the models that cache only when asked
    reports_cost: bool = False


def _vendor(name: str, url: str) -> Provider:
    return Provider(url, f"{name.upper()}_BASE_URL", (f"{name.upper()}_API_KEY",), needs_key=True, name=name)


def _self_hosted(name: str, url: str) -> Provider:
    return replace(_vendor(name, url), needs_key=False, version_path="/v1", media=IMAGES, typed_answers="no tools")


_OPENAI = replace(
    _vendor("openai", "https://api.openai.com/v1"),
    max_tools=128,
    typed_answers="always",
    strict_tools=True,
    cap_field="max_completion_tokens",
    call_ids=r".{1,40}",
)

_OLLAMA: dict[str, Any] = {"media": IMAGES[:3], "fetches": (), "inline_refs": True}

# What to expect at an unknown address, by the config's class.
GENERIC = {
    "openai": Provider(typed_answers="no tools"),
    "anthropic": Provider(
        api="anthropic",
        key_header="x-api-key",
        version_path="/v1",
        max_image=3_750_000,
        max_image_side=8000,
        many_images=ManyImages(above=20, max_side=2000, most=100),
        typed_answers="always",
    ),
    "gemini": Provider(
        api="gemini",
        key_header="x-goog-api-key",
        version_path="/v1beta",
        max_tools=512,
        media=(*IMAGES[:3], "image/heic", "image/heif", PDF, "audio/", "video/"),
        typed_answers="always",
    ),
}

_CLOUD_CLAUDE = replace(
    GENERIC["anthropic"], key_header="Authorization", needs_key=True, fetches=(), automatic_cache=False
)
VERTEX_CLAUDE = replace(_CLOUD_CLAUDE, url_variable="ANTHROPIC_VERTEX_BASE_URL", name="vertex")

PROVIDERS = {
    "openai": replace(_OPENAI, api="responses", adds_tools=True),
    "anthropic": replace(
        GENERIC["anthropic"],
        url="https://api.anthropic.com",
        url_variable="ANTHROPIC_BASE_URL",
        key_variables=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        needs_key=True,
        name="anthropic",
        adds_tools=True,
    ),
    "gemini": replace(
        GENERIC["gemini"],
        url="https://generativelanguage.googleapis.com",
        url_variable="GOOGLE_GEMINI_BASE_URL",
        key_variables=("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        needs_key=True,
        name="google",
    ),
    "azure": replace(
        _OPENAI,
        url="",
        url_variable="AZURE_OPENAI_ENDPOINT",
        key_variables=("AZURE_OPENAI_API_KEY",),
        key_header="api-key",
        api="responses",
        chat_pdfs="never",
        version_path="/openai/v1",
        name="azure",
    ),
    "bedrock": replace(_CLOUD_CLAUDE, url_variable="ANTHROPIC_BEDROCK_BASE_URL", version_path="", name="bedrock"),
    "vertex": replace(
        GENERIC["gemini"],
        url_variable="GOOGLE_VERTEX_BASE_URL",
        key_header="Authorization",
        version_path="/v1beta1",
        needs_key=True,
        name="vertex",
    ),
    "deepseek": replace(_vendor("deepseek", "https://api.deepseek.com"), max_tools=128, media=(), needs_reasoning=True),
    "groq": replace(
        _vendor("groq", "https://api.groq.com/openai/v1"),
        version_path="/openai/v1",
        max_tools=128,
        media=IMAGES,
        cap_field="max_completion_tokens",
        stream_options=False,
    ),
    "mistral": replace(
        _vendor("mistral", "https://api.mistral.ai/v1"),
        typed_answers="no tools",
        stream_options=False,
        call_ids=_NINE,
        alternates=True,
        chat_pdfs="data or address",
        pdf_as_url=True,
    ),
    "openrouter": replace(
        _vendor("openrouter", "https://openrouter.ai/api/v1"),
        nested_effort=True,
        chat_pdfs="data or address",
        asks_for_cache=("anthropic/",),
        reports_cost=True,
    ),
    "xai": replace(_vendor("xai", "https://api.x.ai/v1"), name="x-ai", media=IMAGES[:2]),
    "ollama": replace(
        _self_hosted("ollama", "http://localhost:11434"),
        url_variable="OLLAMA_HOST",
        key_variables=(),
        truncates=True,
        **_OLLAMA,
    ),
    "ollama-cloud": Provider("https://ollama.com/v1", "", ("OLLAMA_API_KEY",), True, name="ollama", **_OLLAMA),
    "vllm": _self_hosted("vllm", "http://localhost:8000"),
    "llamacpp": _self_hosted("llamacpp", "http://localhost:8080"),
}

_MISTRAL = r"(open-)?(mis|mix|magis|minis|codes|devs|pix)tral"
# The quirks that belong to a model, whoever serves it, by the beginning of its name.
_MODEL_QUIRKS: dict[str, dict[str, Any]] = {
    r"gpt-[5-9]|o[134](-|$)": {"cap_field": "max_completion_tokens", "typed_answers": "always"},
    r"deepseek-(chat|reasoner|flash|v4)": {"needs_reasoning": True, "typed_answers": "never"},
    _MISTRAL: {"call_ids": _NINE, "alternates": True},
}


def named_by(prefix: str, model: str) -> Provider | None:
    """The provider in a string such as "azure:MODEL", or with its API, "azure-chat:MODEL"."""
    if prefix == "vertex" and "claude" in model.lower():
        return VERTEX_CLAUDE
    host, _, api = prefix.rpartition("-")
    if api in ("chat", "responses") and host in PROVIDERS and PROVIDERS[host].api in ("chat", "responses"):
        return PROVIDERS[host]
    return PROVIDERS.get(prefix)


def for_model(provider: Provider, model: str) -> Provider:
    """The rules for one model on a server that speaks one of OpenAI's APIs."""
    name = model.rpartition("/")[2].lower()
    if provider is GENERIC["openai"]:
        quirks = next((quirks for pattern, quirks in _MODEL_QUIRKS.items() if re.match(pattern, name)), {})
        return replace(provider, **quirks)
    if re.match(_MISTRAL, name) and provider.name in ("vllm", "llamacpp", "azure"):  # these use the model's template
        return replace(provider, api="chat", cap_field="max_tokens", **_MODEL_QUIRKS[_MISTRAL])
    return provider
