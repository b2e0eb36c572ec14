from langchain.agents import create_agent
from langchain_core.messages import AIMessageChunk
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from script import SYSTEM


def build(url, tools, stream):
    model = ChatOpenAI(model="gpt-4o-mini", base_url=url, api_key="x", use_responses_api=False)
    agent = create_agent(model, [tool(t, parse_docstring=True) for t in tools], system_prompt=SYSTEM)

    async def run(prompt, on_text):
        state = {"messages": [{"role": "user", "content": prompt}]}
        if not stream:
            return (await agent.ainvoke(state))["messages"][-1].content
        parts = []
        async for message, _ in agent.astream(state, stream_mode="messages"):
            if isinstance(message, AIMessageChunk):
                parts.append(message.content)
                on_text(message.content)
        return "".join(parts)

    return run
