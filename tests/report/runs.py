"""Runs to draw. `python -m tests.report.runs FOLDER` writes their pages, to look at."""

import asyncio
import sys
from pathlib import Path

from msgspec.structs import replace

from ferrule import Agent, Limits, ToolError, tool
from ferrule.core.messages import Usage
from ferrule.core.tokens import message_size, tools_size
from ferrule.testing import ScriptedModel, call


class Metered(ScriptedModel):
    """Takes its time, and reports tokens as a provider with a cache would."""

    pause = 0.0
    cached = 0

    async def generate(self, request, sink):
        await asyncio.sleep(self.pause)
        message = await super().generate(request, sink)
        self.requests.clear()
        tokens = (sum(map(message_size, request.messages)) + tools_size(request.tools) + len(request.instructions)) // 4
        cached, self.cached = min(self.cached, tokens), tokens
        return replace(
            message, usage=Usage(tokens, message_size(message) // 4, cached, model="scripted", cost=tokens * 3e-6)
        )


async def trip(store=None, pace=0.0):
    """Parallel calls, a repair, a failure, a child agent and an approval. Returns the paused and the last reply."""

    async def find_trains(origin: str, destination: str) -> list[dict]:
        """List today's trains between two cities."""
        await asyncio.sleep(3 * pace)
        return [{"train": f"IC {600 + hour}", "leaves": f"{hour}:25", "euros": 49 + hour} for hour in range(8, 18)]

    async def get_weather(city: str) -> str:
        """Tell the weather in a city."""
        await asyncio.sleep(2 * pace)
        if city == "Voss":
            raise ToolError("The station in Voss does not answer.")
        return f"Rain in {city}, 11 degrees."

    async def find_hotels(city: str) -> str:
        """List the hotels with free rooms."""
        await asyncio.sleep(2 * pace)
        return "Bryggen Inn, 120 euros, by the harbour. Fjord House, 95 euros, by the station."

    @tool(approval=True)
    async def book(train: str, seats: int) -> str:
        """Buy train tickets."""
        await asyncio.sleep(2 * pace)
        return f"Booked {seats} seats on {train}."

    inner = Metered(call("find_hotels", city="Bergen"), "Fjord House is nearest to the station, at 95 euros.")
    outer = Metered(
        [
            call("find_trains", origin="Oslo", destination="Bergen"),
            call("get_weather", '{"city": "Bergen",}'),
            call("get_weather", city="Voss"),
        ],
        call("hotels", task="Find a hotel near the station in Bergen."),
        call("book", train="IC 608", seats=2),
        "You have two seats on IC 608 at 8:25. Stay at Fjord House, and pack for rain.",
    )
    inner.pause, outer.pause = 2 * pace, 3 * pace
    tools = [find_trains, get_weather, book, Agent("hotels", config=inner, tools=[find_hotels])]
    agent = Agent("travel", "You plan trips. Ask before you spend money.", config=outer, tools=tools, store=store)
    paused = await agent.ask("Get two of us from Oslo to Bergen tomorrow, and find a hotel.")
    return paused, await paused.resume(approve=paused.pending)


async def crawl(steps, window=40_000):
    """A long run, which outgrows its context several times."""

    async def fetch(page: int) -> str:
        """Fetch a page."""
        if page % 97 == 0:
            raise ToolError("503 Service Unavailable")
        return f"Page {page}. " + "Some words. " * (20 + page % 40)

    pages = iter(range(1, steps))

    def reply(request):
        if not request.tools:
            return "Many pages have been read."
        return call("fetch", page=page) if (page := next(pages, None)) else "All the pages are read."

    model = Metered(then=reply, context_window=window)
    return await Agent("crawler", config=model, tools=[fetch], limits=Limits(steps=None)).ask("Read every page.")


if __name__ == "__main__":
    for name, reply in (("short", asyncio.run(trip(pace=0.15))[1]), ("long", asyncio.run(crawl(1000)))):
        Path(sys.argv[1], f"{name}.html").write_text(reply.to_html(), encoding="utf-8")
