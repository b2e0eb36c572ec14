"""Providers' own wordings, and the errors that they become."""

import json

import pytest

from ferrule import Agent
from ferrule.core.errors import ContentRejected, RequestTooLarge
from ferrule.errors import ContextOverflow, ProviderError, RateLimited, UnknownModel
from ferrule.models import errors
from tests.models.servers import Say, Server

OVER_THE_RATE = "Request too large for m on tokens per minute (TPM): Limit 8000, Requested 10084, please reduce it."


def classify(status, message, **fields):
    return errors.classify(status, json.dumps({"error": {"message": message, **fields}}).encode())


@pytest.mark.parametrize(
    ("status", "message", "window"),
    [
        (400, "This model's maximum prompt length is 131072 but the request contains 537812 tokens.", 131_072),
        (400, "Input is too long for requested model.", None),
        (400, "The number of tokens to keep from the initial prompt is greater than the context length.", None),
        (400, "when context the overflows. However, the model is loaded with context length of only 4096 tokens", 4096),
        (400, "Your request exceeded model token limit: 262144 (requested: 291351)", 262_144),
        (400, "invalid params, context window exceeds limit (2013)", None),
        (400, "The input (40000 tokens) is longer than the model's context length (32768 tokens).", 32_768),
        (400, "Range of input length should be [1, 129024]", 129_024),
        (422, "`inputs` tokens + `max_new_tokens` must be <= 8192. Given: 9000 `inputs` tokens", 8192),
        (500, "Context size has been exceeded.", None),
        (413, "This model's maximum context length is 128,000 tokens.", 128_000),
        (413, OVER_THE_RATE, 8000),
        (
            429,
            "Request too large for m in organization o on tokens per min (TPM): Limit 30000, Requested 45000.",
            30_000,
        ),
    ],
)
def test_too_many_tokens(status, message, window):
    error = classify(status, message)
    assert isinstance(error, ContextOverflow)
    assert (error.window, error.retry) == (window, False)


@pytest.mark.parametrize(
    ("status", "message", "kind"),
    [
        (413, "<html>413 Request Entity Too Large</html>", RequestTooLarge),
        (413, "", RequestTooLarge),
        (400, "Request payload size exceeds the limit: 20971520 bytes.", RequestTooLarge),
        (400, "You uploaded an unsupported image.", ContentRejected),
        (400, "messages.2.content.0.image.source.base64: image exceeds 5 MB maximum", ContentRejected),
        (400, "A maximum of 100 PDF pages may be provided.", ContentRejected),
        (400, "unknown variant `image_url`, expected `text`", ContentRejected),
        (400, "Error while downloading https://pictures.example/a.png.", ContentRejected),
        (400, "The document has no pages.", ContentRejected),
        (404, "No endpoints found that support image input", ContentRejected),
        (500, "image input is not supported - hint: you may need to provide the mmproj", ContentRejected),
        (400, "Invalid schema for function 'draw': 'image' is not of type 'object'.", ProviderError),
        (400, "Function calling is not enabled for gemini-2.5-flash-image", errors.NoToolCalling),
        (400, "Bad temperature. See the documentation.", ProviderError),
        (404, "This model models/gemini-2.5-flash is no longer available to new users.", UnknownModel),
    ],
)
def test_a_refusal_that_would_come_again(status, message, kind):
    error = classify(status, message)
    assert (type(error), error.retry) == (kind, False)


def test_a_model_that_the_key_may_not_use_is_not_a_bad_key():
    assert type(classify(403, "The project has no access.", code="model_not_found")) is UnknownModel


def test_a_gateway_with_no_provider_is_not_a_wrong_address():
    assert "base_url" not in str(classify(404, "No endpoints found matching your data policy."))


@pytest.mark.parametrize(
    ("words", "seconds"),
    [
        ("tokens per min (TPM): Limit 30000, Used 22999, Requested 12528. Please try again in 11.054s.", 11.054),
        ("Try again in 35 seconds.", 35),
        ("Please try again in 1m2.5s.", 62.5),
        ("Please try again in 250ms.", 0.25),
        ("Please retry after 2 minutes.", 120),
    ],
)
def test_a_wait_that_is_named_in_words(words, seconds):
    error = classify(None, words, code="rate_limit_exceeded")
    assert (type(error), error.retry, error.retry_after) == (RateLimited, True, seconds)


async def test_a_request_over_the_rate_goes_to_the_next_model():
    with Server(Say(OVER_THE_RATE, status=413)) as first, Server("Done.") as second:
        reply = await Agent("a", config=[first.config("chat", host="groq"), second.config("chat")]).ask("Go.")
    assert (reply.text, len(first.requests)) == ("Done.", 1)


async def test_when_every_model_fails_the_error_that_can_be_mended_is_raised():
    with Server(then=Say(status=401)) as first, Server(then=Say(OVER_THE_RATE, status=413)) as second:
        agent = Agent("a", config=[first.config("chat"), second.config("chat")])
        with pytest.raises(ContextOverflow, match="Every model failed"):
            await agent.ask("Go.")
