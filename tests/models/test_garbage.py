"""A run's memory is freed when it ends, with no help from the collector of cycles."""

import asyncio
import gc
import weakref

from ferrule import Agent
from tests.models.helpers import add
from tests.models.servers import Say, Server


class Deps:
    pass


async def test_a_run_leaves_nothing_in_a_cycle(api):
    with Server(Say(calls=[("add", {"left": 1, "right": 2})]), "Three.") as server:
        agent, deps = Agent("a", config=server.config(api), tools=[add]), Deps()
        held = weakref.ref(deps)
        gc.disable()
        try:
            assert (await agent.ask("Go.", deps=deps)).text == "Three."
            del deps
            await asyncio.sleep(0)
            assert held() is None
        finally:
            gc.enable()
