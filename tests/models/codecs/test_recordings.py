"""Real traffic: it decodes however it is split, and what was decoded goes back as it came."""

import json
import re
from random import Random

import pytest

from ferrule.core.errors import ContentRejected
from ferrule.core.events import TextDelta
from ferrule.errors import ProviderError, QuotaExceeded, RateLimited, UnknownModel
from ferrule.messages import ToolResult
from ferrule.models.errors import GenerationStopped, from_response
from tests.models import recorded
from tests.models.helpers import body_of, codec_of, decode, decode_stream, split, stored, user
from tests.models.rules import history
from tests.models.servers import APIS

SIGNED = rb'"(?:signature|thoughtSignature|thought_signature|encrypted_content)": ?"([^"]{40,})"'
# Errors inside a 200 response.
FAILING = {
    "tool_use_failed": GenerationStopped,
    "insufficient_quota": QuotaExceeded,
    "Token limit reached": ProviderError,
}


def messages(api, codec):
    for label, streamed, body in recorded.successes(api):
        if not streamed and json.loads(body).get("status") in ("queued", "in_progress"):
            with pytest.raises(ProviderError, match="background"):
                decode(codec, body)
        elif error := next((error for mark, error in FAILING.items() if f'"{mark}"'.encode() in body), None):
            with pytest.raises(error):
                decode_stream(codec, [body])
        else:
            yield label, streamed, body, decode_stream(codec, [body]) if streamed else decode(codec, body)


def replayed(codec, message):
    results = [ToolResult(call.id, call.name, "ok", "Done.") for call in message.calls]
    return history(body_of(codec, [user("Hi."), stored(message), *results]))


def test_streams_decode_alike_however_they_are_split(api):
    codec, random = codec_of(api), Random(1)
    streams = [(label, body, message) for label, streamed, body, message in messages(api, codec) if streamed]
    assert len(streams) > 10
    for label, body, message in streams:
        events = []
        assert decode_stream(codec, split(body, random, 200), events.append) == message, label
        assert "".join(event.text for event in events if type(event) is TextDelta) == message.text, label
        if len(body) < 5000:
            assert decode_stream(codec, [body[at : at + 1] for at in range(len(body))]) == message, label


def test_every_signature_goes_back(api):
    codec, found = codec_of(api, "claude-sonnet-4-6" if api == "anthropic" else None), 0
    for label, streamed, body, message in messages(api, codec):
        if message.stop != "end" or (api == "responses" and streamed):  # a stream has several copies that differ
            continue
        sent = json.dumps(replayed(codec, message)).encode()
        for signature in re.findall(SIGNED, body):
            found += 1
            assert signature in sent, label
    assert found > 2


@pytest.mark.parametrize("api", ["responses", "anthropic", "gemini"])
def test_a_plain_turn_goes_back_unchanged(api):
    codec = codec_of(api, "claude-sonnet-4-6" if api == "anthropic" else None)
    for label, streamed, body, message in messages(api, codec):
        if streamed or message.stop != "end" or not (message.text or message.calls):
            continue
        response, sent = json.loads(body), replayed(codec, message)
        if api == "responses":
            assert sent[1 : 1 + len(response["output"])] == response["output"], label
        elif api == "anthropic":
            came = [{key: value for key, value in block.items() if value is not None} for block in response["content"]]
            assert sent[1]["content"] == [block for block in came if block.get("text", ".").strip()], label
        elif (came := response["candidates"][0]["content"]["parts"]) and len(came) == len(message.parts):
            assert sent[1]["parts"] == came, label


def test_every_turn_can_be_sent_to_every_other_api(api):
    others = [codec_of(other) for other in APIS if other != api]
    for label, _, _, message in messages(api, codec_of(api)):
        for codec in others:
            sent = json.dumps(replayed(codec, message)).encode()
            assert not re.search(SIGNED, sent), label
            assert all(call.name.encode() in sent for call in message.calls), label


def test_recorded_errors_get_their_types(api):
    errors = [(status, body) for _, status, _, body in recorded.exchanges(api) if status != 200]
    assert errors
    for status, body in errors:
        error = from_response(status, {}, body)
        if status == 404 or b"model_not_found" in body:
            expected = UnknownModel
        elif b"Cannot fetch content" in body or b"text or image_url" in body:
            expected = ContentRejected
        else:
            expected = RateLimited if status == 429 else GenerationStopped if b"tool_use" in body else ProviderError
        assert (type(error), error.retry) == (expected, status == 429)
        assert json.loads(body)["error"]["message"] in str(error)


def test_arguments_that_vertex_streams_by_path_are_put_together():
    calls = {label: message.calls for label, _, _, message in messages("gemini", codec_of("gemini"))}
    (call,) = calls["google-stream-tool-call-array-arguments-missing-terminal-function-call.jsonl#0"]
    assert [(each["itemid"], each["price"]) for each in json.loads(call.arguments)["operations"]] == [
        ("apple_001", 0.5),
        ("banana_001", 0.3),
    ]


@pytest.mark.slow
def test_text_calls_and_usage_equal_the_official_sdks(api):
    from tests.models import oracles

    compared = 0
    for label, streamed, body, message in messages(api, codec_of(api)):
        text, calls, usage = oracles.read(api, body, streamed)
        assert message.text == text, label
        if b"partialArgs" not in body:  # Google's SDK does not put these together
            assert [(c.id, c.name, json.loads(c.arguments or "{}")) for c in message.calls] == calls, label
        given, made, cached = usage or (0, 0, 0)
        assert (message.usage.input_tokens, message.usage.output_tokens) == (given or 0, made or 0), label
        assert cached is None or message.usage.cache_read_tokens == cached, label
        if api == "anthropic" and streamed and message.stop == "end":
            blocks = [
                block.to_dict(mode="json", exclude_none=True) for block in oracles.anthropic_message(True).content
            ]
            sent = replayed(codec_of(api), message)[1]["content"]
            assert [block.get("input") for block in sent if "input" in block] == [
                b["input"] for b in blocks if "input" in b
            ]
        compared += 1
    assert compared > 150
