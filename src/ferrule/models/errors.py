"""From a provider's error to one that names the cause and the next step."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec

from ferrule.core.errors import (
    REFUSING_STATUSES,
    AuthenticationError,
    ContentRejected,
    ContextOverflow,
    ProviderError,
    QuotaExceeded,
    RateLimited,
    RequestTooLarge,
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
    r"|maximum prompt length|(?:input|prompt) (?:is )?too long|exceeded model token limit|range of input length"
    r"|context (?:window|length|size) (?:has been |is |was )?exceed|context (?:the )?overflow"
    r"|(?:exceeds?|(?:longer|greater|larger) than) (?:the |this )?(?:model's )?(?:max\w* )?context"
    r"|input length.{0,40}exceeds|`inputs` tokens \+ `max_new_tokens`|too many input tokens"
)
_WINDOW = (
    r"(?:(?:context|model|prompt) length(?: is| of| of only)?|tokens >|\+ \d+ >|tokens allowed|context size|\"n_ctx\":"
    r"|token limit:|should be \[1,|allowed (?:input )?length(?: of)?|must be <=) ?\(?(\d{1,3}(?:,\d{3})+|\d{3,9})\b"
    r"|with (\d{3,9}) maximum context"
)
_TOKENS_A_MINUTE = r"(?<!output )tokens per min.{0,20}limit:? (\d{1,12}),? requested:? (\d{1,12})"
_TOO_MANY_BYTES = (
    r"request_too_large|(?:entity|payload|body|request) (?:is |size )?too (?:large|big)|string_above_max_length"
    r"|(?:payload|body|request) size.{0,40}exceed|exceeds the maximum (?:request |body )?size|max bytes to request body"
)
# A word that follows a hyphen or a slash is part of a model's name or of an address.
_MEDIA = (
    r"(?<![\w/-])(?:image(?:s|_\w+)?|pdfs?|documents?|audio|videos?|vision|multi-?modal|media|mime|mmproj)\b"
    r"|(?:media|mime)_?type|(?:file|inline)[_ ]?(?:data|url|uri)|invalid_(?:image|file|base64)"
    r"|file (?:type|you uploaded)"
    r"|(?:download\w*|fetch\w*) (?:the |content from )?(?:file|https?:|.{0,20}url)|content must be a string"
)
_ABOUT_TOOLS = r"schema|\btools[.\[]\d|function_?declarations"
_NO_VISION = (
    r"not support|unsupported|multi-?modal|mmproj|missing data required"
    r"|(?:load|decode|process|identify|invalid) (?:the )?image|image file is truncated"
)
_WAIT = r"(?:try again|retry) (?:in|after) (?:(\d{1,4})m(?!s) ?)?(\d{1,9}(?:\.\d+)?) ?(ms|milli|s|min)"
_SECONDS = {"ms": 0.001, "milli": 0.001, "s": 1, "min": 60}
_NO_MODEL = (
    r"model_not_found|deploymentnotfound|invalid[_ ]model|model not exist|not a valid model"
    r"|model.{0,120}(?:not found|does not exist)|\"model: |model.{0,120}no longer available"
    r"|model identifier is invalid"
)
_NO_TOOLS = (
    r"(?:not support|n't support|that support) (?:tools|tool[ _-](?:use|call\w*)|function[ _-]call\w*)"
    r"(?![\w-]| (?:with|in streaming|when|of|and|while)\b)|enable-auto-tool-choice|tools param requires --jinja"
    r"|(?<![\w-])(?<!parallel )(?:tools|tool[ _]use|(?:tool|function)[ _]calling)\W{0,3}(?:is|are) not "
    r"(?:currently )?(?:supported|enabled)(?! (?:with|in streaming|when|together)\b(?! this model))"
    r"|unsupported param(?:eter)?: \W?tools(?![\w.\[])"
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


class NoToolCalling(ProviderError):
    """The model or its server takes no tools."""


class ServerTimeout(ProviderError):
    """The server was silent for too long."""


class OverTokenRate(ContextOverflow):
    """One request has more tokens than the account may use in a minute, so waiting is of no use."""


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
    error.retry_after = _wait_in_words(lowered)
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
    if too_large := _too_large(status, said, lowered):
        return too_large
    if status == 403 and "model_not_found" in lowered:
        return UnknownModel(f"This key has no such model; check its name and the key's rights. {said}", status=status)
    if status == 403 and "requires moderation" in lowered:
        return GenerationStopped("refused", said)
    if status in (401, 403) or re.search(_BAD_KEY, lowered):
        return AuthenticationError(f"The provider refused the API key; check it and its rights. {said}", status=status)
    if status == 429:
        return RateLimited(f"The rate limit was reached; wait, or send less at once. {said}", status=status, retry=True)
    if re.search(_NO_TOOLS, lowered):
        return NoToolCalling(f"The server refuses tools. {said}", status=status)
    if status in (400, 404) and re.search(_NO_MODEL, lowered):
        return UnknownModel(f"The provider does not know the model; check its name. {said}", status=status)
    if _refuses_media(status, lowered):
        return ContentRejected(f"The provider refuses an image or a file in the request. {said}", status=status)
    if status == 404 and "no endpoints found" in lowered:
        return ProviderError(f"The gateway has no provider that can serve this request. {said}", status=status)
    if status and (status in (404, 405) or status < 400):
        return ProviderError(f"There is no such API at this address; check base_url. {said}", status=status)
    retry = status is None or status in (408, 409) or status >= 500
    return ProviderError(f"The request failed. {said}", status=status, retry=retry)


def _too_large(status: int | None, said: str, lowered: str) -> ProviderError | None:
    """A request can pass three limits: tokens a minute, the model's context, and the server's bytes."""
    overflow: ContextOverflow
    if (rate := re.search(_TOKENS_A_MINUTE, lowered)) and int(rate[2]) > int(rate[1]) > 0:
        overflow = OverTokenRate(f"The request is larger than the account's tokens a minute. {said}", status=status)
        overflow.window = int(rate[1])
        return overflow
    if status == 429:
        return None
    if re.search(_OVERFLOW, lowered):
        overflow = ContextOverflow(f"The request is larger than the model's context; send less. {said}", status=status)
        if found := re.search(_WINDOW, lowered):
            overflow.window = int((found[1] or found[2]).replace(",", ""))
        return overflow
    if status == 413 or re.search(_TOO_MANY_BYTES, lowered):
        return RequestTooLarge(f"The request has more bytes than the server takes; send less. {said}", status=status)
    return None


def _refuses_media(status: int | None, lowered: str) -> bool:
    if not re.search(_MEDIA, lowered) or re.search(_ABOUT_TOOLS, lowered):
        return False
    # llama.cpp and Ollama answer 500, and OpenRouter 404, for a model that cannot see.
    if status in (None, 404, 500):
        return bool(re.search(f"{_NO_VISION}|no endpoints found", lowered))
    return status in REFUSING_STATUSES


def _wait_in_words(lowered: str) -> float | None:
    """An error inside a stream has no headers to name the wait."""
    if delay := re.search(r'"retrydelay": ?"(\d{1,9}(?:\.\d+)?)s"', lowered):
        return float(delay[1])
    if wait := re.search(_WAIT, lowered):
        return int(wait[1] or 0) * 60 + float(wait[2]) * _SECONDS[wait[3]]
    return None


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
