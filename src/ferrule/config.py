"""Which model an agent uses, and how to reach it."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, Protocol

from ferrule.core.errors import ConfigError
from ferrule.core.protocols import Model
from ferrule.models.credentials import resolve_endpoint
from ferrule.models.http.model import HttpModel
from ferrule.models.providers import GENERIC, PROVIDERS, for_model, named_by
from ferrule.models.settings import ModelSettings

if TYPE_CHECKING:
    from ferrule.models.local import LocalConfig

__all__ = ["AnthropicConfig", "Config", "GeminiConfig", "LocalConfig", "ModelChoice", "OpenAIConfig", "resolve"]


class Config(Protocol):
    def build(self) -> Model: ...


# A list is a fallback: each model is tried when the one before it has failed.
ModelChoice = Config | Model | str | Sequence[Config | Model | str]


class OpenAIConfig(ModelSettings, frozen=True):
    """OpenAI, or with `base_url`, any server that speaks one of its APIs."""

    model: str
    api: Literal["chat", "responses"] | None = None  # Responses for OpenAI and Azure, else Chat
    tool_calls: Literal["native", "text"] = "native"  # "text" for a model or a server with no tool calling

    def build(self) -> Model:
        if self.tool_calls == "native":
            return self._http_model()
        from ferrule.models.text_calls.model import with_tool_calls

        return with_tool_calls(self._http_model(), self.tool_calls, self.tool_choice)

    def _http_model(self) -> Model:
        if self.api not in (None, "chat", "responses"):
            raise ConfigError(f'api is "chat" or "responses", not {self.api!r}.')
        endpoint = resolve_endpoint(self, "openai")
        is_unknown = endpoint.provider is GENERIC["openai"]
        endpoint.provider = for_model(endpoint.provider, str(self.model))
        if is_unknown:
            from ferrule.models.servers.unknown import UnknownServerModel

            return UnknownServerModel(self.model, endpoint, self.api)
        # Ollama passes a model named NAME-cloud on to its own servers, which report an overflow.
        if endpoint.provider.truncates and not str(self.model).endswith("cloud"):
            from ferrule.models.servers.ollama import OllamaModel

            return OllamaModel(self.model, endpoint, self.api)
        if endpoint.provider.name == "llamacpp":
            from ferrule.models.servers.llama_cpp import LlamaCppModel

            return LlamaCppModel(self.model, endpoint, self.api)
        return HttpModel(self.model, endpoint, self.api)


class AnthropicConfig(ModelSettings, frozen=True):
    """Anthropic, a cloud that `host` names, or with `base_url`, any server that speaks the Messages API."""

    model: str

    def build(self) -> Model:
        if self.host == "bedrock":
            from ferrule.models.clouds.bedrock import bedrock_model

            return bedrock_model(str(self.model), self)
        if self.host == "vertex":
            from ferrule.models.clouds.vertex import vertex_claude

            return vertex_claude(self.model, self)
        return HttpModel(self.model, resolve_endpoint(self, "anthropic"), "anthropic")


class GeminiConfig(ModelSettings, frozen=True):
    """Google's Gemini API, or with `host="vertex"`, Gemini on Vertex AI."""

    model: str

    def build(self) -> Model:
        if self.host == "vertex":
            from ferrule.models.clouds.vertex import vertex_gemini

            return vertex_gemini(str(self.model), self)
        return HttpModel(self.model, resolve_endpoint(self, "gemini"), "gemini")


def parse(name: str) -> Config:
    """The config that a string such as "anthropic:MODEL" or "local" stands for."""
    provider, _, model = (part.strip() for part in name.partition(":"))
    provider = provider.lower()
    if provider == "local":
        from ferrule.models.local import LocalConfig

        return LocalConfig(model or "default")
    if not (model and (named := named_by(provider, model))):
        raise ConfigError(
            f'{name!r} names no model. Write "local", or "PROVIDER:MODEL" with one of: {_PROVIDER_NAMES}.'
        )
    api: Literal["chat", "responses"] | None = None
    if provider not in PROVIDERS:
        provider, _, suffix = provider.rpartition("-")
        api = "chat" if suffix == "chat" else "responses"
    host = None if provider in GENERIC else provider
    if named.api == "anthropic":
        return AnthropicConfig(model, host=host)
    if named.api == "gemini":
        return GeminiConfig(model, host=host)
    return OpenAIConfig(model, api, host=host)


def names_a_model(text: str) -> bool:
    """Whether it has the form "PROVIDER:MODEL"."""
    provider, _, model = text.partition(":")
    return bool(model) and " " not in text and bool(provider.lower() == "local" or named_by(provider.lower(), model))


def resolve(choice: ModelChoice | None) -> Model:
    """The model for an agent's `config`."""
    if choice is None:
        choice = _default()
    if isinstance(choice, str):
        choice = parse(choice)
    if isinstance(choice, Model):
        return choice
    if isinstance(choice, list | tuple) and choice:
        from ferrule.models.fallback import Fallback

        return Fallback([resolve(each) for each in choice]) if len(choice) > 1 else resolve(choice[0])
    if isinstance(choice, type | Sequence) or not hasattr(choice, "build"):
        raise ConfigError(f"config takes a config, a model, a string or a list of them, not {choice!r:.80}.")
    return choice.build()


def model_in_environment() -> str:
    return os.environ.get("FERRULE_MODEL", "").strip()


def _default() -> str:
    if name := model_in_environment():
        return name
    from ferrule.models.local import is_downloaded

    if is_downloaded():
        return "local"
    raise ConfigError(
        'No model is set. Pass config="PROVIDER:MODEL" or set FERRULE_MODEL to the same, '
        f'with one of: {_PROVIDER_NAMES}. With no key, config="local" downloads a model and runs it on this machine.'
    )


_PROVIDER_NAMES = ", ".join(PROVIDERS)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name != "LocalConfig":
            raise AttributeError(f"module 'ferrule.config' has no attribute {name!r}")
        from ferrule.models.local import LocalConfig

        return LocalConfig
