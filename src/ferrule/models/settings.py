"""What a user may set on any model behind an HTTP API."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Literal, get_args

import msgspec
from msgspec import Struct

from ferrule.core.errors import ConfigError

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
KeyFunction = Callable[[], str | Awaitable[str]]
_MAY_HOLD_KEYS = ("base_url", "api_key", "extra_headers", "extra_body")


class ModelSettings(Struct, frozen=True, kw_only=True):
    """Whatever is left as `None` is not sent, so the provider's default holds."""

    base_url: str | None = None
    api_key: str | KeyFunction | None = None  # a function is called before each request
    host: str | None = None  # whose rules the server follows, where its address does not tell
    region: str | None = None  # on Bedrock or Vertex AI
    project: str | None = None  # on Vertex AI
    context_window: int | None = None  # in tokens
    max_tokens: int | None = None  # of one message
    temperature: float | None = None
    reasoning_effort: Effort | None = None
    tool_choice: str | None = None  # "auto", "none", "required" or a tool's name
    cache: bool | Literal["1h"] = True  # ask for prompt caching where the API needs asking; "1h" is its lifetime
    media: bool = True  # false for a model that reads only text
    extra_headers: Mapping[str, str] = {}
    extra_body: Mapping[str, Any] = {}  # merged into every request; its "tools" join the agent's
    timeout: float | None = 600  # seconds of silence from the server
    retries: int = 4

    def __post_init__(self) -> None:
        for name in ("context_window", "max_tokens", "timeout"):
            value, kinds = getattr(self, name), (int, float) if name == "timeout" else (int,)
            if value is not None and not (type(value) in kinds and value > 0):
                raise ConfigError(f"{name} must be a positive number, not {value!r}.")
        if type(self.retries) is not int or self.retries < 0:
            raise ConfigError(f"retries must be a whole number, 0 or more, not {self.retries!r}.")
        if self.cache not in (True, False, "1h"):
            raise ConfigError(f'cache is True, False or "1h", not {self.cache!r}.')
        efforts = get_args(Effort)
        if self.reasoning_effort not in (None, *efforts):
            raise ConfigError(f"reasoning_effort is one of {', '.join(efforts)}, not {self.reasoning_effort!r}.")
        if not (isinstance(self.api_key, str | None) or callable(self.api_key)):
            raise ConfigError(f"api_key must be text or a function, not {type(self.api_key).__name__}.")
        for name in ("base_url", "region", "project", "tool_choice"):
            if not isinstance(getattr(self, name), str | None):
                raise ConfigError(f"{name} must be text, not {type(getattr(self, name)).__name__}.")
        try:
            msgspec.json.encode({**self.extra_body})
        except (TypeError, ValueError) as error:
            raise ConfigError(f"extra_body must be a mapping that JSON can carry: {error}") from None

    @property
    def forces_call(self) -> bool:
        return self.tool_choice not in (None, "auto", "none")

    @property
    def cache_control(self) -> dict[str, Any] | None:
        """Anthropic's cache mark. All of a request's have one lifetime, as a longer may not follow a shorter."""
        if not self.cache:
            return None
        mark = {"type": "ephemeral", "ttl": "1h"} if self.cache == "1h" else {"type": "ephemeral"}
        extra = self.extra_body.get("cache_control")
        return {**mark, **extra} if isinstance(extra, Mapping) else mark

    def __rich_repr__(self) -> list[tuple[str, Any]]:
        given = [(field.name, getattr(self, field.name), field.default) for field in msgspec.structs.fields(self)]
        changed = [(name, value) for name, value, default in given if value not in (default, {})]
        return [(name, "…" if name in _MAY_HOLD_KEYS else value) for name, value in changed]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self.__rich_repr__())})"
