"""A real llama.cpp server, through each of the three APIs that it speaks."""

import pytest

from ferrule import Agent, Limits
from ferrule.config import AnthropicConfig, OpenAIConfig
from ferrule.core.protocols import Request
from ferrule.errors import AuthenticationError, ContextOverflow, CutOff
from ferrule.events import TextDelta
from tests.models.helpers import ask, user

pytestmark = pytest.mark.slow


@pytest.fixture(params=["chat", "responses", "anthropic"])
def api(request):
    return request.param


def config(server, api, **settings):
    settings = {"base_url": f"{server.url}/v1", "api_key": server.key, "temperature": 0, "max_tokens": 100} | settings
    return AnthropicConfig("tiny", **settings) if api == "anthropic" else OpenAIConfig("tiny", api=api, **settings)


def get_weekday() -> str:
    """Tell today's day of the week. Use it whenever the day matters."""
    return "Thursday"


async def test_call_result_answer(llama_server, api, stream):
    events, agent = [], Agent("a", config=config(llama_server, api), tools=[get_weekday])
    reply = await ask(agent, "What day is it?", stream, events)
    assert [call.name for call in reply.messages[1].calls] == ["get_weekday"]
    assert "Thursday" in reply.text
    assert reply.usage.input_tokens > 100 and reply.usage.output_tokens > 5
    assert not stream or "".join(event.text for event in events if type(event) is TextDelta).endswith(reply.text)


async def test_a_cut_off_answer(llama_server, api, stream):
    with pytest.raises(CutOff):
        await ask(Agent("a", config=config(llama_server, api, max_tokens=3)), "Tell me a long story.", stream)


async def test_an_overflow_names_the_window(llama_server, api):
    with pytest.raises(ContextOverflow) as raised:
        await config(llama_server, api).build().generate(Request("", [user("word " * 9000)]), None)
    assert raised.value.window == 8192


async def test_a_wrong_key(llama_server, api):
    with pytest.raises(AuthenticationError):
        await Agent("a", config=config(llama_server, api, api_key="wrong")).ask("Hi.")


async def test_a_typed_answer_is_enforced_over_chat(llama_server):
    agent = Agent("a", config=config(llama_server, "chat"), output=bool, limits=Limits(corrections=0))
    assert type((await agent.ask("Is the sea wet?")).output) is bool
