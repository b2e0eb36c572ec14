"""Where a config's requests go, and with which key."""

import os
import re
from urllib.parse import SplitResult, urlsplit

from ferrule.core.errors import ConfigError, MissingKey
from ferrule.core.text import is_secret
from ferrule.models.http.endpoint import Endpoint
from ferrule.models.providers import HOSTS, UNKNOWN, Host
from ferrule.models.settings import Settings

_VERSIONED = r"/(v\d\w*|publishers/\w+|deployments/[^/]+)$"
_AZURE = (".openai.azure.com", ".cognitiveservices.azure.com", ".services.ai.azure.com")
_OLLAMA_PORT = 11434


def locate(settings: Settings, maker: str = "openai") -> Endpoint:
    """`maker` is whose API is spoken: "openai", "anthropic" or "gemini". Raises `ConfigError`."""
    if settings.host not in (None, *HOSTS):
        raise ConfigError(f"host is one of {', '.join(HOSTS)}, not {settings.host!r}.")
    named = HOSTS[settings.host or maker]
    url = _address(settings.base_url, named)
    host = _recognise(url, named if settings.host else None, maker)
    url = _complete(url, host)
    variable, key = _key(settings, url, named, host)
    headers = _headers(settings, url, "Authorization" if variable.endswith("_TOKEN") else host.key_header, key)
    return Endpoint(url.geturl(), _server(url), host, settings, headers, _secrets(key, url, settings))


def environment_keys() -> tuple[str, ...]:
    """Every provider's key that a tool could come across in the environment."""
    values = (os.environ[name].strip() for name in os.environ if name.endswith(("_API_KEY", "_AUTH_TOKEN")))
    return tuple(filter(is_secret, values))


def _address(base_url: str | None, named: Host) -> SplitResult:
    if base_url:
        return _complete(_parse(base_url, "base_url"), named)
    if url := _from_variable(named):
        return url
    if not named.url:
        raise ConfigError(f"The address of {named.provider} is not known. Set {named.url_variable}, or pass base_url.")
    return _complete(urlsplit(named.url), named)


def _from_variable(host: Host) -> SplitResult | None:
    address = os.environ.get(host.url_variable, "").strip()
    if address and host.truncates and "://" not in address:  # OLLAMA_HOST is often a bare host
        address = f"http://{address}" if re.search(r":\d+/?$", address) else f"http://{address}:{_OLLAMA_PORT}"
    return _complete(_parse(address, host.url_variable), host) if address else None


def _parse(address: str, source: str) -> SplitResult:
    try:
        url = urlsplit(address.strip())
        if url.scheme in ("http", "https") and url.hostname and url.port != 0:
            return url._replace(path=url.path.rstrip("/"), fragment="")
    except ValueError:
        pass
    raise ConfigError(f"{source} must be an http:// or https:// address, such as http://localhost:8000/v1.")


def _complete(url: SplitResult, host: Host) -> SplitResult:
    if not host.version_path or re.search(_VERSIONED, url.path):
        return url
    return url._replace(path=url.path + host.version_path)


def _server(url: SplitResult) -> str:
    """The scheme, host and port: who is on the other end."""
    port = "" if url.port in (None, 443 if url.scheme == "https" else 80) else f":{url.port}"
    return f"{url.scheme}://{url.hostname}{port}"


def _is_home(url: SplitResult, host: Host) -> bool:
    """Whether this is the host's own address, or for a vendor, a regional one such as eu.api.openai.com."""
    server, home = _server(url), host.url and _server(urlsplit(host.url))
    regional = home.startswith("https://") and url.scheme == "https" and server.endswith(home.replace("https://", "."))
    return server == home or regional


def _recognise(url: SplitResult, stated: Host | None, maker: str) -> Host:
    """A vendor is known by its address. Of the servers that people run, only Ollama has a port of its own."""
    if maker != "openai":
        return stated or (HOSTS[maker] if _is_home(url, HOSTS[maker]) else UNKNOWN[maker])
    for host in HOSTS.values():
        if host.needs_key and host.api in ("chat", "responses") and _is_home(url, host):
            return host
    if (url.hostname or "").endswith(_AZURE):
        return HOSTS["azure"]
    return stated or (HOSTS["ollama"] if url.port == _OLLAMA_PORT else UNKNOWN[maker])


def _key(settings: Settings, url: SplitResult, named: Host, host: Host) -> tuple[str, str]:
    """The key, and the variable that it came from. A provider's key goes only to that provider's addresses."""
    if settings.api_key and settings.api_key.strip():
        return "", settings.api_key.strip()
    owners = [each for each in (host, named) if _is_home(url, each) or url == _from_variable(each)]
    variables = list(dict.fromkeys(variable for owner in owners for variable in owner.key_variables))
    for variable in variables if settings.api_key is None else ():
        if key := os.environ.get(variable, "").strip():
            return variable, key
    only_like_it = settings.host and host not in owners  # a gateway, which may need none
    if host.needs_key and not only_like_it and not any(map(_carries_key, settings.extra_headers)):
        advice = f"Set {' or '.join(variables)}, or pass api_key." if variables else "Pass api_key."
        raise MissingKey(f"{url.hostname} needs a key. {advice}")
    return "", ""


def _headers(settings: Settings, url: SplitResult, key_header: str, key: str) -> dict[str, str]:
    headers = {key_header.lower(): f"Bearer {key}" if key_header == "Authorization" else key} if key else {}
    for name, value in (*headers.items(), *settings.extra_headers.items()):
        if not re.fullmatch(r"[\w-]+", name, re.ASCII) or not (isinstance(value, str) and value.isprintable()):
            raise ConfigError(f"The header {name!r} cannot be sent: its name or its value is not one line of text.")
        headers[name.lower()] = value
    if "authorization" in headers and "@" in url.netloc:
        raise ConfigError("The address holds a user name, and there is a key too. A request can carry only one.")
    return headers


def _carries_key(name: str) -> bool:
    return bool(re.search("auth|key|token|secret|cookie", name.lower()))


def _secrets(key: str, url: SplitResult, settings: Settings) -> tuple[str, ...]:
    named = [*settings.extra_headers.items(), *(pair.partition("=")[::2] for pair in url.query.split("&"))]
    found = [key, url.password or "", *(value.rpartition(" ")[2] for name, value in named if _carries_key(name))]
    found += environment_keys()
    # The longest go first, in case one key holds another.
    return tuple(sorted(filter(is_secret, dict.fromkeys(found)), key=len, reverse=True))
