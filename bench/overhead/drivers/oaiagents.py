from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool, set_tracing_disabled
from openai import AsyncOpenAI
from script import SYSTEM

set_tracing_disabled(True)


def build(url, tools, stream):
    model = OpenAIChatCompletionsModel("gpt-4o-mini", AsyncOpenAI(base_url=url, api_key="x"))
    agent = Agent(name="bench", instructions=SYSTEM, model=model, tools=[function_tool(t) for t in tools])

    async def run(prompt, on_text):
        if not stream:
            return (await Runner.run(agent, prompt, max_turns=250)).final_output
        result = Runner.run_streamed(agent, prompt, max_turns=250)
        async for event in result.stream_events():
            if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
                on_text(event.data.delta)
        return result.final_output

    return run
