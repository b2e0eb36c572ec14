"""Servers that are not recognised, and responses of unusual shapes."""

import json
import re
from dataclasses import dataclass

import pytest

from ferrule import Agent, Media
from ferrule.errors import ProviderError
from ferrule.messages import Assistant, Call, ToolResult, ToolSpec
from ferrule.models import capabilities, errors
from tests.models import wire
from tests.models.helpers import body_of, codec_of, decode, decode_stream, user
from tests.models.servers import Say, Server

GATEWAY = "http://127.0.0.1:1/v1"
CALLED = [user("Go."), Assistant((Call("call_1", "first", "{}"),))]
CALL = {"id": "a", "function": {"name": "first", "arguments": "{}"}}


@dataclass
class City:
    name: str


def result(*media):
    return ToolResult("call_1", "first", "ok", "Done.", media)


@pytest.mark.parametrize(
    ("model", "field"),
    [("openai/gpt-5-mini", "max_completion_tokens"), ("o3", "max_completion_tokens"), ("gpt-oss:20b", "max_tokens")],
)
def test_a_gateway_gets_the_cap_in_the_field_that_its_model_reads(model, field):
    assert body_of(codec_of("chat", model, base_url=GATEWAY, max_tokens=5))[field] == 5


def test_a_models_own_ways_hold_behind_a_gateway():
    def sent(model):
        return body_of(codec_of("chat", model, base_url=GATEWAY), [*CALLED, result(), user("And?")])["messages"]

    assert sent("deepseek-reasoner")[1]["reasoning_content"] == ""
    assert sent("deepseek-r1-distill-llama-70b") == sent("home-made")
    for model in "pixtral-12b-latest", "mistralai/Mistral-Small-3.2-24B":
        assert [message["role"] for message in sent(model)[2:]] == ["tool", "assistant", "user"]
        assert re.fullmatch("[A-Za-z0-9]{9}", sent(model)[2]["tool_call_id"])


@pytest.mark.parametrize(("api", "field"), [("chat", "response_format"), ("responses", "text")])
async def test_a_server_that_refuses_an_answers_schema_is_asked_in_words_from_then_on(api, field):
    with Server(Say("This response_format type is unavailable now", status=400), then='{"name": "Oslo"}') as server:
        agent = Agent("a", config=server.config(api, "home-made", host=None), output=City)
        assert [(await agent.ask("Go.")).output for _ in range(2)] == [City("Oslo")] * 2
    assert [field in body for body in server.bodies] == [True, False, False]
    assert all(request.raw.count(b"final answer as JSON") == 1 for request in server.requests)


async def test_any_other_refusal_is_not_tried_again():
    with Server(then=Say("Bad temperature", status=400)) as server, pytest.raises(ProviderError, match="temperature"):
        await Agent("a", config=server.config("chat", "home-made", host=None), output=City).ask("Go.")
    assert len(server.requests) == 1


def test_a_plain_message_wins_over_an_empty_delta_beside_it():
    choice = {"delta": {"content": ""}, "message": {"content": "Yes."}, "finish_reason": "stop"}
    assert decode(codec_of("chat"), {"choices": [choice]}).text == "Yes."


@pytest.mark.parametrize("delta", [{"content": ""}, {"content": "Yes.", "tool_calls": [CALL]}])
def test_a_stream_that_ends_with_the_whole_message_gives_it_once(delta):
    choices = {"delta": delta}, {"message": {"content": "Yes.", "tool_calls": [CALL]}, "finish_reason": "stop"}
    message = decode_stream(codec_of("chat"), [wire.framed([{"choices": [choice]} for choice in choices])])
    assert (message.text, len(message.calls)) == ("Yes.", 1)


@pytest.mark.parametrize(
    ("api", "reason", "stop"),
    [
        ("chat", "MAX_TOKENS", "cut"),
        ("chat", "content_filter: RECITATION", "refused"),
        ("chat", "function_call_filter: MALFORMED_FUNCTION_CALL", "invalid"),
        ("anthropic", "server_timeout", "cut"),
        ("anthropic", "compaction", "pause"),
    ],
)
def test_an_unfinished_message_is_not_taken_for_an_answer(api, reason, stop):
    chat = {"choices": [{"message": {"content": "Half"}, "finish_reason": reason}]}
    assert decode(codec_of(api), chat if api == "chat" else {"content": [], "stop_reason": reason}).stop == stop


def test_a_stream_that_groq_stopped_early_is_broken():
    events = [{"choices": [{"delta": {"content": "Half"}}]}, {"x_groq": {"error": "over_capacity"}}]
    with pytest.raises(ProviderError, match="over_capacity"):
        decode_stream(codec_of("chat"), [wire.framed(events), b"data: [DONE]\n\n"])


def test_calls_of_a_model_that_anthropic_replaced_in_mid_answer_are_dropped():
    first, second = ({"type": "tool_use", "id": id, "name": "first", "input": {}} for id in "ab")
    content = [{"type": "thinking", "thinking": "Hm.", "signature": "s"}, first, {"type": "fallback"}, second]
    codec = codec_of("anthropic")
    message = decode(codec, {"content": content, "stop_reason": "tool_use"})
    assert body_of(codec, [user("Go."), message])["messages"][1]["content"] == content[2:]


def test_a_streamed_compaction_goes_back_whole():
    fields = {"content": "So far.", "encrypted_content": "sealed"}
    events = [
        {"type": "content_block_start", "content_block": {"type": "compaction"}},
        {"type": "content_block_delta", "delta": {"type": "compaction_delta", **fields}},
        {"type": "message_delta", "delta": {"stop_reason": "compaction"}},
        {"type": "message_stop"},
    ]
    assert (
        decode_stream(codec_of("anthropic"), [wire.framed(events)]).parts[0].native == {"type": "compaction"} | fields
    )


def test_an_unknown_event_may_have_any_shape(api):
    odd = {"type": "future", "index": "a", "delta": "b", "item": [], "response": 1}
    assert decode_stream(codec_of(api), [wire.framed([odd, *wire.events(api, Say("Yes."), {}, 1)])]).text == "Yes."


@pytest.mark.parametrize(("api", "kind"), [("anthropic", "content_block_delta"), ("responses", "response.completed")])
def test_a_known_event_may_not(api, kind):
    events = [{"type": kind, "delta": "b", "response": 1}, *wire.events(api, Say("Yes."), {}, 1)]
    with pytest.raises(ProviderError, match="not in this API's format"):
        decode_stream(codec_of(api), [wire.framed(events)])


def test_half_an_emoji_is_replaced(api):
    say, codec = Say("\ud83d"), codec_of(api)
    stream = "".join(f"data: {json.dumps(event)}\n\n" for event in wire.events(api, say, {}, 1) if event != "[DONE]")
    assert decode_stream(codec, [stream.encode()]).text == "\ufffd"
    assert decode(codec, wire.whole(api, Say("😀 \\ud83d \ude00"), {}, 1)).text == "😀 \\ud83d \ufffd"


def test_gemini_takes_null_and_fractional_counts():
    usage = {"promptTokenCount": 3.0, "candidatesTokenCount": 2, "thoughtsTokenCount": None}
    message = decode(codec_of("gemini"), {"candidates": [{"finishReason": "STOP"}], "usageMetadata": usage})
    assert (message.usage.input_tokens, message.usage.output_tokens) == (3, 2)


def test_gemini_gets_a_results_audio_in_a_turn_of_its_own():
    returned = result(Media(b"a", "image/png"), Media(b"b", "audio/mpeg"))
    held, after = body_of(codec_of("gemini"), [*CALLED, returned])["contents"][2:]
    assert [part["inlineData"]["mimeType"] for part in held["parts"][0]["functionResponse"]["parts"]] == ["image/png"]
    assert [part["inlineData"]["mimeType"] for part in after["parts"][1:]] == ["audio/mpeg"]


@pytest.mark.parametrize(
    ("error", "stop"),
    [
        ({"code": "misalignment_policy_violation"}, "refused"),
        ({"code": "bio_policy"}, "refused"),
        ({"code": "json_validate_failed", "failed_generation": "{"}, "invalid"),
        ({"code": "image_too_large"}, None),
        ({"code": "invalid_image"}, None),
        ({"code": "400"}, None),
    ],
)
def test_an_error_in_a_response_that_would_come_again_is_not_retried(error, stop):
    found = errors.classify(None, json.dumps({"error": error}).encode())
    assert (found.retry, getattr(found, "stop", None)) == (False, stop)


def test_a_results_image_that_is_too_large_for_anthropic_becomes_words():
    returned = result(*(Media(bytes(4_000_000), kind) for kind in ("image/png", "application/pdf")))
    words, kept = body_of(codec_of("anthropic"), [*CALLED, returned])["messages"][2]["content"][0]["content"]
    assert "more than 3,750,000 bytes" in words["text"] and kept["type"] == "document"


def test_a_forced_tool_goes_by_its_legal_name_and_haiku_can_be_forced():
    codec = codec_of("anthropic", "claude-haiku-5-5", tool_choice="shop.list")
    assert body_of(codec, tools=[ToolSpec("shop_list", "", {})])["tool_choice"]["name"] == "shop_list"


@pytest.mark.parametrize("model", ["claude-3-7-sonnet-latest", "claude-3-5-haiku-20241022", "claude-haiku-4-5"])
def test_older_claudes_have_the_smaller_window(model):
    assert capabilities.window(model) == 200_000
