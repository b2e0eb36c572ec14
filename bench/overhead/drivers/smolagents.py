"""smolagents is synchronous and keeps the run in the agent: each concurrent run needs a thread and an agent."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from script import SYSTEM
from smolagents import ChatMessageStreamDelta, LogLevel, OpenAIModel, ToolCallingAgent, tool

SYNC = True


def build(url, tools, stream):
    model = OpenAIModel("gpt-4o-mini", api_base=url, api_key="x")
    tools = [tool(t) for t in tools]
    idle, threads = [], ThreadPoolExecutor(200)

    def run(prompt, on_text):
        try:
            agent = idle.pop()
        except IndexError:
            agent = ToolCallingAgent(
                tools, model, instructions=SYSTEM, max_steps=250, stream_outputs=stream, verbosity_level=LogLevel.OFF
            )
        for event in agent.run(prompt, stream=True):
            if isinstance(event, ChatMessageStreamDelta):
                on_text(event.content)
        idle.append(agent)
        return str(event.output)

    return lambda *args: asyncio.get_running_loop().run_in_executor(threads, run, *args)
