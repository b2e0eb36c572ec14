from pydantic_ai import Agent, UsageLimits
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from script import SYSTEM


def build(url, tools, stream):
    model = OpenAIChatModel("gpt-4o-mini", provider=OpenAIProvider(base_url=url, api_key="x"))
    agent = Agent(model, instructions=SYSTEM, tools=tools)
    limits = UsageLimits(request_limit=250)

    async def run(prompt, on_text):
        if not stream:
            return (await agent.run(prompt, usage_limits=limits)).output
        async with agent.run_stream(prompt, usage_limits=limits) as result:
            async for delta in result.stream_text(delta=True, debounce_by=None):
                on_text(delta)
            return await result.get_output()

    return run
