"""CPU of each web route, and of start, watch, wait and cancel, at the usual size and at large ones.

    python bench/web_growth.py [--postgres DSN]

The agent is that of `growth.py`, whose model answers at once. Requests go straight to the ASGI application, so the
figures leave out the HTTP server. Each is the mean of several, in milliseconds.
"""

import argparse
import asyncio
import json
import os
import tempfile
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from statistics import mean
from time import process_time

import httpx
from growth import Clerk, scratch_schema, show

from ferrule import Agent, tool, web
from ferrule.stores import open_store

PROMPT = "Record a page."
ROUNDS = 12  # enough to take in several summaries and checkpoints
# The turns of the thread, the owner's other threads, and the characters of each new result.
SIZES = {
    "Usual": (50, 50, 2000),
    "5,000 turns": (5000, 50, 2000),
    "10,000 threads": (50, 10_000, 2000),
    "1 MB results": (50, 50, 1_000_000),
}


def clerk(store, result_size=2000):
    @tool(effect="write")
    def record(page: str) -> str:
        """Record a page."""
        return os.urandom(result_size // 2).hex()

    return Agent("clerk", config=Clerk(), tools=[record], store=store)


def new_id():
    return os.urandom(10).hex()


async def store_threads(agent, owner, ids, turns):
    """They are made in memory and copied in, which is quicker."""
    chat = clerk(None).conversation(owner=owner)
    for _ in range(turns):
        reply = await chat.ask(PROMPT, request_id=new_id())
    for id in ids:
        claim = await agent.store.claim((await web.conversation(agent, id, owner=owner)).thread)
        await claim.append(0, reply.entries, durable=False)
        await claim.release()


class Meter:
    def __init__(self, app):
        self.times = defaultdict(list)
        self.http = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost")

    @contextmanager
    def timing(self, name):
        began = process_time()
        yield
        self.times[name].append(1000 * (process_time() - began))

    async def request(self, name, method, path, body=None, status=200, **headers):
        content = json.dumps(body) if body else None
        with self.timing(name):
            response = await self.http.request(
                method, path, content=content, headers={"content-type": "application/json", **headers}
            )
        if response.status_code != status or "RUN_ERROR" in response.text or '"type":"error"' in response.text:
            raise RuntimeError(f"{name}: {response.status_code} {response.text[-300:]}")
        return response


def ai_sdk_request(message_id, **fields):
    message = {"id": message_id, "role": "user", "parts": [{"type": "text", "text": PROMPT}]}
    return {"id": "t", "message": message, **fields}


def ag_ui_request(thread):
    messages = [*thread.json()["messages"], {"id": new_id(), "role": "user", "content": PROMPT}]
    return {"threadId": "t", "runId": new_id(), "messages": messages}


async def chat_routes(meter):
    for _ in range(ROUNDS):
        body = ai_sdk_request(new_id())
        stream = await meter.request("AI SDK, a new message", "POST", "/ai-sdk", body)
        await meter.request("AI SDK, the same again", "POST", "/ai-sdk", body)
        first_event = next(line[4:] for line in stream.text.splitlines() if line.startswith("id: "))
        await meter.request("AI SDK, reconnecting", "GET", "/ai-sdk/t/stream", **{"last-event-id": first_event})
    for _ in range(ROUNDS):
        last_turn = await meter.http.get("/threads/t?format=ag-ui&turns=1")
        await meter.request("AG-UI, with the last turn", "POST", "/ag-ui", ag_ui_request(last_turn))
    for _ in range(ROUNDS // 3):
        whole = await meter.request("`GET /threads/{id}`", "GET", "/threads/t?format=ag-ui")
        await meter.request("AG-UI, with the whole history", "POST", "/ag-ui", ag_ui_request(whole))


async def other_routes(meter):
    for _ in range(ROUNDS):
        await meter.request("`GET /threads`", "GET", "/threads")
        await meter.request("`GET /threads/{id}?turns=10`", "GET", "/threads/t?turns=10")
        await meter.request("Cancel", "POST", "/threads/t/cancel", status=204)
        await meter.request("Steer", "POST", "/threads/t/steer", {"text": "Shorter."}, status=409)
    message_id = new_id()
    await meter.http.post("/ai-sdk", json=ai_sdk_request(message_id))
    answer_id = (await meter.http.get("/threads/t")).json()["messages"][-1]["id"]
    body = ai_sdk_request(message_id, trigger="regenerate-message", messageId=answer_id)
    await meter.request("Regenerate", "POST", "/ai-sdk", body)
    await meter.request("Delete", "DELETE", "/threads/t", status=204)


async def detached_runs(meter, agent, owner):
    thread = (await web.conversation(agent, "t", owner=owner)).thread
    for _ in range(ROUNDS):
        with meter.timing("`start` and `wait`"):
            chat = agent.conversation(thread, owner=owner)
            position = await chat.start(PROMPT)
            await chat.wait()
        with meter.timing("`watch` of that turn, afterwards"):
            async for _ in agent.conversation(thread, owner=owner).watch(position):
                pass
    for _ in range(ROUNDS):
        with meter.timing("`start` and `cancel`"):
            await agent.conversation(thread, owner=owner).start(PROMPT)
            await agent.conversation(thread, owner=owner).cancel()


async def measure(location, turns, threads, result_size):
    agent, owner = clerk(open_store(location), result_size), new_id()
    await store_threads(agent, owner, [new_id() for _ in range(threads)], turns=1)
    await store_threads(agent, owner, ["t"], turns)
    meter = Meter(web.app(agent, owner=lambda request: owner))
    await meter.http.post("/ai-sdk", json=ai_sdk_request(new_id()))  # which leaves a checkpoint, as any run does
    await chat_routes(meter)
    await detached_runs(meter, agent, owner)
    await other_routes(meter)
    return {name: mean(times) for name, times in meter.times.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--postgres", metavar="DSN", help="measure on this server, in place of SQLite")
    options = parser.parse_args()
    with ExitStack() as stack:
        if options.postgres:
            location = stack.enter_context(scratch_schema(options.postgres))
        else:
            location = f"{stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))}/threads.db"
        columns = [asyncio.run(measure(location, *size)) for size in SIZES.values()]
    show("CPU ms", *SIZES)
    show("---", *["---:"] * len(SIZES))
    for name in columns[0]:
        show(name, *(f"{column[name]:,.1f}" for column in columns))


if __name__ == "__main__":
    main()
