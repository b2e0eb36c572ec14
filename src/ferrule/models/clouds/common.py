"""What the clouds share."""

import re

from ferrule.core.errors import ConfigError
from ferrule.models.credentials import address_of, is_keyed_address
from ferrule.models.providers import Provider
from ferrule.models.settings import ModelSettings


def may_sign_in(settings: ModelSettings, provider: Provider, own_hosts: str) -> bool:
    """Like a key in the environment, a cloud's sign-in goes only to its own hosts, or to the one in its variable."""
    url = address_of(settings.base_url, provider)
    is_own = url.scheme == "https" and re.fullmatch(own_hosts, url.hostname or "")
    return bool(is_own) or is_keyed_address(url, provider)


def checked_name(setting: str, value: str) -> str:
    """It becomes part of a host's name or of a path, and must not lead elsewhere."""
    pattern = r"[a-z0-9][a-z0-9-]*" if setting == "region" else r"\w[\w.:-]*"
    if not re.fullmatch(pattern, value.strip(), re.ASCII):
        raise ConfigError(f"{value!r:.80} is not the name of a {setting}.")
    return value.strip()


def anthropic_version(settings: ModelSettings, older: str) -> str:
    """The version that Anthropic's SDK sends, unless a setting is given that only the older one takes."""
    samples = settings.temperature is not None or {"temperature", "top_p", "top_k"} & settings.extra_body.keys()
    return older if samples else "2026-10-21"
