"""The CPU time of a run with a program, beside pydantic-ai's code mode, and as its calls grow. Linux only.

    python bench/program_cpu.py [FOLDER]

The peer is installed in a virtual environment under FOLDER. The sides take turns, so that they meet the same
machine. Each figure is a median, and includes the interpreter's worker processes. Models are scripted.
"""

import asyncio
import os
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from statistics import median

PEER = ["pydantic-ai-harness[code-mode]==1.1.0", "pydantic-ai-slim==2.85.0", "pydantic-monty==1.7.0"]
ROUNDS, RUNS = 15, 10  # a turn's runs
ONE_CALL = "await add(left=1, right=2)"
SHAPES = {
    "One after another": "for n in range({calls}):\n    await add(left=n, right=1)",
    "In one `gather`": "len(await asyncio.gather(*(add(left=n, right=1) for n in range({calls}))))",
    "Each approved": "len(await asyncio.gather(*(add(left=n, right=-1) for n in range({calls}))))",
    "Paused at the end, and replayed": "for n in range({calls}):\n    await add(left=n, right=1)\nawait add(0, -1)",
}


async def add(left: int, right: int) -> int:
    """Add two numbers."""
    return left + right


def cpu():
    """Of this process and its children, ended or not."""
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = time.process_time() + ended.ru_utime + ended.ru_stime
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            if int(stat.read_text().rpartition(")")[2].split()[1]) == os.getpid():
                seconds += sum(int(each.read_text().split()[0]) for each in stat.parent.glob("task/*/schedstat")) / 1e9
    return seconds


async def timed(run, times=1):
    before, start = cpu(), time.process_time()
    cpu()
    reading = time.process_time() - start  # which is no part of the run
    for _ in range(times):
        await run()
    return (cpu() - before - 2 * reading) / times


def ferrule_run(program, expected=None):
    from ferrule import Agent, Tool
    from ferrule.code import Code
    from ferrule.testing import ScriptedModel, call

    model = ScriptedModel(then=lambda request: "Done." if request.messages[1:] else call("run_code", code=program))
    tool = add if expected else Tool(add, approval=lambda right: right < 0)
    agent = Agent("bench", config=model, tools=[Code([tool], calls=10_000)])

    async def run():
        reply = await agent.ask("Go.")
        while reply.pending:
            reply = await reply.resume(approve=reply.pending)
        result = reply.messages[2]
        assert result.status == "ok" and expected in (None, result.text), result.text

    return run


def peer_run(type_check):
    from pydantic_ai import Agent
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel
    from pydantic_ai_harness.code_mode import CodeMode, CodeModeToolset

    if not type_check:  # it has no setting for this
        CodeModeToolset._build_type_check_stubs = staticmethod(lambda *_: None)

    async def reply(messages, _):
        return ModelResponse([TextPart("Done.") if messages[1:] else ToolCallPart("run_code", {"code": ONE_CALL})])

    agent = Agent(FunctionModel(reply), tools=[add], capabilities=[CodeMode()])

    async def run():
        result = await agent.run("Go.")
        assert result.all_messages()[2].parts[0].content == 3

    return run


async def take_turns(side):
    run = ferrule_run(ONE_CALL, "3") if side == "Ferrule" else peer_run(side == "pydantic-ai")
    await timed(run, 3)
    for _ in sys.stdin:
        print(await timed(run, RUNS), flush=True)


def beside_the_peer(folder):
    python = Path(folder, "code-mode/bin/python")
    if not python.exists():
        uv = Path(sys.executable).with_name("uv")
        subprocess.run([uv, "venv", "-q", "-p", sys.executable, python.parents[1]], check=True)
        subprocess.run([uv, "pip", "install", "-q", "-p", python, *PEER], check=True)
    sides = {"Ferrule": sys.executable, "pydantic-ai": python, "pydantic-ai, with no type check": python}
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    options["env"] = os.environ | {"OTEL_SDK_DISABLED": "true", "PYDANTIC_AI_NO_BANNER": "1"}
    seconds = {side: [] for side in sides}
    with ExitStack() as stack:
        processes = {
            side: stack.enter_context(subprocess.Popen([program, __file__, "--side", side], **options))
            for side, program in sides.items()
        }
        for _ in range(ROUNDS):
            for side, process in processes.items():
                print(file=process.stdin, flush=True)
                seconds[side].append(float(process.stdout.readline()))
    print("| A run with one inner call | CPU, ms | Times Ferrule's |\n| --- | --- | --- |")
    for side, figures in seconds.items():
        print(f"| {side} | {median(figures) * 1000:.2f} | {median(figures) / median(seconds['Ferrule']):.1f} |")


async def growth():
    sizes = 50, 500, 5000
    print("\n| CPU a call, ms | " + " | ".join(f"{size:,} calls" for size in sizes) + " |\n" + "| --- " * 4 + "|")
    await ferrule_run(ONE_CALL)()
    for name, program in SHAPES.items():
        each = [await timed(ferrule_run(program.format(calls=size)), 5000 // size) / size for size in sizes]
        print(f"| {name} | " + " | ".join(f"{seconds * 1000:.2f}" for seconds in each) + " |")

    print("\n| A pause at every call | CPU in all, ms | A resume, ms |\n| --- | --- | --- |")
    for size in 20, 200:
        seconds = await timed(ferrule_run(f"for n in range({size}):\n    await add(left=n, right=-1)"))
        print(f"| {size} calls | {seconds * 1000:,.0f} | {seconds * 1000 / size:.1f} |")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--side"]:
        asyncio.run(take_turns(sys.argv[2]))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            beside_the_peer(sys.argv[1] if sys.argv[1:] else scratch)
        asyncio.run(growth())
