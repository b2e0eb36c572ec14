from agno.agent import Agent
from agno.models.openai import OpenAIChat
from script import SYSTEM


def build(url, tools, stream):
    model = OpenAIChat(id="gpt-4o-mini", base_url=url, api_key="x")
    agent = Agent(model=model, instructions=SYSTEM, tools=tools, telemetry=False)

    async def run(prompt, on_text):
        if not stream:
            return (await agent.arun(prompt)).content
        parts = []
        async for event in agent.arun(prompt, stream=True):
            if event.event == "RunContent" and event.content:
                parts.append(event.content)
                on_text(event.content)
        return "".join(parts)

    return run
