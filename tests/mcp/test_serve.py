"""`ferrule serve`, as the official SDK's client sees it."""

import asyncio
import json
import subprocess

import httpx2
import pytest
from mcp import Client, MCPError, types

from ferrule.errors import ConfigError
from ferrule.mcp import MCPServer, ask_user, serve_async
from ferrule.testing import call
from tests.cli.support import COMMAND, environment, ferrule
from tests.mcp.support import HERE, answering, modes, run, said, served, stdio, until, use

SHOP = HERE / "shop.py"
KEY = "sk-live-0123456789abcdef"


async def history(client):
    return (await client.call_tool("history")).structured_content["done"]


@pytest.fixture(scope="module")
def url():
    with served(SHOP, env={"SHOP_API_KEY": KEY}) as url:
        yield url


@modes
async def test_tools_and_their_results(url, mode):
    assert url.startswith("http://127.0.0.1:")
    async with Client(url, mode=mode) as client:
        add = (await client.list_tools()).tools[0]
        assert (add.name, add.description, add.annotations.read_only_hint) == ("add", "Add two numbers.", True)
        assert add.input_schema["required"] == ["left"]
        assert await said(client, "add", left=2) == "3"
        assert (await client.call_tool("picture")).content[1].data == "iVBORw=="
        assert await said(client, "repeat", text="$SHOP_API_KEY", times=1) == "[key removed]"
        assert len(await said(client, "repeat", text="x", times=10**6)) < 30_200


@modes
async def test_every_failure_is_a_result(url, mode):
    cases = [
        ("add", {"left": "two"}, "left: expected integer"),
        ("ad", {}, "The nearest names are: add"),
        ("fail", {}, "KeyError: 'price'"),
        ("slow", {}, "Unknown: slow timed out"),
    ]
    async with Client(url, mode=mode) as client:
        for name, arguments, expected in cases:
            result = await client.call_tool(name, arguments)
            assert result.is_error and expected in result.content[0].text


@modes
async def test_progress_always_grows(url, mode):
    seen = []

    async def on_progress(*report):
        seen.append(report)

    async with Client(url, mode=mode) as client:
        assert (await client.call_tool("count", progress_callback=on_progress)).content[0].text == "north"
    assert seen == [(0, None, "starting"), (1, 2, "half"), (1.001, 2, "still half")]


@modes
async def test_cancelling_stops_the_tool(url, mode):
    async with Client(url, mode=mode) as client:
        waiting = asyncio.create_task(client.call_tool("wait"))
        for expected in ("waiting", "stopped"):
            while (await history(client))[-1:] != [expected]:
                await asyncio.sleep(0.01)
            waiting.cancel()


async def test_exclusive_tools_take_turns(url):
    async with Client(url) as client:
        await asyncio.gather(*(client.call_tool("alone") for _ in range(3)))
        assert (await history(client))[-6:] == ["in", "out"] * 3


@modes
@pytest.mark.parametrize(
    "callback", [None, answering("decline"), answering("cancel"), answering("accept", {"approve": False})]
)
async def test_a_tool_is_not_run_without_its_approval(url, mode, callback):
    async with Client(url, mode=mode, elicitation_callback=callback) as client:
        assert (await said(client, "refund", order="no")).startswith("Denied: ")
        assert "refund no" not in await history(client)


@modes
async def test_an_approved_call_runs_once(url, mode):
    asked = []
    async with Client(url, mode=mode, elicitation_callback=answering("accept", asked=asked)) as client:
        assert await said(client, "refund", order=f"{mode}\u202e") == "true"
        assert (await history(client)).count(f"refund {mode}\u202e") == 1
    assert asked == [f'Run refund with {{"order": "{mode}\\u202e"}}?']


async def test_an_approval_is_bound_to_its_call_and_works_once(url):
    async with Client(url, elicitation_callback=answering("decline")) as client:

        async def refund(order, **more):
            return await client.session.call_tool("refund", {"order": order}, allow_input_required=True, **more)

        question = await refund("small")
        yes = {"input_responses": dict.fromkeys(question.input_requests, types.ElicitResult(action="accept"))}
        assert (await refund("large", **yes)).result_type == "input_required"
        with pytest.raises(MCPError, match="another call"):
            await refund("large", request_state=question.request_state, **yes)
        assert not (await refund("small", request_state=question.request_state, **yes)).is_error
        with pytest.raises(MCPError, match="was used"):
            await refund("small", request_state=question.request_state, **yes)
        done = await history(client)
    assert done.count("refund small") == 1 and "refund large" not in done


@modes
async def test_a_question_does_not_repeat_what_came_before_it(url, mode):
    async with Client(url, mode=mode, elicitation_callback=answering("accept", {"seats": 2})) as client:
        before = len(await history(client))
        assert await said(client, "book") == "2 seats"
        assert (await history(client))[before:] == ["reserved"]


async def test_a_question_names_the_capability_that_it_lacks(url):
    async with Client(url) as client:
        with pytest.raises(MCPError) as raised:
            await client.call_tool("book")
    assert raised.value.data == {"requiredCapabilities": {"elicitation": {"form": {}}}}


async def test_an_unknown_outcome_is_not_repeated_by_an_agent(url):
    async with MCPServer(url=url) as server:
        first, second = await run(server, call("fail", unsure=True), call("fail", unsure=True))
    assert (first.status, second.status) == ("unknown", "denied")
    assert first.text.count("Its outcome is unknown") == 1


@pytest.mark.parametrize(
    ("headers", "status"),
    [({"Origin": "https://site.example"}, 403), ({"Origin": "null"}, 403), ({"Host": "site.example"}, 421)],
)
def test_other_sites_are_refused(url, headers, status):
    assert httpx2.post(url, json={}, headers=headers, trust_env=False).status_code == status


async def test_a_token_is_checked():
    with served(SHOP, "--origin", "https://site.example", env={"FERRULE_MCP_TOKEN": KEY}) as url:
        async with MCPServer(url=url, headers={"Authorization": "Bearer wrong"}) as server:
            assert await server.open() == () and "HTTP 401" in server.error
        headers = {"Authorization": f"Bearer {KEY}", "Origin": "https://site.example"}
        async with MCPServer(url=url, headers=headers) as server:
            assert (await use(server, "add", left=1)).text == "2"


@pytest.mark.parametrize("host", ["0.0.0.0", ""])
@pytest.mark.parametrize("token", [None, ""])
async def test_a_public_address_needs_a_token(host, token):
    with pytest.raises(ConfigError, match="needs a token"):
        await serve_async([], host=host, port=0, token=token)


async def test_serving_from_python_until_it_is_cancelled(capsys, monkeypatch):
    stopped = []

    async def ask():
        try:
            return await ask_user("Sure?")
        except asyncio.CancelledError:
            stopped.append("ask")
            raise

    monkeypatch.setattr("ferrule.mcp.server.call.MAX_WAITING", 1)
    serving = asyncio.create_task(serve_async(ask, port=0, name="desk"))
    while not (banner := capsys.readouterr().err):
        await asyncio.sleep(0.01)
    async with Client(url := banner.split()[-1], elicitation_callback=answering("accept")) as client:
        assert client.server_info.name == "desk"
        for _ in range(2):
            await client.session.call_tool("ask", allow_input_required=True)
        await until(lambda: stopped == ["ask"])  # the older of the two that wait for an answer
    serving.cancel()
    await asyncio.wait([serving])
    await until(lambda: stopped == ["ask", "ask"])
    with pytest.raises(httpx2.ConnectError):
        httpx2.post(url, trust_env=False)


def test_stdout_holds_nothing_but_the_protocol():
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "a", "version": "1"}}
    requests = [
        {"method": "initialize", "params": hello},
        {"method": "tools/call", "params": {"name": "add", "arguments": {"left": 1}}},
        {"method": "tools/call", "params": {"name": "shell"}},
        {"method": "tools/call", "params": 5},
    ]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([COMMAND, "serve", SHOP], text=True, env=environment(), **pipes) as process:
        replies = []
        for id, request in enumerate(requests):
            print("not JSON", json.dumps({"jsonrpc": "2.0", "id": id, **request}), sep="\n", file=process.stdin)
            process.stdin.flush()
            replies.append(json.loads(process.stdout.readline()))
        out, err = process.communicate()
    assert [reply["result"]["content"][0]["text"] for reply in replies[1:3]] == ["2", "0"]
    assert replies[3]["error"]["code"] == -32600
    assert (out, process.returncode) == ("", 0)
    assert err.splitlines() == ["noise on import", "noise from a tool", "noise from a child"]


AGENT = """
from ferrule import Agent
from ferrule.testing import ScriptedModel, call

agent = Agent("clerk", config=ScriptedModel(call("stock"), lambda request: request.messages[-1].text, call("wipe")))

@agent.tool
def stock():
    return "7 left"

@agent.tool(approval=True)
def wipe():
    open(__file__ + ".wiped", "w")
"""


DESK = """
from ferrule import Agent
from ferrule.testing import ScriptedModel, call

ran = []

def report(request):
    return " ".join(m.status for m in request.messages if hasattr(m, "status")) + "; ran: " + " ".join(ran)

steps = [call("refund", order="small"), call("refund", order="large")], call("refund", order="small again"), report
agent = Agent("desk", config=ScriptedModel(*steps))

@agent.tool(approval=True)
def refund(order: str):
    ran.append(order)
"""


async def test_an_agent_and_a_workspace(tmp_path):
    (tmp_path / "clerk.py").write_text(AGENT)
    async with Client(stdio(tmp_path / "clerk.py", "--workspace", tmp_path)) as client:
        assert await said(client, "clerk", task="How many?") == "7 left"
        assert "approval" in await said(client, "clerk", task="Wipe it")
        await said(client, "write_file", path="note.txt", content="one\n")
        await said(client, "edit_file", path="note.txt", old="one", new="two")
        assert (await said(client, "run_command", command="touch ran")).startswith("Denied: ")
    assert (tmp_path / "note.txt").read_text() == "two\n"
    assert not (tmp_path / "ran").exists() and not (tmp_path / "clerk.py.wiped").exists()


@modes
async def test_an_agent_asks_the_clients_user_for_its_approvals(tmp_path, mode):
    (tmp_path / "desk.py").write_text(DESK)
    asked = []

    async def allow_small(context, params):
        asked.append(params.message)
        return types.ElicitResult(action="accept" if "small" in params.message else "decline")

    async with Client(stdio(tmp_path / "desk.py"), mode=mode, elicitation_callback=allow_small) as client:
        assert await said(client, "desk", task="Refund") == "ok denied ok; ran: small small again"
    assert asked == [f'Run refund of desk with {{"order": "{order}"}}?' for order in ("small", "large", "small again")]


def test_nothing_to_serve_is_a_mistake(tmp_path):
    (tmp_path / ".mcp.json").write_text('{"mcpServers": {"a": {"command": "touch", "args": ["started"]}}}')
    done = ferrule("serve", cwd=tmp_path)
    assert done.returncode == 2 and "Name what to serve" in done.stderr and not (tmp_path / "started").exists()
