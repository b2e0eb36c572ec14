from script import SYSTEM

from ferrule import Agent, Limits, config
from ferrule.events import TextDelta


def build(url, tools, stream):
    # Every tool and the whole history go out with each request, as they do for the peers.
    model = config.OpenAIConfig(
        "gpt-4o-mini", base_url=url, api_key="not-a-real-key-7f3a9c1e", context_window=10_000_000
    )
    agent = Agent("bench", SYSTEM, config=model, tools=tools, limits=Limits(steps=1000), tool_search=False)

    async def run(prompt, on_text):
        if not stream:
            return (await agent.ask(prompt)).text
        async with agent.stream(prompt) as events:
            async for event in events:
                if isinstance(event, TextDelta):
                    on_text(event.text)
            return (await events.reply()).text

    return run
