"""Two server processes on one store, one of which is killed."""

import asyncio
import re
from collections import Counter

import httpx
import pytest

from ferrule.entries import Retracted
from ferrule.messages import ToolResult
from ferrule.stores import open_store
from tests.web.support import chat_request, effects_in, events_in, node, run_input, said, server_process, text_of

pytestmark = pytest.mark.slow


async def test_200_chats_outlive_cut_connections_and_a_killed_server(location, tmp_path):
    ledger, store = tmp_path / "ledger", open_store(location)
    async with server_process(location, ledger) as (doomed, first), server_process(location, ledger) as (_, second):
        clients = await node("many_chats.cjs", "200", first, second)
        try:
            assert await clients.stdout.readline() == b"kill\n"
            while [name for _, name, _ in effects_in(ledger)].count("refund") < 30:  # each is followed by a long answer
                await asyncio.sleep(0.02)
            doomed.kill()
            output = (await clients.communicate())[0].decode()
        finally:
            if clients.returncode is None:
                clients.kill()
    assert clients.returncode == 0, output
    assert output.startswith("finished")

    effects = Counter((owner, name) for owner, name, _ in effects_in(ledger))
    assert set(effects.values()) == {1}
    threads, carried_on = await store.threads(), 0
    assert Counter(info.status for info in threads) == {"done": 200}
    for info in threads:
        entries = await store.read(info.thread)
        carried_on += any(isinstance(entry, Retracted) for entry in entries)
        for result in (entry for entry in entries if isinstance(entry, ToolResult)):
            assert result.status == "unknown" or (result.status == "ok" and effects[info.owner, result.name] == 1)
    assert carried_on
    print(output.strip(), f"and {carried_on} runs carried on")


async def test_a_dead_run_is_carried_on_with_its_deps_and_the_browsers_tools(site, tmp_path):
    location, tools = str(tmp_path / "threads.db"), [{"name": "paint", "description": "Paint the page."}]
    async with server_process(location, site.ledger) as (doomed, url), httpx.AsyncClient(trust_env=False) as http:
        body = run_input(said("wait"), tools=tools)
        async with http.stream("POST", f"{url}/ag-ui", json=body, headers={"x-user": "ann"}) as response:
            await anext(response.aiter_text())
        doomed.kill()
    site.model.gate.set()

    assert (await site.thread())["status"] == "running"
    assert text_of(await site.ag_ui(said("wait"), run=body["runId"])) == "First half, second half."
    [request] = site.model.requests
    assert request.context.deps == "ann's deps"
    assert "paint" in [spec.name for spec in request.tools]
    assert events_in((await site.http.get("/ai-sdk/t/stream")).text) == []


async def killed_in_mid_answer(site, tmp_path):
    """Returns what the client had been sent."""
    location, text = str(tmp_path / "threads.db"), ""
    async with server_process(location, site.ledger) as (doomed, url), httpx.AsyncClient(trust_env=False) as http:
        async with http.stream("POST", f"{url}/ai-sdk", json=chat_request("wait"), headers={"x-user": "ann"}) as sent:
            async for chunk in sent.aiter_text():
                if "First half" in (text := text + chunk):
                    break
        doomed.kill()
    site.model.gate.set()
    return text


async def test_a_client_that_goes_on_from_its_last_event_is_told_to_drop_a_dead_runs_words(site, tmp_path):
    seen = await killed_in_mid_answer(site, tmp_path)
    headers = {"last-event-id": re.findall(r"^id: (\d+)", seen, re.M)[-1], "ferrule-reset-step": "true"}
    events = events_in((await site.http.get("/ai-sdk/t/stream", headers=headers)).text)
    assert [event["type"] for event in events[:3]] == ["start", "reset-step", "text-start"]
    assert text_of(events) == "First half, second half."


async def test_steering_carries_a_dead_run_on(site, tmp_path):
    await killed_in_mid_answer(site, tmp_path)
    assert (await site.http.post("/threads/t/steer", json={"text": "say Blue."})).status_code == 204
    async with asyncio.timeout(30):
        while (await site.http.get("/threads")).json()[0]["status"] != "done":
            await asyncio.sleep(0.02)
    assert site.model.requests[-1].messages[-1].text == "say Blue."
