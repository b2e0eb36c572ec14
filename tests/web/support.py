"""Real uvicorn on the test's own loop, and ways to talk to it."""

import asyncio
import json
import os
import socket
import sys
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path

import httpx
import pytest
import uvicorn
from ag_ui.core import Event
from fastapi import FastAPI
from pydantic import TypeAdapter

from ferrule import web
from tests.web.shop import user_of

SERVICES = Path(__file__).parents[2] / ".services"
AG_UI_EVENT = TypeAdapter(Event)


class Site:
    """The agent, mounted in FastAPI under /chat."""

    def __init__(self, agent, ledger=None, **options):
        self.agent, self.model, self.ledger = agent, agent.model, ledger
        self.app = FastAPI()
        options = {"owner": user_of, "deps": lambda request: f"{user_of(request)}'s deps", **options}
        self.app.mount("/chat", web.app(agent, **options))
        self.app.post("/gate")(self.open_gate)

    async def __aenter__(self):
        listener = socket.create_server(("127.0.0.1", 0))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}/chat"
        self.server = uvicorn.Server(uvicorn.Config(self.app, log_config=None, lifespan="off", ws="none"))
        self.server.capture_signals, self.server.force_exit = nullcontext, True
        self.serving = asyncio.create_task(self.server.serve([listener]))
        self.http = httpx.AsyncClient(
            base_url=self.url, headers={"x-user": "ann"}, timeout=60, verify=False, trust_env=False
        )
        return self

    async def __aexit__(self, *_):
        await self.http.aclose()
        self.server.should_exit = True
        await self.serving

    async def open_gate(self):
        self.model.gate.set()

    @property
    def effects(self):
        return effects_in(self.ledger)

    async def ag_ui(self, *messages, user="ann", **fields):
        """The events of one run, each checked against AG-UI's own types."""
        response = await self.http.post("/ag-ui", json=run_input(*messages, **fields), headers={"x-user": user})
        assert response.status_code == 200, response.text
        events = events_in(response.text)
        for event in events:
            AG_UI_EVENT.validate_python(event)
        assert events[-1]["type"] in ("RUN_FINISHED", "RUN_ERROR")
        return events

    @asynccontextmanager
    async def in_mid_answer(self, thread="t"):
        """A run that stands at the gate, whose reader has left."""
        async with self.http.stream("POST", "/ai-sdk", json=chat_request("wait", id=thread)) as response:
            text = ""
            async for chunk in response.aiter_text():
                if "First half" in (text := text + chunk):
                    break
        yield text

    async def thread(self, id="t", **query):
        return (await self.http.get(f"/threads/{id}", params=query)).json()


def effects_in(ledger):
    return [json.loads(line) for line in ledger.read_text().splitlines()] if ledger.exists() else []


def said(content, id="m1"):
    return {"id": id, "role": "user", "content": content}


def run_input(*messages, thread="t", run=None, **fields):
    return {"threadId": thread, "runId": run or os.urandom(4).hex(), "messages": list(messages), **fields}


def chat_request(text, id="t", message="m1", **fields):
    return {
        "id": id,
        "messages": [{"id": message, "role": "user", "parts": [{"type": "text", "text": text}]}],
        **fields,
    }


def approving(events, **payload):
    interrupts = events[-1]["outcome"]["interrupts"]
    return [
        {"interruptId": each["id"], "status": "resolved", "payload": {"approved": True, **payload}}
        for each in interrupts
    ]


def events_in(stream):
    return [json.loads(line[6:]) for line in stream.split("\n") if line.startswith("data: {")]


def text_of(events):
    return "".join(event["delta"] for event in events if event["type"] in ("TEXT_MESSAGE_CONTENT", "text-delta"))


async def node(script, *arguments):
    """Start one of the scripts beside this file, where it finds the real clients."""
    if not (SERVICES / "web/.installed").exists():
        pytest.skip("The clients are not installed: source .ci/setup/35-web-clients.sh")
    return await asyncio.create_subprocess_exec(
        SERVICES / "mcp/node/bin/node",
        Path(__file__).with_name(script),
        *arguments,
        env={"CLIENTS": str(SERVICES / "web"), "DO_NOT_TRACK": "1"},
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )


@asynccontextmanager
async def server_process(location, ledger):
    script = Path(__file__).with_name("shop.py")
    process = await asyncio.create_subprocess_exec(
        sys.executable, script, location, ledger, stdout=asyncio.subprocess.PIPE
    )
    try:
        yield process, f"http://127.0.0.1:{int(await process.stdout.readline())}"
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()
