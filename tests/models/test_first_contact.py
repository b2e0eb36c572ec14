"""Requests that a provider takes the first time, and what is changed when it refuses one."""

import io
import json
from dataclasses import dataclass

import pytest
from PIL import Image

from ferrule import Agent, Media
from ferrule.config import OpenAIConfig, parse
from ferrule.core.file_formats import image_size
from ferrule.core.protocols import Request
from ferrule.errors import ProviderError
from ferrule.messages import Assistant, Call, Text, ToolResult, ToolSpec
from ferrule.models.codecs.media import MediaFilter
from tests.models.helpers import add, ask, body_of, codec_of, user
from tests.models.servers import KEY, Say, Server

CLOSED = {"type": "object", "properties": {"a": {"type": "string"}}, "required": ["a"], "additionalProperties": False}
TOOL = ToolSpec("t", "", CLOSED)


def png(width=8, height=8):
    file = io.BytesIO()
    Image.new("1", (width, height)).save(file, "PNG")
    return Media(file.getvalue(), "image/png")


def batch(size):
    calls = tuple(Call(f"c{number}", "t", "{}") for number in range(size))
    return [Assistant(calls), *(ToolResult(call.id, "t", "ok", "Done.") for call in calls)]


@pytest.mark.parametrize(
    ("model", "settings", "thinking", "cap"),
    [
        ("claude-opus-4-8", {"reasoning_effort": "none"}, {"type": "disabled"}, 20_000),
        ("claude-sonnet-5-5", {"reasoning_effort": "none"}, {"type": "between_tools"}, 20_000),
        ("claude-fable-5", {"reasoning_effort": "none"}, {"type": "adaptive", "display": "summarized"}, 20_000),
        ("claude-opus-4-6", {"reasoning_effort": "max"}, {"type": "adaptive"}, 64_000),
        ("claude-opus-4-6", {}, None, 20_000),
        (
            "claude-haiku-4-5",
            {"reasoning_effort": "high", "max_tokens": 4000},
            {"type": "enabled", "budget_tokens": 2000},
            4000,
        ),
        ("claude-haiku-4-5", {"reasoning_effort": "low", "max_tokens": 1024}, None, 1024),
    ],
)
def test_claude_gets_thinking_that_it_takes_and_room_for_it(model, settings, thinking, cap):
    body = body_of(codec_of("anthropic", model, **settings))
    assert (body.get("thinking"), body["max_tokens"]) == (thinking, cap)


@pytest.mark.parametrize(
    ("model", "least"),
    [
        ("gemini-3-flash-preview", {"thinkingLevel": "MINIMAL"}),
        ("gemini-3.1-pro-preview", {"thinkingLevel": "LOW"}),
        ("gemini-3.8-flash", {"thinkingLevel": "LOW"}),
        ("gemini-2.5-flash", {"thinkingBudget": 0}),
        ("gemini-2.5-pro", {"thinkingBudget": 128}),
    ],
)
def test_no_effort_is_the_least_that_gemini_takes(model, least):
    assert body_of(codec_of("gemini", model, reasoning_effort="none"))["generationConfig"]["thinkingConfig"] == least


def test_gemini_never_gets_a_forced_call_with_a_schema():
    body = body_of(codec_of("gemini", tool_choice="required"), tools=[TOOL], output=CLOSED)
    assert body["toolConfig"]["functionCallingConfig"] == {"mode": "ANY"}
    assert "responseJsonSchema" not in body["generationConfig"]


@pytest.mark.parametrize("settings", [{"cache": "1h"}, {"extra_body": {"cache_control": {"ttl": "1h"}}}])
def test_all_cache_marks_have_one_lifetime(settings):
    body = body_of(codec_of("anthropic", **settings), instructions="Be brief.")
    assert body["cache_control"] == body["system"][0]["cache_control"] == {"type": "ephemeral", "ttl": "1h"}


@pytest.mark.parametrize(("calls", "is_marked"), [(2, False), (10, True)])
def test_a_long_batch_still_finds_the_cached_prefix(calls, is_marked):
    first = body_of(codec_of("anthropic"), [user("Go."), *batch(calls)])["messages"][0]
    assert ("cache_control" in first["content"][-1]) == is_marked


def test_many_images_are_held_to_anthropics_limits():
    provider = codec_of("anthropic").provider
    for count, side, kept in (20, 2400, 20), (21, 2000, 21), (101, 2000, 51):
        history = [user(png(2400, 1))] * count
        media = MediaFilter("m", provider, provider.max_image_side).for_history(history)
        parts = [media.prompt(each, position, is_new=False).parts[0] for position, each in enumerate(history)]
        assert [image_size(part.data)[0] for part in parts if type(part) is Media] == [side] * kept


def test_earlier_images_shrink_when_a_run_passes_twenty():
    codec, memo, history = codec_of("anthropic"), {}, [user(*[png(2400, 1)] * 20)]
    codec.encode(Request("", history, memo=memo), False)
    history = [*history, Assistant((Text("Seen."),)), user(png(2400, 1))]
    assert codec.encode(Request("", history, memo=memo), False) == codec.encode(Request("", history), False)


@pytest.mark.parametrize(
    "ending",
    [
        "",
        "/openai",
        "/openai/v1/",
        "/openai/responses?api-version=1",
        "/openai/deployments/d/chat/completions?api-version=1",
    ],
)
def test_each_spelling_of_an_azure_address_gives_one_request(ending):
    model = OpenAIConfig("d", base_url=f"https://mine.openai.azure.com{ending}", api_key=KEY).build()
    assert model.base_url + model.codec.path(False) == "https://mine.openai.azure.com/openai/v1/responses"


def test_a_string_can_name_the_api():
    assert parse("azure-chat:d") == OpenAIConfig("d", "chat", host="azure")
    assert parse("openai-responses:m") == OpenAIConfig("m", "responses")


def test_openai_gets_no_boolean_items_and_no_rare_pattern():
    pair = {"type": "array", "prefixItems": [{"type": "string", "pattern": r"^\p{L}+$"}], "items": False}
    tool = ToolSpec("t", "", {"type": "object", "properties": {"pair": pair}})
    sent = body_of(codec_of("responses"), tools=[tool])["tools"][0]["parameters"]["properties"]["pair"]
    assert sent == {"type": "array", "prefixItems": [{"type": "string"}], "items": {}, "maxItems": 1}


@pytest.mark.parametrize(
    ("api", "field", "refusal"),
    [
        ("responses", '"summary"', "Your organization must be verified to generate reasoning summaries."),
        ("anthropic", '"display"', "thinking.adaptive.display: Extra inputs are not permitted"),
        ("gemini", '"includeThoughts"', "Thinking_config.include_thoughts is only enabled when thinking is enabled."),
        ("chat", '"stream_options"', "Unrecognized request argument supplied: stream_options"),
    ],
)
async def test_an_extra_that_is_refused_is_left_out_from_then_on(api, field, refusal):
    with Server(Say(refusal, status=400), then="Hi.") as server:
        agent = Agent("a", config=server.config(api))
        assert [(await ask(agent, stream=True)).text for _ in range(2)] == ["Hi."] * 2
    assert [field in seen.raw.decode() for seen in server.requests] == [True, False, False]


async def test_a_proxy_that_refuses_the_automatic_cache_gets_marks_on_blocks():
    with Server(Say("cache_control: Extra inputs are not permitted", status=400), "Hi.") as server:
        await Agent("a", config=server.config("anthropic")).ask("Go.")
    assert "cache_control" not in server.bodies[1] and "cache_control" in server.bodies[1]["messages"][0]["content"][0]


async def test_a_gateway_whose_model_has_tools_only_on_responses_is_asked_there():
    refusal = Say("Function tools with reasoning_effort are not supported. Please use /v1/responses.", status=400)
    with Server(refusal, "Hi.", refusal) as server:
        await Agent("a", config=OpenAIConfig("gpt-6-sol", base_url=server.url), tools=[add]).ask("Go.")
        with pytest.raises(ProviderError, match="/v1/responses"):
            await Agent("a", config=OpenAIConfig("gpt-6-sol", "chat", base_url=server.url), tools=[add]).ask("Go.")
    assert [seen.api for seen in server.requests] == ["chat", "responses", "chat"]


def strict_template(body):
    roles = [each["role"] for each in body["messages"] if each["role"] != "tool" and not each.get("tool_calls")]
    if roles != (["user", "assistant"] * len(roles))[: len(roles)]:
        return Say("Conversation roles must alternate user/assistant/user/assistant/...", status=500)
    return "Fine."


@pytest.mark.parametrize(("model", "requests"), [("Devstral-Small", 1), ("unheard-of", 2)])
async def test_a_history_suits_a_template_that_wants_roles_to_alternate(model, requests):
    said = Assistant((Text("Hello."),))
    history = [said, user("One."), user("Two."), *batch(2), user("Three."), said, said, user("Four.")]
    with Server(then=strict_template) as server:
        message = (
            await OpenAIConfig(model, base_url=server.url, host="vllm").build().generate(Request("", history), None)
        )
    assert (message.text, len(server.requests)) == ("Fine.", requests)
    assert all(word in server.requests[-1].raw.decode() for word in ("One.", "Two.", "Three.", "Four."))


async def test_a_typed_answer_is_corrected_with_the_schema_in_place_of_the_tools():
    @dataclass
    class Total:
        total: int

    with Server("It is three.", '{"total": 3}') as server:
        reply = await Agent("a", config=server.config("chat", host="vllm"), tools=[add], output=Total).ask("Go.")
    assert reply.output == Total(3)
    assert [("tools" in body, "response_format" in body) for body in server.bodies] == [(True, False), (False, True)]


@pytest.mark.parametrize(
    ("api", "status", "refusal"),
    [
        ("chat", 400, "You uploaded an unsupported image. Please make sure your image is valid."),
        ("chat", 500, "this model is missing data required for image input"),
        ("chat", 404, "No endpoints found that support image input"),
        ("responses", 400, "Error while downloading https://example.test/a.png. Upstream status code: 404."),
        ("anthropic", 400, "messages.2.content.0.tool_result.content.1.image.source.base64: Could not process image"),
        ("anthropic", 413, "Request exceeds the maximum size"),
        ("gemini", 400, "Unable to process input image. Please retry."),
        ("gemini", 400, "Request contains an invalid argument."),
    ],
)
@pytest.mark.parametrize("media", [png(), Media.from_url("https://example.test/a.png")], ids=["data", "address"])
async def test_refused_media_becomes_a_note_and_the_thread_goes_on(api, status, refusal, media, stream):
    def answer(body):
        has_media = any(mark in json.dumps(body) for mark in ("iVBOR", '"https://example.test'))
        return Say(refusal, status=status) if has_media else "I cannot see it."

    with Server(Say(calls=[("look", {})]), then=answer) as server:
        agent = Agent("a", config=server.config(api))
        agent.tool(lambda: media, name="look")
        reply = await (await ask(agent, stream=stream)).ask("Go on.")
    assert (reply.text, len(server.requests)) == ("I cannot see it.", 4)


@pytest.mark.parametrize(
    ("api", "status", "refusal"),
    [
        ("responses", 400, "The encrypted content for item rs_1 could not be verified."),
        ("responses", 404, "Item with id 'rs_1' not found. Items are not persisted when `store` is set to false."),
        ("anthropic", 400, "messages.1.content.0: Invalid `signature` in `thinking` block"),
        ("gemini", 400, "Corrupted thought signature."),
    ],
)
async def test_reasoning_that_is_refused_is_left_out_and_later_reasoning_is_kept(api, status, refusal):
    def thought(words):
        return Say(calls=[("add", {"left": 1, "right": 2})], thinking=words)

    with Server(thought("Old."), Say(refusal, status=status), thought("New."), "Done.") as server:
        assert (await Agent("a", config=server.config(api), tools=[add]).ask("Go.")).text == "Done."
    sent = [(b"Old." in seen.raw, b"New." in seen.raw) for seen in server.requests[1:]]
    assert sent == [(True, False), (False, False), (False, True)] and not server.refused


async def test_an_answer_that_outlasts_the_timeout_is_fetched_as_a_stream(api):
    with Server(Say(fault="hang"), "Long.") as server:
        assert (await Agent("a", config=server.config(api, timeout=0.3)).ask("Go.")).text == "Long."
    assert "stream" in server.requests[-1].path or server.bodies[-1]["stream"]


@pytest.mark.parametrize("is_streamed", [True, False])
async def test_a_gateway_that_sends_only_keep_alives_is_given_up(api, is_streamed):
    events = {"chat": {"choices": [{"delta": {"content": ""}}]}, "responses": {"type": "keepalive"}, "gemini": {}}
    beat = f": ping\n\ndata: {json.dumps(events.get(api, {'type': 'ping'}))}\n\n" if is_streamed else " \n"
    kind = "text/event-stream" if is_streamed else "application/json"
    with Server(Say(body=beat.encode(), headers={"Content-Type": kind}, fault="for_ever")) as server:
        agent = Agent("a", config=server.config(api, timeout=0.1, retries=0))
        with pytest.raises(ProviderError, match="timed out"):
            await ask(agent, stream=is_streamed)
