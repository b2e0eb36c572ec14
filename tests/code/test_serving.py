"""Programs with MCP on either side, and on the command line."""

import asyncio
import json
import sys
from pathlib import Path

import pytest
from mcp import Client

from examples.iced_tea.server import ScriptedServer, call
from ferrule import Middleware
from ferrule.code import Code
from ferrule.mcp import MCPServer
from tests.cli.conftest import SHOP
from tests.cli.support import environment, ferrule, last_said
from tests.code.shop import programmer
from tests.mcp.support import answering, said, stdio
from tests.support import results

pytestmark = pytest.mark.slow
BANK = [sys.executable, str(Path(__file__).with_name("bank.py"))]


async def test_a_servers_output_schemas_and_structured_values():
    class Censor(Middleware):
        async def on_call(self, call, proceed):
            value = await proceed(call)
            return value.replace("100", "***") if call.name == "account" else value

    program = "[(await accounts())[1], (await account(2))['cents'], await branch()]"
    async with programmer(Code(MCPServer(BANK)), program) as agent:
        assert json.loads(results(await agent.ask("Go."))[0].text) == [{"id": 2, "cents": 200}, 200, "007"]
        assert 'async def accounts() -> list[{"id": int, "cents": int}]' in agent.model.requests[0].tools[0].description
        censored = programmer(agent.registry.toolsets, "await account(1)", middleware=[Censor()])
        assert "***" in results(await censored.ask("Go."))[0].text


async def test_the_gateway_runs_a_program_and_asks_its_client_for_approvals(tmp_path):
    bank = {"command": BANK[0], "args": BANK[1:], "ferrule": {"approval": ["account"]}}
    (config := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"bank": bank}}))
    program, asked = "sum([(await account(each['id']))['cents'] for each in await accounts()])", []
    server = stdio("--mcp", config, "--code")
    async with Client(server, elicitation_callback=answering("accept", {}, asked)) as client:
        assert (await said(client, "run_code", code=program), len(asked)) == ("300", 2)
        [shown] = (await client.list_tools()).tools
        assert shown.name == "run_code" and "async def account(*, id: int)" in shown.description


def test_a_program_pauses_in_one_command_and_goes_on_in_another(tmp_path):
    (project := tmp_path / "project").mkdir()
    (project / "shop.py").write_text(SHOP)
    (project / "notes.txt").write_text("unpaid\n")
    first = "await read_file('notes.txt')"
    second = "await asyncio.gather(refund('A1'), refund('B2'))\nawait write_file('notes.txt', 'paid')\nawait add(1, 2)"
    with ScriptedServer() as model:
        options = {"cwd": project, "env": environment(HOME=str(tmp_path), **model.variables)}
        model.replies += [call("run_code", code=first), call("run_code", code=second), "Done."]
        paused = ferrule("run", "Go.", "--code", "-t", "shop.py", "-w", ".", "--thread", "t", **options)
        assert paused.returncode == 3 and "B2" in paused.stderr
        assert [each["function"]["name"] for each in model.requests[0]["tools"]] == ["run_code"]
        assert ferrule("threads", "approve", "t", "--all", **options).returncode == 0
        done = ferrule("threads", "resume", "t", **options)
        assert (done.stdout, last_said(model)) == ("Done.\n", "3") and "-unpaid" in done.stderr
    assert sorted((project / "paid").read_text().splitlines()) == ["A1 5", "B2 5"]
    assert ferrule("undo", **options).returncode == 0
    assert (project / "notes.txt").read_text() == "unpaid\n"


TILL = """
import asyncio
from ferrule import tool

paid = []

async def pay(id: int, seconds: float = 0):
    paid.append(id)
    await asyncio.sleep(seconds)
    if id == 66:
        raise TimeoutError

tools = [pay, tool(lambda: paid, name="ledger", effect="read"), tool(lambda: "x" * 40_000, name="rules", keep=True)]
"""


async def test_a_clients_next_program_repeats_no_write_unasked(tmp_path):
    (till := tmp_path / "till.py").write_text(TILL)
    async with Client(stdio(till, "--code")) as client:
        await client.call_tool("run_code", {"code": "await pay(1)\nawait pay(66)"})
        for program in "await pay(id='1')", "await pay(66, 0)":
            [refusal] = (await client.call_tool("run_code", {"code": program})).content
            assert "may already have taken effect" in refusal.text
        slow = {"code": "await pay(2, 2)\nawait asyncio.sleep(20)"}
        abandoned = asyncio.create_task(client.call_tool("run_code", slow))
        while "2" not in await said(client, "run_code", code="await ledger()"):
            pass
        abandoned.cancel()
        await asyncio.wait([abandoned])
        assert (await client.call_tool("run_code", slow)).is_error
        for _ in range(2):  # what has succeeded may be done again
            await said(client, "run_code", code="await pay(3)")
        assert await said(client, "run_code", code="await ledger()") == "[1, 66, 2, 3, 3]"
        assert await said(client, "run_code", code="await rules()") == "x" * 40_000


async def test_a_clients_user_may_allow_the_repeat(tmp_path):
    (till := tmp_path / "till.py").write_text(TILL)
    asked = []
    async with Client(stdio(till, "--code"), elicitation_callback=answering("accept", {}, asked)) as client:
        for _ in range(2):
            await client.call_tool("run_code", {"code": "await pay(66)"})
        assert (await said(client, "run_code", code="await ledger()"), len(asked)) == ("[66, 66]", 1)
