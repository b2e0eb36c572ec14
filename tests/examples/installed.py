"""Checks an install from URL that has one extra, or none. `.ci/wheel` runs it in a clean environment:

python installed.py URL [EXTRA]
"""

import asyncio
import base64
import contextlib
import io
import json
import logging
import os
import pkgutil
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib import import_module, metadata
from pathlib import Path

import ferrule
from ferrule import Agent, Limits, Media, Workspace, config
from ferrule.errors import ConfigError, MissingExtra
from ferrule.models.codecs.images import fit_image
from ferrule.stores import SQLiteStore
from ferrule.testing import ScriptedModel, call

ROOT = Path(__file__).resolve().parents[2]
PACKAGE = Path(ferrule.__file__).parent


class Server(BaseHTTPRequestHandler):
    """A POST is to a model that reads a file and answers with the result. A GET is to an API."""

    def do_POST(self):
        last = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"][-1]
        function = {"name": "read_file", "arguments": '{"path": "day.txt"}'}
        if last["role"] == "tool":
            choice = {"message": {"content": last["content"]}, "finish_reason": "stop"}
        else:
            choice = {"message": {"tool_calls": [{"id": "1", "function": function}]}, "finish_reason": "tool_calls"}
        self.answer({"choices": [choice], "usage": {"prompt_tokens": 10, "completion_tokens": 5}})

    def do_GET(self):
        self.answer({"day": "Friday"})

    def answer(self, body):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


SERVER = HTTPServer(("127.0.0.1", 0), Server)
URL = f"http://127.0.0.1:{SERVER.server_port}"
MODEL = config.OpenAIConfig("gpt-4o-mini", base_url=URL, api_key="unused")


def import_all(package):
    """A module that loads on first use may need a package that the extra does not declare."""
    for module in pkgutil.walk_packages(import_module(package).__path__, f"{package}."):
        import_module(module.name)


def result_of(toolset, tool, **arguments):
    with Agent("user", config=ScriptedModel(call(tool, **arguments), "Done."), tools=[toolset]) as agent:
        return agent.ask_sync("Go.").messages[2].text


def run_command(*arguments):
    command = [Path(sys.executable).with_name("ferrule"), *arguments]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120)


def main_job(**options):
    agent = Agent("user", config=MODEL, tools=[Workspace("work")], store=SQLiteStore("threads.db"), **options)
    reply = agent.ask_sync("What day is it?")
    assert "Friday" in reply.text and "Friday" in reply.to_html(), reply.text
    return reply


def use_bedrock():
    assert Agent("user", config=config.AnthropicConfig("claude", host="bedrock", region="us-east-1", api_key="a")).model


def use_cli():
    done = run_command("tools", "call", "read_file", '{"path": "day.txt"}', "--workspace", "work")
    if done.returncode:
        raise ConfigError(done.stderr)
    assert "Friday" in done.stdout, done.stdout
    import_all("ferrule.cli")
    import_all("ferrule.evals")

    Path("tools.py").write_text("def ping() -> str: ...")
    Path("agent.py").write_text("from ferrule import Agent\nagent = Agent('user', config='ollama:unused')")
    commands = {
        "code": "tools list --tools tools.py --code",
        "local": "run Hello. --tools tools.py --store threads.db",
        "mcp": "serve tools.py",
        "openapi": "tools list --openapi api.yaml",
        "postgres": "threads list --store postgresql:///unused",
        "temporal": "worker agent.py --store threads.db",
        "web": "web agent.py --store threads.db",
    }
    for extra, command in commands.items():
        done = run_command(*command.split())
        assert done.returncode and f"[{extra}]" in done.stderr, (command, done.stderr)
        assert "Traceback" not in done.stderr, (command, done.stderr)


def use_code():
    from ferrule.code import Code

    program = "await read_file(path='day.txt')"
    assert "Friday" in result_of(Code([Workspace("work")]), "run_code", code=program)
    import_all("ferrule.code")


def use_images():
    two_pixels = base64.b64decode("R0lGODlhAgABAIAAAAAAAP///ywAAAAAAgABAAACAkQKADs=")
    log = io.StringIO()
    logging.getLogger("ferrule").addHandler(logging.StreamHandler(log))
    if not isinstance(fit_image(Media(two_pixels, "image/gif"), 10_000, max_side=1), Media):
        raise ConfigError(log.getvalue())  # a run goes on without the image, so it is only a warning


def use_local():
    """A model is too large to fetch here."""
    try:
        Agent("user", config="local:absent.gguf").ask_sync("Hello.")
    except MissingExtra:
        raise
    except ConfigError as error:
        assert "absent.gguf" in str(error), error
    import_module("xllamacpp")
    import_all("ferrule.models.local")


def use_mcp():
    from ferrule.mcp import MCPServer

    program = "from ferrule import Workspace; from ferrule.mcp import serve; serve(Workspace('work'))"
    assert "Friday" in result_of(MCPServer([sys.executable, "-c", program]), "read_file", path="day.txt")
    import_all("ferrule.mcp")


def use_openapi():
    from ferrule.openapi import OpenAPI

    assert "Friday" in result_of(OpenAPI("api.yaml", base_url=URL), "get_day")
    import_all("ferrule.openapi")


def use_otel():
    from ferrule.otel import Telemetry

    main_job(middleware=[Telemetry()])


def use_postgres():
    from ferrule.stores import PostgresStore

    PostgresStore("postgresql:///unused")


def use_prices():
    assert main_job(limits=Limits(cost=1)).usage.cost > 0


def use_skills():
    Path("skills/days").mkdir(parents=True)
    Path("skills/days/SKILL.md").write_text("---\nname: days\ndescription: The day.\n---\nIt is Friday.")
    assert "Friday" in result_of(ferrule.Skills("skills"), "load_skill", name="days")


def use_temporal():
    import_all("ferrule.temporal")
    use_postgres()


def use_vertex():
    """With a project named, no credentials are looked for before the first request."""
    assert Agent("user", config=config.GeminiConfig("gemini", host="vertex", project="mine", region="global")).model


def use_web():
    from ferrule.web import app

    async def receive():
        return {"type": "http.request"}

    async def send(message):
        sent.append(message)

    sent = []
    site = app(Agent("user", config=MODEL, store=SQLiteStore("threads.db")), owner=lambda request: "me", page=True)
    asyncio.run(site({"type": "http", "method": "GET", "path": "/", "headers": [], "query_string": b""}, receive, send))
    assert sent[0]["status"] == 200 and b"<script" in sent[1]["body"], sent
    import_all("ferrule.web")


def check_contents():
    assert PACKAGE.is_relative_to(sys.prefix), f"{PACKAGE} is not the installed copy"
    tracked = subprocess.check_output(["git", "ls-files"], cwd=ROOT / "src/ferrule", text=True).splitlines()
    missing = [name for name in tracked if not (PACKAGE / name).exists()]
    assert "py.typed" in tracked and not missing, f"The install lacks {missing}"
    packages = [each.name for each in metadata.distributions()]
    assert len(packages) <= 20, packages


def check_that_it_is_named(extra, source):
    try:
        globals()[f"use_{extra}"]()
    except ConfigError as error:
        assert f"pip install 'ferrule[{extra}] @ {source}'" in str(error), (extra, error)
    else:
        raise AssertionError(f"Nothing asks for the extra {extra}.")


def main(source, extra=None):
    Path("work").mkdir()
    Path("work/day.txt").write_text("Friday")
    Path("api.yaml").write_text("openapi: 3.1.0\npaths: {/day: {get: {operationId: get_day}}}")
    main_job()
    if extra:
        globals()[f"use_{extra}"]()
    else:
        check_contents()
        for extra in metadata.metadata("ferrule").get_all("Provides-Extra"):
            check_that_it_is_named(extra, source)


if __name__ == "__main__":
    threading.Thread(target=SERVER.serve_forever, daemon=True).start()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name in ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"):
            os.environ[name] = folder
        os.environ.pop("FERRULE_MODEL", None)
        main(*sys.argv[1:])
