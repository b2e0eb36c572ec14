"""Tool search and compaction over HTTP, against a server that refuses what each real API refuses."""

import itertools
import json

import pytest

from ferrule import Agent, Limits, Tool
from ferrule.core.entries import Compacted
from tests.models import rules
from tests.models.servers import APIS, Say, Server
from tests.support import results


def without_markers(value):
    if isinstance(value, dict):
        return {key: without_markers(item) for key, item in value.items() if key != "cache_control"}
    return [without_markers(item) for item in value] if isinstance(value, list) else value


def prefix(body):
    """Each piece of a request as text, in the order in which a provider caches them."""
    history = rules.history(body)
    head = {key: value for key, value in body.items() if value is not history}
    return [json.dumps(without_markers(piece)) for piece in (head, *history)]


@pytest.mark.parametrize("api", APIS)
async def test_loading_a_tool_leaves_the_prefix_unchanged(api):
    def refund_order(number: int):
        """Refund an order."""
        return "Refunded."

    native = api in ("responses", "anthropic")
    use = (
        ("refund_order", {"number": 7})
        if native
        else ("call_tool", {"name": "refund_order", "arguments": {"number": 7}})
    )
    knobs = [Tool.define({"name": f"knob_{n}", "description": "Turn a knob. " * 20}, dict) for n in range(600)]
    script = [Say(calls=[call], thinking="Hm.") for call in (("search_tools", {"query": "refund"}), use)]
    with Server(*script, then="ok") as server:
        reply = await Agent("a", config=server.config(api), tools=[*knobs, refund_order]).ask("Hello.")
        await reply.ask("Now turn a knob.")
    assert results(reply)[1].text == "Refunded." and not server.refused
    assert ["Refund an order." in json.dumps(body) for body in server.bodies] == [False, True, True, True]
    assert (b"call_tool" not in server.requests[-1].raw) == native
    for before, after in itertools.pairwise(map(prefix, server.bodies)):
        assert after[: len(before)] == before


@pytest.mark.parametrize("steps", [200, pytest.param(1000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("api", APIS)
async def test_a_long_run_never_overflows_and_never_sends_an_invalid_history(api, steps):
    numbers, sizes = iter(range(steps)), []

    def answer(body):
        sizes.append(len(server.requests[-1].raw) // 4)
        if not body.get("tools"):
            return "A summary."
        assert b"The task." in server.requests[-1].raw and b"Be brief." in server.requests[-1].raw
        n = next(numbers, None)
        return "ok" if n is None else Say(calls=[("fetch", {"n": n})], thinking="Next.")

    def fetch(n: int):
        return f'"row" {n}\n'.ljust(40, ".") * 500

    with Server(then=answer, keep=False) as server:
        config = server.config(api, context_window=32_000)
        reply = await Agent("a", "Be brief.", config=config, tools=[fetch], limits=Limits(steps=None)).ask("The task.")
    assert (reply.text, server.refused) == ("ok", []) and max(sizes) <= 32_000
    assert any(isinstance(entry, Compacted) and entry.summary for entry in reply.entries)


@pytest.mark.parametrize("api", APIS)
async def test_an_overflow_error_leads_to_compaction_and_a_retry(api):
    numbers = iter(range(20))

    def answer(body):
        return Say(calls=[("fetch", {})], thinking="Next.") if body.get("tools") and next(numbers, None) != 19 else "ok"

    with Server(then=answer, window=12_000) as server:
        reply = await Agent("a", config=server.config(api), tools=[Tool(lambda: "x" * 8000, name="fetch")]).ask("Go.")
    assert (reply.text, server.refused) == ("ok", [])
    assert 1 <= sum(len(request.raw) // 4 > 12_000 for request in server.requests) <= 3
