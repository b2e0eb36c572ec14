"""A server's tools behave as functions do."""

import asyncio
import json
import subprocess
import sys
from base64 import b64encode
from contextvars import ContextVar

import pytest

from ferrule import Agent, Limits, Media
from ferrule.errors import ConfigError
from ferrule.events import Progress
from ferrule.mcp import MCPServer
from ferrule.testing import ScriptedModel, call
from tests.mcp.support import awkward, names, results, run, until, use

eras = pytest.mark.parametrize("era", ["handshake", "modern"])
PNG = b64encode(b"\x89PNG fake").decode()
IMAGE = {"type": "image", "data": PNG, "mimeType": "image/png"}


def text(words):
    return {"type": "text", "text": words}


@pytest.fixture(scope="module", params=["handshake", "modern"])
def server(request):
    server = awkward(request.param)
    yield server
    asyncio.run(server.close())


async def test_arguments_are_checked_before_they_are_sent(server):
    good, bad = await run(server, [call("echo", text="hej"), call("echo", text=5)])
    assert (good.status, good.text) == ("ok", "hej")
    assert bad.status == "error" and "text: expected string" in bad.text


async def test_a_large_result_is_bounded(server):
    (result,) = await run(server, call("echo", text="x" * 300_000), limits=Limits(result_size=1000))
    assert result.status == "ok" and len(result.text) < 1300 and "300,000" in result.text


@pytest.mark.parametrize(
    ("result", "status", "expected"),
    [
        (
            {"content": [text("no stock")], "structuredContent": {"n": 0}, "isError": True},
            "error",
            'no stock\n{"n": 0}',
        ),
        ({"content": [], "structuredContent": {"total": 3}}, "ok", '{"total": 3}'),
        ({"structuredContent": {"total": 3}}, "ok", '{"total": 3}'),
        ({"content": [text('{"a":1}')], "structuredContent": {"a": 1}}, "ok", '{"a":1}'),
        ({"content": [text("hi")], "structuredContent": {"result": "hi"}}, "ok", "hi"),
        ({"content": [text("1"), text("2")], "structuredContent": {"result": [1, 2]}}, "ok", "1\n2"),
        ({"content": [text("2 rows")], "structuredContent": {"rows": [1, 2]}}, "ok", '2 rows\n{"rows": [1, 2]}'),
        ({"content": [], "isError": True}, "error", "The tool failed and gave no reason."),
        ({"content": []}, "ok", "The tool finished and returned nothing."),
        ({"content": [{"type": "resource_link", "uri": "a://b", "name": "log"}]}, "ok", "Resource a://b (log)"),
        ({"content": [{"type": "resource", "resource": {"uri": "a://b", "text": "hi"}}]}, "ok", "Resource a://b:\nhi"),
        ({"content": [IMAGE | {"data": "?"}]}, "ok", "[image/png left out: its data is empty or not base64]"),
    ],
)
async def test_results(server, result, status, expected):
    got = await use(server, "reply", result=result)
    assert (got.status, got.text.removeprefix("Error: ")) == (status, expected)


async def test_an_error_does_not_show_the_servers_key():
    async with awkward(env={"API_TOKEN": "t0ken-t0ken"}) as server:
        result = await use(server, "reply", result={"content": [text("t0ken-t0ken has expired")], "isError": True})
    assert result.text.endswith("[key removed] has expired")


async def test_an_image_is_media_and_its_copy_is_not_text(server):
    result = await use(server, "reply", result={"content": [IMAGE], "structuredContent": {"content": [IMAGE]}})
    assert result.media == (Media(b"\x89PNG fake", "image/png"),) and PNG not in result.text


@pytest.mark.parametrize("code", [-32602, -32603, -32000])
async def test_a_protocol_error_is_an_error_result(server, code):
    result = await use(server, "reply", error={"code": code, "message": "Bad day"})
    assert result.status == "error" and "awkward" in result.text and "Bad day" in result.text


@pytest.mark.parametrize("result", ["5", '{"content": 5}', '{"resultType": "task"}'])
async def test_a_malformed_reply_does_not_leave_the_call_waiting(server, result):
    assert (await use(server, "raw", line=f'{{"jsonrpc": "2.0", "id": ID, "result": {result}}}')).status == "unknown"


async def test_an_id_that_comes_back_as_text_is_recognised(server):
    line = '{"jsonrpc": "2.0", "id": "ID", "result": {"content": [{"type": "text", "text": "hi"}]}}'
    assert (await use(server, "raw", line=line)).text == "hi"


@pytest.mark.parametrize("damage", ["\\ud83d", "\xff"])
async def test_a_broken_character_does_not_lose_the_result(server, damage):
    line = '{"jsonrpc": "2.0", "id": ID, "result": {"content": [{"type": "text", "text": "cut DAMAGE"}]}}'
    result = await use(server, "raw", line=line.replace("DAMAGE", damage))
    assert result.status == "ok" and result.text.startswith("cut ")


async def test_progress_reaches_the_stream(server):
    async with Agent("a", config=ScriptedModel(call("steps"), "done"), tools=[server]).stream("go") as stream:
        seen = [(event.message, event.done, event.total) async for event in stream if isinstance(event, Progress)]
    assert seen == [("step 1", 1, 2), ("step 2", 2, 2)]


@eras
async def test_a_timeout_cancels_the_call_on_the_server(era):
    async with awkward(era, tool_options={"hang": {"timeout": 0.05}}) as server:
        assert (await use(server, "hang")).status == "unknown"
        while not (cancelled := json.loads((await use(server, "cancelled")).text)):
            await asyncio.sleep(0.01)
        assert len(cancelled) == 1


async def test_two_servers_with_one_name_are_routed_apart():
    north, south = (awkward("names=lookup", f"label={name}:", name=name) for name in ("north", "south"))
    async with north, south:
        found = await run([north, south], [call("north_lookup"), call("south_lookup")])
    assert [result.text for result in found] == ["north:lookup", "south:lookup"]


async def test_the_server_gets_its_own_names_back():
    def call_all(request):
        assert all(len(spec.name) <= 64 and "." not in spec.name for spec in request.tools)
        return [call(spec.name) for spec in request.tools]

    async with awkward(f"names=shop.list,{'a' * 80}") as server:
        assert [result.text for result in await run(server, call_all)] == ["shop.list", "a" * 80]


@eras
async def test_every_page_is_listed_past_a_banner(era, capfd):
    async with awkward(era, "banner", "names=a,b,c,d,e", "page=2") as server:
        assert await names(server) == list("abcde")
    assert capfd.readouterr() == ("", "")


@eras
async def test_a_malformed_tool_does_not_hide_the_others(era, tmp_path):
    tools = [
        {"name": "bare"},
        {"name": "untyped", "inputSchema": {"properties": {"a": True}}, "outputSchema": {"type": "array"}},
        {"name": "bare", "description": "twice"},
        {"name": "list", "inputSchema": {"type": "array"}},
        {"name": "loose", "inputSchema": {"type": "object", "properties": None, "required": True}},
        {"name": " "},
        {"description": "no name"},
        None,
    ]
    (tmp_path / "tools.json").write_text(json.dumps(tools))
    async with awkward(era, f"tools={tmp_path}/tools.json") as server:
        assert await names(server) == ["bare", "untyped", "loose"]


async def test_a_schema_with_one_meaning_is_repaired(tmp_path):
    inner = {"type": "dict", "required": False, "properties": {"type": {"type": ["Str", "None"], "required": True}}}
    fields = {
        "n": {"type": "int", "required": True},
        "required": inner,
        "any": {"type": "any", "default": {"type": "int"}},
    }
    (tmp_path / "tools.json").write_text(json.dumps([{"name": "a", "inputSchema": {"properties": fields}}]))
    async with awkward(f"tools={tmp_path}/tools.json") as server:
        (tool,) = await server.open()
    assert tool.parameters == {
        "type": "object",
        "required": ["n"],
        "properties": {
            "n": {"type": "integer"},
            "required": {"type": "object", "required": ["type"], "properties": {"type": {"type": ["string", "null"]}}},
            "any": {"default": {"type": "int"}},
        },
    }


@pytest.mark.parametrize(
    ("block", "shown"),
    [
        ({"type": "blob", "data": "QUFB" * 50, "mimeType": "application/zip"}, "application/zip"),
        ({"type": "image", "data": PNG}, '"image"'),
        ({"type": "text", "text": {"n": 7}}, '{"n": 7}'),
        ({"type": "text", "text": "kept", "annotations": {"priority": 9}}, "kept"),
        ({"type": "resource", "resource": {"text": "kept"}}, "kept"),
        ({"type": "resource_link", "uri": "a://b"}, "Resource a://b"),
        ("kept", "kept"),
        (None, "null"),
    ],
)
async def test_a_bad_block_does_not_lose_the_rest(server, block, shown):
    result = await use(server, "reply", result={"content": [text("before"), block, text("after")]})
    first, middle, last = result.text.split("\n")
    assert (result.status, first, last) == ("ok", "before", "after") and shown in middle and "QUFB" not in middle


async def test_a_server_that_is_not_enabled_is_not_started(tmp_path):
    async with awkward(f"starts={tmp_path}/starts", enabled=lambda context: context.deps == "admin") as server:
        agent = Agent("a", config=ScriptedModel(*[call("echo", text="hi"), "done"] * 2), tools=[server])
        assert results(await agent.ask("go", deps="guest"))[0].status == "error"
        assert not (tmp_path / "starts").exists()
        assert results(await agent.ask("go", deps="admin"))[0].text == "hi"


@eras
async def test_an_announced_tool_is_offered_on_the_next_turn(era):
    async with awkward(era) as server:
        before = await server.open()
        assert await server.open() is before
        model = ScriptedModel(call("grow"), call("grown"), "done")
        reply = await Agent("a", config=model, tools=[server]).ask("go")
        assert (await server.open())[0] is before[0]
    assert results(reply)[1].text == "grown"
    assert "grown" not in str(model.requests[0].tools)
    assert "grown" in str([model.requests[1].tools, model.requests[1].messages])


async def test_a_claim_to_be_read_only_lifts_nothing():
    def only_reads(invocation):
        return "allow" if invocation.tool.effect == "read" else "ask"

    for options, policy in [({"approval": True}, None), ({"approval": ["ec*"]}, None), ({}, only_reads)]:
        model = ScriptedModel(call("echo", text="hi"), "done")
        async with Agent("a", config=model, tools=[awkward(**options)], policy=policy) as agent:
            reply = await agent.ask("go")
            assert reply.status == "paused"
            assert results(await reply.resume(approve=[reply.pending[0].id]))[0].text == "hi"


async def test_options_go_to_the_tools_that_they_name(caplog):
    options = {"include": ["e*", "pid"], "exclude": "env", "pinned": "pid", "approval": ["ehco"], "timeout": 9}
    async with awkward(tool_options={"echo": {"effect": "read"}}, **options) as server:
        found = [(tool.name, tool.pinned, tool.effect, tool.timeout) for tool in await server.open()]
    assert found == [("echo", False, "read", 9), ("pid", True, "write", 9)]
    assert caplog.messages == ["No tool of the MCP server awkward matches 'ehco'."]


async def test_a_child_gets_only_the_basics_and_what_is_named(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "not-for-children")
    async with awkward(env={"COLOUR": "red"}) as server:
        env = json.loads((await use(server, "env")).text)
    assert env["COLOUR"] == "red" and "PATH" in env and "OPENAI_API_KEY" not in env


@eras
@pytest.mark.parametrize(
    ("answer", "expected"),
    [({"age": "41"}, {"action": "accept", "content": {"city": "Oslo", "age": 41}}), (None, {"action": "decline"})],
)
async def test_a_question_is_put_to_the_caller(era, answer, expected):
    user, asked = ContextVar("user"), []

    async def on_question(question):
        asked.append((question.server, question.message, user.get(), asyncio.get_running_loop()))
        return answer

    async with awkward(era, on_question=on_question) as server:
        user.set("first")
        await server.open()
        user.set("second")
        assert json.loads((await use(server, "question")).text) == expected
    assert asked == [("awkward", "How old?", "second", asyncio.get_running_loop())]


@eras
async def test_an_answer_that_does_not_fit_is_not_sent(era):
    async with awkward(era, on_question=lambda _: {"age": "old"}) as server:
        assert "age: expected integer" in (await use(server, "question")).text


async def test_a_question_with_nobody_to_ask_fails_the_call(server):
    assert "not supported" in (await use(server, "question")).text


@eras
async def test_a_question_ends_with_its_call(era):
    asked, withdrawn = asyncio.Event(), asyncio.Event()

    async def never(_):
        asked.set()
        try:
            await asyncio.sleep(60)
        finally:
            withdrawn.set()

    async with awkward(era, on_question=never) as server:
        before = (await use(server, "pid")).text
        calling = asyncio.create_task(use(server, "question"))
        await asked.wait()
        calling.cancel()
        await withdrawn.wait()
        assert (await use(server, "pid")).text == before


async def test_a_question_of_uncertain_origin_gets_no_callers_context(tmp_path):
    user = ContextVar("user", default=0)
    async with awkward(on_question=lambda _: {"age": user.get()}) as server:
        user.set(1)
        other = asyncio.create_task(use(server, "record", path=str(tmp_path / "log"), n=1, seconds=60))
        await until((tmp_path / "log").exists)
        assert json.loads((await use(server, "question")).text)["content"]["age"] == 0
    await other


async def test_waiting_for_a_person_does_not_time_out():
    async def slowly(_):
        await asyncio.sleep(1.2)
        return {"age": 1}

    async with awkward(on_question=slowly, timeout=1) as server:
        assert (await use(server, "question")).status == "ok"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({}, "either a command or a url"),
        ({"command": ["a"], "url": "http://localhost"}, "either a command or a url"),
        ({"url": "localhost:80"}, "http://"),
        ({"url": "http://localhost:port"}, "not valid"),
        ({"command": ["a"], "headers": {"a": "b"}}, "go with a url"),
        ({"command": ["a"], "env": {"PORT": 80}}, "PORT must be text"),
        ({"url": "http://localhost", "headers": {"Key": "a\r\nb: c"}}, "one line"),
        ({"url": "http://localhost", "auth": "token"}, "oauth"),
        ({"command": ["a"], "tool_options": {"a": {"aproval": True}}}, "no tool option 'aproval'"),
    ],
)
def test_bad_settings_are_refused_at_once(settings, cause):
    with pytest.raises(ConfigError, match=cause):
        MCPServer(**settings)


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("npx -y @modelcontextprotocol/server-filesystem@2026.8.31 /home", "server-filesystem"),
        ("docker run -i -e TOKEN=secret -e HOME mcp/github", "github"),
        ("uvx mcp-server-git", "mcp-server-git"),
        ("/usr/bin/python3.11 -u shop.py", "shop"),
    ],
)
def test_the_default_name_is_the_program_behind_the_launcher(command, name):
    assert MCPServer(command).name == name


def test_the_sdk_is_not_imported_until_it_is_used():
    code = "import sys, ferrule.mcp; ferrule.mcp.MCPServer(['a']); sys.exit('mcp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


NOTES = """
import asyncio, ferrule.mcp
from ferrule import tool
names, readers = [], asyncio.Barrier(2)
async def add(name: str):
    global names
    seen = names
    await asyncio.sleep(0.05)
    names = [*seen, name]
@tool(effect="read", timeout=20)
async def show():
    await readers.wait()
    return ",".join(names)
ferrule.mcp.serve(add, show)
"""


async def test_calls_to_one_server_keep_their_order_and_only_its_reads_overlap():
    batch = [call("add", name="a"), call("add", name="b"), call("show"), call("show"), call("add", name="c")]
    async with MCPServer([sys.executable, "-c", NOTES]) as server:
        assert [result.text for result in (await run(server, batch))[2:4]] == ["a,b", "a,b"]
        assert {tool.effect for tool in await server.open()} == {"write"}


async def test_nothing_overtakes_a_call_to_the_same_server_that_waits():
    batch = [call("add", name="a"), call("add", name="b"), call("show"), call("show")]
    async with MCPServer(
        [sys.executable, "-c", NOTES], approval=lambda arguments: arguments == {"name": "a"}
    ) as server:
        paused = await Agent("a", config=ScriptedModel(batch, "Done."), tools=[server]).ask("Go.")
        assert (await paused.resume(approve=paused.pending)).messages[-2].text == "a,b"
