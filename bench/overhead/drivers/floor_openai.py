from openai import AsyncOpenAI
from script import SYSTEM

from ._tools import Toolbox


def build(url, tools, stream):
    create = AsyncOpenAI(base_url=url, api_key="x").chat.completions.create
    toolbox = Toolbox(tools)

    async def run(prompt, on_text):
        messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": prompt}]
        for _ in range(250):
            response = await create(model="gpt-4o-mini", messages=messages, tools=toolbox.specs, stream=stream)
            if stream:
                parts, calls = [], []
                async for chunk in response:
                    for choice in chunk.choices:
                        calls += choice.delta.tool_calls or ()
                        if choice.delta.content:
                            parts.append(choice.delta.content)
                            on_text(choice.delta.content)
                text = "".join(parts)
            else:
                text, calls = response.choices[0].message.content, response.choices[0].message.tool_calls
            if not calls:
                return text
            messages += [
                {"role": "assistant", "tool_calls": [c.to_dict() for c in calls]},
                *await toolbox.call_all(calls),
            ]

    return run
