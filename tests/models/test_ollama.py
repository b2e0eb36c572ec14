"""Ollama's own API, in the shapes that Ollama 0.24 gives."""

import json

import pytest

from ferrule import Agent, Media
from ferrule.config import OpenAIConfig
from ferrule.errors import ContextOverflow, CutOff, UnknownModel
from ferrule.events import CallDelta, ThinkingDelta
from ferrule.messages import ToolSpec
from tests.models.helpers import add, ask, body_of, codec_of
from tests.models.servers import Say, Server

LOADED = {"/api/ps": {"models": [{"name": "m:latest", "context_length": 8192}]}}


def said(reason="stop", **message):
    def reply(body):
        end = {"done": True, "done_reason": reason, "prompt_eval_count": 10, "eval_count": 2}
        if not body["stream"]:
            return Say(body=end | {"message": message})
        lines = f"{json.dumps({'message': message, 'done': False})}\n{json.dumps(end)}\n"
        return Say(body=lines.encode(), headers={"Content-Type": "application/x-ndjson"})

    return reply


def agent_on(server, **settings):
    return Agent("a", config=OpenAIConfig("m", base_url=server.url, host="ollama", **settings), tools=[add])


async def test_the_window_is_set_and_nothing_is_truncated(stream):
    call, events = {"id": "c1", "function": {"name": "add", "arguments": {"left": 1, "right": 2}}}, []
    with Server(said(thinking="Hm.", tool_calls=[call]), said(content="3.")) as server:
        reply = await ask(agent_on(server, context_window=16_000), ["Add.", Media(b"png", "image/png")], stream, events)
    assert (reply.text, reply.usage.input_tokens, reply.usage.output_tokens) == ("3.", 20, 4)
    assert ({CallDelta, ThinkingDelta} <= set(map(type, events))) == stream
    body = server.bodies[1]
    assert (server.requests[1].path, body["options"], body["truncate"]) == ("/api/chat", {"num_ctx": 16_000}, False)
    assert body["messages"] == [
        {"role": "user", "content": "Add.", "images": ["cG5n"]},
        {"role": "assistant", "content": "", "thinking": "Hm.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "tool_name": "add", "content": "3"},
    ]


@pytest.mark.parametrize(
    ("reply", "error", "words"),
    [
        (said("length", content="Once"), CutOff, "cut off"),
        (Say(status=404, body={"error": "model 'm' not found"}), UnknownModel, "not found"),
        (Say(status=400, body={"error": "the input length exceeds the context length"}), ContextOverflow, "8,192"),
    ],
)
async def test_its_failures_have_their_types(reply, error, words):
    with Server(then=reply, pages=LOADED) as server, pytest.raises(error, match=words):
        await agent_on(server).ask("Go.")
    assert {seen.path for seen in server.requests} == {"/api/chat"}


async def test_a_call_that_ollama_cannot_parse_is_asked_for_again():
    with Server(Say(status=500, body={"error": "error parsing tool call: raw='{'"}), said(content="Hi.")) as server:
        assert (await agent_on(server).ask("Go.")).text == "Hi."


@pytest.mark.parametrize("first", [Say(status=404, body=b"404 page not found"), Say(body={"choices": []})])
async def test_a_proxy_with_only_v1_gets_chat(first):
    with Server(first, then="Hi.") as server:
        agent = agent_on(server)
        assert [(await agent.ask("Go.")).text for _ in range(2)] == ["Hi."] * 2
    assert [seen.path for seen in server.requests] == ["/api/chat", *["/v1/chat/completions"] * 2]


async def test_a_config_that_is_written_for_chat_keeps_it():
    with Server("Hi.") as server:
        await agent_on(server, extra_body={"seed": 1}).ask("Go.")
    assert server.requests[0].path == "/v1/chat/completions"


def test_references_are_inlined():
    point = {"type": "object", "properties": {"x": {"type": "integer"}}}
    properties = {"start": {"$ref": "#/$defs/P"}, "end": {"$ref": "#/$defs/P"}, "any": True}
    tool = ToolSpec("t", "", {"type": "object", "properties": properties, "$defs": {"P": point}})
    sent = body_of(codec_of("chat", host="ollama"), tools=[tool])["tools"][0]["function"]["parameters"]
    assert sent["properties"] == {"start": point, "end": point, "any": {}}
