"""Tools that the model's provider runs itself. Pass them in `tools=`.

They run inside a request, so no policy, approval or middleware sees their calls beforehand.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from ferrule.core.errors import ConfigError
from ferrule.core.messages import HostedTool

__all__ = ["CodeExecution", "HostedTool", "ProviderTool", "WebSearch"]


class WebSearch(HostedTool, frozen=True):
    """Searches the web. With `allowed_domains`, a provider that cannot keep to them is not used."""

    allowed_domains: Sequence[str] = ()

    def __post_init__(self) -> None:
        domains = self.allowed_domains
        if not isinstance(domains, list | tuple) or not all(isinstance(domain, str) for domain in domains):
            raise ConfigError(f'allowed_domains is a list such as ["python.org"], not {domains!r:.80}.')

    def definition(self, api: str, provider: str) -> dict[str, Any] | None:
        only = {"allowed_domains": list(self.allowed_domains)} if self.allowed_domains else {}
        if api == "responses":
            return {"type": "web_search", "filters": only} if only else {"type": "web_search"}
        if api == "anthropic" and provider != "bedrock":
            return {"type": "web_search_20250305", "name": "web_search", **only}
        if api == "gemini" and not only:
            return {"googleSearch": {}}
        if provider == "openrouter":
            return {"type": "openrouter:web_search", "parameters": only}
        if provider == "groq" and not only:
            return {"type": "browser_search"}
        return None


class CodeExecution(HostedTool, frozen=True):
    """Runs the model's code in the provider's sandbox."""

    def definition(self, api: str, provider: str) -> dict[str, Any] | None:
        if api == "responses":
            return {"type": "code_interpreter", "container": {"type": "auto"}}
        if api == "anthropic" and provider not in ("bedrock", "vertex"):
            return {"type": "code_execution_20250825", "name": "code_execution"}
        if api == "gemini":
            return {"codeExecution": {}}
        if provider == "groq":
            return {"type": "code_interpreter"}
        return None


class ProviderTool(HostedTool, frozen=True, kw_only=True):
    """Any other hosted tool, as each API that is to have it spells it in a request's `tools`."""

    responses: Mapping[str, Any] | None = None
    chat: Mapping[str, Any] | None = None
    anthropic: Mapping[str, Any] | None = None
    gemini: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        try:
            msgspec.json.encode([{**each} for each in msgspec.structs.astuple(self) if each is not None])
        except (TypeError, ValueError) as error:
            raise ConfigError(f"A hosted tool's definition must be a mapping that JSON can carry: {error}") from None

    def definition(self, api: str, provider: str) -> dict[str, Any] | None:
        given = getattr(self, api)
        return None if given is None else dict(given)

    def __repr__(self) -> str:
        """A definition may hold a key, as that of a remote MCP server does."""
        apis = [api for api in self.__struct_fields__ if getattr(self, api) is not None]
        return f"ProviderTool({', '.join(f'{api}=…' for api in apis)})"
