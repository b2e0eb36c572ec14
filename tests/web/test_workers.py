"""With Temporal, the workers run it and the web process only watches."""

import asyncio
import os

import pytest

from ferrule import Agent, web
from ferrule.stores import PostgresStore
from ferrule.testing import ScriptedModel
from tests.stores import services
from tests.web.shop import shop
from tests.web.support import Site, approving, effects_in, said, text_of

pytestmark = pytest.mark.slow


async def test_the_web_process_runs_nothing(tmp_path):
    from ferrule.temporal import Client, Worker, connect

    temporal, queue, stop = await connect(services.temporal(), "default"), os.urandom(4).hex(), asyncio.Event()
    with services.postgres() as dsn:
        working = shop(PostgresStore(dsn), tmp_path / "ledger")
        working.add(web.BrowserTools(working.store))
        worker = asyncio.create_task(Worker(working, temporal, queue=queue).run(stop))
        front = Agent("shop", config=ScriptedModel(), store=PostgresStore(dsn))
        try:
            async with Site(front, workers=Client(front, temporal, queue=queue)) as site:
                refund = said('call refund {"cents": 5}')
                resume = approving(await site.ag_ui(refund))
                for events in await asyncio.gather(*(site.ag_ui(refund, resume=resume) for _ in range(2))):
                    assert text_of(events) == "Got refunded 5."
                assert text_of(await site.ag_ui(said("say Edited."))) == "Edited."
                paint, painted = said("call paint {}", "m2"), {"id": "r", "role": "tool", "content": "painted"}
                [waiting] = (await site.ag_ui(paint, tools=[{"name": "paint"}]))[-1]["outcome"]["pendingToolCallIds"]
                assert text_of(await site.ag_ui(paint, painted | {"toolCallId": waiting})) == "Got painted."
                async with site.in_mid_answer("u"):
                    assert (await site.http.post("/threads/u/cancel")).status_code == 204
                assert (await site.ag_ui(thread="u"))[-1]["outcome"] == {"type": "cancelled"}
        finally:
            stop.set()
            await worker
    assert (effects_in(tmp_path / "ledger"), front.model.requests) == ([["ann", "refund", 5]], [])
