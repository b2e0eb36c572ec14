"""Learning a server's rules from its refusals: each names something that a request can do without, or do otherwise."""

import re

from msgspec.structs import replace

from ferrule.core.errors import ProviderError
from ferrule.models.providers import Provider

_NO_REASONING_TEXT = r"reasoning\.summary|reasoning summar|include_?thoughts|thinking\.(\w+\.)?display"
_OUT_OF_TURN = r"must alternate|should alternate|unexpected role '\w+' after role|successive (user|assistant)"
_TOOLS_NEED_RESPONSES = r"use /v1/responses|only supported in v1/responses|(use|supported in) the responses api"
_NO_RESPONSES = r"operationnotsupported|operation is unsupported|operation does not work with|model not supported"
_STALE_BLOCKS = (
    r"encrypted[_ ](content|index)|invalid .?signature|thought[_ ]?signature"
    r"|thinking.{0,40}(block is bound|be modified)"
    r"|item with id .{0,100}not found|required .{0,20}item|container.{0,80}(expired|not found)"
)


def refuses_own_blocks(error: ProviderError) -> bool:
    """Whether it no longer takes what it once sent: signatures are tied to an account, and containers expire."""
    return error.status in (400, 404) and bool(re.search(_STALE_BLOCKS, str(error).lower()))


def adapted(provider: Provider, error: ProviderError, *, api_is_fixed: bool) -> Provider:
    """The rules under which the request that failed may pass. They are the same if the error teaches nothing."""
    if type(error) is not ProviderError:
        return provider
    message = str(error).lower()
    if re.search(_NO_REASONING_TEXT, message):
        return replace(provider, shows_reasoning=False)
    if provider.api == "chat" and re.search(_OUT_OF_TURN, message):
        return replace(provider, alternates=True)
    if provider.api == "chat" and "stream_options" in message:
        return replace(provider, stream_options=False)
    if provider.api == "anthropic" and "cache_control" in message:
        return replace(provider, automatic_cache=False)
    if api_is_fixed:
        return provider
    if provider.api == "chat" and re.search(_TOOLS_NEED_RESPONSES, message):
        return replace(provider, api="responses")
    if provider.api == "responses" and provider.name == "azure" and re.search(_NO_RESPONSES, message):
        return replace(provider, api="chat")  # a deployment's name does not tell which API its model has
    return provider
