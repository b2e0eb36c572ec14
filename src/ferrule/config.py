"""Which model an agent uses, and how to reach it."""

import os
from dataclasses import KW_ONLY, dataclass, field
from typing import Protocol

from ferrule.core.errors import ConfigError, MissingKey
from ferrule.core.protocols import Model
from ferrule.core.text import is_secret
from ferrule.models.chat import ChatCodec
from ferrule.models.http import HttpModel

_OPENAI = "https://api.openai.com/v1"


class Config(Protocol):
    def build(self) -> Model: ...


ModelChoice = Config | Model | str


@dataclass(frozen=True)
class OpenAIConfig:
    """OpenAI, or with `base_url`, any server that speaks its API."""

    model: str
    _: KW_ONLY
    base_url: str | None = None
    api_key: str | None = field(default=None, repr=False)
    context_window: int | None = None
    timeout: float | None = 600
    retries: int = 4

    def build(self) -> Model:
        own = os.environ.get("OPENAI_BASE_URL") or _OPENAI
        base_url = (self.base_url or own).rstrip("/")
        key = self.api_key
        if key is None and base_url in (own.rstrip("/"), _OPENAI):
            key = os.environ.get("OPENAI_API_KEY")
        if not key and base_url == _OPENAI:
            raise MissingKey("OpenAI needs a key. Set OPENAI_API_KEY, or pass api_key.")
        codec = ChatCodec(self.model, "openai" if base_url == _OPENAI else "")
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        model = HttpModel(codec, base_url, headers, timeout=self.timeout, retries=self.retries)
        model.name, model.provider, model.context_window = self.model, codec.provider, self.context_window
        keys = (key or "", *(value for name, value in os.environ.items() if name.endswith("_API_KEY")))
        model.secrets = tuple(filter(is_secret, dict.fromkeys(keys)))
        return model


def resolve(choice: ModelChoice | None) -> Model:
    """The model for an agent's `config`."""
    choice = choice or os.environ.get("FERRULE_MODEL")
    if choice is None:
        raise ConfigError('No model is set. Pass config="openai:MODEL", or set FERRULE_MODEL.')
    if isinstance(choice, str):
        provider, _, name = choice.partition(":")
        if provider != "openai" or not name:
            raise ConfigError(f'{choice!r} names no model. Write "openai:MODEL".')
        choice = OpenAIConfig(name)
    return choice if isinstance(choice, Model) else choice.build()
