"""Where a config's requests go, and with which key."""

import inspect
import os
import re
from collections.abc import Mapping
from urllib.parse import SplitResult, urlsplit

from msgspec.structs import replace

from ferrule._runtime.futures import awaited
from ferrule._runtime.thread_pool import in_thread
from ferrule.core.errors import ConfigError, MissingKey
from ferrule.core.secrets import is_credential_field, is_secret
from ferrule.core.text import is_web_address
from ferrule.models.http.endpoint import ProviderEndpoint, SignedHeaders
from ferrule.models.providers import GENERIC, PROVIDERS, Provider
from ferrule.models.settings import KeyFunction, ModelSettings

_VERSIONED = r"/(v\d\w*|publishers/\w+|deployments/[^/]+)$"
_REQUEST_PATH = r"/(chat/completions|responses|messages)$"
_AZURE = (".openai.azure.com", ".cognitiveservices.azure.com", ".services.ai.azure.com")
_OLLAMA_PORT = 11434


def resolve_endpoint(settings: ModelSettings, vendor: str = "openai") -> ProviderEndpoint:
    """`vendor` is whose API is spoken: "openai", "anthropic" or "gemini". Raises `ConfigError`."""
    if settings.host not in (None, *PROVIDERS):
        raise ConfigError(f"host is one of {', '.join(PROVIDERS)}, not {settings.host!r}.")
    if settings.host in ("bedrock", "vertex"):
        raise ConfigError(f'This config cannot have the host "{settings.host}". Write "{settings.host}:MODEL".')
    named = PROVIDERS[settings.host or vendor]
    url = address_of(settings.base_url, named)
    provider = _recognise(url, named if settings.host else None, vendor)
    url = _complete(url, provider)
    variable, key = _key(settings, url, named, provider)
    # On Azure, what expires is a token of Entra ID.
    is_token = variable.endswith("_TOKEN") or (callable(settings.api_key) and _is_azure(url, provider))
    if provider.name == "azure" and "/deployments/" in url.path:  # Azure's older addresses have only Chat
        provider = replace(provider, api="chat")
    return _endpoint(settings, url, provider, "Authorization" if is_token else provider.key_header, key)


def endpoint_for(settings: ModelSettings, provider: Provider) -> ProviderEndpoint:
    """With no key but the one in the settings."""
    key = settings.api_key.strip() if isinstance(settings.api_key, str) else ""
    return _endpoint(settings, address_of(settings.base_url, provider), provider, provider.key_header, key)


def _endpoint(
    settings: ModelSettings, url: SplitResult, provider: Provider, key_header: str, key: str
) -> ProviderEndpoint:
    headers = _headers(settings, url, key_header, key)
    endpoint = ProviderEndpoint(url.geturl(), _server(url), provider, settings, headers, _secrets(key, url, settings))
    if callable(settings.api_key):
        endpoint.sign = FunctionSigner(settings.api_key, key_header)
    return endpoint


class FunctionSigner:
    """Asks the user's function for the key each time, so caching a token is up to that."""

    def __init__(self, function: KeyFunction, key_header: str) -> None:
        self._function, self._key_header = function, key_header

    async def __call__(self, method: str, url: str, headers: Mapping[str, str], body: bytes) -> SignedHeaders:
        returned = self._function() if inspect.iscoroutinefunction(self._function) else await in_thread(self._function)
        key = await awaited(returned)
        if not (isinstance(key, str) and (key := key.strip()) and key.isprintable()):
            raise ConfigError("The function that is given as api_key must return the key, as one line of text.")
        return SignedHeaders({**_key_header(self._key_header, key), **headers}, (key,))


def address_of(base_url: str | None, named: Provider) -> SplitResult:
    if base_url:
        return _complete(_parse(base_url, "base_url"), named)
    if url := _from_variable(named):
        return url
    if not named.url:
        raise ConfigError(f"The address of {named.name} is not known. Set {named.url_variable}, or pass base_url.")
    return _complete(urlsplit(named.url), named)


def _from_variable(provider: Provider) -> SplitResult | None:
    address = os.environ.get(provider.url_variable, "").strip()
    if address and provider.url_variable == "OLLAMA_HOST" and "://" not in address:  # it is often a bare host
        address = f"http://{address}" if re.search(r":\d+/?$", address) else f"http://{address}:{_OLLAMA_PORT}"
    return _complete(_parse(address, provider.url_variable), provider) if address else None


def _parse(address: str, source: str) -> SplitResult:
    address = address.strip()
    if not is_web_address(address):
        raise ConfigError(f"{source} must be an http:// or https:// address, such as http://localhost:8000/v1.")
    url = urlsplit(address)
    return url._replace(path=url.path.rstrip("/"), fragment="")


def _complete(url: SplitResult, provider: Provider) -> SplitResult:
    """The base address, from one that stops short of the version or goes on to a request's own path."""
    is_azure = _is_azure(url, provider)
    if is_azure and "/openai/" in url.path and re.search(_REQUEST_PATH, url.path):
        query = "&".join(pair for pair in url.query.split("&") if not pair.startswith("api-version="))
        url = url._replace(path=url.path.rpartition("/openai/")[0], query=query)
    elif is_azure:
        url = url._replace(path=url.path.removesuffix("/openai"))
    elif re.search(r"/(chat/completions|v\d\w*/(responses|messages))$", url.path):
        url = url._replace(path=re.sub(_REQUEST_PATH, "", url.path))
    if not provider.version_path or re.search(_VERSIONED, url.path):
        return url
    return url._replace(path=url.path + provider.version_path)


def _is_azure(url: SplitResult, provider: Provider) -> bool:
    return provider.name == "azure" or (url.hostname or "").endswith(_AZURE)


def is_keyed_address(url: SplitResult, provider: Provider) -> bool:
    """Whether the provider's key may go there."""
    return _is_own_address(url, provider) or url == _from_variable(provider)


def _server(url: SplitResult) -> str:
    """The scheme, host and port: who is on the other end."""
    port = "" if url.port in (None, 443 if url.scheme == "https" else 80) else f":{url.port}"
    return f"{url.scheme}://{url.hostname}{port}"


def _is_own_address(url: SplitResult, provider: Provider) -> bool:
    """Whether this is the provider's own address, or for a vendor, a regional one such as eu.api.openai.com."""
    server, home = _server(url), provider.url and _server(urlsplit(provider.url))
    regional = home.startswith("https://") and url.scheme == "https" and server.endswith(home.replace("https://", "."))
    return server == home or regional


def _recognise(url: SplitResult, stated: Provider | None, vendor: str) -> Provider:
    """A vendor is known by its address. Of the servers that people run, only Ollama has a port of its own."""
    if vendor != "openai":
        return stated or (PROVIDERS[vendor] if _is_own_address(url, PROVIDERS[vendor]) else GENERIC[vendor])
    for provider in PROVIDERS.values():
        if provider.needs_key and provider.api in ("chat", "responses") and _is_own_address(url, provider):
            return provider
    if (url.hostname or "").endswith(_AZURE):
        return PROVIDERS["azure"]
    return stated or (PROVIDERS["ollama"] if url.port == _OLLAMA_PORT else GENERIC[vendor])


def _key(settings: ModelSettings, url: SplitResult, named: Provider, provider: Provider) -> tuple[str, str]:
    """The key, and the variable that it came from. A provider's key goes only to that provider's addresses."""
    if callable(settings.api_key):
        return "", ""
    if settings.api_key and settings.api_key.strip():
        return "", settings.api_key.strip()
    owners = [each for each in (provider, named) if is_keyed_address(url, each)]
    variables = list(dict.fromkeys(variable for owner in owners for variable in owner.key_variables))
    if settings.api_key is None:  # an empty one says that there is none
        for variable in variables:
            if key := os.environ.get(variable, "").strip():
                return variable, key
    only_like_it = settings.host and provider not in owners  # a gateway, which may need none
    if provider.needs_key and not only_like_it and not any(map(is_credential_field, settings.extra_headers)):
        advice = f"Set {' or '.join(variables)}, or pass api_key." if variables else "Pass api_key."
        raise MissingKey(f"{url.hostname} needs a key. {advice}")
    return "", ""


def _key_header(name: str, key: str) -> dict[str, str]:
    return {name.lower(): f"Bearer {key}" if name == "Authorization" else key}


def _headers(settings: ModelSettings, url: SplitResult, key_header: str, key: str) -> dict[str, str]:
    headers = _key_header(key_header, key) if key else {}
    for name, value in (*headers.items(), *settings.extra_headers.items()):
        if not re.fullmatch(r"[\w-]+", name, re.ASCII) or not (isinstance(value, str) and value.isprintable()):
            raise ConfigError(f"The header {name!r} cannot be sent: its name or its value is not one line of text.")
        headers[name.lower()] = value
    has_bearer = "authorization" in headers or (callable(settings.api_key) and key_header == "Authorization")
    if has_bearer and "@" in url.netloc:
        raise ConfigError("The address holds a user name, and there is a key too. A request can carry only one.")
    return headers


def _secrets(key: str, url: SplitResult, settings: ModelSettings) -> tuple[str, ...]:
    named = [*settings.extra_headers.items(), *(pair.partition("=")[::2] for pair in url.query.split("&"))]
    found = [key, url.password or ""]
    found += (value.rpartition(" ")[2] for name, value in named if is_credential_field(name))
    return tuple(filter(is_secret, dict.fromkeys(found)))
