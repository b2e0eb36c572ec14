"""The hand-written loop of the floor drivers. Each message and the tool list are encoded once.

No retries, hooks, tracing or usage accounting. A transport is `async post(body, feed)`: it calls feed(bytes)
for each piece of a streamed response, or returns the whole response when feed is None.
"""

import msgspec
from msgspec.json import encode
from script import SYSTEM

from ._tools import Toolbox, compile_msgspec

HEADERS = {"authorization": "Bearer x", "content-type": "application/json"}


class Function(msgspec.Struct):
    name: str
    arguments: str


class Call(msgspec.Struct):
    id: str
    type: str
    function: Function


class Message(msgspec.Struct):
    role: str = "assistant"
    content: str | None = None
    tool_calls: list[Call] | None = None


class Choice(msgspec.Struct):
    message: Message | None = None
    delta: Message | None = None
    finish_reason: str | None = None


class Completion(msgspec.Struct):
    choices: list[Choice]
    usage: dict | None = None


decode = msgspec.json.Decoder(Completion).decode


async def streamed(post, body, on_text) -> Message:
    text, calls, rest = [], [], b""

    def feed(data):
        nonlocal rest
        *lines, rest = (rest + data).split(b"\n")
        for line in lines:
            if line.startswith(b"data: {"):
                for choice in decode(line[6:]).choices:
                    if choice.delta.content:
                        text.append(choice.delta.content)
                        on_text(choice.delta.content)
                    if choice.delta.tool_calls:  # this server sends each call whole
                        calls.extend(choice.delta.tool_calls)

    await post(body, feed)
    return Message(content="".join(text), tool_calls=calls)


def loop(post, tools, stream, compile_tool=compile_msgspec):
    toolbox = Toolbox(tools, compile_tool)
    start = {
        "model": "gpt-4o-mini",
        "stream": stream,
        "tools": toolbox.specs,
        "messages": [{"role": "system", "content": SYSTEM}],
    }
    prefix = encode(start)[:-2]

    async def run(prompt, on_text):
        parts = [prefix, b",", encode({"role": "user", "content": prompt})]
        for _ in range(250):
            body = b"".join([*parts, b"]}"])
            message = (
                await streamed(post, body, on_text) if stream else decode(await post(body, None)).choices[0].message
            )
            if not message.tool_calls:
                return message.content
            parts += b",", encode([message, *await toolbox.call_all(message.tool_calls)])[1:-1]

    return run
