"""Short ways to drive an agent or a codec."""

import json

import msgspec

from ferrule import config
from ferrule.core.protocols import Request
from ferrule.messages import Assistant, Text, User
from ferrule.models.http.sse import EventParser
from tests.models.servers import KEY, MODELS

MAKERS = {"anthropic": config.AnthropicConfig, "gemini": config.GeminiConfig}


def add(left: int, right: int) -> int:
    """Add two numbers."""
    return left + right


async def ask(agent, prompt="Go.", stream=False, events=None):
    if not stream:
        return await agent.ask(prompt)
    async with agent.stream(prompt) as run:
        async for event in run:
            if events is not None:
                events.append(event)
        return await run.reply()


def codec_of(api, model=None, **settings):
    """The codec for the vendor's own address, or for `host`. It does no I/O."""
    settings = {"api_key": KEY} | settings | ({} if api in MAKERS else {"api": api})
    return MAKERS.get(api, config.OpenAIConfig)(model or MODELS[api], **settings).build().codec


def user(*parts):
    return User(tuple(Text(part) if isinstance(part, str) else part for part in parts))


def body_of(codec, messages=None, instructions="", tools=(), output=None, stream=False):
    return json.loads(codec.encode(Request(instructions, messages or [user("Hi.")], tuple(tools), output), stream))


def decode(codec, body, request=None):
    reader = codec.reader(request or Request("", []), None)
    reader.read(body if isinstance(body, bytes) else json.dumps(body).encode())
    return reader.finish()


def decode_stream(codec, chunks, emit=None):
    parser, reader = EventParser(), codec.reader(Request("", []), emit)
    for chunk in chunks:
        reader.feed(parser.feed(chunk))
    reader.feed(parser.finish())
    return reader.finish()


def split(data, random, pieces=20):
    cuts = sorted(random.randint(0, len(data)) for _ in range(pieces))
    return [data[start:end] for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True)]


def stored(message):
    """The message after a trip through a journal."""
    return msgspec.json.decode(msgspec.json.encode(message), type=Assistant)
