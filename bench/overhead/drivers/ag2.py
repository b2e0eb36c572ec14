from ag2 import Agent, tool
from ag2.config import OpenAIConfig
from ag2.events import ModelMessageChunk
from openai import DefaultAsyncHttpxClient
from script import SYSTEM


def build(url, tools, stream):
    # AG2 makes a new SDK client for every ask(); a shared http_client keeps the pool and the TLS context.
    config = OpenAIConfig(
        "gpt-4o-mini", base_url=url, api_key="x", streaming=stream, http_client=DefaultAsyncHttpxClient()
    )
    agent = Agent("bench", prompt=SYSTEM, config=config, tools=[tool(t) for t in tools])

    async def run(prompt, on_text):
        if not stream:
            return (await agent.ask(prompt)).body

        async def on_chunk(event: ModelMessageChunk) -> None:
            on_text(event.content)

        async with agent.run(prompt) as turn:
            turn.stream.where(ModelMessageChunk).subscribe(on_chunk)
            return (await turn.result()).body

    return run
