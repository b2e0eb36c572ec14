"""What no script can show: that a real model, a very small one, can work with what Ferrule sends it."""

from contextlib import AsyncExitStack
from dataclasses import dataclass
from itertools import product

import pytest

from ferrule import Agent, Tool, Workspace, events
from ferrule.config import LocalConfig
from ferrule.messages import Assistant
from tests.models.helpers import ask
from tests.support import results, statuses

pytestmark = pytest.mark.slow


@pytest.fixture
async def agent():
    """Makes agents on a fresh server. A prompt that another test left in its cache changes the rounding."""
    async with AsyncExitStack() as stack:

        def make(tools=TOOLS, tool_calls="native", model="tiny", **settings):
            # No other test has this window, so none shares the server.
            config = LocalConfig(model, 8000, max_tokens=256, temperature=0, threads=1, tool_calls=tool_calls)
            made = Agent("a", config=config, tools=tools, **settings)
            stack.push_async_exit(made)
            return made

        yield make


def get_weather(city: str) -> str:
    """Get the current weather in a city."""
    return {"Paris": "18 degrees and sunny", "Oslo": "3 degrees and snowing"}[city]


def add(left: int, right: int) -> int:
    """Add two numbers."""
    return left + right


def send_email(to: str, body: str) -> str:
    """Send an email."""
    return f"Sent to {to}."


TOOLS = [get_weather, add, send_email]


def calls(reply):
    """The names that each of the model's messages called."""
    messages = [message for message in reply.messages if isinstance(message, Assistant) and message.calls]
    return [[call.name for call in message.calls] for message in messages]


async def test_it_chooses_among_tools(agent):
    reply = await agent().ask("What is 17 plus 25?")
    assert calls(reply) == [["add"]] and "42" in reply.text


async def test_it_makes_parallel_calls(agent):
    reply = await agent().ask("What is the weather in Paris and in Oslo?")
    assert calls(reply) == [["get_weather", "get_weather"]] and "18" in reply.text and "snow" in reply.text


async def test_it_waits_for_an_approval(agent):
    paused = await agent([Tool(send_email, approval=True)]).ask("Email bob@example.com and say hello.")
    assert [(call.name, call.arguments["to"]) for call in paused.pending] == [("send_email", "bob@example.com")]
    reply = await paused.resume(approve=[paused.pending[0].id])
    assert (reply.status, statuses(reply)) == ("done", ["ok"])


async def test_it_passes_one_result_to_the_next_call(agent):
    where = Tool(lambda: "Oslo", name="get_user_city", description="Get the city that the user is in.")
    reply = await agent([where, get_weather]).ask("What is the weather in my city?")
    assert calls(reply) == [["get_user_city"], ["get_weather"]] and "snow" in reply.text


@dataclass
class Weather:
    city: str
    degrees: int


@pytest.mark.parametrize("tool_calls", ["native", "text"])
async def test_it_gives_a_typed_answer_beside_tools(agent, tool_calls):
    reply = await agent([get_weather], tool_calls=tool_calls, output=Weather).ask("What is the weather in Paris?")
    assert (calls(reply), reply.output) == ([["get_weather"]], Weather("Paris", 18))


async def test_it_writes_calls_as_text(agent):
    seen = []
    reply = await ask(agent(tool_calls="text"), "What is 17 plus 25?", stream=True, events=seen)
    assert calls(reply) == [["add"]] and "42" in reply.text
    assert "".join(event.text for event in seen if type(event) is events.TextDelta) == reply.text


async def test_a_template_with_no_tools_brings_text_calls(agent, tmp_path, caplog):
    from ferrule.models.local.files import locate

    # The same model, with the template's tools under a name that llama.cpp never sets.
    template_end = 8 << 20
    with locate("tiny").open("rb") as source, (tmp_path / "plain.gguf").open("wb") as target:
        head = source.read(template_end)
        start, end = head.index(b"{%- set tools_system_message_prefix"), head.rindex(b"{%- endif %}")
        target.write(head[:start] + head[start:end].replace(b"tool", b"loot") + head[end:])
        target.writelines(iter(lambda: source.read(1 << 20), b""))
    reply = await agent([add], model=tmp_path / "plain.gguf").ask("What is 17 plus 25?")
    (tmp_path / "plain.gguf").unlink()
    assert calls(reply) == [["add"]] and "42" in reply.text and "template has no tools" in caplog.text


async def test_it_finds_one_tool_among_500(agent):
    verbs = ("get", "list", "create", "delete", "update")
    things = ("invoice", "ticket", "order", "user", "team", "file", "branch", "event", "note", "alert")
    parts = ("owner", "status", "tag", "comment", "link", "label", "history", "limit", "rule", "export")
    names = list(product(verbs, things, parts))[:499]
    others = [Tool(lambda id: "?", name="_".join(name), description="{} a {} {}.".format(*name)) for name in names]
    reply = await agent([*others[:250], get_weather, *others[250:]]).ask("What is the weather in Oslo?")
    assert calls(reply) == [["get_weather"]] and "snow" in reply.text


async def test_it_reads_a_file_in_a_workspace(agent, tmp_path):
    (tmp_path / "notes.txt").write_text("The door code is 4821.\n")
    reply = await agent([Workspace(tmp_path)]).ask("Read notes.txt and tell me the door code.")
    assert results(reply)[0].name == "read_file" and "4821" in reply.text
