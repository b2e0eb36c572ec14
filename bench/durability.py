"""What a stored run costs on SQLite, beside LangGraph with its SQLite checkpointer.

    python bench/durability.py [--venvs FOLDER] [--steps 20 200]

A step is one scripted model message and one tool call with a 2 KB result. The model is either in the process,
which leaves little but the cost of storing, or behind loopback HTTP in another, as in a real run. Both sides
use write-ahead logging and sync to disk before a tool begins and after it ends: for LangGraph that is
`durability="sync"`. Disk is every file of the store, its log included, at the run's end and again once the
process has exited. Each measurement has a process of its own, and the median of three is shown.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
import venv
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import product
from pathlib import Path
from statistics import median
from time import perf_counter, process_time

PEERS = ("langchain==1.7.1", "langchain-openai==1.8.11", "langgraph==1.3.6", "langgraph-checkpoint-sqlite==3.2.0")
SIDES = {"ferrule": "Ferrule", "langgraph": "LangGraph", "langgraph_delta": "LangGraph, DeltaChannel (beta)"}
RESUMED_ENTRIES = (1_000, 10_000)


def fetch(page: int) -> str:
    """Fetch a page."""
    return os.urandom(1000).hex()


class ChatServer(BaseHTTPRequestHandler):
    """The script behind the Chat Completions API. The model's name is the number of steps."""

    protocol_version, wbufsize = "HTTP/1.1", -1

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        step, message = len(request["messages"]) // 2, {"role": "assistant", "content": "done"}
        if more := step < int(request["model"]):
            function = {"name": "fetch", "arguments": json.dumps({"page": step})}
            message |= {
                "content": None,
                "tool_calls": [{"id": f"call_{step}", "type": "function", "function": function}],
            }
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if more else "stop"}
        body = json.dumps({"id": f"r{step}", "model": request["model"], "choices": [choice]}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def ferrule_agent(path, steps, url=""):
    from ferrule import Agent, Limits
    from ferrule.config import OpenAIConfig
    from ferrule.core.protocols import Model
    from ferrule.messages import Assistant, Call, Text
    from ferrule.stores import SQLiteStore

    class Script(Model):
        context_window = 10**9  # so that, as on the other side, nothing is compacted

        async def generate(self, request, sink):
            step = len(request.messages) // 2
            return Assistant((Call(f"call_{step}", "fetch", f'{{"page": {step}}}') if step < steps else Text("done"),))

    model = OpenAIConfig(str(steps), base_url=url, context_window=Script.context_window) if url else Script()
    return Agent("bench", config=model, tools=[fetch], store=SQLiteStore(path), limits=Limits(steps=None))


def ferrule(path, steps, url):
    agent = ferrule_agent(path, steps, url)
    return lambda: agent.ask_sync("Go.", thread="t").messages


def langgraph(path, steps, url, state_schema=None):
    import sqlite3

    from langchain.agents import create_agent
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import ChatGeneration, ChatResult
    from langchain_openai import ChatOpenAI
    from langgraph.checkpoint.sqlite import SqliteSaver

    class Script(BaseChatModel):
        @property
        def _llm_type(self):
            return "script"

        def bind_tools(self, tools, **_):
            return self

        def _generate(self, messages, *_, **__):
            step = len(messages) // 2
            calls = [{"id": f"call_{step}", "name": "fetch", "args": {"page": step}}] if step < steps else []
            return ChatResult(
                generations=[ChatGeneration(message=AIMessage("" if calls else "done", tool_calls=calls))]
            )

    saver = SqliteSaver(sqlite3.connect(path, check_same_thread=False))
    assert saver.conn.execute("PRAGMA synchronous").fetchone() == (2,)  # FULL
    model = ChatOpenAI(model=str(steps), base_url=url, api_key="x", use_responses_api=False) if url else Script()
    agent = create_agent(model, [fetch], checkpointer=saver, state_schema=state_schema)
    config = {"configurable": {"thread_id": "t"}, "recursion_limit": 10**6}
    return lambda: agent.invoke({"messages": [("user", "Go.")]}, config, durability="sync")["messages"]


def langgraph_delta(path, steps, url):
    from typing import Annotated

    from langchain.agents import AgentState
    from langchain_core.messages import convert_to_messages
    from langgraph.channels import DeltaChannel

    def extend(messages, writes):
        return [*messages, *(message for write in writes for message in convert_to_messages(write))]

    class State(AgentState):
        messages: Annotated[list, DeltaChannel(extend)]

    return langgraph(path, steps, url, State)


def megabytes(folder):
    return sum(file.stat().st_size for file in Path(folder).iterdir()) / 1e6


def timed(action):
    wall, cpu = perf_counter(), process_time()
    value = action()
    return value, (process_time() - cpu) * 1000, (perf_counter() - wall) * 1000


def measure_run(side, folder, steps, url):
    with tempfile.TemporaryDirectory() as scratch:
        globals()[side](Path(scratch, "warm.db"), 2, url)()  # so that no import is timed
    run = globals()[side](Path(folder, "store.db"), steps, url)  # kept, so that the store is open when it is sized
    messages, cpu, wall = timed(run)
    assert len(messages) == 2 * steps + 2
    print(json.dumps([cpu / steps, wall / steps, megabytes(folder)]))


def run_row(python, side, steps, url):
    figures = []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as folder:
            command = [python, __file__, "--measure", json.dumps([side, folder, steps, url])]
            output = subprocess.check_output(command, env={"PATH": os.environ["PATH"], "LANGSMITH_TRACING": "false"})
            figures.append([*json.loads(output), megabytes(folder)])
    medians = " | ".join(f"{median(each):.2f}" for each in zip(*figures, strict=True))
    return f"| {SIDES[side]} | {'HTTP' if url else 'in process'} | {steps} | {medians} |"


def first_run(path, steps):
    agent = ferrule_agent(path, steps)
    return len(agent.ask_sync("Go.", thread="t").entries), megabytes(path.parent)


def resume_row(entries):
    """Open the store afresh, take the thread, read and fold it, and make one more request."""
    steps = entries // 3
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:  # a closing store removes its own log
        path = Path(folder, "store.db")
        length, size = first_run(path, steps)
        times = [timed(lambda: ferrule_agent(path, steps).ask_sync("And?", thread="t"))[1:] for _ in range(5)]
        cpu, wall = map(median, zip(*times, strict=True))
        return f"| {length:,} | {size:.1f} | {cpu:.0f} | {wall:.0f} |"


def peer_python(venvs):
    python = venvs / "langgraph" / "bin" / "python"
    if not python.exists():
        venv.create(python.parent.parent, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *PEERS], check=True)
    return python


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--venvs", type=Path, default=None, help="where to keep LangGraph (default: a temporary folder)"
    )
    parser.add_argument("--steps", type=int, nargs="+", default=[20, 200])
    parser.add_argument("--measure", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        return measure_run(*options.measure)
    server = ThreadingHTTPServer(("127.0.0.1", 0), ChatServer)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with tempfile.TemporaryDirectory() as scratch:
        peer = peer_python(options.venvs or Path(scratch))
        print("| | Model | Steps | CPU ms a step | Wall ms a step | MB at the end | MB after exit |")
        print("|---|---|---|---|---|---|---|")
        for url, steps, side in product((f"http://127.0.0.1:{server.server_port}/v1", ""), options.steps, SIDES):
            print(run_row(sys.executable if side == "ferrule" else peer, side, steps, url), flush=True)
    print("\n| Entries resumed | MB | CPU ms | Wall ms |\n|---|---|---|---|")
    for entries in RESUMED_ENTRIES:
        print(resume_row(entries), flush=True)


if __name__ == "__main__":
    main()
