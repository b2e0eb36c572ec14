"""From a provider's error to one that names the cause and the next step."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

import msgspec

from ferrule.core.errors import (
    AuthenticationError,
    ContextOverflow,
    ProviderError,
    QuotaExceeded,
    RateLimited,
    UnknownModel,
)

_QUOTA = re.compile(r"insufficient_quota|enforced_spend_limit_reached|credit balance is too low")
_OVERFLOW = re.compile(
    r"context_length_exceeded|exceeds the context window|prompt is too long|input token count.{0,40}exceeds"
    r"|maximum context length|reduce the length of the messages|exceeds the available context size"
    r"|exceeded max context length"
)
_WINDOW = re.compile(r"(?:maximum context length is|tokens >|tokens allowed|context size|\"n_ctx\":) \(?(\d{3,})")
_NO_MODEL = re.compile(r"model_not_found|model.{0,120}(?:not found|does not exist)|not_found_error.{0,40}model")


def from_response(status: int, headers: Mapping[str, str], body: bytes) -> ProviderError:
    error = classify(status, body)
    if (verdict := headers.get("x-should-retry")) in ("true", "false"):
        error.retry = verdict == "true"
    error.retry_after = _retry_after(headers)
    return error


def classify(status: int | None, body: bytes) -> ProviderError:
    """`status` is `None` for an error that came inside a 200 response."""
    text = body[:20_000].decode(errors="replace")
    said, lowered = f"{f'HTTP {status}: ' if status else ''}{_message(text)}", text.lower()
    if status == 402 or _QUOTA.search(lowered):
        return QuotaExceeded(f"The account is out of quota or credit; check its billing. {said}", status=status)
    if status != 429 and _OVERFLOW.search(lowered):
        overflow = ContextOverflow(f"The request is larger than the model's context; send less. {said}", status=status)
        overflow.window = int(found[1]) if (found := _WINDOW.search(lowered)) else None
        return overflow
    if status in (401, 403):
        return AuthenticationError(f"The provider refused the API key; check it and its rights. {said}", status=status)
    if status == 429:
        return RateLimited(f"The rate limit was reached; wait, or send less at once. {said}", status=status, retry=True)
    if status in (400, 404) and _NO_MODEL.search(lowered):
        return UnknownModel(f"The provider does not know the model; check its name. {said}", status=status)
    if status and (status == 404 or status < 400):
        return ProviderError(f"There is no such API at this address; check base_url. {said}", status=status)
    retry = status is None or status in (408, 409) or status >= 500
    return ProviderError(f"The request failed. {said}", status=status, retry=retry)


def broken(what: str) -> ProviderError:
    """A response that is cut short or is not what the API promises. Another try may be whole."""
    return ProviderError(f"The response was broken: {what}.", retry=True)


def _message(text: str) -> str:
    with suppress(msgspec.DecodeError, RecursionError):
        found: Any = msgspec.json.decode(text)
        while isinstance(found, dict) and (inner := found.get("error") or found.get("message")):
            found = inner
        text = found if isinstance(found, str) else text
    return " ".join(text.split()) or "no details"


def _retry_after(headers: Mapping[str, str]) -> float | None:
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    return None
