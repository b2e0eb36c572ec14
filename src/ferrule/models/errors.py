"""From a provider's error to one that names the cause and the next step."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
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
from ferrule.core.messages import Stop

# Patterns are matched against the body in lower case. They are compiled on the first failure.
_QUOTA = (
    r"insufficient_quota|enforced_spend_limit_reached|credit balance is too low|billing_error"
    r"|reached your specified .{0,20}usage limits|\"quotaid\": ?\"\w*perday"
)
_OVERFLOW = (
    r"context_length_exceeded|exceeds the context window|prompt is too long|input token count.{0,40}exceeds"
    r"|maximum context length|reduce the length of the messages|exceeds the available context size"
    r"|exceeded max context length|exceed context limit|exceed_context_size|maximum model length"
)
_WINDOW = (
    r"(?:(?:context|model) length (?:is|of)|tokens >|\+ \d+ >|tokens allowed|context size|\"n_ctx\":) ?\(?(\d{3,9})\b"
    r"|with (\d{3,9}) maximum context"
)
_NO_MODEL = (
    r"model_not_found|deploymentnotfound|invalid[_ ]model|model not exist|not a valid model"
    r"|model.{0,120}(?:not found|does not exist)|\"model: "
)
_BAD_KEY = r"api_key_invalid|api key not valid"
# These two are matched against the error's code. Another try would fail the same way, and cost as much.
_FILTERED = r"content_filter|\w*policy(_violation)?$"
_BAD_REQUEST = r"invalid_|image_|\w*_image|data_residency"
# What an error inside a 200 response would have had for a status, by its code or its type.
_STATUSES = {
    "authentication_error": 401,
    "invalid_api_key": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "model_not_found": 404,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
}


class GenerationStopped(ProviderError):
    """The provider reports as an error what others give as a reason for stopping."""

    def __init__(self, stop: Stop, detail: str) -> None:
        super().__init__(detail)
        self.stop, self.detail = stop, detail


def from_response(status: int, headers: Mapping[str, str], body: bytes) -> ProviderError:
    error = classify(status, body)
    if (verdict := headers.get("x-should-retry")) in ("true", "false"):
        error.retry = verdict == "true"
    if (wait := _retry_after(headers)) is not None:
        error.retry_after = wait
    return error


def classify(status: int | None, body: bytes) -> ProviderError:
    """`status` is `None` for an error that came inside a 200 response."""
    fields = _fields(body)
    text = body[:20_000].decode(errors="replace")
    words = " ".join(_words(fields, text)[:20_000].split()) or "no details"
    if fields.get("code") == "tool_use_failed" or "failed_generation" in fields:  # Groq checks calls and JSON itself
        return GenerationStopped("invalid", f"{words}\nYou wrote: {fields.get('failed_generation') or 'nothing'}")
    if re.match(_FILTERED, str(fields.get("code"))):
        return GenerationStopped("refused", words)
    said, lowered = f"HTTP {status}: {words}" if status else words, f"{text} {words}".lower()
    error = _typed(status or _implied_status(fields), said, lowered)
    if delay := re.search(r'"retrydelay": ?"(\d{1,9}(?:\.\d+)?)s"', lowered):
        error.retry_after = float(delay[1])
    return error


def nested(error: Any) -> ProviderError:
    """An error object that came deep inside a 200 response."""
    return classify(None, msgspec.json.encode({"error": error}))


def broken(what: str) -> ProviderError:
    """A response that is cut short or is not what the API promises. Another try may be whole."""
    return ProviderError(f"The response was broken: {what}.", retry=True)


def unreadable(error: Exception) -> ProviderError:
    return broken(f"it is not in this API's format ({error})")


def _typed(status: int | None, said: str, lowered: str) -> ProviderError:
    if status == 402 or re.search(_QUOTA, lowered):
        return QuotaExceeded(f"The account is out of quota or credit; check its billing. {said}", status=status)
    if status == 413 or (status != 429 and re.search(_OVERFLOW, lowered)):
        overflow = ContextOverflow(f"The request is larger than the model's context; send less. {said}", status=status)
        overflow.window = int(found[1] or found[2]) if (found := re.search(_WINDOW, lowered)) else None
        return overflow
    if status in (401, 403) or re.search(_BAD_KEY, lowered):
        return AuthenticationError(f"The provider refused the API key; check it and its rights. {said}", status=status)
    if status == 429:
        return RateLimited(f"The rate limit was reached; wait, or send less at once. {said}", status=status, retry=True)
    if status in (400, 404) and re.search(_NO_MODEL, lowered):
        return UnknownModel(f"The provider does not know the model; check its name. {said}", status=status)
    if status and (status in (404, 405) or status < 400):
        return ProviderError(f"There is no such API at this address; check base_url. {said}", status=status)
    retry = status is None or status in (408, 409) or status >= 500
    return ProviderError(f"The request failed. {said}", status=status, retry=retry)


def _fields(body: bytes) -> dict[str, Any]:
    """The innermost error object."""
    found: Any = None
    with suppress(msgspec.MsgspecError, UnicodeError, RecursionError):
        found = msgspec.json.decode(body)
    if isinstance(found, list) and found:
        found = found[0]
    while isinstance(found, dict) and isinstance(found.get("error"), dict):
        found = found["error"]
    return found if isinstance(found, dict) else {}


def _words(fields: dict[str, Any], text: str) -> str:
    """OpenRouter's own message says little, and it passes the provider's on under `raw`."""
    metadata = fields.get("metadata")
    found = [*map(fields.get, ("message", "error", "detail")), isinstance(metadata, dict) and metadata.get("raw")]
    return " ".join(words for words in found if isinstance(words, str)) or text


def _implied_status(fields: dict[str, Any]) -> int | None:
    for name in ("status_code", "code", "type"):
        value = str(fields.get(name))
        if re.fullmatch("[45][0-9]{2}", value):
            return int(value)
        if value in _STATUSES or re.match(_BAD_REQUEST, value):
            return _STATUSES.get(value, 400)
    return None


def _retry_after(headers: Mapping[str, str]) -> float | None:
    from email.utils import parsedate_to_datetime

    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError, OverflowError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    return None
