"""Tools that the provider runs, and media that it fetches."""

import json

import pytest

from ferrule import Agent, Media
from ferrule.errors import ConfigError
from ferrule.events import HostedCall
from ferrule.hosted import CodeExecution, ProviderTool, WebSearch
from ferrule.messages import Assistant, Citation, Native, Text
from ferrule.stores import SQLiteStore
from ferrule.testing import Replay, ReplayError, ScriptedModel
from tests.models import recorded, wire
from tests.models.helpers import add, ask, body_of, codec_of, user
from tests.models.servers import Say, Server

PICTURE, PAPER = "https://example.test/cat.png", "https://example.test/paper.pdf"


def recording(api, name, number):
    """A reply that is one recorded response, and its bytes."""
    for label, _, streamed, body in recorded.exchanges(api, name):
        if label.endswith(f"#{number}"):
            return Say(body=body, headers={"Content-Type": "text/event-stream"} if streamed else {}), body
    raise LookupError(name)


@pytest.mark.parametrize(
    ("api", "name", "number", "tool", "calls", "is_cited"),
    [
        ("responses", "openai_include_raw_annotations_streaming", 0, WebSearch(), 2, True),
        ("responses", "durability_web_search_in_workflow", 0, WebSearch(), 4, True),
        ("responses", "openai_responses_thinking_with_code_execution_tool_stream", 0, CodeExecution(), 3, False),
        ("anthropic", "anthropic_web_search_tool_stream", 0, WebSearch(), 2, True),
        ("anthropic", "thinking_with_native_tool_wire_contract", 0, WebSearch(), 1, True),
        ("anthropic", "anthropic_code_execution_files_cache_prefix_stable", 0, CodeExecution(), 2, False),
        ("gemini", "native_output_with_builtin_tools_stream", 0, WebSearch(), 1, True),
        ("gemini", "native_output_with_function_and_builtin_tools", 1, WebSearch(), 1, True),
        ("gemini", "code_execution_stream", 0, CodeExecution(), 1, False),
        ("chat", "groq_model_web_search_tool", 0, WebSearch(), 1, False),
    ],
)
async def test_a_recorded_run_gives_events_citations_and_usage(tmp_path, api, name, number, tool, calls, is_cited):
    (say, body), events = recording(api, name, number), []
    with Server(say, "Yes.") as server:
        config = server.config(api, "m", **{"host": "groq"} if api == "chat" else {})
        agent = Agent("a", config=config, tools=[tool], store=SQLiteStore(tmp_path / "threads.db"))
        reply = await ask(agent, stream=True, events=events)
        later = await agent.ask("Sure?", thread=reply.thread)
    hosted = [event for event in events if type(event) is HostedCall]
    assert [event.name for event in hosted] == ["web_search" if tool == WebSearch() else "code_execution"] * calls
    assert all(event.input for event in hosted) and reply.usage.hosted_calls == calls
    assert bool(reply.citations) == is_cited and all(cited.url.encode() in body for cited in reply.citations)
    assert (later.text, later.citations) == ("Yes.", [])


async def test_a_search_counts_towards_the_cost():
    with Server(recording("anthropic", "anthropic_web_search_tool_stream", 0)[0]) as server:
        reply = await Agent("a", config=server.config("anthropic", "claude-sonnet-4-5"), tools=[WebSearch()]).ask("Go.")
    of_tokens = (reply.usage.input_tokens * 3 + reply.usage.output_tokens * 15) / 1e6
    assert reply.usage.cost == pytest.approx(of_tokens + 2 * 0.01)


async def test_a_replay_keeps_calls_and_citations_and_notices_another_tool_or_address(tmp_path):
    async def run(config, tool=None, url=PICTURE):
        events = []
        reply = await ask(Agent("a", config=config, tools=[tool or WebSearch()]), [Media.from_url(url)], True, events)
        return reply.citations, [event for event in events if type(event) is HostedCall]

    path = tmp_path / "recording.json"
    parts = (
        Native({}, HostedCall("web_search", {"query": "cats"})),
        Text("A cat.", citations=(Citation(PAPER, "Cats"),)),
    )
    with Replay(path, record=True):
        first = await run(ScriptedModel(Assistant(parts)))
    with Replay(path):
        assert await run("openai:m") == first == ([Citation(PAPER, "Cats")], [parts[0].hosted])
    for change in {"tool": CodeExecution()}, {"url": "https://example.test/dog.png"}:
        with pytest.raises(ReplayError), Replay(path):
            await run("openai:m", **change)


async def test_a_generated_image_does_not_fill_the_context():
    first = wire.whole("responses", Say("Drawn."), {}, 1)
    first["output"].insert(0, {"type": "image_generation_call", "id": "ig_1", "result": "A" * 1_000_000})
    with Server(Say(body=first), then="Redrawn.") as server:
        tool = ProviderTool(responses={"type": "image_generation"})
        reply = await Agent("a", config=server.config("responses", "gpt-4.1", context_window=50_000), tools=[tool]).ask(
            "Draw."
        )
        await reply.ask("In blue.")
    assert len(server.requests) == 2 and server.bodies[1]["input"][1]["id"] == "ig_1"


async def test_openrouters_search_gives_citations_and_usage():
    with Server(recording("chat", "openrouter_web_search_annotations_stream", 0)[0]) as server:
        reply = await ask(Agent("a", config=server.config("chat", host="openrouter"), tools=[WebSearch()]), stream=True)
    assert server.bodies[0]["tools"][0]["type"] == "openrouter:web_search"
    assert (len(reply.citations), reply.usage.hosted_calls) == (5, 1)


async def test_hosted_tools_go_beside_the_agents_own_and_before_them(api):
    other = {"type": "other"}
    tools = [add, CodeExecution(), ProviderTool(**{api: other}), CodeExecution()]
    with Server("Done.") as server:
        await Agent("a", config=server.config(api, **{"host": "groq"} if api == "chat" else {}), tools=tools).ask("Go.")
    code, second, own = server.bodies[0]["tools"]
    assert "code" in json.dumps(code) and second == other and "add" in json.dumps(own)
    if api == "gemini":
        assert server.bodies[0]["toolConfig"] == {"includeServerSideToolInvocations": True}


@pytest.mark.parametrize(
    ("api", "settings", "tool"),
    [
        ("chat", {}, WebSearch()),
        ("gemini", {}, WebSearch(["python.org"])),
        ("anthropic", {"host": "bedrock", "region": "eu-west-1"}, WebSearch()),
        ("anthropic", {}, ProviderTool(responses={"type": "mcp", "authorization": "private"})),
    ],
)
async def test_a_tool_that_the_provider_lacks_is_refused_and_not_dropped(api, settings, tool):
    with Server() as server, pytest.raises(ConfigError, match="has no hosted tool") as raised:
        await Agent("a", config=server.config(api, **settings), tools=[tool]).ask("Go.")
    assert not server.requests and "private" not in str(raised.value)


@pytest.mark.parametrize("make", [lambda: WebSearch("python.org"), lambda: ProviderTool(chat={"a": object()})])
def test_a_bad_declaration_is_refused(make):
    with pytest.raises(ConfigError):
        make()


@pytest.mark.parametrize(("expires", "sent"), [("2999-01-01T00:00:00Z", "box"), ("2001-01-01T00:00:00Z", None)])
async def test_anthropics_container_goes_back_while_it_lives(expires, sent):
    first = wire.whole("anthropic", Say("Saved."), {}, 1) | {"container": {"id": "box", "expires_at": expires}}
    with Server(Say(body=first), "Read.") as server:
        reply = await Agent("a", config=server.config("anthropic"), tools=[CodeExecution()]).ask("Save it.")
        await reply.ask("Read it.")
    assert [body.get("container") for body in server.bodies] == [None, sent]


async def test_media_by_address_is_sent_as_its_address(api):
    def look():
        return Media.from_url(PAPER)

    with Server(Say(calls=[("look", {})]), "Seen.") as server:
        await Agent("a", config=server.config(api), tools=[look]).ask(["Look.", Media.from_url(PICTURE)])
    sent = json.dumps(server.bodies[1])
    assert f'"{PICTURE}"' in sent and "base64" not in sent
    assert ("cannot be shown it by its address" in sent) == (api == "chat") and PAPER in sent


def test_an_address_that_the_server_would_not_fetch_is_refused():
    with pytest.raises(ConfigError, match="does not fetch"):
        body_of(codec_of("chat", host="ollama"), [user(Media.from_url(PICTURE))])
