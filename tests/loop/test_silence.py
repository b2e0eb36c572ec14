import asyncio
import socket

import pytest

from ferrule import Agent, config, errors
from ferrule.loop.stream import BACKLOG
from tests.models.servers import Say, Server


async def test_a_server_that_never_reads_a_large_request_times_out():
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/v1"
        model = config.OpenAIConfig("m", base_url=url, timeout=0.2, retries=0, context_window=10**8)
        with pytest.raises(errors.ProviderError, match="timed out"):
            await Agent("a", config=model).ask("x" * 30_000_000)


async def test_a_slow_reader_is_not_taken_for_a_silent_server():
    events = [{"choices": [{"delta": {"content": "x"}}]}] * (5 * BACKLOG) + [{"choices": [{"finish_reason": "stop"}]}]
    with Server(Say(body=events)) as server:
        async with Agent("a", config=server.config("chat", timeout=1, retries=0)).stream("Go.") as run:
            await asyncio.sleep(2.5)
            assert len((await run.reply()).text) == 5 * BACKLOG
