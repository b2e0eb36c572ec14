"""What is sent for a history: cached bytes, added tools, bound thinking, and each server's own ways."""

import json
import re
from random import Random

import pytest
from msgspec.structs import replace

from ferrule import Agent, Media
from ferrule.core.protocols import Request
from ferrule.errors import ConfigError, ContextOverflow
from ferrule.events import TextDelta
from ferrule.messages import Assistant, Call, Text, ToolResult, ToolsLoaded, ToolSpec
from tests.models import wire
from tests.models.helpers import add, ask, body_of, codec_of, decode, decode_stream, stored, user
from tests.models.servers import APIS, Say, Server

FIRST, LATE = (ToolSpec(name, "A tool.", {"type": "object", "properties": {}}) for name in ("first", "late"))
THINKING_CALL = Say(calls=[("first", {})], thinking="Hm.")
FOREIGN = [user("Go."), Assistant((Call("call|1", "first", "{}"),)), ToolResult("call|1", "first", "ok", "Done.")]


def results(message):
    return [ToolResult(call.id, call.name, "ok", "Done.") for call in message.calls]


@pytest.mark.parametrize("seed", range(4))
async def test_any_history_is_taken_and_cached_bytes_equal_fresh_ones(seed):
    """Models take turns on one conversation, with every kind of message and of change to the prefix."""
    random = Random(seed)

    def reply(body):
        calls = [(random.choice(["first", "late", "bad name"]), random.choice([{}, {"a": "é"}])) for _ in range(3)]
        words, thinking = random.choice(["", " ", "Words."]), random.choice(["", "Hm."])
        return Say(words, calls[: random.randrange(4)], thinking, random.choice(["end", "end", "cut"]))

    with Server(then=reply) as server:
        models = [server.config(api).build() for api in APIS]
        request, model = Request("Be brief.", [user("Go.")], (FIRST,)), models[seed]
        for _ in range(50):
            model = random.choice(models) if random.random() < 0.25 else model
            for _ in range(random.choice([0, 0, 1, 3])):
                request = _changed(request, random)
                model.codec.encode(request, False)
            message = stored(await model.generate(request, None))
            assert server.requests[-1].raw == model.codec.encode(request.replace(memo={}), False)
            request = request.replace(messages=[*request.messages, message, *(results(message) or [user("More.")])])
    assert not server.refused


def _changed(request, random):
    messages, change = list(request.messages), random.randrange(8)
    if change == 0:
        return request.replace(instructions=random.choice(["", "Be brief."]))
    if change == 1:
        messages = [replace(each, text="Cleared.") if type(each) is ToolResult else each for each in messages]
    else:
        messages.append(random.choice([user("And."), user(Media(b"x", "image/png")), ToolsLoaded((LATE,))]))
    return request.replace(messages=messages)


@pytest.mark.parametrize(
    ("change", "kept"),
    [
        (lambda request: request, 3),
        (lambda request: request.replace(instructions="Other."), 0),
        (lambda request: request.replace(tools=(FIRST, LATE)), 0),
        (lambda request: request.replace(messages=[*request.messages, ToolsLoaded((LATE,))]), 3),
        (lambda r: r.replace(messages=[*r.messages[:4], replace(r.messages[4], text="Gone."), *r.messages[5:]]), 2),
        (lambda request: request.replace(messages=[user("A summary."), *request.messages[3:]]), 0),
    ],
)
@pytest.mark.parametrize("model", ["claude-opus-5-6", "claude-sonnet-4-6"])
async def test_exactly_the_thinking_that_a_change_spoils_is_dropped(change, kept, model):
    async def step(request):
        """As in a new process: another codec, and messages read back from a journal."""
        message = stored(await server.config("anthropic", model).build().generate(request.replace(memo={}), None))
        return request.replace(messages=[*request.messages, message, *results(message)])

    with Server(then=THINKING_CALL) as server:
        request = Request("Be brief.", [user("Go.")], (FIRST,))
        for _ in range(3):
            request = await step(request)
        request = change(request)
        earlier = sum(type(message) is Assistant for message in request.messages)
        await step(await step(request))
    kept = kept if "5-6" in model else earlier
    assert [seen.raw.count(b'"signature"') for seen in server.requests[3:]] == [kept, kept + 1]


async def test_added_tools_leave_the_prefix_as_it_was(api):
    with Server(then="Fine.") as server:
        model = server.config(api, extra_headers={"anthropic-beta": "mine"}).build()
        for messages in FOREIGN, [*FOREIGN, ToolsLoaded((LATE,))]:
            await model.generate(Request("", messages, (FIRST,)), None)
    before, after = server.requests
    assert after.raw.startswith(before.raw[:-2])
    mark = {"responses": b"additional_tools", "anthropic": b"tool_definition"}.get(api, b"call_tool")
    assert mark in after.raw and model.adds_tools == (mark != b"call_tool")
    assert before.headers["anthropic-beta"] == "mine"
    assert after.headers["anthropic-beta"].startswith("mine," if api == "anthropic" else "mine")


def test_gemini_names_a_result_after_its_call():
    contents = body_of(codec_of("gemini"), [*FOREIGN[:2], replace(FOREIGN[2], name="shop.list")])["contents"]
    assert contents[2]["parts"][0]["functionResponse"]["name"] == "first"


def test_another_models_call_to_an_added_tool_gets_its_namespace():
    calls = Assistant((Call("a", "first", "{}"), Call("b", "late", "{}")))
    items = body_of(codec_of("responses"), [user("Go."), ToolsLoaded((LATE,)), calls, *results(calls)])["input"]
    assert [item.get("namespace") for item in items[2:4]] == [None, "late"]


def test_reasoning_goes_back_only_to_the_same_model_on_the_same_server(api):
    home = codec_of(api, "one")
    message = decode(home, wire.whole(api, Say("Yes.", thinking="Private."), {}, 1))
    for codec in home, codec_of(api, "two"), codec_of(api, "one", base_url="https://other.test"):
        assert ("Private." in json.dumps(body_of(codec, [user("Go."), message, user("So?")]))) == (codec is home)


def test_words_that_were_edited_win_over_the_native_copy(api):
    codec = codec_of(api)
    message = decode(codec, wire.whole(api, Say("Secret."), {}, 1))
    edited = replace(message, parts=(replace(message.parts[0], text="Edited."),))
    sent = json.dumps(body_of(codec, [user("Go."), edited, user("So?")]))
    assert "Edited." in sent and "Secret." not in sent


def test_anthropic_marks_the_fixed_prefix_and_the_end_for_the_cache():
    body = body_of(codec_of("anthropic"), instructions="Be brief.", tools=[FIRST])
    assert body["cache_control"] == body["system"][0]["cache_control"] == {"type": "ephemeral"}
    assert "cache_control" in body_of(codec_of("anthropic"), tools=[FIRST, LATE])["tools"][1]
    assert "cache_control" not in json.dumps(body_of(codec_of("anthropic", cache=False), tools=[FIRST]))
    assert "cache_control" in body_of(codec_of("chat", "anthropic/claude-opus-5.6", host="openrouter"))
    assert "cache_control" not in body_of(codec_of("chat", "openai/gpt-6", host="openrouter"))


@pytest.mark.parametrize(
    ("api", "settings", "expected"),
    [
        ("chat", {}, {"max_completion_tokens": 9000, "reasoning_effort": "low"}),
        ("chat", {"host": "ollama"}, {"max_tokens": 9000, "reasoning_effort": "low"}),
        ("chat", {"host": "openrouter"}, {"reasoning": {"effort": "low"}}),
        ("responses", {}, {"max_output_tokens": 9000, "reasoning": {"effort": "low", "summary": "auto"}}),
        ("anthropic", {}, {"max_tokens": 9000, "output_config": {"effort": "low"}}),
        ("anthropic", {}, {"thinking": {"type": "adaptive", "display": "summarized"}}),
        ("anthropic", {"model": "claude-haiku-4-5"}, {"thinking": {"type": "enabled", "budget_tokens": 2048}}),
        (
            "gemini",
            {},
            {
                "generationConfig": {
                    "maxOutputTokens": 9000,
                    "thinkingConfig": {"thinkingLevel": "LOW", "includeThoughts": True},
                }
            },
        ),
    ],
)
def test_settings_in_each_dialect(api, settings, expected):
    assert body_of(codec_of(api, max_tokens=9000, reasoning_effort="low", **settings)).items() >= expected.items()


@pytest.mark.parametrize(
    "settings", [{"model": "claude-fable-5-1"}, {"model": "claude-haiku-4-5", "reasoning_effort": "low"}]
)
def test_a_forced_call_that_the_model_would_refuse_fails_at_once(settings):
    with pytest.raises(ConfigError, match="cannot be forced"):
        codec_of("anthropic", tool_choice="required", **settings)


def test_mistral_gets_nine_character_ids_and_no_user_straight_after_a_tool():
    messages = body_of(codec_of("chat", host="mistral"), [*FOREIGN, user(Media(b"x", "application/pdf"))])["messages"]
    assert [message["role"] for message in messages] == ["user", "assistant", "tool", "assistant", "user"]
    assert re.fullmatch("[A-Za-z0-9]{9}", messages[2]["tool_call_id"])
    assert messages[1]["tool_calls"][0]["id"] == messages[2]["tool_call_id"]
    assert messages[4]["content"][0]["type"] == "document_url"


def test_deepseek_gets_reasoning_on_every_turn_with_calls():
    assert body_of(codec_of("chat", host="deepseek"), FOREIGN)["messages"][1]["reasoning_content"] == ""


def test_openrouters_streamed_reasoning_goes_back_whole_and_its_cost_is_taken():
    text, sealed = {"type": "reasoning.text", "index": 0}, {"type": "reasoning.encrypted", "index": 0, "data": "x"}
    details = [text | {"text": "One "}, text | {"text": "two."}, text | {"signature": "s"}, sealed, sealed]
    events = [
        {"choices": [{"delta": {"reasoning": each.get("text"), "reasoning_details": [each]}}]} for each in details
    ]
    events.append({"choices": [{"delta": {"content": "Yes."}, "finish_reason": "stop"}], "usage": {"cost": 0.25}})
    codec = codec_of("chat", host="openrouter")
    message = decode_stream(codec, [wire.framed(events)])
    sent = body_of(codec, [user("Go."), stored(message), user("So?")])["messages"][1]
    assert sent["reasoning_details"] == [text | {"text": "One two.", "signature": "s"}, sealed, sealed]
    assert message.usage.cost == 0.25


def test_gemini_keeps_a_signature_on_the_empty_part_that_carried_it():
    parts = [{"text": "Ye"}, {"text": "s."}, {"text": "", "thoughtSignature": "c2ln"}]
    events = [{"candidates": [{"content": {"parts": [part]}}]} for part in parts]
    codec = codec_of("gemini")
    message = decode_stream(codec, [wire.framed([*events, {"candidates": [{"finishReason": "STOP"}]}])])
    assert body_of(codec, [user("Go."), message, user("So?")])["contents"][1]["parts"] == [{"text": "Yes."}, parts[2]]


async def test_a_gemini_answer_that_takes_several_requests_is_one_message(stream):
    def part(text, **ending):
        response = {"candidates": [{"content": {"parts": [{"text": text}]}, **ending}]}
        response["usageMetadata"] = {"promptTokenCount": 10, "candidatesTokenCount": 1}
        return Say(body=[response] if stream else response)

    events, replies = [], [part(word, finishReason="CONTINUATION", continuationToken=word) for word in ("A", "B")]
    with Server(*replies, part("C", finishReason="STOP")) as server:
        reply = await ask(Agent("a", config=server.config("gemini")), "Go.", stream, events)
    assert (reply.text, reply.usage.total_tokens) == ("ABC", 33)
    assert server.bodies[1:] == [server.bodies[0] | {"continuationToken": token} for token in "AB"]
    assert [event.text for event in events if type(event) is TextDelta] == list("ABC" * stream)


async def test_a_paused_anthropic_turn_is_sent_back_with_its_hosted_blocks():
    search = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "q"}}
    hosted = {"type": "web_search_20250305", "name": "web_search"}
    with Server(Say(body={"content": [search], "stop_reason": "pause_turn"}), "Found.") as server:
        agent = Agent("a", config=server.config("anthropic", extra_body={"tools": [hosted]}), tools=[add])
        assert (await agent.ask("Go.")).text == "Found."
    assert server.bodies[1]["messages"][-1] == {"role": "assistant", "content": [search]}
    assert [tool["name"] for tool in server.bodies[1]["tools"]] == ["web_search", "add"]


@pytest.mark.parametrize(
    ("pages", "window"), [({}, 4096), ({"/api/ps": {"models": [{"name": "m:latest", "context_length": 8192}]}}, 8192)]
)
async def test_an_answer_to_a_request_that_ollama_truncated_is_never_used(pages, window):
    long = Request("", [user("word " * 8000)])
    with Server(then="Fine.", pages=pages) as server:
        model = server.config("chat", "m", host="ollama").build()
        for _ in range(2):
            with pytest.raises(ContextOverflow, match="OLLAMA_CONTEXT_LENGTH") as raised:
                await model.generate(long, None)
            assert raised.value.window == model.context_window == window
        assert len(server.requests) == 1
        picture = Request("", [user("Look.", Media(bytes(100_000), "image/png"))])
        assert (await model.generate(picture, None)).parts == (Text("Fine."),)
