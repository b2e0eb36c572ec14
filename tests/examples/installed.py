"""Checks a base install, with no extras. `.ci/wheel` runs it with the Python of a clean environment."""

import json
import re
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib import import_module, metadata
from pathlib import Path

import ferrule
from ferrule import Agent, Limits, Workspace, config
from ferrule.errors import ConfigError
from ferrule.stores import SQLiteStore

ROOT = Path(__file__).resolve().parents[2]
PACKAGE = Path(ferrule.__file__).parent


class Model(BaseHTTPRequestHandler):
    """Speaks Chat Completions: reads a file, then answers with the result."""

    def do_POST(self):
        last = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"][-1]
        function = {"name": "read_file", "arguments": '{"path": "day.txt"}'}
        if last["role"] == "tool":
            choice = {"message": {"content": last["content"]}, "finish_reason": "stop"}
        else:
            choice = {"message": {"tool_calls": [{"id": "1", "function": function}]}, "finish_reason": "tool_calls"}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [choice]}).encode())

    def log_message(self, *_):
        pass


def check_contents():
    assert PACKAGE.is_relative_to(sys.prefix), f"{PACKAGE} is not the installed copy"
    tracked = subprocess.check_output(["git", "ls-files"], cwd=ROOT / "src/ferrule", text=True).splitlines()
    missing = [name for name in tracked if not (PACKAGE / name).exists()]
    assert "py.typed" in tracked and not missing, f"The wheel lacks {missing}"
    packages = [each.name for each in metadata.distributions()]
    assert len(packages) <= 20, packages


def check_run(model, folder):
    (folder / "work").mkdir()
    (folder / "work/day.txt").write_text("Friday")
    agent = Agent("base", config=model, tools=[Workspace(folder / "work")], store=SQLiteStore(folder / "threads.db"))
    reply = agent.ask_sync("What day is it?", thread="day")
    assert "Friday" in reply.text and "Friday" in reply.to_html(), reply.text


def check_extras(model):
    uses = {
        "local": lambda: Agent("base", config="local:tiny").ask_sync("Hello."),
        "mcp": lambda: import_module("ferrule.mcp").MCPServer(["server"]),
        "otel": lambda: import_module("ferrule.otel").Telemetry(),
        "postgres": lambda: import_module("ferrule.stores").PostgresStore("postgresql:///unused"),
        "prices": lambda: Agent("base", config=model, limits=Limits(cost=1)).ask_sync("Hello."),
        "temporal": lambda: import_module("ferrule.temporal").Client,
    }
    command = [Path(sys.executable).with_name("ferrule"), "--help"]
    messages = {"cli": subprocess.run(command, capture_output=True, text=True).stderr}
    for extra, use in uses.items():
        try:
            use()
        except ConfigError as error:
            messages[extra] = str(error)
    for extra in metadata.metadata("ferrule").get_all("Provides-Extra"):
        assert re.search(rf"pip install \S+\[{extra}\]", messages.get(extra, "")), (extra, messages.get(extra))


if __name__ == "__main__":
    server = HTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    model = config.OpenAIConfig("scripted", base_url=f"http://127.0.0.1:{server.server_port}/v1")
    check_contents()
    with tempfile.TemporaryDirectory() as folder:
        check_run(model, Path(folder))
    check_extras(model)
