import asyncio
import collections
import datetime
import enum
import logging
import sqlite3
from pathlib import PurePosixPath

import pytest
from pydantic import BaseModel

from ferrule import Agent, Limits, Media, Tool, ToolError
from ferrule.testing import ScriptedModel, call
from tests.support import result_of, results, run_python


class Plain:
    def __init__(self):
        self.size, self._secret = 3, "hidden"


class Broken:
    def __repr__(self):
        raise RuntimeError


class Model(BaseModel):
    at: datetime.date


class Mood(enum.StrEnum):
    GLAD = "glad"


CYCLE = []
CYCLE.append(CYCLE)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (None, "The tool finished and returned nothing."),
        ("", "The tool returned empty text."),
        (" \n", "The tool returned empty text."),
        (0, "0"),
        (False, "false"),
        ([], "[]"),
        (Mood.GLAD, "glad"),
        ({"a": float("inf"), 1: "東京"}, '{"a": Infinity, "1": "東京"}'),
        ({(1, 2): 3}, "{(1, 2): 3}"),
        (CYCLE, "[[...]]"),
        (Model(at=datetime.date(2024, 1, 2)), '{"at": "2024-01-02"}'),
        (PurePosixPath("a/b"), "a/b"),
        (collections.deque([1]), "[1]"),
        ({"a": 1}.keys(), '["a"]'),
        ({"rows": [collections.namedtuple("Row", "a")(1)]}, '{"rows": [{"a": 1}]}'),
        (range(10**9), "range(0, 1000000000)"),
        (Plain(), '{"size": 3}'),
        (b"text", "text"),
        ({"file": b"\xff\x00"}, '{"file": "Binary data, 2 bytes, starting b\'\\\\xff\\\\x00\'."}'),
        ("a\udcffb", "a\\udcffb"),
        (["a\udcffb"], '["a\\udcffb"]'),
        pytest.param(Broken(), "A Broken that cannot be shown as text.", id="broken"),
    ],
)
async def test_any_value_is_readable(value, text):
    result = await result_of(Tool(lambda: value, name="t"))
    assert (result.status, result.text) == ("ok", text)


async def test_media_come_with_their_text():
    image = Media(b"png", "image/png")
    result = await result_of(Tool(lambda: ["A cat:", image], name="t"))
    assert (result.text, result.media) == ("A cat:\n[image/png attached]", (image,))


@pytest.mark.parametrize("sync", [True, False])
@pytest.mark.parametrize(
    ("error", "text"),
    [
        (KeyError("id"), "KeyError: 'id'"),
        (ValueError(), "ValueError"),
        (ToolError("Try a later date."), "Try a later date."),
        (SystemExit(2), "SystemExit: the tool tried to exit with 2"),
        (asyncio.CancelledError(), "CancelledError"),
        (GeneratorExit(), "GeneratorExit"),
        (type("Errors", (Exception,), {"__len__": lambda self: 0})(), "Errors"),
        (
            ExceptionGroup("two", [OSError("a"), KeyError(1)]),
            "ExceptionGroup: two (2 sub-exceptions)\nOSError: a\nKeyError: 1",
        ),
    ],
)
async def test_errors_are_results(error, text, sync):
    def fail():
        raise error

    async def fail_async():
        raise error

    result = await result_of(fail if sync else fail_async)
    assert (result.status, result.text) == ("error", f"Error: {text}")


async def test_stop_iteration_does_not_hang_the_call():
    assert "StopIteration" in (await result_of(Tool(lambda: next(iter([])), name="t"))).text


async def test_the_traceback_goes_to_the_log_and_a_key_nowhere(caplog):
    key = "sk-0123456789abcdef"

    def leak():
        raise RuntimeError(f"bad key {key}")

    model = ScriptedModel([call("leak"), call("long")], "done")
    model.secrets = (key[:12], key)
    tools = [leak, Tool(lambda: key * 100, name="long")]
    with caplog.at_level(logging.WARNING, "ferrule"):
        reply = await Agent("a", config=model, tools=tools, limits=Limits(result_size=100)).ask("go")
    assert results(reply)[0].text == "Error: RuntimeError: bad key [key removed]"
    assert "Traceback" in caplog.text and "sk-0" not in caplog.text + repr(reply.entries)


async def test_a_long_result_keeps_its_ends():
    text = (await result_of(Tool(lambda: "START" + "x" * 100_000 + "END", name="t"))).text
    assert text.startswith("START") and text.endswith("END") and len(text) < 30_200
    assert "70,008 of 100,008 characters left out" in text


async def test_an_endless_generator_is_stopped():
    def forever():
        while True:
            yield 1

    assert "stopped after 100,000 items" in (await result_of(forever)).text


@pytest.mark.parametrize("entry", ["agent.ask_sync('go')", "asyncio.run(agent.ask('go'))"])
def test_a_hung_tool_blocks_neither_the_run_nor_the_exit(entry):
    done = run_python(f"""
        import asyncio, threading
        from ferrule import Agent, Tool
        from ferrule.testing import ScriptedModel, call
        hang = Tool(lambda: threading.Event().wait(), name="hang", timeout=0.05)
        agent = Agent("a", config=ScriptedModel(call("hang"), "done"), tools=[hang])
        print({entry}.messages[2].status)
    """)
    assert (done.stdout, done.stderr) == ("unknown\n", "")


@pytest.mark.parametrize(
    ("body", "entry"),
    [
        ("await asyncio.to_thread(time.sleep, 1000)", "agent.ask_sync('go')"),
        (
            "while True: await asyncio.gather(asyncio.sleep(1000), return_exceptions=True)",
            "asyncio.run(agent.ask('go'))",
        ),
        ("while True: await shrug()", "asyncio.run(agent.ask('go'))"),
    ],
)
def test_nor_does_a_hung_async_tool(body, entry):
    done = run_python(f"""
        import asyncio, contextlib, time
        from ferrule import Agent, Tool
        from ferrule.testing import ScriptedModel, call
        from ferrule.tools import executor
        executor.CLEANUP_SECONDS = 0.05
        async def shrug():
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.sleep(1000)
        async def hang():
            {body}
        agent = Agent("a", config=ScriptedModel(call("hang"), "done"), tools=[Tool(hang, timeout=0.05)])
        print({entry}.messages[2].status)
    """)
    assert (done.stdout, done.stderr) == ("unknown\n", "")


def test_ctrl_c_inside_an_async_tool_is_not_taken_for_its_failure():
    done = run_python("""
        import asyncio
        from ferrule import Agent
        from ferrule.testing import ScriptedModel, call
        async def pay():
            print("paid")
            raise KeyboardInterrupt
        chat = Agent("a", config=ScriptedModel(call("pay"), call("pay"), "done"), tools=[pay]).conversation()
        try:
            asyncio.run(chat.ask("go"))
        except KeyboardInterrupt:
            print(chat.messages[2].status, chat.resume_sync())
    """)
    assert (done.stdout, done.stderr) == ("paid\nunknown done\n", "")


@pytest.mark.parametrize("sync", [True, False])
async def test_a_cursor_is_read_on_the_thread_that_made_it(sync):
    def query():
        return sqlite3.connect(":memory:").execute("SELECT 1")

    async def query_async():
        return query()

    assert (await result_of(query if sync else query_async)).text == "[[1]]"
