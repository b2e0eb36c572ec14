"""Servers start once, are restarted when they die, and leave no process behind."""

import asyncio
import gc
import os
import random
import shlex
import signal
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from ferrule import Agent, Limits
from ferrule.mcp import MCPServer, framing
from ferrule.mcp.client import supervisor
from ferrule.testing import ScriptedModel, call
from tests.mcp.support import awkward, awkward_command, names, results, run, running, until, use

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses signals and sh")


def launched(*flags):
    """The real server is a grandchild, as under npx."""
    return ["sh", "-c", f"{shlex.join(awkward_command(*flags))}; true"]


def started(path):
    return [int(line) for line in path.read_text().split()] if path.exists() else []


async def pid(server):
    return int((await use(server, "pid")).text)


def test_one_process_serves_every_loop_and_thread(tmp_path):
    def model(request):
        return call("pid") if len(request.messages) == 1 else request.messages[-1].text

    with Agent("a", config=ScriptedModel(then=model), tools=[awkward(f"starts={tmp_path}/starts")]) as agent:
        assert started(tmp_path / "starts") == []
        with ThreadPoolExecutor(4) as pool:
            replies = list(pool.map(lambda _: asyncio.run(agent.ask("go")), range(4)))
        replies += [agent.ask_sync("go"), asyncio.run(agent.ask("go"))]
    (only,) = started(tmp_path / "starts")
    assert {reply.text for reply in replies} == {str(only)} and not running(only)


async def test_servers_start_side_by_side(tmp_path):
    """Each waits for the other to have begun."""
    one, two = (awkward(f"starts={tmp_path / a}", f"after={tmp_path / b}", f"names={a}") for a, b in ("ab", "ba"))
    async with one, two:
        assert [result.text for result in await run([one, two], [call("a"), call("b")])] == ["a", "b"]


@pytest.mark.parametrize("era", ["handshake", "modern"])
async def test_a_death_is_reported_and_the_call_is_not_repeated(era, tmp_path):
    async with awkward(era, f"starts={tmp_path}/starts", name="shop") as server:
        died, again, after = await run(server, call("die"), call("die"), call("echo", text="back"))
    assert died.status == "unknown" and all(part in died.text for part in ("shop", "code 3", "out of memory"))
    assert (again.status, after.text, len(started(tmp_path / "starts"))) == ("denied", "back", 2)


async def test_a_death_is_noticed_while_a_grandchild_holds_the_pipes(tmp_path):
    command = ["sh", "-c", f"sleep 120 & echo $! > {tmp_path}/left; exec {shlex.join(awkward_command())}"]
    async with MCPServer(command) as server:
        assert (await use(server, "die")).status == "unknown"
        await until(lambda: not running(started(tmp_path / "left")[0]))


async def test_a_call_that_the_dead_server_never_read_is_sent_to_the_next():
    async with awkward() as server:
        first = int((await use(server, "pid", last=True)).text)
        assert await pid(server) != first


async def test_a_server_that_will_not_start_is_reported_once_and_spares_the_others(tmp_path, caplog):
    flags = f"starts={tmp_path}/starts", f"needs={tmp_path}/absent"
    broken = awkward(*flags, name="broken", env={"API_TOKEN": "t0ken-t0ken-t0ken"})
    missing, silent = MCPServer([tmp_path / "nowhere"]), awkward(f"after={tmp_path}/absent", start_timeout=0.2)
    async with broken, missing, silent, awkward() as good:
        found = await run([broken, missing, silent, good], call("echo", text="a"), call("echo", text="b"))
        assert [result.text for result in found] == ["a", "b"]
        assert "cannot log in with [key removed]" in broken.error and "code 1" in broken.error
        assert "nowhere" in missing.error and "0.2 seconds" in silent.error and good.error is None
    assert len(started(tmp_path / "starts")) == 1 and len(caplog.messages) == 3
    assert "cannot log in" in caplog.text and "\x1b" not in "".join(caplog.messages)


async def test_a_server_that_failed_is_tried_again_later(tmp_path, monkeypatch):
    monkeypatch.setattr(supervisor, "_FIRST_PAUSE", 0.01)
    async with awkward(f"needs={tmp_path}/key", "names=a") as server:
        assert await names(server) == []
        (tmp_path / "key").touch()
        while not await names(server):
            await asyncio.sleep(0.01)
        assert server.error is None


async def test_a_failed_restart_is_an_error_result(tmp_path):
    (tmp_path / "key").touch()
    async with awkward(f"needs={tmp_path}/key") as server:
        await use(server, "die")
        (tmp_path / "key").unlink()
        result = await use(server, "echo", text="a")
        assert result.status == "error" and "cannot log in" in result.text
        (tmp_path / "key").touch()
        assert (await use(server, "echo", text="a")).text == "a"


async def test_a_server_that_exits_on_the_probe_gets_the_handshake(tmp_path):
    async with awkward("fragile", f"starts={tmp_path}/starts") as server:
        await use(server, "die")
        await pid(server)
    assert len(started(tmp_path / "starts")) == 3  # its era is remembered


async def test_an_endless_message_is_refused(monkeypatch):
    monkeypatch.setattr(framing, "MAX_MESSAGE", 100_000)
    async with awkward() as server:
        result = await use(server, "raw", line="x", times=5_000_000)
        assert result.status == "unknown" and "more than" in result.text
        assert (await use(server, "echo", text="a")).text == "a"


async def test_closing_ends_a_launcher_and_a_server_that_ignores_everything():
    async with MCPServer(launched("stubborn")) as server:
        real = await pid(server)
        launcher = os.getpgid(real)
    assert launcher != real and not running(launcher) and not running(real)


async def test_servers_close_in_any_order_from_any_task():
    async with awkward() as one, awkward() as two:
        first, second = await pid(one), await pid(two)
        await asyncio.create_task(one.close())
        assert not running(first) and await pid(two) == second
        assert await pid(one) != first


async def test_closing_settles_a_call_that_is_under_way(tmp_path):
    server = awkward()
    calling = asyncio.create_task(use(server, "record", path=str(tmp_path / "log"), n=1, seconds=60))
    await until((tmp_path / "log").exists)
    await server.close()
    assert (await calling).status == "unknown"


async def test_closing_during_the_start_leaves_nothing(tmp_path):
    server = awkward(f"starts={tmp_path}/starts", f"after={tmp_path}/absent")
    opening = asyncio.create_task(server.open())
    await until(lambda: started(tmp_path / "starts"))
    await server.close()
    assert await opening == () and not any(map(running, started(tmp_path / "starts")))


async def test_a_server_that_is_dropped_is_closed():
    process = await pid(awkward())
    await until(lambda: gc.collect() is not None and not running(process))


PROGRAM = """
import asyncio, os, sys, time
from ferrule import Agent
from ferrule.mcp import MCPServer
from ferrule.testing import ScriptedModel, call

server = MCPServer(sys.argv[2:])
def pid():
    agent = Agent("a", config=ScriptedModel(call("pid"), "done"), tools=[server])
    print(asyncio.run(agent.ask("go")).messages[-2].text, flush=True)

pid()
if sys.argv[1] == "fork":
    if os.fork():
        os.wait()
    pid()
elif sys.argv[1] == "wait":
    time.sleep(120)
"""


def program(mode, *command):
    arguments = [sys.executable, "-X", "dev", "-W", "ignore:This process", "-c", PROGRAM, mode, *command]
    return subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


@pytest.mark.slow
def test_a_program_that_never_closes_prints_nothing_and_leaves_nothing():
    out, err = program("exit", *launched("stubborn")).communicate()
    assert "Warning" not in err and "Traceback" not in err and not running(int(out))


@pytest.mark.slow
async def test_no_server_outlives_a_killed_program():
    with program("wait", *launched("stubborn")) as process:
        real = int(process.stdout.readline())
        launcher = os.getpgid(real)
        process.kill()
    await until(lambda: not running(real) and not running(launcher))


linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux hands orphans to a reaper")


def with_daemon(folder):
    """The server starts one that has a session of its own, no parent and no variables, and ignores SIGTERM."""
    daemon = f"trap '' TERM; echo $$ > {folder}/daemon; exec sleep 120"
    start = f"(setsid env -i sh -c {shlex.quote(daemon)} <&- >&- 2>&- &)"
    return ["sh", "-c", f"{start}; exec {shlex.join(awkward_command(f'after={folder}/daemon'))}"]


@linux
@pytest.mark.parametrize("last_call", ["pid", "die"])
async def test_a_daemon_ends_with_its_server(last_call, tmp_path):
    async with MCPServer(with_daemon(tmp_path)) as server:
        await use(server, last_call)
    assert not running(*started(tmp_path / "daemon"))


@linux
@pytest.mark.slow
async def test_no_daemon_outlives_a_killed_program(tmp_path):
    with program("wait", *with_daemon(tmp_path)) as process:
        process.stdout.readline()
        (daemon,) = started(tmp_path / "daemon")
        assert running(daemon)
        process.kill()
    await until(lambda: not running(daemon))


@linux
async def test_a_server_ends_with_its_reaper():
    async with awkward("stubborn") as server:
        os.kill(os.getpgid(first := await pid(server)), signal.SIGKILL)
        await until(lambda: not running(first))
        assert await pid(server) != first


async def test_the_signal_that_ended_a_server_is_reported():
    async with MCPServer(["sh", "-c", "kill -s PIPE $$"]) as server:
        assert await names(server) == [] and f"Signal {signal.SIGPIPE:d} ended it" in server.error


@pytest.mark.slow
def test_a_forked_child_gets_its_own_server():
    parent, child, parent_again = map(int, program("fork", *awkward_command()).communicate()[0].split())
    assert parent == parent_again != child and not running(parent) and not running(child)


def children():
    return {pid for path in Path("/proc/self/task").glob("*/children") for pid in path.read_text().split()}


@pytest.mark.slow
@pytest.mark.parametrize("era", ["handshake", "modern"])
async def test_a_hundred_kills_in_a_thousand_calls(era, tmp_path):
    log, starts, chance, killed = tmp_path / "log", tmp_path / "starts", random.Random(0), set()
    before, files = children(), len(os.listdir("/dev/fd"))

    async def kill(seconds: float):
        """In the same batch as ten calls, so that it strikes before, during or after them."""
        await until(lambda: started(starts)[-1] not in killed)
        await asyncio.sleep(seconds)
        killed.add(victim := started(starts)[-1])
        os.kill(victim, signal.SIGKILL)
        await until(lambda: not running(victim))  # dying, it could take in the next batch, and none would restart it

    def batch(first):
        calls = [call("record", path=str(log), n=n, seconds=chance.random() / 50) for n in range(first, first + 10)]
        return [*calls, call("kill", seconds=chance.random() / 10)]

    model = ScriptedModel(*map(batch, range(0, 1000, 10)), "done")
    async with Agent("a", config=model, tools=[awkward(era, f"starts={starts}"), kill], limits=Limits(200)) as agent:
        found = [result for result in results(await agent.ask("go")) if result.name == "record"]
    effects = Counter(started(log))
    assert len(killed) == 100 and len(found) == len({result.call_id for result in found}) == 1000
    assert {"ok", "unknown"} <= {result.status for result in found}
    for n, result in enumerate(found):
        assert effects[n] in {"ok": [1], "unknown": [0, 1], "error": [0]}[result.status]
        assert result.status != "ok" or result.text == str(n)
    assert not any(map(running, started(starts))) and children() <= before
    assert len(os.listdir("/dev/fd")) <= files + 3  # the connection loop's own


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("ferrule.tools.registry.AFTER_ANOTHER", 0.01)
    monkeypatch.setattr("ferrule.tools.registry.BESIDE_FIXED_TOOLS", 0.01)


async def test_a_hung_server_is_named_and_joins_once_it_answers(impatient, tmp_path, caplog):
    async with awkward(f"after={tmp_path}/go", "names=late", name="slow", start_timeout=900) as slow, awkward() as good:
        found = await run([slow, good], call("echo", text="a"), call("echo", text="b"))
        assert [result.text for result in found] == ["a", "b"]
        assert caplog.messages == [slow.error] and "slow has not answered" in slow.error
        (tmp_path / "go").touch()
        await until(lambda: not slow.error)
        assert (await use([slow, good], "late")).text == "late"


async def test_a_hung_server_does_not_hold_up_functions(impatient, tmp_path):
    def add(a: int, b: int):
        return a + b

    async with awkward(f"after={tmp_path}/never", start_timeout=900) as hung:
        assert (await use([hung, add], "add", a=1, b=2)).text == "3"


@pytest.mark.parametrize("why", ["required", "alone", "approved"])
async def test_a_slow_server_that_is_needed_is_waited_for(impatient, tmp_path, why):
    go = tmp_path / "go"
    slow = awkward(f"after={go}", "names=late", name="slow", required=why == "required", approval=why == "approved")
    others = [] if why == "alone" else [awkward(required=True)]
    async with Agent("a", config=ScriptedModel(call("late"), "done"), tools=[slow, others]) as agent:
        if why == "approved":
            go.touch()
            await slow.open()
            paused = await agent.ask("go")
            await slow.close()
            go.unlink()
        asyncio.get_running_loop().call_later(0.5, go.touch)
        reply = await (paused.resume(approve=paused.pending) if why == "approved" else agent.ask("go"))
    assert results(reply)[0].text == "late"
